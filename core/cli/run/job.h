/* The command, in a process group of its own. It is forked while the wrapper has one thread and
 * waits at a gate, so that the guardian knows its group before it can run. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct job {
  pid_t group; /* also the pid of its leader */
  int gate_fd;
  bool has_leader_ended;
  int leader_status; /* as waitpid() gives it */
} job;

/* False with errno set. If the gate closes unopened, the command never runs. */
bool job_prepare(job *command, const char *lock_name, char **argv);

/* Lets the command run, unless the deadline has passed by the time it would. */
void job_start(job *command, uint64_t token, int64_t deadline_us);

/* Ends a job that was not started. */
void job_discard(job *command);

/* Collects what has exited. Returns the signal that stopped one of the job's processes, or 0. */
int job_reap(job *command);

bool job_died_of(const job *command, int signal_number);

/* The leader's status as a shell gives it. */
int job_exit_status(const job *command);

static inline int exit_status_of_signal(int signal_number) { return 128 + signal_number; }
