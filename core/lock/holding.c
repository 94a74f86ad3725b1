/* From a grant to its end: the watchdog, risk and loss. */
#include "lock/lifecycle.h"

enum {
  /* A retry's pause and its wait for the reply each get this share of the lease that is left. */
  LEASE_LEFT_DIVISOR = 4,
  /* Whatever the ratio, a renewal starts with this share of the lease to spare. */
  LAST_MOMENT_DIVISOR = 20,
  /* From this many holds on, renewals move a little earlier, onto a grid, to travel together. */
  GRID_HOLD_COUNT = 128,
  GRID_STEPS_PER_PERIOD = 64,
};
#define MIN_RETRY_US (2 * US_PER_MS)
/* A name that changes hands faster than this does not have each of its tokens stored. */
#define TOKEN_INTERVAL_US US_PER_MS

static void set_holder_due(locks *all, hold *held, int64_t due_us) {
  set_due(all, held, min_i64(due_us, limit_due_us(held)));
}

static int64_t upkeep_of(const hold *held) {
  return held->has_fixed_lease ? 0 : store_upkeep(held->key_len, held->lease_ms);
}

void holding_stop_renewing(locks *all, hold *held) {
  if (held->state == HOLD_HELD) all->upkeep -= upkeep_of(held);
  held->has_fixed_lease = true;
}

static void set_reason(locks *all, hold *held, leasedog_reason reason) {
  all->stats.at_risk_count +=
      (reason != LEASEDOG_REASON_NONE) - (held->reason != LEASEDOG_REASON_NONE);
  held->reason = (uint8_t)reason;
}

static const char *detail_for(const locks *all, leasedog_reason reason) {
  return reason == LEASEDOG_REASON_UNREACHABLE ? all->last_failure : NULL;
}

void holding_mark_at_risk(locks *all, hold *held, leasedog_reason reason) {
  bool was_safe = held->reason == LEASEDOG_REASON_NONE;
  set_reason(all, held, reason);
  if (!was_safe) return;
  notify(all, held,
         (hold_event){
             .type = LEASEDOG_EVENT_AT_RISK, .reason = reason, .detail = detail_for(all, reason)});
}

void holding_end(locks *all, hold *held) {
  held->deadline_us = 0;
  set_reason(all, held, LEASEDOG_REASON_NONE);
  requests_abandon(all, held);
  held->state = HOLD_RELEASING;
  reentry_set_standing(all, held, STANDING_LEAVING);
  held->attempt = 0;
  held->is_backing_off = false;
  all->stats.held_count--;
  all->upkeep -= upkeep_of(held);
  histogram_record(&all->stats.hold, all->now_us - held->since_us);
}

static void announce_loss(locks *all, hold *held, leasedog_reason reason) {
  holding_end(all, held);
  held->was_lost = true;
  held->reason = (uint8_t)reason;
  all->stats.losses[reason]++;
  notify(all, held,
         (hold_event){LEASEDOG_EVENT_LOST, LEASEDOG_LOST, reason, detail_for(all, reason)});
}

void holding_lose(locks *all, hold *held, leasedog_reason reason) {
  announce_loss(all, held, reason);
  if (reason == LEASEDOG_REASON_CLOSED) {
    releasing_clean_up(all, held, all->now_us);
  } else if (reason == LEASEDOG_REASON_DELETED || reason == LEASEDOG_REASON_TAKEN ||
             reason == LEASEDOG_REASON_FORCED) {
    for (hold *sibling; (sibling = reentry_find_sibling(all, held)) != NULL;) {
      announce_loss(all, sibling, reason);
      finish(all, sibling);
    }
    /* The notice may have been about an unanswered attempt, whose retry then made the field anew.
     */
    if (reason == LEASEDOG_REASON_FORCED && !reentry_is_shared(all, held, held->serial))
      requests_undo(all, held, held->serial);
    finish(all, held);
  } else {
    /* An unconfirmed renewal may have prolonged the field. Removing it no sooner than it would have
     * expired leaves the holder the whole margin in which to stop. */
    releasing_clean_up(all, held, all->now_us + drift_margin_us(held->lease_ms));
  }
}

