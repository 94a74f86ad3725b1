/* From the end of a hold until Redis is clear of it: hand-over, release, and standing back. */
#include "lock/lifecycle.h"

/* Redis sees a streak of hand-overs as one grant, so this bounds what other processes wait. */
#define HAND_OVER_WINDOW_US (10 * US_PER_MS)
#define STAND_BACK_FLOOR_US US_PER_MS
#define STAND_BACK_LIMIT_US (100 * US_PER_MS)
#define MIN_PATIENCE_US (100 * US_PER_MS)
enum { STAND_BACK_ROUND_TRIPS = 4, LEASE_DIVISOR = 4 };

static void report(locks *all, hold *held, leasedog_outcome outcome, leasedog_reason reason) {
  if (!held->owes_release_event) return;
  held->owes_release_event = false;
  if (outcome == LEASEDOG_OK) all->stats.releases++;
  if (outcome == LEASEDOG_LOST) all->stats.losses[reason]++;
  bool is_failure = outcome != LEASEDOG_OK && outcome != LEASEDOG_LOST;
  notify(all, held,
         (hold_event){LEASEDOG_EVENT_RELEASED, outcome, reason,
                      is_failure ? all->last_failure : NULL});
}

void releasing_give_up(locks *all, hold *held, leasedog_outcome outcome) {
  report(all, held, outcome, LEASEDOG_REASON_NONE);
  finish(all, held);
}

/* Other processes were waiting. Were the next local waiter to ask at once it would always beat
 * them, so it lets each of them release once, or waits a few round trips for each. */
static void stand_back(locks *all, const lock_request *request, int64_t listener_count) {
  hold *held = request->hold;
  bool matters = listener_count > 0 && held->role == ROLE_YIELDING && !all->is_closing;
  const struct channel *channel = matters ? channels_find_confirmed(all, held) : NULL;
  int64_t rival_count = min_i64(listener_count, UINT16_MAX) - (channel != NULL ? 1 : 0);
  if (!matters || rival_count <= 0) {
    finish(all, held);
    return;
  }
  requests_abandon(all, held);
  held->state = HOLD_STANDING_BACK;
  if (channel != NULL) channels_listen(all, held);
  if (held->terms != NULL) {
    bool has_heard_itself = channels_spoke_since(channel, request);
    held->terms->wakes_to_skip = (unsigned)rival_count + (has_heard_itself ? 0 : 1);
  }
  int64_t turn_us = max_i64(STAND_BACK_FLOOR_US, STAND_BACK_ROUND_TRIPS * all->round_trip_us);
  set_due(all, held, all->now_us + min_i64(turn_us * rival_count, STAND_BACK_LIMIT_US));
}

void releasing_on_wake(locks *all, hold *held) {
  if (--held->terms->wakes_to_skip == 0) finish(all, held);
}

static void on_failure(locks *all, hold *held) {
  lock_name *name = held->name;
  names_set_failing(held, true);
  /* By then Redis has dropped the field by itself. */
  int64_t give_up_us = max_i64(held->held_until_us, held->since_us + held->lease_ms * US_PER_MS);
  if (all->now_us >= give_up_us) {
    releasing_give_up(all, held, LEASEDOG_UNAVAILABLE);
    return;
  }
  int64_t pause_us = min_i64(back_off_us(all, held), held->lease_ms * US_PER_MS / LEASE_DIVISOR);
  set_due(all, held, all->now_us + pause_us);
  names_set_role(held, ROLE_NONE);
  waiting_admit(all, name);
}

static void on_field_missing(locks *all, hold *held, store_code code) {
  if (all->now_us >= held->held_until_us) {
    report(all, held, LEASEDOG_LOST, LEASEDOG_REASON_EXPIRED);
  } else if (held->may_be_released) {
    report(all, held, LEASEDOG_OK, LEASEDOG_REASON_NONE);
  } else {
    report(all, held, LEASEDOG_LOST,
           code == STORE_GONE ? LEASEDOG_REASON_DELETED : LEASEDOG_REASON_TAKEN);
  }
  finish(all, held);
}

static void on_result(locks *all, const lock_request *request, const store_result *result) {
  hold *held = request->hold;
  if (held->state != HOLD_RELEASING) return;
  if (is_script_answer(result)) names_set_failing(held, false);
  if (result->code == STORE_OK) {
    report(all, held, LEASEDOG_OK, LEASEDOG_REASON_NONE);
    stand_back(all, request, result->number);
  } else if (is_script_answer(result)) {
    on_field_missing(all, held, result->code);
  } else if (request->was_current) {
    if (result->may_have_run) held->may_be_released = true;
    /* The caller hears of a denial at once, but rights may come back before the lease ends. */
    if (result->code == STORE_DENIED) report(all, held, LEASEDOG_DENIED, LEASEDOG_REASON_NONE);
    on_failure(all, held);
  }
}

