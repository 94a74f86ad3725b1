/* From the end of a hold until Redis is clear of it: hand-over, release, and standing back. */
#include "lock/lifecycle.h"

/* Redis sees a streak of hand-overs as one grant, so this bounds what other processes wait. */
#define HAND_OVER_WINDOW_US (10 * US_PER_MS)
#define STAND_BACK_FLOOR_US US_PER_MS
#define STAND_BACK_LIMIT_US (100 * US_PER_MS)
#define MIN_TIMEOUT_US (100 * US_PER_MS)
enum { STAND_BACK_ROUND_TRIPS = 4, LEASE_DIVISOR = 4 };

/* It is dated from its start, so that it stands before the next holder's grant. */
static void record_release(locks *all, hold *lock, leasedog_outcome outcome,
                           leasedog_reason reason) {
  int64_t at_us = lock->state == HOLD_ENDED ? all->now_us : lock->since_us;
  if (outcome == LEASEDOG_LOST)
    return history_record_end(all, lock, "lost", leasedog_reason_name(reason), at_us);
  history_record_end(all, lock, "released", outcome == LEASEDOG_OK ? "" : "unconfirmed", at_us);
}

static void report(locks *all, hold *lock, leasedog_outcome outcome, leasedog_reason reason) {
  if (!lock->owes_release_event) return;
  lock->owes_release_event = false;
  if (outcome == LEASEDOG_OK) all->stats.releases++;
  if (outcome == LEASEDOG_LOST) all->stats.losses[reason]++;
  bool is_failure = outcome != LEASEDOG_OK && outcome != LEASEDOG_LOST;
  if (lock->is_in_history) record_release(all, lock, outcome, reason);
  notify(all, lock,
         (hold_event){LEASEDOG_EVENT_RELEASED, outcome, reason,
                      is_failure ? all->last_failure : NULL});
}

void releasing_give_up(locks *all, hold *lock) {
  report(all, lock, LEASEDOG_UNAVAILABLE, LEASEDOG_REASON_NONE);
  finish(all, lock);
}

/* Processes that stand in no line were waiting. Were the next local waiter to ask at once it would
 * always beat them, so it lets each of them release once, or waits a few round trips for each. */
static void stand_back(locks *all, const lock_request *request, int64_t listener_count) {
  hold *lock = request->hold;
  bool matters = listener_count > 0 && lock->role == ROLE_YIELDING && !all->is_closing;
  const struct channel *channel = matters ? channels_find_confirmed(all, lock) : NULL;
  int64_t rival_count = min_i64(listener_count, UINT16_MAX) - (channel != NULL ? 1 : 0);
  if (!matters || rival_count <= 0) {
    finish(all, lock);
    return;
  }
  requests_abandon(all, lock);
  enter(all, lock, HOLD_STANDING_BACK);
  if (channel != NULL) channels_listen(all, lock);
  if (lock->terms != NULL) {
    bool has_heard_itself = channels_spoke_since(channel, request);
    lock->terms->wakes_to_skip = (unsigned)rival_count + (has_heard_itself ? 0 : 1);
  }
  int64_t turn_us = max_i64(STAND_BACK_FLOOR_US, STAND_BACK_ROUND_TRIPS * all->round_trip_us);
  set_due(all, lock, all->now_us + min_i64(turn_us * rival_count, STAND_BACK_LIMIT_US));
}

static void on_released(locks *all, const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  int64_t keep_until_us = line_after_release(all, request, result);
  if (keep_until_us != 0 && lock->state == HOLD_RELEASING) {
    requests_abandon(all, lock);
    enter(all, lock, HOLD_KEEPING_PLACE);
    set_due(all, lock, keep_until_us);
    return waiting_admit(all, lock->name);
  }
  bool is_for_line_to_say = result->code != STORE_OK || result->line.rival_count > 0;
  stand_back(all, request, is_for_line_to_say ? 0 : result->release.woken_count);
}

void releasing_give_place_up(locks *all, hold *lock) {
  (line_drop_kept_place(all, lock) ? releasing_try_again : finish)(all, lock);
}

void releasing_on_wake(locks *all, hold *lock) {
  if (--lock->terms->wakes_to_skip == 0) finish(all, lock);
}

static void on_failure(locks *all, hold *lock) {
  lock_name *name = lock->name;
  names_set_failing(lock, true);
  /* By then Redis has dropped the field by itself. */
  int64_t give_up_us = max_i64(lock->held_until_us, lock->since_us + lock->lease_ms * US_PER_MS);
  if (all->now_us >= give_up_us) {
    releasing_give_up(all, lock);
    return;
  }
  int64_t pause_us = min_i64(back_off_us(all, lock, HOLD_CLEAR_BACKOFF),
                             lock->lease_ms * US_PER_MS / LEASE_DIVISOR);
  set_due(all, lock, all->now_us + pause_us);
  waiting_admit(all, name);
}

