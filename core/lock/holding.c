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

/* Only Redis knows who waits. A lock whose max_hold depends on that asks every second, or so much
 * less often that an engine's locks ask 10,000 times a second in all. */
static int64_t waiter_check_interval_us(const locks *all) {
  return max_i64(US_PER_S, (int64_t)all->stats.held_count * (US_PER_S / 10000));
}

static void set_holder_due(locks *all, hold *lock, int64_t due_us) {
  set_due(all, lock, min_i64(due_us, limit_due_us(lock)));
}

static int64_t upkeep_of(const hold *lock) {
  return !is_renewed(lock) ? 0 : store_upkeep(lock->key_len, lock->lease_ms);
}

void holding_stop_renewing(locks *all, hold *lock) {
  if (is_holding(lock)) all->upkeep -= upkeep_of(lock);
  lock->is_on_last_lease = true;
}

static void set_reason(locks *all, hold *lock, leasedog_reason reason) {
  all->stats.at_risk_count +=
      (reason != LEASEDOG_REASON_NONE) - (lock->reason != LEASEDOG_REASON_NONE);
  lock->reason = (uint8_t)reason;
}

static const char *detail_for(const locks *all, leasedog_reason reason) {
  return reason == LEASEDOG_REASON_UNREACHABLE ? all->last_failure : NULL;
}

void holding_mark_at_risk(locks *all, hold *lock, leasedog_reason reason) {
  bool was_safe = lock->reason == LEASEDOG_REASON_NONE;
  set_reason(all, lock, reason);
  if (!was_safe) return;
  notify(all, lock,
         (hold_event){
             .type = LEASEDOG_EVENT_AT_RISK, .reason = reason, .detail = detail_for(all, reason)});
}

static void end_restoring(locks *all, hold *lock) {
  if (lock->is_forgotten) gates_note_restored(all);
  lock->needs_restore = lock->is_forgotten = false;
}

void holding_end(locks *all, hold *lock, leasedog_reason reason) {
  end_restoring(all, lock);
  gates_count_lease(all, lock->lease_ms, -1);
  all->stats.at_risk_count -= lock->reason != LEASEDOG_REASON_NONE;
  lock->reason = (uint8_t)reason; /* first, for a thread that sees no deadline and asks why */
  lock->deadline_us = 0;
  requests_abandon(all, lock);
  enter(all, lock, HOLD_ENDED);
  all->upkeep -= upkeep_of(lock);
  histogram_record(&all->stats.hold, all->now_us - lock->since_us);
}

static void announce_loss(locks *all, hold *lock, leasedog_reason reason) {
  holding_end(all, lock, reason);
  all->stats.losses[reason]++;
  if (lock->is_in_history)
    history_record_end(all, lock, "lost", leasedog_reason_name(reason), all->now_us);
  notify(all, lock,
         (hold_event){LEASEDOG_EVENT_LOST, LEASEDOG_LOST, reason, detail_for(all, reason)});
}

void holding_lose(locks *all, hold *lock, leasedog_reason reason) {
  announce_loss(all, lock, reason);
  if (reason == LEASEDOG_REASON_CLOSED) {
    releasing_clean_up(all, lock, all->now_us);
  } else if (reason == LEASEDOG_REASON_DELETED || reason == LEASEDOG_REASON_TAKEN ||
             reason == LEASEDOG_REASON_FORCED) {
    for (hold *sibling; (sibling = reentry_find_sibling(all, lock)) != NULL;) {
      announce_loss(all, sibling, reason);
      finish(all, sibling);
    }
    /* The notice may have been about an unanswered attempt, whose retry then made the field anew.
     * And a minority of a quorum may still have it. */
    bool may_remain = reason == LEASEDOG_REASON_FORCED || all->store.quorum_size != 0;
    if (may_remain && !reentry_is_shared(all, lock, lock->serial))
      requests_undo(all, lock, lock->serial);
    finish(all, lock);
  } else {
    /* An unconfirmed renewal may have prolonged the field. Removing it no sooner than it would have
     * expired leaves the holder the whole margin in which to stop. */
    releasing_clean_up(all, lock, all->now_us + drift_margin_us(lock->lease_ms));
  }
}

