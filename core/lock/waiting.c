/* From a request to its outcome: the local queue, attempts, sleeps and the deadline. */
#include "lock/lifecycle.h"

/* A wait that ends after this long without an answer blames Redis, not a holder. */
#define SILENCE_FLOOR_US (50 * US_PER_MS)
enum { SILENCE_ROUND_TRIPS = 4, RETRY_JITTER_DIVISOR = 8, ASKS_PER_PLACE_LEASE = 4 };

static void sleep_until(locks *all, hold *held, int64_t due_us) {
  set_due(all, held, min_i64(due_us, held->wait_until_us));
}

void waiting_end(locks *all, hold *held) {
  if (held->state == HOLD_QUEUED) names_dequeue(held);
  if (requests_abandon(all, held)) held->may_be_in_redis = true;
  channels_stop_listening(all, held);
  names_set_role(held, ROLE_NONE);
  held->attempt = 0;
  held->is_backing_off = held->is_reentering = false;
  all->stats.waiting_count--;
}

void waiting_refuse(locks *all, hold *held, leasedog_outcome outcome, const char *detail) {
  waiting_end(all, held);
  reentry_set_standing(all, held, STANDING_NONE);
  all->stats.refusals[outcome]++;
  notify(all, held,
         (hold_event){.type = LEASEDOG_EVENT_REFUSED, .outcome = outcome, .detail = detail});
  if (held->may_be_in_redis && kind_of(held)->form != FORM_NONE) {
    releasing_clean_up(all, held, all->now_us);
  } else {
    finish(all, held);
  }
}

static void on_failure(locks *all, hold *held) {
  names_set_failing(held, true);
  if (held->is_try) {
    waiting_refuse(all, held, LEASEDOG_UNAVAILABLE, all->last_failure);
  } else {
    sleep_until(all, held, all->now_us + back_off_us(all, held));
  }
}

static int64_t pause_after_refusal_us(locks *all, const lock_request *request,
                                      int64_t holder_left_ms) {
  hold *held = request->hold;
  advice given;
  consult(all, held, POLICY_BIT(POLICY_RETRY_INTERVAL), &given);
  int64_t pause_us = advised_us(&given, POLICY_RETRY_INTERVAL);
  if (kind_of(held)->leaves_trace) {
    int64_t place_lease_us = place_lease_ms(request->lease_ms) * US_PER_MS;
    pause_us = min_i64(pause_us, place_lease_us / ASKS_PER_PLACE_LEASE);
  }
  pause_us -= random_below(all, pause_us / RETRY_JITTER_DIVISOR + 1);
  /* Redis expires a key once its time has passed, not when it is reached. Counting from the send
   * has the next attempt arrive just then, however slow this reply was. */
  if (holder_left_ms >= 0) {
    int64_t expiry_us = after_ms(request->base.sent_us + US_PER_MS, holder_left_ms);
    pause_us = min_i64(pause_us, expiry_us - all->now_us);
  }
  return max_i64(pause_us, US_PER_MS);
}

static void on_busy(locks *all, const lock_request *request, const store_result *result) {
  hold *held = request->hold;
  names_set_free_count(held, 0);
  held->has_waited = true;
  if (held->is_backing_off) held->attempt = 0;
  if (held->attempt == 0) stats_record_contention(&all->stats, name_of(all, held));
  if (held->is_try) {
    waiting_refuse(all, held, LEASEDOG_BUSY, NULL);
    return;
  }
  held->is_backing_off = false;
  if (held->attempt < UINT16_MAX) held->attempt++;
  channels_listen_after_refusal(all, held, (uint8_t)result->extra);
  if (held->terms != NULL && channels_spoke_since(held->terms->channel, request)) {
    waiting_ask(all, held); /* the release may have come just after the refusal */
  } else {
    sleep_until(all, held, all->now_us + pause_after_refusal_us(all, request, result->number));
  }
}

static void end_watch(locks *all, hold *held, uint64_t token) {
  waiting_end(all, held);
  held->token = token;
  notify(all, held, (hold_event){.type = LEASEDOG_EVENT_ACQUIRED});
  finish(all, held);
}