static void report_field_missing(locks *all, hold *lock, store_code code) {
  if (all->now_us >= lock->held_until_us) {
    report(all, lock, LEASEDOG_LOST, LEASEDOG_REASON_EXPIRED);
  } else if (lock->may_be_released) {
    report(all, lock, LEASEDOG_OK, LEASEDOG_REASON_NONE);
  } else {
    report(all, lock, LEASEDOG_LOST,
           code == STORE_GONE ? LEASEDOG_REASON_DELETED : LEASEDOG_REASON_TAKEN);
  }
}

static bool is_released(const hold *lock) {
  return lock->state == HOLD_DONE || lock->state == HOLD_STANDING_BACK ||
         lock->state == HOLD_KEEPING_PLACE;
}

void releasing_undo_late_restore(locks *all, const lock_request *request,
                                 const store_result *result) {
  hold *lock = request->hold;
  bool may_be_back = result->code == STORE_OK || (!is_answer(result) && result->may_have_run);
  if (request->base.operation == OP_RESTORE && may_be_back && is_released(lock) &&
      !reentry_is_shared(all, lock, request->serial)) {
    requests_undo(all, lock, request->serial);
  }
}

static void send_release(locks *all, hold *lock, hold_state state);

/* If Redis has forgotten the field and the gate is shut, nobody else has had the lock. So it is put
 * back and then released, which also keeps its cooldown. */
static bool may_have_been_forgotten(const locks *all, const hold *lock) {
  return lock->owes_release_event && !lock->may_be_released && all->now_us < lock->held_until_us &&
         gates_may_restore(all);
}

/* A release always follows, to see to the line and to wake the heir. */
static void on_yield_answered(locks *all, const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  /* On a quorum, a server that has yet to answer may pass it on. */
  bool may_have_passed = result->code == STORE_OK
                             ? result->release.woken_count > 0 || all->store.quorum_size != 0
                             : !is_answer(result) && result->may_have_run;
  if (may_have_passed) lock->may_be_released = true;
  if (request->was_current) send_release(all, lock, lock->state);
}

static void on_result(locks *all, const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  if (!is_leaving(lock) || is_released(lock))
    return releasing_undo_late_restore(all, request, result);
  if (is_answer(result)) names_set_failing(lock, false);
  bool is_restore = request->base.operation == OP_RESTORE;
  if (is_restore && !request->was_current) return;
  votes_note_leaving(all, request, result);
  if (request->base.kind == KIND_YIELD) {
    on_yield_answered(all, request, result);
  } else if (is_restore && result->code == STORE_OK) {
    lock->needs_restore = false;
    send_release(all, lock, lock->state);
  } else if (result->code != STORE_OK && is_answer(result) && request->was_current && !is_restore &&
             may_have_been_forgotten(all, lock)) {
    lock->needs_restore = true;
    send_release(all, lock, lock->state);
  } else if (result->code == STORE_OK) {
    report(all, lock, LEASEDOG_OK, LEASEDOG_REASON_NONE);
    on_released(all, request, result);
  } else if (is_answer(result)) {
    /* A minority of a quorum may have taken it back. */
    if (is_restore && all->store.quorum_size != 0 && !reentry_is_shared(all, lock, lock->serial))
      requests_undo(all, lock, lock->serial);
    report_field_missing(all, lock, result->code);
    on_released(all, request, result);
  } else if (request->was_current) {
    if (result->may_have_run && !is_restore) lock->may_be_released = true;
    /* The caller hears of a denial at once, but rights may come back before the lease ends. */
    if (result->code == STORE_DENIED) report(all, lock, LEASEDOG_DENIED, LEASEDOG_REASON_NONE);
    on_failure(all, lock);
  }
}

static void send_release(locks *all, hold *lock, hold_state state) {
  advice given;
  consult(all, lock, POLICY_BIT(POLICY_COMMAND_TIMEOUT), &given);
  int64_t cap_us = max_i64(lock->lease_ms * US_PER_MS / LEASE_DIVISOR, MIN_TIMEOUT_US);
  int64_t timeout_us = min_i64(advised_us(&given, POLICY_COMMAND_TIMEOUT), cap_us);
  /* While others of its owner go on, the field has to last for the cooldown, whatever befalls them.
   */
  bool is_shared = reentry_is_shared(all, lock, lock->serial);
  store_operation operation = is_shared ? OP_RENEW : OP_RELEASE;
  uint32_t lease_ms = is_shared ? lock->cooldown_ms : 0;
  if (lock->needs_restore && all->now_us < lock->held_until_us) {
    operation = OP_RESTORE;
    lease_ms = lease_left_ms(all, lock->held_until_us);
  }
  if (is_shared || !line_is_open_to(all, lock)) lock->is_yielding = false;
  lock->is_in_line |= lock->is_yielding;
  set_due(all, lock, requests_send(all, lock, operation, lease_ms, timeout_us, on_result));
  /* It is never sent twice: a copy could pass on a field that a failover has brought back. */
  if (lock->is_yielding && operation == OP_RELEASE) {
    lock->is_yielding = false;
    lock->has_yielded = true;
  }
  enter(all, lock, lock->request != NULL ? state : HOLD_CLEAR_BACKOFF);
}

