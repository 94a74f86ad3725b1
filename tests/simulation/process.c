/* One engine's surroundings: its clock, its policy, its turns and its end. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "checks.h"

static int64_t read_clock(void *self) { return process_clock_us(self); }

static int64_t last_progress_us(void *self) {
  const sim_process *process = self;
  return true_now_us < process->stalled_until_us ? process->stalled_since_us : read_clock(self);
}

int64_t process_reach_us(const sim_process *process) {
  const sim_connection *connection = process->link->current;
  if (connection == NULL || connection->drops_requests || connection->drops_replies)
    return NEVER_US / 2;
  return process->troubled_until_us;
}

int64_t process_calm_us(const sim_process *process) {
  return max_i64(process_reach_us(process), process->kept_back_us);
}

/* ---- The policy ---- */

/* The last name stands for a rule with a lease of its own. */
static int64_t policy_lease_ms(const sim_process *process, const sim_name *name) {
  return process->policy.lease_ms + (name == &world.names[MAX_NAMES - 1] ? 50 : 0);
}

int64_t process_lease_ms(const sim_request *request, const sim_name *name) {
  int64_t lease_ms = policy_lease_ms(request->process, name);
  int64_t limit_ms = request->is_group ? 0 : request->order.release_after_ms;
  return limit_ms != 0 ? min_i64(lease_ms, max_i64(limit_ms, 1000)) : lease_ms;
}

static void decide(void *self, unsigned fields, const policy_situation *situation,
                   double values[POLICY_FIELD_COUNT]) {
  const sim_process *process = self;
  const sim_policy *policy = &process->policy;
  /* A question about the connection names no lock. */
  const sim_name *name = name_of_key(situation->name_len > 0 ? situation->name : "b");
  int64_t backoff_ms = min_i64(INT64_C(10) << min_i64(situation->attempt, 20), policy->backoff_ms);
  double all[POLICY_FIELD_COUNT] = {
      [POLICY_LEASE] = (double)policy_lease_ms(process, name),
      [POLICY_RENEW_RATIO] = policy->renew_ratio,
      [POLICY_RETRY_INTERVAL] = (double)policy->retry_interval_ms,
      [POLICY_BACKOFF] = (double)(name == world.names ? policy->backoff_ms : backoff_ms),
      [POLICY_COMMAND_TIMEOUT] = (double)policy->command_timeout_ms,
      [POLICY_MAX_HOLD] = policy->max_hold_ms,
      [POLICY_STALL_LIMIT] = policy->stall_limit_ms};
  for (unsigned field = 0; field < POLICY_FIELD_COUNT; field++) {
    values[field] = fields & POLICY_BIT(field) ? all[field] : NAN;
  }
}

static void choose_policy(sim_process *process) {
  int64_t scale_ms = world.lease_ms;
  bool may_stall = world.faults & (1U << FAULT_STALL);
  sim_policy *policy = &process->policy;
  policy->lease_ms = max_i64(scale_ms * ONE_OF(1, 4, 4, 4, 12) / 4, LEASEDOG_MIN_LEASE_MS);
  policy->renew_ratio = (double)ONE_OF(15, 33, 33, 33, 50, 90) / 100;
  policy->retry_interval_ms = scale_ms * ONE_OF(1, 4, 20) / 4;
  policy->backoff_ms = ONE_OF(scale_ms / 20, scale_ms / 4, 2 * scale_ms);
  policy->command_timeout_ms = ONE_OF(scale_ms / 10, scale_ms / 2, 3 * scale_ms);
  policy->max_hold_ms = one_in(12) ? (double)chance_between(1, scale_ms) : INFINITY;
  policy->stall_limit_ms = may_stall && one_in(2) ? (double)scale_ms / 4 : INFINITY;

  process->has_had_limits |= isfinite(policy->max_hold_ms) || isfinite(policy->stall_limit_ms);
  process->longest_retry_us = max_i64(process->longest_retry_us, policy->retry_interval_ms * 1020);
  process->longest_backoff_us = max_i64(process->longest_backoff_us, policy->backoff_ms * 1020);
  process->policy_changed_us = true_now_us;
  TRACE(process->label,
        "policy: lease %" PRId64 ", ratio %.2f, retry %" PRId64 ", backoff %" PRId64
        ", timeout %" PRId64 ", max_hold %.0f, stall_limit %.0f",
        policy->lease_ms, policy->renew_ratio, policy->retry_interval_ms, policy->backoff_ms,
        policy->command_timeout_ms, policy->max_hold_ms, policy->stall_limit_ms);
}

void process_reload_policy(sim_process *process) {
  choose_policy(process);
  locks_on_policy_changed(&process->locks);
}

/* ---- Its life ---- */

void process_launch(unsigned slot) {
  run_as(NULL);
  sim_process *process = world.processes[slot] = run_allocate(sizeof *process);
  unsigned number = ++world.launch_count;
  snprintf(process->label, sizeof process->label, "P%u", number % 1000);
  process->slot = slot;
  process->machine = machine_choose();
  TRACE(process->label, "starts, with its clock %+" PRId64 " ppm off",
        process->machine.clock_rate_ppm - MILLION);
  process->sender = identity_of(number, "sim", number);
  choose_policy(process);
  locks_setup setup = {.host = {process, read_clock, last_progress_us, callers_on_event,
                                callers_on_retired, queries_on_done, recovery_on_notice},
                       .store = network_open(process),
                       .advisor = {process, decide},
                       .seed = (uint64_t)chance_below(INT64_MAX)};
  locks_init(&process->locks, &setup);
}

void process_turn(sim_process *process) {
  locks_run_due(&process->locks);
  run_as(NULL);
  network_flush(process);
  check_after_turn(process);
  process_sleep_until(process, locks_next_due_us(&process->locks));
  if (process->is_closing && locks_is_idle(&process->locks)) process_end(process);
}

static void on_close_timeout(void *subject) { process_end(subject); }

void process_close(sim_process *process) {
  if (process->is_closing) return;
  TRACE(process->label, "closes");
  process->is_closing = true;
  locks_close(&process->locks);
  agenda_add(true_now_us + chance_duration_us(world.lease_ms * US_PER_MS), process,
             on_close_timeout, process);
}

void process_end(sim_process *process) {
  TRACE(process->label, "ends");
  process->is_closing = true;
  process_trouble(process, true_now_us);
  process->troubled_until_us = NEVER_US / 2;
  locks_abandon(&process->locks);
  network_close(process);
  callers_give_all_back(process);
  check_at_rest(process);
  seen.happenings[SEEN_HAND_OVER] += process->locks.stats.hand_overs;
  seen.happenings[SEEN_RENEWAL] += process->locks.stats.renewals_confirmed;
  locks_destroy(&process->locks);
  process->machine.is_dead = true;
  if (!world.is_over) process_launch(process->slot);
}
