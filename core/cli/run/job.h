/* The job: the command and all that descends from it.
 *
 *   wrapper -> guardian -> command
 *
 * The wrapper holds the lock. The guardian is a small process between the two. Both adopt orphans,
 * so no descendant gets out from under them, whatever session it starts. Both enforce the times for
 * TERM and KILL, so either is enough. If both are killed, the kernel kills the job. */
#pragma once

#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#include "cli/run/kin.h"
#include "cli/run/timetable.h"
#include "leasedog.h"

/* What the lock is kept for, once the command itself has exited. */
typedef enum job_extent {
  ALL_DESCENDANTS,
  ALL_BUT_DAEMONS, /* --allow-daemons */
  COMMAND_ALONE,   /* --close */
} job_extent;

/* It lies in memory that the three processes share. */
typedef struct job_record {
  timetable times;
  atomic_bool was_end_asked; /* by a signal to the wrapper */
  atomic_bool has_started, has_leader_ended, has_group_ended, is_gone;
  atomic_int leader_status; /* as a shell gives it */
  atomic_int leader_signal; /* the one that ended the command, or 0 */
  atomic_int stop_signal;   /* one that has stopped a process of its group, or 0 */
} job_record;

enum { MAX_SWITCHES = 32 };

typedef struct job {
  const char *lock_name;
  const char *lock_key; /* the name with its prefix */
  char **argv;
  job_extent extent;
  /* The guardian calls this if the wrapper has died and it may not signal a process of the job. It
   * closes the engine that is returned, which may be NULL, once the job is gone. */
  leasedog_engine *(*stand_in)(void *data);
  void *data;

  job_record *record;
  pid_t guardian; /* 0 once it has ended, and in the guardian itself */
  pid_t group;    /* also the pid of its leader, the command */
  kin family;
  bool has_other_children; /* than the job's */
  int gate_fd, shelf_fd;
  int switches[MAX_SWITCHES][2];
  int switch_count;
  bool has_alarm;
  timer_t alarm;
} job;

/* Forks the guardian, which forks the command and has it wait at a gate. Call it while the wrapper
 * has one thread, with the fields up to `data` set. False with errno set. */
bool job_prepare(job *work);

/* Waits until the command is at the gate. False with errno set. */
bool job_await_readiness(job *work);

/* Lets the command run, unless the deadline has passed by the time it would. */
void job_start(job *work, uint64_t token, int64_t deadline_us);

/* Follows a held lock's deadline, until TERM has been sent. `is_renewing` says that the watchdog
 * expects to move that deadline. Returns when to call again. */
int64_t job_follow_lease(job *work, int64_t deadline_us, int64_t lease_ms, bool is_renewing);

/* Brings TERM forward to now, and KILL to one grace later. */
void job_end_now(job *work);

/* Sends what is due, and returns when to call this and job_reap() again. */
int64_t job_enforce(job *work);

/* Collects what has exited or stopped, and brings the record up to date. */
void job_reap(job *work);

/* Brings `family` up to date, and tells whether any of the job is left. */
bool job_survey(job *work);

/* Signals all of the job, or only the command's own group. */
void job_signal(job *work, int signal_number);
void job_signal_group(job *work, int signal_number);

/* Has the kernel kill what the latest survey found, should wrapper and guardian both die. */
void job_arm_switches(job *work);

/* Call it once the job is gone, or if it was never started. */
void job_close(job *work);

/* A `leasedog run` of the same key, whose job this process is part of. */
typedef struct enclosing_run {
  pid_t wrapper;
  bool waits_for_us; /* whatever its command does */
} enclosing_run;

enum { MAX_ENCLOSING_RUNS = 32 };

/* Returns how many it found. */
int job_find_enclosing_runs(const char *lock_key, enclosing_run runs[MAX_ENCLOSING_RUNS]);
