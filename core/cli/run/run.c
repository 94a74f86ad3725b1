/* `leasedog run`: take the lock, supervise the job, release. */
#include "cli/run/run.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/run/records.h"
#include "inspect/jobs.h"

#define WAIT_NOTICE_AFTER_US US_PER_S
#define NOTE_PATIENCE_US US_PER_S

enum { MAX_CONFLICTS_ON_FREE_NAME = 16, OVERDUE_STATUS = 124 /* as in timeout(1) */ };

/* ---- News of the lock ---------------------------------------------------------------------- */

static void set_outcome(wrapper *run, leasedog_outcome outcome, const char *detail) {
  run->has_outcome = true;
  run->outcome = outcome;
  snprintf(run->refusal, sizeof run->refusal, "%s", detail);
}

static void on_request_event(const leasedog_event *event) {
  if (event->type == LEASEDOG_EVENT_ACQUIRED || event->type == LEASEDOG_EVENT_REFUSED) {
    set_outcome(event->data, event->outcome, event->detail);
  }
}

static void on_released(wrapper *run, const leasedog_event *event) {
  if (event->lock != run->lock || run->started_at_us == 0 || run->is_lost) return;
  if (event->outcome == LEASEDOG_OK) {
    if (run->settings.is_verbose) complain("released \"%s\"", run->shown_name);
  } else if (event->outcome == LEASEDOG_LOST || event->outcome == LEASEDOG_NOT_HELD) {
    run->is_lost = true;
    complain("lost \"%s\" while the command ran: %s", run->shown_name, event->detail);
  } else {
    complain("could not release \"%s\", so it stays taken until its lease ends: %s",
             run->shown_name, event->detail);
  }
}

static void on_lock_event(const leasedog_event *event) {
  wrapper *run = event->data;
  switch (event->type) {
  case LEASEDOG_EVENT_ACQUIRED:
  case LEASEDOG_EVENT_REFUSED:
    on_request_event(event);
    break;
  case LEASEDOG_EVENT_AT_RISK:
    run->is_at_risk = true;
    if (!run->is_lost) complain("\"%s\" is at risk: %s", run->shown_name, event->detail);
    break;
  case LEASEDOG_EVENT_ASKED:
    break;
  case LEASEDOG_EVENT_RECOVERED:
    run->is_at_risk = false;
    if (run->is_lost) break;
    if (event->reason == LEASEDOG_REASON_RESTORED) {
      complain("\"%s\" is restored: Redis had forgotten it, and has it again", run->shown_name);
    } else {
      complain("\"%s\" is confirmed again", run->shown_name);
    }
    break;
  case LEASEDOG_EVENT_LOST:
    if (!run->is_lost) complain("lost \"%s\": %s", run->shown_name, event->detail);
    run->is_lost = true;
    break;
  case LEASEDOG_EVENT_RELEASED:
    on_released(run, event);
    break;
  }
}

/* ---- Waiting ------------------------------------------------------------------------------- */

static void mention_wait(wrapper *run) {
  run->mention_wait_at_us = NEVER_US;
  if (run->settings.is_quiet || run->token != 0) return;
  if (run->settings.is_verbose || isatty(STDERR_FILENO)) {
    complain("waiting for \"%s\"", run->shown_name);
  }
}

/* Waits for the outcome of a call that has just returned `start`. */
static leasedog_outcome await_outcome(wrapper *run, leasedog_outcome start) {
  run->has_outcome = false;
  if (start != LEASEDOG_OK) set_outcome(run, start, leasedog_last_error());
  while (!run->has_outcome) {
    await_news(run, run->mention_wait_at_us);
    run->ending_signal = take_signal(run);
    if (run->ending_signal != 0) set_outcome(run, LEASEDOG_CANCELLED, "");
    if (run->is_lost) set_outcome(run, LEASEDOG_LOST, "it was lost before the command started");
    if (!run->has_outcome && leasedog_now_us() >= run->mention_wait_at_us) mention_wait(run);
  }
  return run->outcome;
}