int64_t holding_check_deadline(locks *all, hold *lock) {
  int64_t deadline_us = hold_live_deadline_us(lock, all->now_us);
  if (deadline_us != 0) return deadline_us;
  bool has_cause = lock->reason != LEASEDOG_REASON_NONE && is_renewed(lock);
  holding_lose(all, lock, has_cause ? lock->reason : LEASEDOG_REASON_EXPIRED);
  return 0;
}

leasedog_outcome holding_standing(locks *all, hold *lock, const char **detail) {
  if (is_holding(lock)) holding_check_deadline(all, lock);
  if (hold_live_deadline_us(lock, all->now_us) != 0) return LEASEDOG_OK;
  leasedog_reason reason = lock->reason;
  if (reason == LEASEDOG_REASON_NONE && lock->state == HOLD_GROUP_HELD)
    reason = LEASEDOG_REASON_EXPIRED;
  bool is_lost = reason != LEASEDOG_REASON_NONE;
  *detail = is_lost ? leasedog_reason_text(reason) : leasedog_outcome_text(LEASEDOG_NOT_HELD);
  return is_lost ? LEASEDOG_LOST : LEASEDOG_NOT_HELD;
}

/* Holds with one serial get one time, so that they stay side by side and share their arguments. */
static int64_t on_grid_us(const hold *lock, int64_t due_us, int64_t period_us) {
  int64_t step_us = period_us / GRID_STEPS_PER_PERIOD + 1;
  return due_us - due_us % step_us - (int64_t)(lock->serial % (uint64_t)min_i64(step_us, 256));
}

static void plan_renewal(locks *all, hold *lock, int64_t lease_start_us, int64_t deadline_us,
                         bool is_due_now) {
  int64_t interval_us = kind_of(lock)->check_interval_us;
  int64_t check_us = interval_us > 0 ? all->now_us + interval_us : NEVER_US;
  if (interval_us > 0 && all->stats.held_count >= GRID_HOLD_COUNT)
    check_us = on_grid_us(lock, check_us, interval_us);
  if (lock->token_state == TOKEN_DUE) check_us = max_i64(lock->name->next_token_us, all->now_us);
  if ((lock->lacking | lock->suspects) != 0 || lock->is_token_uneven)
    check_us = min_i64(check_us, votes_repair_due_us(all, lock));
  if (!is_renewed(lock)) {
    set_holder_due(all, lock, min_i64(deadline_us, check_us));
    return;
  }
  if (is_due_now) {
    set_holder_due(all, lock, min_i64(all->now_us + 1, check_us));
    return;
  }
  advice given;
  consult(all, lock, POLICY_BIT(POLICY_RENEW_RATIO) | POLICY_BIT(POLICY_HISTORY), &given);
  if (given.values[POLICY_HISTORY] != 0) history_follow(all, lock);
  int64_t lease_us = lock->lease_ms * US_PER_MS;
  int64_t period_us = (int64_t)((double)lease_us * given.values[POLICY_RENEW_RATIO]);
  if (given.minds_waiters) period_us = min_i64(period_us, waiter_check_interval_us(all));
  int64_t due_us =
      min_i64(lease_start_us + period_us, deadline_us - lease_us / LAST_MOMENT_DIVISOR);
  if (due_us > 0 && all->stats.held_count >= GRID_HOLD_COUNT)
    due_us = on_grid_us(lock, due_us, period_us);
  set_holder_due(all, lock, min_i64(max_i64(due_us, all->now_us + 1), check_us));
}

grant holding_grant_of(hold *lock, int64_t deadline_us) {
  uint32_t lease_ms = lock->lease_ms;
  int64_t lease_start_us = deadline_us + drift_margin_us(lease_ms) - lease_ms * US_PER_MS;
  return (grant){.token = lock->token,
                 .lease_ms = lease_ms,
                 .is_token_unstored = lock->token_state != TOKEN_STORED,
                 .is_in_line = lock->is_in_line,
                 .is_token_uneven = lock->is_token_uneven,
                 .lacking = lock->lacking,
                 .deadline_us = deadline_us,
                 .confirmed_us = lock->confirmed_us,
                 .lease_start_us = min_i64(lease_start_us, lock->confirmed_us)};
}

/* For a grant whose plan has not had to consult the policy. */
static void ask_about_history(locks *all, hold *lock) {
  advice given;
  consult(all, lock, POLICY_BIT(POLICY_HISTORY), &given);
  if (given.values[POLICY_HISTORY] != 0) history_follow(all, lock);
}

