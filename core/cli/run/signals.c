#include "cli/run/signals.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, 0};
static const int job_control[] = {SIGCHLD, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGWINCH, 0};

int signals_open(void) {
  /* A reader of our messages that has gone away must not cost the job its wrapper. */
  signal(SIGPIPE, SIG_IGN);
  sigset_t all;
  sigfillset(&all);
  return signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
}

bool is_signal_ignored(int signal_number) {
  struct sigaction action;
  return sigaction(signal_number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

static void catch_unless_ignored(const int *numbers) {
  sigset_t caught;
  sigemptyset(&caught);
  for (; *numbers; numbers++) {
    if (!is_signal_ignored(*numbers)) sigaddset(&caught, *numbers);
  }
  pthread_sigmask(SIG_BLOCK, &caught, NULL);
}

void signals_catch_endings(void) { catch_unless_ignored(endings); }
void signals_catch_job_control(void) { catch_unless_ignored(job_control); }

received_signal signals_read(int signal_fd) {
  struct signalfd_siginfo info;
  if (read(signal_fd, &info, sizeof info) != sizeof info) return (received_signal){0};
  return (received_signal){(int)info.ssi_signo, info.ssi_code == SI_KERNEL};
}