void releasing_try_again(locks *all, hold *lock) { send_release(all, lock, HOLD_CLEARING); }

void releasing_check_answer(locks *all, hold *lock) {
  if (requests_overdue_us(all, lock) > all->now_us) {
    set_due(all, lock, requests_overdue_us(all, lock));
    return;
  }
  requests_note_silence(all, lock);
  if (requests_abandon(all, lock) && !lock->needs_restore) lock->may_be_released = true;
  on_failure(all, lock);
}

void releasing_clean_up(locks *all, hold *lock, int64_t start_us) {
  hold *sharer = reentry_find_sharer(all, lock, lock->serial);
  bool has_longer_cooldown = sharer != NULL && lock->cooldown_ms > sharer->cooldown_ms;
  if (has_longer_cooldown)
    sharer->cooldown_ms = lock->cooldown_ms; /* the last to leave applies it */
  if (sharer != NULL && !(has_longer_cooldown && lock->owes_release_event)) {
    report(all, lock, LEASEDOG_OK, LEASEDOG_REASON_NONE);
    finish(all, lock);
    return;
  }
  if (lock->lease_ms == 0) { /* never granted, so the policy says how long its field could last */
    advice given;
    consult(all, lock, POLICY_BIT(POLICY_LEASE), &given);
    lock->lease_ms = lease_to_ask_ms(lock, &given);
  }
  if (!lock->owes_release_event) lock->held_until_us = 0;
  lock->since_us = all->now_us;
  if (start_us <= all->now_us) {
    send_release(all, lock, HOLD_RELEASING);
  } else {
    enter(all, lock, HOLD_LAPSING);
    set_due(all, lock, start_us);
  }
  waiting_admit(all, lock->name);
}

static bool may_pass_on(const locks *all, const hold *lock) {
  bool is_storing_token = requests_is_current(lock, OP_STORE_TOKEN);
  return lock->spare_tokens > 0 && lock->reason == LEASEDOG_REASON_NONE && !all->is_closing &&
         !lock->needs_restore && !lock->is_yielding && is_renewed(lock) && lock->cooldown_ms == 0 &&
         lock->unanswered_count == is_storing_token &&
         all->now_us - lock->confirmed_us <= HAND_OVER_WINDOW_US &&
         name_count(lock->name, ROLE_ASKING) == 0 && name_count(lock->name, ROLE_HOLDING) == 1 &&
         !reentry_is_shared(all, lock, lock->serial);
}

static hold *find_successor(locks *all, const hold *lock) {
  hold *next = names_first(&names_view(lock)->queued);
  if (next == NULL || !may_pass_on(all, lock) || next->kind != lock->kind ||
      next->has_fixed_lease || next->wait_until_us <= all->now_us ||
      !views_are_equal(hold_label(next), hold_label(lock))) {
    return NULL;
  }
  advice given;
  consult(all, next, POLICY_BIT(POLICY_LEASE), &given);
  return lease_to_ask_ms(next, &given) == lock->lease_ms ? next : NULL;
}

static void hand_over(locks *all, hold *lock, hold *successor, int64_t deadline_us) {
  grant inherited = holding_grant_of(lock, deadline_us);
  inherited.token++;
  inherited.is_token_unstored = true;
  inherited.spare_tokens = lock->spare_tokens - 1;
  names_share_serial(all, successor, lock->serial);
  all->stats.hand_overs++;
  holding_end(all, lock, LEASEDOG_REASON_NONE);
  report(all, lock, LEASEDOG_OK, LEASEDOG_REASON_NONE);
  holding_start(all, successor, &inherited);
  finish(all, lock);
}

void releasing_start(locks *all, hold *lock) {
  int64_t deadline_us = lock->deadline_us;
  lock->owes_release_event = true;
  hold *successor = deadline_us > all->now_us ? find_successor(all, lock) : NULL;
  if (successor != NULL) {
    hand_over(all, lock, successor, deadline_us);
    return;
  }
  holding_end(all, lock, LEASEDOG_REASON_NONE);
  lock->held_until_us = deadline_us;
  releasing_clean_up(all, lock, all->now_us);
}