void holding_start(locks *all, hold *lock, const grant *given) {
  waiting_end(all, lock);
  histogram_record(&all->stats.wait, all->now_us - lock->since_us);
  all->stats.adoptions += lock->is_adopting;
  lock->is_adopting = false;
  all->stats.grants++;
  enter(all, lock, HOLD_HELD);
  lock->since_us = all->now_us;
  lock->confirmed_us = given->confirmed_us;
  lock->spare_tokens = given->spare_tokens;
  lock->is_in_line |= given->is_in_line;
  lock->lacking = given->lacking;
  lock->is_token_uneven = given->is_token_uneven;
  lock->token_state = given->is_token_unstored ? TOKEN_DUE : TOKEN_STORED;
  atomic_store_explicit(&lock->token, given->token, memory_order_relaxed);
  atomic_store_explicit(&lock->lease_ms, given->lease_ms, memory_order_relaxed);
  all->upkeep += upkeep_of(lock);
  gates_count_lease(all, given->lease_ms, +1);
  atomic_store_explicit(&lock->deadline_us, given->deadline_us, memory_order_release);
  start_limit(all, lock);
  plan_renewal(all, lock, given->lease_start_us, given->deadline_us, given->is_outdated);
  if (!is_renewed(lock) || given->is_outdated) ask_about_history(all, lock);
  notify(all, lock, (hold_event){.type = LEASEDOG_EVENT_ACQUIRED});
  if (hold_has_owner(lock)) reentry_admit_waiters(all, lock);
  waiting_admit(all, lock->name);
}

static int64_t retry_cap_us(const locks *all, int64_t deadline_us) {
  return max_i64((deadline_us - all->now_us) / LEASE_LEFT_DIVISOR, MIN_RETRY_US);
}

static void on_failure(locks *all, hold *lock, int64_t deadline_us) {
  all->stats.renewals_failed++;
  holding_mark_at_risk(all, lock, LEASEDOG_REASON_UNREACHABLE);
  int64_t pause_us =
      min_i64(back_off_us(all, lock, HOLD_RENEW_BACKOFF), retry_cap_us(all, deadline_us));
  set_holder_due(all, lock, min_i64(all->now_us + pause_us, deadline_us));
}

static void on_confirmed(locks *all, const lock_request *request, int64_t old_deadline_us) {
  hold *lock = request->hold;
  int64_t deadline_us = max_i64(old_deadline_us, deadline_confirmed_by(request));
  if (!atomic_compare_exchange_strong(&lock->deadline_us, &old_deadline_us, deadline_us)) {
    holding_check_deadline(all, lock); /* another thread has just seen it end */
    return;
  }
  all->stats.renewals_confirmed++;
  all->stats.late_renewals +=
      is_renewed(lock) && old_deadline_us - all->now_us < lock->lease_ms * US_PER_MS / 3;
  all->stats.smallest_margin_us =
      min_i64(all->stats.smallest_margin_us, old_deadline_us - all->now_us);
  histogram_record(&all->stats.renewal_lag, all->now_us - request->submitted_us);
  if (is_renewed(lock) && request->lease_ms != lock->lease_ms) {
    all->upkeep -= upkeep_of(lock);
    gates_count_lease(all, lock->lease_ms, -1);
    gates_count_lease(all, request->lease_ms, +1);
    all->gates.old_leases_end_us = max_i64(all->gates.old_leases_end_us, old_deadline_us);
    atomic_store_explicit(&lock->lease_ms, request->lease_ms, memory_order_relaxed);
    all->upkeep += upkeep_of(lock);
  }
  if (lock->is_member) group_on_member_renewed(all, lock);
  lock->confirmed_us = all->now_us;
  if (lock->token_state == TOKEN_POSTPONED) lock->token_state = TOKEN_DUE;
  lock->attempt = 0;
  lock->has_failed = false;
  /* A later retry had only the old lease's timeout, and would put the new one at risk. */
  if (lock->reason == LEASEDOG_REASON_UNREACHABLE) requests_abandon(all, lock);
  if (lock->request == NULL) {
    enter(all, lock, HOLD_HELD);
    plan_renewal(all, lock, request->base.sent_us, deadline_us,
                 is_outdated(all, request->submitted_us));
  }
  if (lock->reason == LEASEDOG_REASON_NONE) return;
  set_reason(all, lock, LEASEDOG_REASON_NONE);
  notify(all, lock, (hold_event){.type = LEASEDOG_EVENT_RECOVERED});
}

