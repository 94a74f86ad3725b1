/* The keeper of one shell command. Orphans come to it, so every process that the command starts is
 * below it, whatever group or session that process moves to. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/console/guard.h"
#include "cli/run/kin.h"

__attribute__((noreturn)) static void give_up(void) {
  complain("cannot run a shell command under the script's locks: %s", strerror(errno));
  _exit(EXIT_CANNOT_EXECUTE);
}

static pid_t start_shell(const char *command) {
  sigset_t all;
  sigset_t usual;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &usual);
  pid_t shell = fork();
  if (shell == 0) {
    sigprocmask(SIG_SETMASK, &usual, NULL);
    execl("/bin/sh", "sh", "-c", command, NULL);
  }
  if (shell <= 0) give_up();
  /* A signal to the console's group must spare the keeper, and a reader of the command's output
   * must not wait for it. */
  setsid();
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) close(fd);
  return shell;
}

/* Writes the shell's status to `status_fd`. False once no process is left. */
static bool reap(pid_t shell, int status_fd, int shared_fd) {
  bool has_shell_ended = false;
  int shell_status = 0;
  pid_t child = 0;
  for (int status = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (child != shell) continue;
    has_shell_ended = true;
    shell_status = status;
  }
  if (child < 0) close(shared_fd); /* first, so that the console sees nothing left behind */
  if (has_shell_ended && write(status_fd, &shell_status, sizeof shell_status) < 0) close(status_fd);
  return child == 0;
}

static void keep(const char *shared_path, const char *command, int status_fd) {
  prctl(PR_SET_NAME, "lease-keeper");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  int fd = open(shared_path, O_RDWR | O_CLOEXEC);
  if (fd < 0 || !guard_join(fd, PARTY_KEEPERS)) give_up();
  timetable *times = mmap(NULL, sizeof *times, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (times == MAP_FAILED) give_up();
  if (leasedog_now_us() >= times->term_at_us) {
    times->was_term_sent = true;
    return;
  }

  kin family = {.root = getpid()};
  kin_init(&family);
  pid_t shell = start_shell(command);
  sigset_t child_news;
  sigemptyset(&child_news);
  sigaddset(&child_news, SIGCHLD);
  for (bool has_sent_term = false; reap(shell, status_fd, fd);) {
    if (!guard_is_alive(fd, PARTY_CONSOLE)) {
      if (times->kill_at_us == NEVER_US) return; /* the script ended with no lock at stake */
      timetable_end_now(times);
    }
    int64_t now_us = leasedog_now_us();
    if (now_us >= times->term_at_us) times->was_term_sent = true;
    bool is_kill_due = now_us >= times->kill_at_us;
    if (is_kill_due || (times->was_term_sent && !has_sent_term)) {
      has_sent_term = true;
      kin_survey(&family);
      kin_signal(&family, is_kill_due ? SIGKILL : SIGTERM);
    }
    int64_t left_us = times->kill_at_us - now_us;
    int64_t pause_us = left_us > 0 ? min_i64(left_us, GUARD_POLL_US) : GUARD_POLL_US;
    sigtimedwait(&child_news, NULL, &(struct timespec){.tv_nsec = pause_us * 1000});
  }
}

void keep_shell_command(const char *shared_path, const char *command) {
  int line[2];
  pid_t keeper = pipe2(line, O_CLOEXEC) == 0 ? fork() : -1;
  if (keeper < 0) give_up();
  if (keeper == 0) {
    keep(shared_path, command, line[1]);
    _exit(EXIT_SUCCESS);
  }
  close(line[1]);
  int status = 0;
  if (read(line[0], &status, sizeof status) != sizeof status) _exit(EXIT_CANNOT_EXECUTE);
  if (WIFSIGNALED(status)) {
    prctl(PR_SET_DUMPABLE, 0);
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
  }
  _exit(WEXITSTATUS(status));
}