int64_t holding_check_deadline(locks *all, hold *held) {
  int64_t deadline_us = hold_live_deadline_us(held, all->now_us);
  if (deadline_us != 0) return deadline_us;
  bool has_cause = held->reason != LEASEDOG_REASON_NONE && !held->has_fixed_lease;
  holding_lose(all, held, has_cause ? held->reason : LEASEDOG_REASON_EXPIRED);
  return 0;
}

/* Holds with one serial get one time, so that they stay side by side and share their arguments. */
static int64_t on_grid_us(const hold *held, int64_t due_us, int64_t period_us) {
  int64_t step_us = period_us / GRID_STEPS_PER_PERIOD + 1;
  return due_us - due_us % step_us - (int64_t)(held->serial % (uint64_t)min_i64(step_us, 256));
}

static void plan_renewal(locks *all, hold *held, int64_t lease_start_us, int64_t deadline_us) {
  int64_t interval_us = kind_of(held)->check_interval_us;
  int64_t check_us = interval_us > 0 ? all->now_us + interval_us : NEVER_US;
  if (interval_us > 0 && all->stats.held_count >= GRID_HOLD_COUNT)
    check_us = on_grid_us(held, check_us, interval_us);
  if (held->token_state == TOKEN_DUE) check_us = max_i64(held->name->next_token_us, all->now_us);
  if (held->has_fixed_lease) {
    set_holder_due(all, held, min_i64(deadline_us, check_us));
    return;
  }
  advice given;
  consult(all, held, POLICY_BIT(POLICY_RENEW_RATIO), &given);
  int64_t lease_us = held->lease_ms * US_PER_MS;
  int64_t period_us = (int64_t)((double)lease_us * given.values[POLICY_RENEW_RATIO]);
  int64_t due_us =
      min_i64(lease_start_us + period_us, deadline_us - lease_us / LAST_MOMENT_DIVISOR);
  if (due_us > 0 && all->stats.held_count >= GRID_HOLD_COUNT)
    due_us = on_grid_us(held, due_us, period_us);
  set_holder_due(all, held, min_i64(max_i64(due_us, all->now_us + 1), check_us));
}

grant holding_grant_of(hold *held, int64_t deadline_us) {
  uint32_t lease_ms = held->lease_ms;
  int64_t lease_start_us = deadline_us + drift_margin_us(lease_ms) - lease_ms * US_PER_MS;
  return (grant){.token = held->token,
                 .lease_ms = lease_ms,
                 .is_token_unstored = held->token_state != TOKEN_STORED,
                 .deadline_us = deadline_us,
                 .confirmed_us = held->confirmed_us,
                 .lease_start_us = min_i64(lease_start_us, held->confirmed_us)};
}

void holding_start(locks *all, hold *held, const grant *given) {
  waiting_end(all, held);
  histogram_record(&all->stats.wait, all->now_us - held->since_us);
  all->stats.grants++;
  all->stats.held_count++;
  held->state = HOLD_HELD;
  reentry_set_standing(all, held, STANDING_HOLDER);
  held->since_us = all->now_us;
  held->confirmed_us = given->confirmed_us;
  held->spare_tokens = given->spare_tokens;
  held->token_state = given->is_token_unstored ? TOKEN_DUE : TOKEN_STORED;
  atomic_store_explicit(&held->token, given->token, memory_order_relaxed);
  atomic_store_explicit(&held->lease_ms, given->lease_ms, memory_order_relaxed);
  all->upkeep += upkeep_of(held);
  atomic_store_explicit(&held->deadline_us, given->deadline_us, memory_order_release);
  if (kind_of(held)->is_exclusive) names_set_role(held, ROLE_HOLDING);
  start_limit(all, held);
  plan_renewal(all, held, given->lease_start_us, given->deadline_us);
  notify(all, held, (hold_event){.type = LEASEDOG_EVENT_ACQUIRED});
  if (hold_has_owner(held)) reentry_admit_waiters(all, held);
  waiting_admit(all, held->name);
}