static void on_granted(locks *all, const lock_request *request, const store_result *result) {
  hold *held = request->hold;
  grant given = {.token = held->is_reentering ? held->token : (uint64_t)result->number,
                 .lease_ms = request->lease_ms,
                 .is_token_unstored = held->is_reentering && held->token_state != TOKEN_STORED,
                 .deadline_us = deadline_confirmed_by(request),
                 .confirmed_us = all->now_us,
                 .lease_start_us = request->base.sent_us};
  if (given.deadline_us <= all->now_us) {
    requests_note_failure(all, "Redis's answer took longer than the lease");
    if (request->was_current) on_failure(all, held);
    return;
  }
  if (kind_of(held)->hands_over) {
    given.spare_tokens = (uint8_t)max_i64(0, min_i64(result->extra, UINT8_MAX));
  } else {
    names_set_free_count(held, (uint16_t)max_i64(0, min_i64(result->extra, UINT16_MAX)));
  }
  /* It was asked for under the old policy, which the first renewal puts right. */
  if (request->submitted_us <= all->policy_changed_us) given.lease_start_us = INT64_MIN / 2;
  holding_start(all, held, &given);
}

/* Its field is gone, or about to be: it goes on waiting as a stranger. */
static void start_afresh(locks *all, hold *held) {
  channels_stop_listening(all, held);
  names_renumber(all, held);
  reentry_set_standing(all, held, STANDING_STRANGER);
  held->token = 0;
  held->cooldown_ms = 0;
  held->may_be_in_redis = held->is_reentering = false;
}

static void queue_or_ask(locks *all, hold *held) {
  const lock_name *name = names_view(held);
  bool takes_turns = names_takes_turns(held);
  if (held->is_try && takes_turns && name_count(name, ROLE_HOLDING) > 0) {
    stats_record_contention(&all->stats, name_of(all, held));
    waiting_refuse(all, held, LEASEDOG_BUSY, "another request of this engine holds the lock");
  } else if (held->is_try || !takes_turns || kind_of(held)->admits == NULL ||
             (name->queued_count == 0 && kind_of(held)->admits(name))) {
    waiting_ask(all, held);
  } else {
    stats_record_contention(&all->stats, name_of(all, held));
    held->has_waited |=
        name->queued_count + name_count(name, ROLE_ASKING) + name_count(name, ROLE_HOLDING) > 0;
    names_enqueue(held);
    held->state = HOLD_QUEUED;
    set_due(all, held, held->wait_until_us);
  }
}

/* What it was re-entering has been lost. It may have been the one that asked for the queue. */
static void wait_as_stranger(locks *all, hold *held) {
  lock_name *name = held->name;
  names_set_role(held, ROLE_NONE);
  start_afresh(all, held);
  waiting_admit(all, name);
  queue_or_ask(all, held);
}

static void on_current_result(locks *all, const lock_request *request, const store_result *result) {
  hold *held = request->hold;
  switch (result->code) {
  case STORE_BUSY:
    on_busy(all, request, result);
    break;
  case STORE_GONE:
  case STORE_TAKEN:
    wait_as_stranger(all, held);
    break;
  case STORE_CONFLICT:
    waiting_refuse(all, held, LEASEDOG_CONFLICT, result->text);
    break;
  case STORE_DENIED:
    waiting_refuse(all, held, LEASEDOG_DENIED, result->text);
    break;
  case STORE_INVALID:
    waiting_refuse(all, held, LEASEDOG_INVALID, result->text);
    break;
  case STORE_UNSUPPORTED:
    waiting_refuse(all, held, LEASEDOG_UNAVAILABLE, result->text);
    break;
  case STORE_UNCONFIRMED:
    if (!held->is_reentering) {
      requests_undo(all, held, held->serial);
      start_afresh(all, held);
    }
    on_failure(all, held);
    break;
  default:
    on_failure(all, held);
  }
}

static bool leaves_something(const hold *held, const store_result *result) {
  if (kind_of(held)->form == FORM_NONE) return false;
  if (result->code == STORE_BUSY) return kind_of(held)->leaves_trace && !held->is_try;
  return result->code == STORE_OK || (!is_script_answer(result) && result->may_have_run);
}

/* The wait is over, but this attempt may have run after the release that was to clear it. */
static void undo_late_attempt(locks *all, const lock_request *request) {
  hold *held = request->hold;
  bool is_own_field = request->serial == held->serial;
  if (request->step != STEP_ACQUIRE || (is_own_field && held->state == HOLD_HELD)) return;
  if (reentry_is_shared(all, held, request->serial)) return;
  /* A lost hold's field must outlast its deadline; its clean-up is still to come. */
  if (is_own_field && held->state == HOLD_RELEASING && held->request == NULL) return;
  if (is_own_field) held->may_be_released = true;
  requests_undo(all, held, request->serial);
}