static int64_t wait_left_ms(const wrapper *run) {
  if (run->give_up_at_us == NEVER_US) return LEASEDOG_FOREVER;
  return max_i64((run->give_up_at_us - leasedog_now_us() + US_PER_MS - 1) / US_PER_MS, 0);
}

static leasedog_options options_of(wrapper *run, int64_t wait_ms, leasedog_event_fn *on_event) {
  leasedog_options options = run->settings.lock;
  options.wait_ms = wait_ms;
  options.on_event = on_event;
  options.data = run;
  return options;
}

static leasedog_outcome request_lock(wrapper *run, int64_t wait_ms) {
  leasedog_options options = options_of(run, wait_ms, on_lock_event);
  const char *name = run->settings.name;
  return leasedog_acquire(run->engine, name, strlen(name), &options, &run->lock);
}

static leasedog_outcome await_release(wrapper *run, int64_t wait_ms) {
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.wait_ms = wait_ms;
  options.on_event = on_request_event;
  options.data = run;
  const char *name = run->settings.name;
  leasedog_lock *watch = NULL;
  await_outcome(run, leasedog_watch_release(run->engine, name, strlen(name), &options, &watch));
  leasedog_release(watch);
  return run->outcome;
}

/* Redis stores a plain lock and a read-write lock differently, and to the library a name in use as
 * the other one is a conflict. To the user of flock it is just taken, so it gives BUSY here. If the
 * name proves free, its holder has just left; or, if that recurs, a key beside it is at fault. */
static leasedog_outcome attempt(wrapper *run, int64_t wait_ms) {
  for (int conflict_count = 1;; conflict_count++) {
    if (await_outcome(run, request_lock(run, wait_ms)) == LEASEDOG_OK) return LEASEDOG_OK;
    leasedog_release(run->lock);
    run->lock = NULL;
    bool may_be_other_form = run->outcome == LEASEDOG_CONFLICT &&
                             run->settings.lock.kind != LEASEDOG_KIND_PERMIT &&
                             conflict_count < MAX_CONFLICTS_ON_FREE_NAME;
    if (!may_be_other_form || await_release(run, 0) != LEASEDOG_OK) return run->outcome;
    wait_ms = min_i64(wait_ms, wait_left_ms(run));
  }
}

static leasedog_outcome wait_for_lock(wrapper *run) {
  while (attempt(run, wait_left_ms(run)) == LEASEDOG_BUSY && wait_left_ms(run) != 0) {
    if (await_release(run, wait_left_ms(run)) != LEASEDOG_OK) break;
  }
  return run->outcome;
}

/* ---- A run inside a run of the same lock --------------------------------------------------- */

typedef struct nesting {
  wrapper *run;
  enclosing_run runs[MAX_ENCLOSING_RUNS];
  int count;
  const enclosing_run *holder; /* the one that has the lock on this server, or NULL */
  uint64_t token;
  bool is_holder_reading;
} nesting;

static void find_enclosing_holder(leasedog_outcome outcome, const char *detail,
                                  const leasedog_status *status, void *data) {
  nesting *nest = data;
  set_outcome(nest->run, outcome, detail);
  if (outcome != LEASEDOG_OK) return;
  nest->is_holder_reading = strcmp(status->kind, "read") == 0;
  char host[HOST_NAME_MAX + 1] = "";
  gethostname(host, sizeof host);
  int64_t enclosing_count = 0;
  for (size_t i = 0; i < status->holder_count; i++) {
    const leasedog_holder *holder = &status->holders[i];
    for (int j = 0; j < nest->count; j++) {
      if (holder->pid != nest->runs[j].wrapper || strcmp(holder->host, host) != 0) continue;
      nest->holder = &nest->runs[j];
      nest->token = holder->token;
      enclosing_count++;
    }
  }
  /* A semaphore is a deadlock only if the enclosing runs leave too few permits. */
  int64_t other_count = (int64_t)status->holder_count - enclosing_count + status->count;
  if (strcmp(status->kind, "permit") == 0 &&
      other_count >= max_i64(nest->run->settings.lock.take, 1))
    nest->holder = NULL;
}

