/* `leasedog run`: take the lock, supervise the job, release. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/run/signals.h"
#include "cli/run/wrapper.h"

#define WAIT_NOTICE_AFTER_US US_PER_S

static void on_released(wrapper *run, const leasedog_event *event) {
  if (!run->has_job_ended || run->is_lost) return;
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
    run->has_outcome = true;
    run->outcome = event->outcome;
    snprintf(run->refusal, sizeof run->refusal, "%s", event->detail);
    break;
  case LEASEDOG_EVENT_AT_RISK:
    run->is_at_risk = true;
    if (!run->is_lost) complain("\"%s\" is at risk: %s", run->shown_name, event->detail);
    break;
  case LEASEDOG_EVENT_RECOVERED:
    run->is_at_risk = false;
    if (!run->is_lost) complain("\"%s\" is confirmed again", run->shown_name);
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

void await_news(wrapper *run, int64_t until_us) {
  sleep_until(run->timer_fd, until_us, run->signal_fd, leasedog_fd(run->engine));
  leasedog_dispatch(run->engine, SIZE_MAX);
}

static bool prepare_processes(wrapper *run) {
  kin_init(&run->family);
  if (!job_prepare(&run->command, run->settings.name, run->settings.command)) return false;
  run->family.job_group = run->command.group;
  return (run->times = timetable_create()) != NULL &&
         guardian_start(&run->watcher, run->times, &run->family, run->command.gate_fd) &&
         (run->signal_fd = signals_open()) >= 0 && (run->timer_fd = create_wake_timer()) >= 0;
}

static leasedog_outcome open_engine(wrapper *run) {
  leasedog_config config = config_of(&run->settings.shared);
  char watchdog_policy[64];
  snprintf(watchdog_policy, sizeof watchdog_policy, "return { lease = %" PRId64 " }",
           run->settings.watchdog_ms);
  if (run->settings.watchdog_ms != 0) config.policy_source = watchdog_policy;
  return leasedog_open(&config, &run->engine);
}

/* Takes its time out of the wait. A signal may end the process here: nothing is asked for yet. */
static leasedog_outcome await_connection(wrapper *run) {
  int64_t *wait_ms = &run->settings.lock.wait_ms;
  if (*wait_ms == 0 || *wait_ms == LEASEDOG_FOREVER) {
    return leasedog_await_connection(run->engine, CONNECT_TIMEOUT_MS);
  }
  int64_t start_us = leasedog_now_us();
  leasedog_outcome outcome =
      leasedog_await_connection(run->engine, min_i64(*wait_ms, CONNECT_TIMEOUT_MS));
  *wait_ms = max_i64(*wait_ms - (leasedog_now_us() - start_us) / US_PER_MS, 0);
  return outcome;
}

/* Asks even without a connection, so that a bad request is what gets reported. */
static leasedog_outcome request_lock(wrapper *run) {
  leasedog_outcome outcome = open_engine(run);
  if (outcome != LEASEDOG_OK) return outcome;
  leasedog_outcome connection = await_connection(run);
  signals_catch_endings();
  run_settings *settings = &run->settings;
  settings->lock.on_event = on_lock_event;
  settings->lock.data = run;
  outcome = leasedog_acquire(run->engine, settings->name, strlen(settings->name), &settings->lock,
                             &run->lock);
  return outcome != LEASEDOG_OK ? outcome : connection;
}

static void mention_wait(const wrapper *run) {
  const char *outer_name = getenv("LEASEDOG_NAME");
  bool is_nested = outer_name && strcmp(outer_name, run->settings.name) == 0;
  if (run->settings.is_quiet) return;
  if (!is_nested && !run->settings.is_verbose && !isatty(STDERR_FILENO)) return;
  complain("waiting for \"%s\"%s", run->shown_name,
           is_nested ? ", which an enclosing `leasedog run` seems to hold" : "");
}

