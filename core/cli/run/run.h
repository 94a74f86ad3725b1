/* `leasedog run`: what its stages share. settings.c reads the command line, run.c takes and
 * releases the lock, supervise.c is the wrapper in between, and records.c writes the history. */
#pragma once

#include "base/error.h"
#include "cli/cli.h"
#include "cli/run/job.h"

typedef struct run_settings {
  shared_options shared;
  const char *name;
  char **command;
  leasedog_options lock;
  int64_t watchdog_ms; /* 0: the policy's lease */
  int64_t min_hold_ms, cooldown_ms;
  int64_t kill_after_ms, max_hold_ms;
  int64_t period_ms; /* 0 without --every */
  int64_t busy_status;
  job_extent extent;
  bool may_reenter;
  bool is_quiet, is_verbose;
} run_settings;

run_settings read_run_settings(int argc, char **argv);

typedef struct wrapper {
  run_settings settings;
  char shown_name[128];
  int signal_fd, timer_fd;
  job work;

  leasedog_engine *engine;
  int64_t give_up_at_us, mention_wait_at_us;
  bool has_outcome; /* of the request that is being waited for */
  leasedog_outcome outcome;
  char refusal[ERROR_MESSAGE_BYTES];
  int ending_signal; /* the one that ended the wait, or 0 */

  leasedog_lock *lock; /* NULL if the job runs under the lock of an enclosing run */
  uint64_t token;
  /* These two re-enter `lock`, each with a lease of its own. */
  leasedog_lock *minimum_hold, *overtime_hold;
  int64_t started_at_us;
  int64_t period_checked_ms; /* on Redis's clock, with the lock held */
  bool is_period_done, is_overdue, is_noting_start;
  struct {
    int64_t last_start_ms, now_ms;
  } answer; /* of the latest question about the period */
  bool is_at_risk;
  bool is_lost; /* and said to be; or so nearly that the job was ended for it */

  int terminal_fd; /* -1 without a controlling terminal */
  bool does_job_want_terminal, did_job_end_with_terminal;
  bool was_suspend_asked, was_hung_up, is_clearing_leftovers;
  bool was_interrupted_by_keyboard;
  bool were_leftovers_mentioned, was_unreachable_mentioned;
  int64_t forced_end_at_us; /* from --kill-after */
  int64_t survey_at_us, mention_leftovers_at_us;
} wrapper;

/* Opens what the wrapper sleeps on. False with errno set. */
bool open_news(wrapper *run);

/* Sleeps until `until_us`, a signal, or news of the lock, which it then dispatches. */
void await_news(wrapper *run, int64_t until_us);

/* From now on, signals that would end the wrapper wait for take_signal(). One that it was started
 * to ignore, as under nohup, stays ignored for it and for the job. */
void catch_ending_signals(void);

/* Returns a pending signal, or 0. */
int take_signal(wrapper *run);

/* Starts the job, and returns when all of it is gone. */
void supervise_job(wrapper *run);

/* Dies of SIGINT, which is how a calling shell script learns that it should stop too. */
void die_of_interrupt(bool with_group);