static leasedog_outcome reenter(wrapper *run, const nesting *nest) {
  bool is_reading = run->settings.lock.kind == LEASEDOG_KIND_READ;
  /* A second read would wait behind a writer that waits for the first. */
  bool may_reenter = run->settings.may_reenter || (is_reading && nest->is_holder_reading);
  if (!may_reenter && run->settings.lock.wait_ms == 0) return wait_for_lock(run);
  const char *obstacle =
      nest->is_holder_reading && !is_reading ? "a shared lock cannot become an exclusive one"
      : !nest->holder->waits_for_us ? "--reenter needs that run to have neither --allow-daemons "
                                      "nor --close"
      : !may_reenter                ? "--reenter runs the command under that hold"
                                    : NULL;
  if (obstacle) {
    fail(LEASEDOG_INVALID,
         "an enclosing `leasedog run` (pid %d) holds it, so waiting would deadlock; %s",
         (int)nest->holder->wrapper, obstacle);
  }
  run->token = nest->token;
  set_outcome(run, obstacle ? LEASEDOG_INVALID : LEASEDOG_OK, leasedog_last_error());
  return run->outcome;
}

/* The enclosing run may use another server, or hold one permit of many, so Redis is asked. */
static leasedog_outcome take_nested_lock(wrapper *run, nesting *nest) {
  if (attempt(run, 0) == LEASEDOG_OK || run->outcome == LEASEDOG_CANCELLED) return run->outcome;
  if (run->outcome != LEASEDOG_BUSY) return wait_for_lock(run);
  const char *name = run->settings.name;
  await_outcome(run,
                leasedog_inspect(run->engine, name, strlen(name), find_enclosing_holder, nest));
  if (run->outcome == LEASEDOG_CANCELLED) return run->outcome;
  return nest->holder ? reenter(run, nest) : wait_for_lock(run);
}

/* ---- Once a period ------------------------------------------------------------------------- */

static void on_job_answer(leasedog_outcome outcome, const char *detail, int64_t last_start_ms,
                          int64_t now_ms, void *data) {
  wrapper *run = data;
  set_outcome(run, outcome, detail);
  run->answer.last_start_ms = last_start_ms;
  run->answer.now_ms = now_ms;
}

static leasedog_outcome ask_about_job(wrapper *run, job_action action, int64_t time_ms) {
  job_terms terms = {action, view_of_string(run->settings.name), run->settings.period_ms, time_ms};
  return jobs_post(run->engine, &terms, on_job_answer, run);
}

/* Periods count from 1970, and a run belongs to the one in which it started. */
static leasedog_outcome check_period(wrapper *run) {
  int64_t period_ms = run->settings.period_ms;
  if (period_ms == 0) return LEASEDOG_OK;
  if (await_outcome(run, ask_about_job(run, JOB_CHECK, 0)) != LEASEDOG_OK) return run->outcome;
  int64_t now_ms = run->period_checked_ms = run->answer.now_ms;
  run->is_period_done = run->answer.last_start_ms / period_ms >= now_ms / period_ms;
  if (run->is_period_done && run->settings.is_verbose) {
    complain("\"%s\" has succeeded in this period; the next begins in %.1f s", run->shown_name,
             (double)(period_ms - now_ms % period_ms) / 1000);
  }
  return LEASEDOG_OK;
}

/* It does not wait for the lock if the period is done. A request with a time limit is made first,
 * since it may have to outwait a server that is late. */
static bool is_done_before_waiting(wrapper *run) {
  return run->settings.lock.wait_ms == LEASEDOG_FOREVER && check_period(run) == LEASEDOG_OK &&
         run->is_period_done;
}

