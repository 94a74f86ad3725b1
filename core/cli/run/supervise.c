/* The wrapper while its job runs: it follows the lease, and passes on signals and the terminal. */
#include <sys/wait.h>

#include "base/clock.h"
#include "cli/run/signals.h"
#include "cli/run/wrapper.h"

/* A process whose parent is outside the group leaves it without a SIGCHLD to us. */
#define LEFTOVER_POLL_US (50 * US_PER_MS)

/* Returns when to look again. */
static int64_t follow_lease(wrapper *run) {
  int64_t deadline_us = leasedog_deadline_us(run->lock);
  if (deadline_us == 0) {
    timetable_end_now(run->times);
    guardian_alert(&run->watcher);
    return NEVER_US;
  }
  int64_t term_was_at_us = run->times->term_at_us;
  bool is_renewing = run->settings.lock.lease_ms == LEASEDOG_WATCHDOG && !run->is_at_risk;
  int64_t again_us =
      timetable_follow(run->times, deadline_us, leasedog_lease_ms(run->lock), is_renewing);
  if (run->times->term_at_us < term_was_at_us) guardian_alert(&run->watcher);
  return again_us;
}

/* The guardian may have been the one to send TERM. */
static void note_lease_running_out(wrapper *run) {
  if (!run->times->was_term_sent || run->is_lost || run->is_clearing_leftovers) return;
  if (!leasedog_is_held(run->lock)) return; /* an event is about to say why */
  run->is_lost = true;
  bool is_fixed = run->settings.lock.lease_ms != LEASEDOG_WATCHDOG;
  complain("ending the command: the %lld ms lease of \"%s\" is running out%s",
           (long long)leasedog_lease_ms(run->lock), run->shown_name,
           is_fixed ? " (--lease is never renewed; --watchdog is)" : " unconfirmed");
}

/* When a signal has ended the command, what it leaves behind must not keep the lock for ever. A
 * shell's background children, for one, ignore INT and QUIT. */
static void clear_leftovers(wrapper *run) {
  bool was_cut_short = run->was_end_asked || WIFSIGNALED(run->command.leader_status);
  if (!run->command.has_leader_ended || !was_cut_short || run->times->was_term_sent) return;
  if (run->forced_end_at_us != NEVER_US) return;
  run->is_clearing_leftovers = true;
  timetable_end_now(run->times);
  guardian_alert(&run->watcher);
}

static int64_t enforce_kill_after(wrapper *run) {
  if (leasedog_now_us() < run->forced_end_at_us) return run->forced_end_at_us;
  kin_signal(&run->family, SIGKILL);
  return NEVER_US;
}

static void continue_job(wrapper *run) {
  /* The job must not run again on a lease that ended while everything was stopped. */
  follow_lease(run);
  timetable_enforce(run->times, &run->family);
  terminal_lend(&run->tty);
  kill(-run->command.group, SIGCONT);
}

static void suspend_with_job(wrapper *run, int stop_signal) {
  bool needs_terminal = stop_signal == SIGTTIN || stop_signal == SIGTTOU;
  bool with_group = terminal_take_back(&run->tty) || needs_terminal;
  run->was_suspend_asked = false;
  follow_lease(run);
  if (!run->settings.is_quiet && !run->times->was_term_sent) {
    complain("\"%s\" is not renewed while suspended; continue within %.1f s to keep the command",
             run->shown_name, (double)(run->times->term_at_us - leasedog_now_us()) / US_PER_S);
  }
  if (!suspend_wrapper(needs_terminal ? stop_signal : SIGTSTP, with_group) && needs_terminal) {
    /* No shell will ever bring it to the foreground. The kernel hangs up on such a group too. */
    kin_signal(&run->family, run->was_hung_up ? SIGKILL : SIGHUP);
    run->was_hung_up = true;
  }
  continue_job(run);
}

static void on_job_stopped(wrapper *run, int stop_signal) {
  if (stop_signal == SIGTTIN || stop_signal == SIGTTOU) {
    run->tty.does_job_want_it = true;
    if (terminal_lend(&run->tty)) {
      continue_job(run);
      return;
    }
  }
  /* Stopped from outside, with no shell waiting for the terminal: the lock stays renewed. */
  bool is_job_control = run->tty.fd >= 0 && (stop_signal != SIGSTOP || terminal_lend(&run->tty));
  if (is_job_control || run->was_suspend_asked) suspend_with_job(run, stop_signal);
}

static void pass_on_ending(wrapper *run, received_signal received) {
  kin_signal(&run->family, received.number);
  /* To many daemons HUP means reload. */
  run->was_end_asked |= received.number != SIGHUP || run->command.has_leader_ended;
  run->was_interrupted_by_keyboard |= received.number == SIGINT && received.is_from_keyboard;
  run->forced_end_at_us =
      min_i64(run->forced_end_at_us, after_ms(leasedog_now_us(), run->settings.kill_after_ms));
}

static void pass_on_suspend(wrapper *run) {
  run->was_suspend_asked = true;
  kill(-run->command.group, SIGTSTP);
}

/* Another member of our own group, a pager say, was stopped for using the terminal. */
static void on_sibling_needs_terminal(wrapper *run) {
  if (terminal_take_back(&run->tty)) {
    run->tty.does_job_want_it = false;
    kill(0, SIGCONT);
  } else {
    pass_on_suspend(run);
  }
}

static void on_signal(wrapper *run, received_signal received) {
  switch (received.number) {
  case SIGCHLD:
    break;
  case SIGHUP:
  case SIGINT:
  case SIGQUIT:
  case SIGTERM:
    pass_on_ending(run, received);
    break;
  case SIGTSTP:
    pass_on_suspend(run);
    break;
  case SIGTTIN:
  case SIGTTOU:
    on_sibling_needs_terminal(run);
    break;
  case SIGCONT:
    continue_job(run);
    break;
  default:
    kill(-run->command.group, received.number);
  }
}

static void take_signals(wrapper *run) {
  for (received_signal next; (next = signals_read(run->signal_fd)).number != 0;) {
    on_signal(run, next);
  }
  int stop_signal = job_reap(&run->command);
  if (stop_signal != 0) on_job_stopped(run, stop_signal);
}

/* Does what is due, and returns when the next thing is. */
static int64_t keep_time(wrapper *run) {
  int64_t next_us = min_i64(follow_lease(run), enforce_kill_after(run));
  clear_leftovers(run);
  next_us = min_i64(next_us, timetable_enforce(run->times, &run->family));
  note_lease_running_out(run);
  if (!run->command.has_leader_ended) return next_us;
  return min_i64(next_us, leasedog_now_us() + LEFTOVER_POLL_US);
}

void supervise_job(wrapper *run) {
  signals_catch_job_control();
  run->forced_end_at_us = NEVER_US;
  run->tty = terminal_open(run->command.group);
  follow_lease(run);
  job_start(&run->command, leasedog_token(run->lock), leasedog_deadline_us(run->lock));
  while (!run->command.has_leader_ended || kin_survey(&run->family)) {
    await_news(run, keep_time(run));
    take_signals(run);
  }
  note_lease_running_out(run);
  run->has_job_ended = true;
}