static int64_t retry_cap_us(const locks *all, int64_t deadline_us) {
  return max_i64((deadline_us - all->now_us) / LEASE_LEFT_DIVISOR, MIN_RETRY_US);
}

static void on_failure(locks *all, hold *held, int64_t deadline_us) {
  all->stats.renewals_failed++;
  holding_mark_at_risk(all, held, LEASEDOG_REASON_UNREACHABLE);
  int64_t pause_us = min_i64(back_off_us(all, held), retry_cap_us(all, deadline_us));
  set_holder_due(all, held, min_i64(all->now_us + pause_us, deadline_us));
}

static void on_confirmed(locks *all, const lock_request *request, int64_t old_deadline_us) {
  hold *held = request->hold;
  int64_t deadline_us = max_i64(old_deadline_us, deadline_confirmed_by(request));
  if (!atomic_compare_exchange_strong(&held->deadline_us, &old_deadline_us, deadline_us)) {
    holding_check_deadline(all, held); /* another thread has just seen it end */
    return;
  }
  all->stats.renewals_confirmed++;
  all->stats.smallest_margin_us =
      min_i64(all->stats.smallest_margin_us, old_deadline_us - all->now_us);
  histogram_record(&all->stats.renewal_lag, all->now_us - request->submitted_us);
  if (!held->has_fixed_lease && request->lease_ms != held->lease_ms) {
    all->upkeep -= upkeep_of(held);
    atomic_store_explicit(&held->lease_ms, request->lease_ms, memory_order_relaxed);
    all->upkeep += upkeep_of(held);
  }
  if (held->is_member) group_on_member_renewed(all, held);
  held->confirmed_us = all->now_us;
  if (held->token_state == TOKEN_POSTPONED) held->token_state = TOKEN_DUE;
  held->attempt = 0;
  held->is_backing_off = false;
  /* A later retry had only the old lease's patience, and would put the new one at risk. */
  if (held->reason == LEASEDOG_REASON_UNREACHABLE) requests_abandon(all, held);
  if (held->request == NULL) {
    bool is_outdated = request->submitted_us <= all->policy_changed_us;
    plan_renewal(all, held, is_outdated ? 0 : request->base.sent_us, deadline_us);
  }
  if (held->reason == LEASEDOG_REASON_NONE) return;
  set_reason(all, held, LEASEDOG_REASON_NONE);
  notify(all, held, (hold_event){.type = LEASEDOG_EVENT_RECOVERED});
}

/* The lease does not depend on the token, so a failure to store it puts nothing at risk. */
static void after_storing_token(locks *all, const lock_request *request, bool is_stored,
                                int64_t deadline_us) {
  hold *held = request->hold;
  if (is_stored) held->token_state = TOKEN_STORED;
  if (!request->was_current) return;
  bool is_renewal_due =
      held->reason != LEASEDOG_REASON_NONE || held->since_us <= all->policy_changed_us;
  if (is_renewal_due) {
    set_holder_due(all, held, all->now_us);
  } else {
    plan_renewal(all, held, holding_grant_of(held, deadline_us).lease_start_us, deadline_us);
  }
}

static void on_result(locks *all, const lock_request *request, const store_result *result) {
  hold *held = request->hold;
  if (held->state != HOLD_HELD || all->is_closing) return;
  int64_t deadline_us = holding_check_deadline(all, held);
  if (deadline_us == 0) return;
  if (result->code != STORE_OK && is_script_answer(result)) {
    holding_lose(all, held,
                 result->code == STORE_GONE ? LEASEDOG_REASON_DELETED : LEASEDOG_REASON_TAKEN);
  } else if (request->step == STEP_STORE_TOKEN) {
    after_storing_token(all, request, result->code == STORE_OK, deadline_us);
  } else if (result->code == STORE_OK) {
    on_confirmed(all, request, deadline_us);
  } else if (request->was_current) {
    on_failure(all, held, deadline_us);
  }
}