static bool is_done_though_refused(wrapper *run) {
  if (run->outcome != LEASEDOG_BUSY && run->outcome != LEASEDOG_TIMEOUT) return false;
  leasedog_outcome refusal = run->outcome;
  char detail[sizeof run->refusal];
  memcpy(detail, run->refusal, sizeof detail);
  check_period(run);
  set_outcome(run, refusal, detail);
  return run->is_period_done;
}

/* Neither a signal nor the loss of the lock ends this wait: the job has succeeded already. */
static leasedog_outcome await_job_answer(wrapper *run, leasedog_outcome start, int64_t until_us) {
  run->has_outcome = false;
  if (start != LEASEDOG_OK) set_outcome(run, start, leasedog_last_error());
  while (!run->has_outcome && leasedog_now_us() < until_us) {
    await_news(run, until_us);
    take_signal(run);
  }
  return run->has_outcome ? run->outcome : LEASEDOG_TIMEOUT;
}

static void on_start_noted(leasedog_outcome outcome, const char *detail, int64_t last_start_ms,
                           int64_t now_ms, void *data) {
  (void)outcome, (void)detail, (void)last_start_ms, (void)now_ms;
  ((wrapper *)data)->is_noting_start = false;
}

/* So that a job which never succeeds can be overdue. The job does not wait for the answer. */
static void note_start(wrapper *run) {
  if (run->settings.period_ms == 0) return;
  job_terms terms = {JOB_EXPECT, view_of_string(run->settings.name),
                     .period_ms = run->settings.period_ms};
  run->is_noting_start = jobs_post(run->engine, &terms, on_start_noted, run) == LEASEDOG_OK;
}

static void await_start_note(wrapper *run) {
  int64_t until_us = leasedog_now_us() + NOTE_PATIENCE_US;
  while (run->is_noting_start && leasedog_now_us() < until_us) {
    await_news(run, until_us);
    take_signal(run);
  }
}

/* Before the release, so that the next holder finds it. */
static void mark_period_done(wrapper *run) {
  if (run->settings.period_ms == 0) return;
  leasedog_outcome start = ask_about_job(run, JOB_MARK, run->period_checked_ms);
  if (await_job_answer(run, start, NEVER_US) == LEASEDOG_OK) return;
  complain("could not record that \"%s\" has succeeded, so it may run again in this period: %s",
           run->shown_name, run->refusal);
}

/* ---- Taking and releasing ------------------------------------------------------------------ */

static leasedog_outcome fail_to_start(void) {
  return fail(LEASEDOG_EXHAUSTED, "cannot start a process: %s", strerror(errno));
}

static leasedog_outcome open_engine(wrapper *run) {
  leasedog_config config = config_of(&run->settings.shared);
  char watchdog_policy[64];
  snprintf(watchdog_policy, sizeof watchdog_policy, "return { lease = %" PRId64 " }",
           run->settings.watchdog_ms);
  if (run->settings.watchdog_ms != 0) config.policy_source = watchdog_policy;
  return leasedog_open(&config, &run->engine);
}

/* In the guardian. It cannot renew the dead wrapper's hold, so it waits for the lock like any
 * other, to keep later runs out for as long as the job lasts. */
static leasedog_engine *stand_in(void *data) {
  wrapper *run = data;
  if (open_engine(run) != LEASEDOG_OK) return NULL;
  leasedog_options options = options_of(run, LEASEDOG_FOREVER, NULL);
  options.lease_ms = LEASEDOG_WATCHDOG;
  const char *name = run->settings.name;
  leasedog_acquire(run->engine, name, strlen(name), &options, &run->lock);
  return run->engine;
}