/* The lease does not depend on the token, so a failure to store it puts nothing at risk. */
static void after_storing_token(locks *all, const lock_request *request, bool is_stored,
                                int64_t deadline_us) {
  hold *lock = request->hold;
  if (is_stored) lock->token_state = TOKEN_STORED;
  if (!request->was_current) return;
  bool is_renewal_due = lock->reason != LEASEDOG_REASON_NONE || is_outdated(all, lock->since_us);
  if (is_renewal_due) {
    set_holder_due(all, lock, all->now_us);
  } else {
    plan_renewal(all, lock, holding_grant_of(lock, deadline_us).lease_start_us, deadline_us, false);
  }
}

/* ---- Restoring ---- */

void holding_note_forgotten(locks *all, hold *lock) {
  all->gates.forgotten_count += !lock->is_forgotten;
  lock->needs_restore = lock->is_forgotten = true;
  lock->spare_tokens = 0;
  requests_abandon(all, lock);
  enter(all, lock, HOLD_HELD);
  /* On a quorum the other servers still have it. */
  if (lock->reason == LEASEDOG_REASON_NONE && all->store.quorum_size == 0)
    holding_mark_at_risk(all, lock, LEASEDOG_REASON_UNREACHABLE);
}

void holding_seek_field(locks *all, hold *lock) {
  if (lock->needs_restore) return;
  lock->needs_restore = true;
  requests_abandon(all, lock);
  enter(all, lock, HOLD_HELD);
  set_holder_due(all, lock, all->now_us);
}

/* A restore does not move the deadline, so the next renewal is due when it was. */
static void on_restored(locks *all, hold *lock, int64_t deadline_us) {
  bool was_forgotten = lock->is_forgotten;
  all->stats.restores += was_forgotten;
  lock->was_restored |= was_forgotten;
  end_restoring(all, lock);
  requests_abandon(all, lock);
  enter(all, lock, HOLD_HELD);
  lock->attempt = 0;
  lock->has_failed = false;
  plan_renewal(all, lock, holding_grant_of(lock, deadline_us).lease_start_us, deadline_us,
               is_outdated(all, lock->confirmed_us));
  if (lock->reason != LEASEDOG_REASON_UNREACHABLE) return;
  set_reason(all, lock, LEASEDOG_REASON_NONE);
  notify(all, lock,
         (hold_event){.type = LEASEDOG_EVENT_RECOVERED,
                      .reason = was_forgotten ? LEASEDOG_REASON_RESTORED : LEASEDOG_REASON_NONE});
}

static leasedog_reason reason_of_missing(const store_result *result) {
  return result->code == STORE_GONE ? LEASEDOG_REASON_DELETED : LEASEDOG_REASON_TAKEN;
}

/* While a hold needs a restore, only the answer to one that belongs to this era counts. */
static void on_result_while_restoring(locks *all, const lock_request *request,
                                      const store_result *result, int64_t deadline_us) {
  hold *lock = request->hold;
  bool counts = request->base.operation == OP_RESTORE && !is_from_before_forgetting(all, request);
  if (counts && result->code == STORE_OK) votes_note_confirmed(request, result);
  if (counts && result->code == STORE_OK) return on_restored(all, lock, deadline_us);
  if (counts && is_answer(result)) return holding_lose(all, lock, reason_of_missing(result));
  if (!request->was_current) return;
  if (is_answer(result) || result->code == STORE_SHUT) {
    int64_t pause_us = result->code == STORE_SHUT ? GATE_PAUSE_US : 0;
    set_holder_due(all, lock, min_i64(all->now_us + pause_us, deadline_us));
  } else if (lock->is_forgotten || result->code == STORE_UNAVAILABLE ||
             result->code == STORE_UNCONFIRMED) {
    on_failure(all, lock, deadline_us);
    /* A gate waits for this restore, and nothing tells when a replica has come to confirm it. */
    if (lock->is_forgotten && result->code == STORE_UNCONFIRMED)
      set_due(all, lock,
              min_i64(schedule_due_us(&all->schedule, lock), all->now_us + GATE_PAUSE_US));
  } else { /* its field is missing, and this server will never say whether the gate protects it */
    holding_lose(all, lock, LEASEDOG_REASON_DELETED);
  }
}

/* ---- Answers and requests ---- */