/* Returns the signal that ended the wait, or 0. */
static int await_outcome(wrapper *run) {
  int64_t mention_at_us = leasedog_now_us() + WAIT_NOTICE_AFTER_US;
  while (!run->has_outcome) {
    await_news(run, mention_at_us);
    received_signal received = signals_read(run->signal_fd);
    run->was_interrupted_by_keyboard = received.number == SIGINT && received.is_from_keyboard;
    if (received.number != 0) return received.number;
    if (run->has_outcome || leasedog_now_us() < mention_at_us) continue;
    mention_wait(run);
    mention_at_us = NEVER_US;
  }
  return 0;
}

static int report_refusal(const wrapper *run) {
  bool is_giving_up = run->outcome == LEASEDOG_BUSY || run->outcome == LEASEDOG_TIMEOUT;
  fail(run->outcome, "did not get \"%s\" (%s): %s", run->shown_name,
       leasedog_outcome_name(run->outcome), run->refusal);
  if (!is_giving_up) return report_failure(run->outcome);
  if (!run->settings.is_quiet) complain("%s", leasedog_last_error());
  return (int)run->settings.busy_status;
}

/* False, with the exit status, if the job is not to run. */
static bool take_lock(wrapper *run, int *status) {
  leasedog_outcome outcome = request_lock(run);
  if (outcome != LEASEDOG_OK) {
    *status = report_failure(outcome);
    return false;
  }
  int signal_number = await_outcome(run);
  if (signal_number == 0 && run->outcome == LEASEDOG_OK) return true;
  *status = signal_number != 0 ? exit_status_of_signal(signal_number) : report_refusal(run);
  return false;
}

static int64_t cooldown_ms_of(const wrapper *run) {
  if (!run->has_job_ended || run->is_lost) return 0;
  int64_t held_ms = (leasedog_now_us() - run->granted_at_us) / US_PER_MS;
  return max_i64(run->settings.cooldown_ms, run->settings.min_hold_ms - held_ms);
}

static void release_and_close(wrapper *run) {
  int64_t cooldown_ms = cooldown_ms_of(run);
  if (cooldown_ms == 0 || leasedog_release_with_cooldown(run->lock, cooldown_ms) != LEASEDOG_OK) {
    if (cooldown_ms != 0) complain("%s", leasedog_last_error());
    leasedog_release(run->lock);
  }
  leasedog_close(run->engine);
}

static int run_job(wrapper *run) {
  run->granted_at_us = leasedog_now_us();
  if (run->settings.is_verbose) {
    complain("got \"%s\" with token %" PRIu64, run->shown_name, leasedog_token(run->lock));
  }
  supervise_job(run);
  bool had_terminal = terminal_take_back(&run->tty);
  release_and_close(run);
  guardian_dismiss(&run->watcher);
  if (run->is_lost || (run->times->was_term_sent && !run->is_clearing_leftovers)) {
    return exit_status_of(LEASEDOG_LOST);
  }
  if (job_died_of(&run->command, SIGINT) && (had_terminal || run->was_interrupted_by_keyboard)) {
    /* A Ctrl-C that reached only the job was meant for the script that called us as well. */
    die_of_interrupt(!run->was_interrupted_by_keyboard);
  }
  return job_exit_status(&run->command);
}

int run_command(int argc, char **argv) {
  wrapper run = {.settings = read_run_settings(argc, argv)};
  printable(run.shown_name, sizeof run.shown_name, run.settings.name, strlen(run.settings.name));
  if (!prepare_processes(&run)) {
    return report_failure(fail(LEASEDOG_EXHAUSTED, "cannot start a process: %s", strerror(errno)));
  }
  int status = EXIT_FAILURE;
  if (take_lock(&run, &status)) return run_job(&run);
  release_and_close(&run);
  job_discard(&run.command);
  guardian_dismiss(&run.watcher);
  if (run.was_interrupted_by_keyboard) die_of_interrupt(false);
  return status;
}