/* A signal may end the process here: nothing is asked for yet. */
static leasedog_outcome get_connected(wrapper *run, nesting *nest) {
  leasedog_outcome outcome = open_engine(run);
  if (outcome != LEASEDOG_OK) return outcome;
  nest->count = job_find_enclosing_runs(run->work.lock_key, nest->runs);
  if (!job_await_readiness(&run->work)) return fail_to_start();
  int64_t wait_ms = run->settings.lock.wait_ms;
  bool has_time_limit = wait_ms != 0 && wait_ms != LEASEDOG_FOREVER;
  /* The request itself outwaits a server that is late. */
  if (has_time_limit) return LEASEDOG_OK;
  outcome = leasedog_await_connection(run->engine, CONNECT_TIMEOUT_MS);
  if (outcome == LEASEDOG_OK) return outcome;
  /* It asks even so, in order that a bad request is what gets reported. */
  leasedog_lock *probe = NULL;
  const char *name = run->settings.name;
  leasedog_outcome request =
      leasedog_acquire(run->engine, name, strlen(name), &run->settings.lock, &probe);
  leasedog_release(probe);
  return request != LEASEDOG_OK ? request : outcome;
}

/* Redis is told of the minimum before the command starts, so that it outlasts a crash. */
static leasedog_outcome take_minimum_hold(wrapper *run) {
  if (!run->lock || run->settings.min_hold_ms <= LEASEDOG_MIN_LEASE_MS) return LEASEDOG_OK;
  leasedog_options options = options_of(run, LEASEDOG_FOREVER, on_request_event);
  options.lease_ms = run->settings.min_hold_ms;
  const char *name = run->settings.name;
  return await_outcome(
      run, leasedog_acquire(run->engine, name, strlen(name), &options, &run->minimum_hold));
}

static int report_refusal(const wrapper *run) {
  if (run->ending_signal != 0) return exit_status_of_signal(run->ending_signal);
  bool is_cause_known = was_logged(run->refusal);
  fail(run->outcome, "did not get \"%s\" (%s)%s%s", run->shown_name,
       leasedog_outcome_name(run->outcome), is_cause_known ? "" : ": ",
       is_cause_known ? "" : run->refusal);
  bool is_giving_up = run->outcome == LEASEDOG_BUSY || run->outcome == LEASEDOG_TIMEOUT;
  if (!is_giving_up) return report_failure(run->outcome);
  if (!run->settings.is_quiet) complain("%s", leasedog_last_error());
  return (int)run->settings.busy_status;
}

/* False, with the exit status, if the job is not to run. `nest` must outlast the engine. */
static bool take_lock(wrapper *run, nesting *nest, int *status) {
  int64_t now_us = leasedog_now_us();
  run->give_up_at_us = after_ms(now_us, run->settings.lock.wait_ms);
  run->mention_wait_at_us = now_us + WAIT_NOTICE_AFTER_US;
  leasedog_outcome outcome = get_connected(run, nest);
  if (outcome != LEASEDOG_OK) {
    *status = report_failure(outcome);
    return false;
  }
  catch_ending_signals();
  if (!is_done_before_waiting(run) && run->ending_signal == 0) {
    outcome = nest->count > 0 ? take_nested_lock(run, nest) : wait_for_lock(run);
    if (run->lock) run->token = leasedog_token(run->lock);
    bool is_due =
        outcome == LEASEDOG_OK && check_period(run) == LEASEDOG_OK && !run->is_period_done;
    if (is_due && take_minimum_hold(run) == LEASEDOG_OK) return true;
  }
  *status = run->is_period_done || is_done_though_refused(run) ? EXIT_SUCCESS : report_refusal(run);
  return false;
}

static int64_t cooldown_ms_of(const wrapper *run) {
  if (!run->work.record->has_started) return 0;
  int64_t held_ms = (leasedog_now_us() - run->started_at_us) / US_PER_MS;
  return max_i64(run->is_lost ? 0 : run->settings.cooldown_ms, run->settings.min_hold_ms - held_ms);
}

/* The name goes with the last hold that is still held. If that can be `lock`, it is, since its
 * release tells whether the key was still ours. */