static void on_result(locks *all, const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  if (!is_holding(lock)) return releasing_undo_late_restore(all, request, result);
  if (request->was_current) enter(all, lock, HOLD_HELD);
  if (all->is_closing) return;
  int64_t deadline_us = holding_check_deadline(all, lock);
  if (deadline_us == 0) return;
  if (lock->needs_restore) {
    on_result_while_restoring(all, request, result, deadline_us);
  } else if (request->base.operation == OP_RESTORE ||
             (all->store.quorum_size != 0 && !request->was_current &&
              is_from_before_forgetting(all, request))) {
    /* Another copy has done its work, or it may rest on a server that has forgotten since. */
  } else if (result->code != STORE_OK && is_answer(result) && gates_may_restore(all)) {
    holding_seek_field(all, lock);
  } else if (result->code != STORE_OK && is_answer(result)) {
    holding_lose(all, lock, reason_of_missing(result));
  } else if (request->base.operation == OP_STORE_TOKEN) {
    after_storing_token(all, request, result->code == STORE_OK, deadline_us);
  } else if (result->code == STORE_OK && request->lease_ms == 0 && is_renewed(lock)) {
    /* Its field is there, but the reason for not renewing it may still stand. */
    lock->confirmed_us = max_i64(lock->confirmed_us, request->submitted_us);
    asking_note_renewal(all, lock, result);
    if (request->was_current) set_holder_due(all, lock, all->now_us);
  } else if (result->code == STORE_OK) {
    if (result->grant.permits != 0 && lock->terms != NULL)
      lock->terms->permits = result->grant.permits;
    votes_note_confirmed(request, result);
    on_confirmed(all, request, deadline_us);
    if (asking_note_renewal(all, lock, result) && lock->state == HOLD_HELD)
      set_holder_due(all, lock, all->now_us);
  } else if (request->was_current) {
    on_failure(all, lock, deadline_us);
  }
}

/* Returns when the answer will be overdue. */
static int64_t send(locks *all, hold *lock, store_operation operation, uint32_t lease_ms,
                    int64_t timeout_us) {
  int64_t due_us = requests_send(all, lock, operation, lease_ms, timeout_us, on_result);
  if (lock->request != NULL) enter(all, lock, HOLD_RENEWING);
  return due_us;
}

static leasedog_reason reason_not_to_renew(locks *all, const hold *lock, const advice *given) {
  if (!is_renewed(lock)) return LEASEDOG_REASON_NONE;
  int64_t own_ms = lock->terms != NULL ? lock->terms->max_hold_ms : 0;
  int64_t max_hold_us = own_ms != 0 ? after_ms(0, own_ms) : advised_us(given, POLICY_MAX_HOLD);
  if (all->now_us - lock->since_us >= max_hold_us) return LEASEDOG_REASON_MAX_HOLD;
  int64_t progress_us = locks_last_progress_us(all, lock);
  bool is_stalled =
      progress_us != 0 && all->now_us - progress_us >= advised_us(given, POLICY_STALL_LIMIT);
  return is_stalled ? LEASEDOG_REASON_STALLED : LEASEDOG_REASON_NONE;
}

bool holding_is_newly_over_limit(locks *all, const hold *lock) {
  if (!is_holding(lock) || lock->reason == LEASEDOG_REASON_MAX_HOLD ||
      lock->reason == LEASEDOG_REASON_STALLED)
    return false;
  advice given;
  consult(all, lock, POLICY_BIT(POLICY_MAX_HOLD) | POLICY_BIT(POLICY_STALL_LIMIT), &given);
  return reason_not_to_renew(all, lock, &given) != LEASEDOG_REASON_NONE;
}

/* A fixed lease is never prolonged, but after a lost link it is checked in the same way. */
static int64_t renew(locks *all, hold *lock, int64_t cap_us) {
  advice given;
  consult(all, lock,
          POLICY_BIT(POLICY_LEASE) | POLICY_BIT(POLICY_COMMAND_TIMEOUT) |
              POLICY_BIT(POLICY_MAX_HOLD) | POLICY_BIT(POLICY_STALL_LIMIT),
          &given);
  leasedog_reason reason = reason_not_to_renew(all, lock, &given);
  if (reason != LEASEDOG_REASON_NONE) {
    holding_mark_at_risk(all, lock, reason);
    bool may_be_evicted = lock->confirmed_us <= all->gates.evicted_us;
    /* Progress may resume, the policy relent, or the waiters give up. */
    int64_t check_us = given.minds_waiters && lock->is_wanted
                           ? lock->confirmed_us + waiter_check_interval_us(all)
                           : NEVER_US;
    if (!may_be_evicted && check_us > all->now_us) return min_i64(all->now_us + cap_us, check_us);
  }
  bool only_checks = !is_renewed(lock) || reason != LEASEDOG_REASON_NONE;
  uint32_t lease_ms = only_checks ? 0 : lease_to_ask_ms(lock, &given);
  lock->has_lengthened |= lease_ms > lock->lease_ms;
  int64_t timeout_us = min_i64(advised_us(&given, POLICY_COMMAND_TIMEOUT), cap_us);
  return send(all, lock, OP_RENEW, lease_ms, timeout_us);
}