static void on_result(locks *all, const lock_request *request, const store_result *result) {
  hold *held = request->hold;
  if (held->state != HOLD_ASKING || request->serial != held->serial) {
    if (leaves_something(held, result)) undo_late_attempt(all, request);
    return;
  }
  if (leaves_something(held, result)) held->may_be_in_redis = true;
  if (is_script_answer(result)) names_set_failing(held, false);
  if (all->is_closing) {
    waiting_refuse(all, held, LEASEDOG_CLOSED, NULL);
  } else if (result->code == STORE_OK && kind_of(held)->form == FORM_NONE) {
    end_watch(all, held, (uint64_t)result->number);
  } else if (result->code == STORE_OK && held->is_reentering &&
             reentry_may_have_lapsed(all, held)) {
    requests_abandon(all, held);
    if (!reentry_is_shared(all, held, held->serial)) requests_undo(all, held, held->serial);
    wait_as_stranger(all, held);
  } else if (result->code == STORE_OK) {
    on_granted(all, request, result);
  } else if (request->was_current) {
    on_current_result(all, request, result);
  }
}

void waiting_ask(locks *all, hold *held) {
  if (held->state == HOLD_QUEUED) names_dequeue(held);
  held->state = HOLD_ASKING;
  if (kind_of(held)->admits != NULL && !held->is_try) names_set_role(held, ROLE_ASKING);
  if (!all->hears_forced_releases && kind_of(held)->form != FORM_NONE) forced_subscribe(all);
  advice given;
  consult(all, held, POLICY_BIT(POLICY_LEASE) | POLICY_BIT(POLICY_COMMAND_TIMEOUT), &given);
  sleep_until(all, held,
              requests_send(all, held, held->is_reentering ? STEP_RENEW : STEP_ACQUIRE,
                            lease_to_ask_ms(held, &given),
                            advised_us(&given, POLICY_COMMAND_TIMEOUT), on_result));
}

void waiting_admit(locks *all, lock_name *name) {
  if (name == NULL || all->is_closing) return;
  for (hold *first; (first = names_first(&name->queued)) && kind_of(first)->admits(name);) {
    waiting_ask(all, first);
  }
}

void waiting_start(locks *all, hold *held) {
  held->state = HOLD_ASKING;
  all->stats.waiting_count++;
  if (all->is_closing) {
    waiting_refuse(all, held, LEASEDOG_CLOSED, NULL);
  } else if (!hold_has_owner(held) || !reentry_try(all, held)) {
    queue_or_ask(all, held);
  }
}

void waiting_on_wake(locks *all, hold *held) {
  if (held->request == NULL && !held->is_backing_off && !all->is_closing) waiting_ask(all, held);
}

static bool is_left_unanswered(const locks *all, const hold *asker) {
  if (asker == NULL || asker->state == HOLD_HELD || asker->request == NULL) return false;
  /* An earlier failure is to blame only if it is why the request could not even be sent. */
  if (asker->request->base.sent_us == 0 && all->last_failure_us > all->last_answer_us) return true;
  int64_t tolerance_us = max_i64(SILENCE_FLOOR_US, SILENCE_ROUND_TRIPS * all->round_trip_us);
  return all->now_us - asker->request->submitted_us >= tolerance_us;
}

static void time_out(locks *all, hold *held) {
  const lock_name *name = names_view(held);
  const hold *asker = held->state == HOLD_ASKING ? held : names_first(&name->active);
  if (is_left_unanswered(all, asker)) {
    /* The failure of an earlier attempt says more than that the deadline cut this one short. */
    if (!names_is_failing(held)) requests_note_silence(all, asker);
    names_set_failing(held, true);
  }
  if (names_is_failing(held) && name_count(name, ROLE_HOLDING) == 0) {
    waiting_refuse(all, held, LEASEDOG_UNAVAILABLE, all->last_failure);
  } else {
    waiting_refuse(all, held, LEASEDOG_TIMEOUT, NULL);
  }
}

void waiting_on_due(locks *all, hold *held) {
  if (all->is_closing) {
    waiting_refuse(all, held, LEASEDOG_CLOSED, NULL);
  } else if (all->now_us >= held->wait_until_us) {
    time_out(all, held);
  } else if (held->request == NULL) {
    waiting_ask(all, held);
  } else if (requests_overdue_us(all, held) > all->now_us) {
    sleep_until(all, held, requests_overdue_us(all, held));
  } else {
    requests_note_silence(all, held);
    if (requests_abandon(all, held)) held->may_be_in_redis = true;
    on_failure(all, held);
  }
}
