/* `leasedog run`: what its stages share. */
#pragma once

#include "base/error.h"
#include "cli/cli.h"
#include "cli/run/guardian.h"
#include "cli/run/job.h"
#include "cli/run/terminal.h"

typedef struct run_settings {
  shared_options shared;
  const char *name;
  char **command;
  leasedog_options lock;
  int64_t watchdog_ms; /* 0: the policy's lease */
  int64_t min_hold_ms, cooldown_ms;
  int64_t kill_after_ms;
  int64_t busy_status;
  bool is_quiet, is_verbose;
} run_settings;

run_settings read_run_settings(int argc, char **argv);

typedef struct wrapper {
  run_settings settings;
  char shown_name[128];
  int signal_fd, timer_fd;

  leasedog_engine *engine;
  leasedog_lock *lock;
  bool has_outcome;
  leasedog_outcome outcome;
  char refusal[ERROR_MESSAGE_BYTES];
  int64_t granted_at_us;
  bool is_at_risk;
  bool is_lost; /* and said to be; or so nearly that the job was ended for it */

  job command;
  kin family;
  timetable *times;
  guardian watcher;
  terminal tty;
  bool has_job_ended;
  bool was_suspend_asked, was_end_asked, was_hung_up, is_clearing_leftovers;
  int64_t forced_end_at_us; /* from --kill-after */
  bool was_interrupted_by_keyboard;
} wrapper;

/* Starts the job, and returns when all of it is gone. */
void supervise_job(wrapper *run);

/* Sleeps until `until_us`, a signal, or news of the lock, which it then dispatches. */
void await_news(wrapper *run, int64_t until_us);