static void release(wrapper *run) {
  int64_t cooldown_ms = cooldown_ms_of(run);
  leasedog_lock *holds[] = {run->overtime_hold, run->minimum_hold, run->lock};
  for (size_t i = 0; i < sizeof holds / sizeof holds[0]; i++) {
    if (!holds[i]) continue;
    if (cooldown_ms != 0 && leasedog_release_with_cooldown(holds[i], cooldown_ms) == LEASEDOG_OK) {
      continue;
    }
    if (cooldown_ms != 0) complain("%s", leasedog_last_error());
    leasedog_release(holds[i]);
  }
}

static void close_all(wrapper *run) {
  leasedog_close(run->engine);
  job_close(&run->work);
}

static bool was_cut_short(const wrapper *run) {
  bool was_term_sent = run->work.record->times.was_term_sent;
  return run->is_lost || (was_term_sent && !run->is_clearing_leftovers && !run->is_overdue);
}

static int exit_status_of_job(const wrapper *run) {
  if (was_cut_short(run)) return exit_status_of(LEASEDOG_LOST);
  return run->is_overdue ? OVERDUE_STATUS : run->work.record->leader_status;
}

/* The note of a success is only for the metrics, so it travels with the release. */
static void record_and_release(wrapper *run) {
  int status = exit_status_of_job(run);
  int64_t duration_ms = (leasedog_now_us() - run->started_at_us) / US_PER_MS;
  char detail[64];
  snprintf(detail, sizeof detail, "after %.1fs%s", (double)duration_ms / 1000,
           was_cut_short(run) ? ", without its lock"
           : run->is_overdue  ? ", by --max-hold"
                              : "");
  record_job_end(run->engine, &(job_end){run->settings.name, run->settings.lock.label, detail,
                                         run->token, status});
  if (status != EXIT_SUCCESS) {
    release(run);
    return await_start_note(run);
  }
  mark_period_done(run);
  leasedog_outcome start = ask_about_job(run, JOB_NOTE, duration_ms);
  release(run);
  await_job_answer(run, start, leasedog_now_us() + NOTE_PATIENCE_US);
}

static int run_job(wrapper *run) {
  if (run->settings.is_verbose) {
    complain("%s \"%s\" with token %" PRIu64, run->lock ? "got" : "re-entered", run->shown_name,
             run->token);
  }
  record_lock(run->engine, run->lock, !run->settings.is_verbose);
  note_start(run);
  supervise_job(run);
  record_and_release(run);
  close_all(run);
  const job_record *record = run->work.record;
  if (was_cut_short(run) || run->is_overdue) return exit_status_of_job(run);
  if (record->leader_signal == SIGINT &&
      (run->did_job_end_with_terminal || run->was_interrupted_by_keyboard)) {
    /* A Ctrl-C that reached only the job was meant for the script that called us as well. */
    die_of_interrupt(!run->was_interrupted_by_keyboard);
  }
  return record->leader_status;
}

int run_command(int argc, char **argv) {
  wrapper run = {.settings = read_run_settings(argc, argv)};
  const run_settings *settings = &run.settings;
  char key[2 * LEASEDOG_MAX_NAME_BYTES + 1];
  snprintf(key, sizeof key, "%s", settings->name);
  hide_credentials(key);
  printable(run.shown_name, sizeof run.shown_name, key, strlen(key));
  snprintf(key, sizeof key, "%s%s", prefix_of(&settings->shared), settings->name);
  run.work.lock_name = settings->name;
  run.work.lock_key = key;
  run.work.argv = settings->command;
  run.work.extent = settings->extent;
  run.work.stand_in = stand_in;
  run.work.data = &run;
  if (!job_prepare(&run.work) || !open_news(&run)) return report_failure(fail_to_start());

  nesting nest = {.run = &run};
  int status = EXIT_FAILURE;
  if (take_lock(&run, &nest, &status)) return run_job(&run);
  release(&run);
  close_all(&run);
  if (run.was_interrupted_by_keyboard) die_of_interrupt(false);
  return status;
}