static void send_release(locks *all, hold *held) {
  advice given;
  consult(all, held, POLICY_BIT(POLICY_COMMAND_TIMEOUT), &given);
  int64_t cap_us = max_i64(held->lease_ms * US_PER_MS / LEASE_DIVISOR, MIN_PATIENCE_US);
  int64_t patience_us = min_i64(advised_us(&given, POLICY_COMMAND_TIMEOUT), cap_us);
  /* While others of its owner go on, the field has to last for the cooldown, whatever befalls them.
   */
  bool is_shared = reentry_is_shared(all, held, held->serial);
  set_due(all, held,
          requests_send(all, held, is_shared ? STEP_RENEW : STEP_RELEASE,
                        is_shared ? held->cooldown_ms : 0, patience_us, on_result));
}

void releasing_on_due(locks *all, hold *held) {
  if (held->state == HOLD_STANDING_BACK) {
    finish(all, held);
  } else if (held->request == NULL) {
    send_release(all, held);
  } else if (requests_overdue_us(all, held) > all->now_us) {
    set_due(all, held, requests_overdue_us(all, held));
  } else {
    requests_note_silence(all, held);
    if (requests_abandon(all, held)) held->may_be_released = true;
    on_failure(all, held);
  }
}

void releasing_clean_up(locks *all, hold *held, int64_t start_us) {
  hold *sharer = reentry_find_sharer(all, held, held->serial);
  bool has_longer_cooldown = sharer != NULL && held->cooldown_ms > sharer->cooldown_ms;
  if (has_longer_cooldown)
    sharer->cooldown_ms = held->cooldown_ms; /* the last to leave applies it */
  if (sharer != NULL && !(has_longer_cooldown && held->owes_release_event)) {
    report(all, held, LEASEDOG_OK, LEASEDOG_REASON_NONE);
    finish(all, held);
    return;
  }
  if (held->lease_ms == 0) { /* never granted, so the policy says how long its field could last */
    advice given;
    consult(all, held, POLICY_BIT(POLICY_LEASE), &given);
    held->lease_ms = lease_to_ask_ms(held, &given);
  }
  if (!held->owes_release_event) held->held_until_us = 0;
  held->state = HOLD_RELEASING;
  held->since_us = all->now_us;
  bool is_now = start_us <= all->now_us;
  names_set_role(held, is_now && kind_of(held)->admits != NULL ? ROLE_YIELDING : ROLE_NONE);
  if (is_now) {
    send_release(all, held);
  } else {
    set_due(all, held, start_us);
  }
  waiting_admit(all, held->name);
}

static bool may_pass_on(const locks *all, const hold *held) {
  bool is_storing_token = requests_is_current(held, STEP_STORE_TOKEN);
  return held->spare_tokens > 0 && held->reason == LEASEDOG_REASON_NONE && !all->is_closing &&
         !held->has_fixed_lease && held->cooldown_ms == 0 &&
         held->unanswered_count == is_storing_token &&
         all->now_us - held->confirmed_us <= HAND_OVER_WINDOW_US &&
         name_count(held->name, ROLE_ASKING) == 0 && name_count(held->name, ROLE_HOLDING) == 1 &&
         !reentry_is_shared(all, held, held->serial);
}

static hold *find_successor(locks *all, const hold *held) {
  hold *next = names_first(&names_view(held)->queued);
  if (next == NULL || !may_pass_on(all, held) || next->kind != held->kind ||
      next->has_fixed_lease || next->wait_until_us <= all->now_us ||
      !views_are_equal(hold_label(next), hold_label(held))) {
    return NULL;
  }
  advice given;
  consult(all, next, POLICY_BIT(POLICY_LEASE), &given);
  return lease_to_ask_ms(next, &given) == held->lease_ms ? next : NULL;
}

static void hand_over(locks *all, hold *held, hold *successor, int64_t deadline_us) {
  grant inherited = holding_grant_of(held, deadline_us);
  inherited.token++;
  inherited.is_token_unstored = true;
  inherited.spare_tokens = held->spare_tokens - 1;
  names_share_serial(all, successor, held->serial);
  all->stats.hand_overs++;
  holding_end(all, held);
  report(all, held, LEASEDOG_OK, LEASEDOG_REASON_NONE);
  holding_start(all, successor, &inherited);
  finish(all, held);
}

void releasing_start(locks *all, hold *held) {
  int64_t deadline_us = held->deadline_us;
  held->owes_release_event = true;
  hold *successor = deadline_us > all->now_us ? find_successor(all, held) : NULL;
  if (successor != NULL) {
    hand_over(all, held, successor, deadline_us);
    return;
  }
  holding_end(all, held);
  held->held_until_us = deadline_us;
  releasing_clean_up(all, held, all->now_us);
}
