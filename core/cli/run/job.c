#include "cli/run/job.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/row.h"
#include "cli/cli.h"

enum { EXIT_CANNOT_EXECUTE = 126, EXIT_NOT_FOUND = 127 };

typedef struct grant {
  uint64_t token;
  int64_t deadline_us;
} grant;

static int execute(const char *lock_name, uint64_t token, char **argv) {
  char token_text[DECIMAL_MAX_BYTES + 1];
  snprintf(token_text, sizeof token_text, "%" PRIu64, token);
  if (setenv("LEASEDOG_NAME", lock_name, 1) == 0 && setenv("LEASEDOG_TOKEN", token_text, 1) == 0) {
    execvp(argv[0], argv);
  }
  int cause = errno;
  complain("cannot run \"%s\": %s", PRINTABLE(argv[0], strlen(argv[0])), strerror(cause));
  return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

static int wait_at_gate(int gate_fd, const char *lock_name, char **argv) {
  grant granted;
  if (read(gate_fd, &granted, sizeof granted) != sizeof granted) return EXIT_FAILURE;
  if (leasedog_now_us() >= granted.deadline_us) return exit_status_of(LEASEDOG_LOST);
  return execute(lock_name, granted.token, argv);
}

bool job_prepare(job *command, const char *lock_name, char **argv) {
  /* Orphans come to us: an init that does not reap would keep the group alive for ever. */
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  signal(SIGCHLD, SIG_DFL);
  int gate[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate) != 0) return false;
  pid_t leader = fork();
  if (leader == 0) {
    close(gate[1]);
    _exit(wait_at_gate(gate[0], lock_name, argv));
  }
  close(gate[0]);
  *command = (job){.group = leader, .gate_fd = gate[1]};
  return leader > 0 && setpgid(leader, leader) == 0;
}

void job_start(job *command, uint64_t token, int64_t deadline_us) {
  send(command->gate_fd, &(grant){token, deadline_us}, sizeof(grant), MSG_NOSIGNAL);
  close(command->gate_fd);
}

void job_discard(job *command) {
  close(command->gate_fd);
  kill(command->group, SIGKILL);
  waitpid(command->group, NULL, 0);
}

int job_reap(job *command) {
  int stop_signal = 0;
  int status = 0;
  for (pid_t child; (child = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
    if (WIFSTOPPED(status)) {
      if (getpgid(child) == command->group) stop_signal = WSTOPSIG(status);
    } else if (child == command->group) {
      command->has_leader_ended = true;
      command->leader_status = status;
    }
  }
  return stop_signal;
}

bool job_died_of(const job *command, int signal_number) {
  return WIFSIGNALED(command->leader_status) && WTERMSIG(command->leader_status) == signal_number;
}

int job_exit_status(const job *command) {
  int status = command->leader_status;
  return WIFSIGNALED(status) ? exit_status_of_signal(WTERMSIG(status)) : WEXITSTATUS(status);
}
