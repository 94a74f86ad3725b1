#include "cli/run/terminal.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/run/signals.h"

static bool is_pipe(int fd) {
  struct stat file;
  return fstat(fd, &file) == 0 && (S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode));
}

terminal terminal_open(pid_t job_group) {
  terminal tty = {.fd = open("/dev/tty", O_RDWR | O_CLOEXEC | O_NONBLOCK), .job_group = job_group};
  /* Inside an interactive shell's $(...), a job could not ask: its read would just fail. */
  bool can_ask = !is_signal_ignored(SIGTTIN);
  tty.does_job_want_it = !can_ask || (isatty(STDIN_FILENO) && !is_pipe(STDOUT_FILENO));
  terminal_lend(&tty);
  return tty;
}

static bool is_foreground(const terminal *tty, pid_t group) {
  return tty->fd >= 0 && tcgetpgrp(tty->fd) == group;
}

bool terminal_lend(terminal *tty) {
  if (tty->does_job_want_it && is_foreground(tty, getpgrp())) tcsetpgrp(tty->fd, tty->job_group);
  return is_foreground(tty, tty->job_group);
}

bool terminal_take_back(terminal *tty) {
  return is_foreground(tty, tty->job_group) && tcsetpgrp(tty->fd, getpgrp()) == 0;
}

/* Sends a signal that is blocked, and lets it take its default action here. */
static void suffer(int signal_number, bool with_group) {
  sigset_t only;
  sigset_t usual;
  sigemptyset(&only);
  sigaddset(&only, signal_number);
  kill(with_group ? 0 : getpid(), signal_number);
  pthread_sigmask(SIG_UNBLOCK, &only, &usual);
  pthread_sigmask(SIG_SETMASK, &usual, NULL);
}

bool suspend_wrapper(int stop_signal, bool with_group) {
  suffer(stop_signal, with_group);
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGCONT) == 1;
}

void die_of_interrupt(bool with_group) { suffer(SIGINT, with_group); }