static int64_t store_token(locks *all, hold *lock, int64_t cap_us) {
  advice given;
  consult(all, lock, POLICY_BIT(POLICY_COMMAND_TIMEOUT), &given);
  lock->token_state = TOKEN_POSTPONED;
  lock->name->next_token_us = all->now_us + TOKEN_INTERVAL_US;
  int64_t timeout_us = min_i64(advised_us(&given, POLICY_COMMAND_TIMEOUT), cap_us);
  return send(all, lock, OP_STORE_TOKEN, 0, timeout_us);
}

static int64_t restore(locks *all, hold *lock, int64_t cap_us) {
  advice given;
  consult(all, lock, POLICY_BIT(POLICY_COMMAND_TIMEOUT), &given);
  int64_t timeout_us = min_i64(advised_us(&given, POLICY_COMMAND_TIMEOUT), cap_us);
  return send(all, lock, OP_RESTORE, lease_left_ms(all, lock->deadline_us), timeout_us);
}

void holding_restart_lease(locks *all, hold *lock, int64_t timeout_us) {
  if (requests_is_current(lock, OP_RENEW) || lock->needs_restore) return;
  if (lock->state == HOLD_RENEWING) { /* a token can be stored after this renewal */
    requests_abandon(all, lock);
    enter(all, lock, HOLD_HELD);
  }
  int64_t due_us = send(all, lock, OP_RENEW, lock->lease_ms, timeout_us);
  set_holder_due(all, lock, min_i64(due_us, lock->deadline_us));
}

void holding_abandon(locks *all, hold *lock) { holding_lose(all, lock, LEASEDOG_REASON_CLOSED); }

bool holding_end_if_over(locks *all, hold *lock) {
  if (holding_check_deadline(all, lock) == 0) return true;
  if (all->is_closing) {
    holding_abandon(all, lock);
  } else if (reach_limit(all, lock)) {
    announce_loss(all, lock, LEASEDOG_REASON_MAX_HOLD);
    releasing_clean_up(all, lock, all->now_us);
  } else {
    return false;
  }
  return true;
}

/* If another thread has just seen the deadline pass, it is 0 by now, and the hold is due at once.
 */
static void set_due_by_deadline(locks *all, hold *lock, int64_t due_us) {
  set_holder_due(all, lock, min_i64(due_us, lock->deadline_us));
}

void holding_renew(locks *all, hold *lock) {
  int64_t cap_us = retry_cap_us(all, lock->deadline_us);
  bool is_token_due = lock->token_state == TOKEN_DUE && lock->reason == LEASEDOG_REASON_NONE;
  set_due_by_deadline(all, lock,
                      lock->needs_restore ? restore(all, lock, cap_us)
                      : is_token_due      ? store_token(all, lock, cap_us)
                                          : renew(all, lock, cap_us));
}

void holding_check_answer(locks *all, hold *lock) {
  if (lock->request->base.sent_us == 0) {
    /* Still queued behind other renewals, or for a connection: a second would only queue too. */
    requests_note_silence(all, lock);
    holding_mark_at_risk(all, lock, LEASEDOG_REASON_UNREACHABLE);
    int64_t pause_us =
        min_i64(retry_cap_us(all, lock->deadline_us), lock->request->base.timeout_us);
    set_due_by_deadline(all, lock, all->now_us + pause_us);
  } else if (requests_overdue_us(all, lock) > all->now_us) {
    set_due_by_deadline(all, lock, requests_overdue_us(all, lock));
  } else {
    requests_note_silence(all, lock);
    requests_abandon(all, lock);
    on_failure(all, lock, lock->deadline_us);
  }
}