static leasedog_reason reason_not_to_renew(locks *all, const hold *held, const advice *given) {
  if (held->has_fixed_lease) return LEASEDOG_REASON_NONE;
  if (all->now_us - held->since_us >= advised_us(given, POLICY_MAX_HOLD))
    return LEASEDOG_REASON_MAX_HOLD;
  int64_t progress_us = all->host.last_progress_us(all->host.self);
  bool is_stalled =
      progress_us != 0 && all->now_us - progress_us >= advised_us(given, POLICY_STALL_LIMIT);
  return is_stalled ? LEASEDOG_REASON_STALLED : LEASEDOG_REASON_NONE;
}

/* A fixed lease is never prolonged, but after a lost link it is checked in the same way. */
static int64_t renew(locks *all, hold *held, int64_t cap_us) {
  advice given;
  consult(all, held,
          POLICY_BIT(POLICY_LEASE) | POLICY_BIT(POLICY_COMMAND_TIMEOUT) |
              POLICY_BIT(POLICY_MAX_HOLD) | POLICY_BIT(POLICY_STALL_LIMIT),
          &given);
  leasedog_reason reason = reason_not_to_renew(all, held, &given);
  if (reason != LEASEDOG_REASON_NONE) {
    holding_mark_at_risk(all, held, reason);
    return all->now_us + cap_us; /* progress may resume, or the policy relent */
  }
  uint32_t lease_ms = held->has_fixed_lease ? 0 : lease_to_ask_ms(held, &given);
  int64_t patience_us = min_i64(advised_us(&given, POLICY_COMMAND_TIMEOUT), cap_us);
  return requests_send(all, held, STEP_RENEW, lease_ms, patience_us, on_result);
}

static int64_t store_token(locks *all, hold *held, int64_t cap_us) {
  advice given;
  consult(all, held, POLICY_BIT(POLICY_COMMAND_TIMEOUT), &given);
  held->token_state = TOKEN_POSTPONED;
  held->name->next_token_us = all->now_us + TOKEN_INTERVAL_US;
  int64_t patience_us = min_i64(advised_us(&given, POLICY_COMMAND_TIMEOUT), cap_us);
  return requests_send(all, held, STEP_STORE_TOKEN, 0, patience_us, on_result);
}

void holding_restart_lease(locks *all, hold *held, int64_t patience_us) {
  if (requests_is_current(held, STEP_RENEW)) return;
  requests_abandon(all, held); /* a token can be stored after this renewal */
  int64_t due_us = requests_send(all, held, STEP_RENEW, held->lease_ms, patience_us, on_result);
  set_holder_due(all, held, min_i64(due_us, held->deadline_us));
}

void holding_on_due(locks *all, hold *held) {
  int64_t deadline_us = holding_check_deadline(all, held);
  if (deadline_us == 0) return;
  if (all->is_closing) {
    holding_lose(all, held, LEASEDOG_REASON_CLOSED);
    return;
  }
  if (reach_limit(all, held)) {
    announce_loss(all, held, LEASEDOG_REASON_MAX_HOLD);
    releasing_clean_up(all, held, all->now_us);
    return;
  }
  int64_t cap_us = retry_cap_us(all, deadline_us);
  int64_t due_us = all->now_us + cap_us;
  if (held->request == NULL) {
    bool is_token_due = held->token_state == TOKEN_DUE && held->reason == LEASEDOG_REASON_NONE;
    due_us = is_token_due ? store_token(all, held, cap_us) : renew(all, held, cap_us);
  } else if (held->request->base.sent_us == 0) {
    /* Still queued behind other renewals, or for a connection: a second would only queue too. */
    requests_note_silence(all, held);
    holding_mark_at_risk(all, held, LEASEDOG_REASON_UNREACHABLE);
    due_us = min_i64(due_us, all->now_us + held->request->base.patience_us);
  } else if (requests_overdue_us(all, held) > all->now_us) {
    due_us = requests_overdue_us(all, held);
  } else {
    requests_note_silence(all, held);
    requests_abandon(all, held);
    on_failure(all, held, deadline_us);
    return;
  }
  set_holder_due(all, held, min_i64(due_us, deadline_us));
}
