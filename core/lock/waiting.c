/* From a request to its outcome: the local queue, attempts, sleeps and the deadline. */
#include "lock/group.h"
#include "lock/lifecycle.h"

/* A wait that ends after this long without an answer blames Redis, not a holder. */
#define SILENCE_FLOOR_US (50 * US_PER_MS)
/* A try sits out a gate that settles, but not one after another. */
#define MOST_SITTING_OUT_US (4 * US_PER_S)
#define MOST_SETTLING_US (2 * US_PER_S)
#define REENTRY_PAUSE_US (10 * US_PER_MS)
enum { SILENCE_ROUND_TRIPS = 4, RETRY_JITTER_DIVISOR = 8, ASKS_PER_PLACE_LEASE = 4 };

static void sleep_until(locks *all, hold *lock, int64_t due_us) {
  set_due(all, lock, min_i64(due_us, lock->wait_until_us));
}

void waiting_end(locks *all, hold *lock) {
  obstacle_forget(lock);
  if (requests_abandon(all, lock)) lock->may_be_in_redis = true;
  channels_stop_listening(all, lock);
  line_step_out(all, lock);
  scouts_leave(all, lock);
}

void waiting_refuse(locks *all, hold *lock, leasedog_outcome outcome, const char *detail) {
  waiting_end(all, lock);
  enter(all, lock, HOLD_ENDED);
  all->stats.refusals[outcome]++;
  notify(all, lock,
         (hold_event){.type = LEASEDOG_EVENT_REFUSED, .outcome = outcome, .detail = detail});
  if (lock->may_be_in_redis && kind_of(lock)->form != FORM_NONE) {
    releasing_clean_up(all, lock, all->now_us);
  } else {
    finish(all, lock);
  }
}

static void on_failure(locks *all, hold *lock) {
  names_set_failing(lock, true);
  if (lock->is_try) {
    waiting_refuse(all, lock, LEASEDOG_UNAVAILABLE, all->last_failure);
  } else {
    sleep_until(all, lock, all->now_us + back_off_us(all, lock, HOLD_ASK_BACKOFF));
  }
}

static void pause_asking(locks *all, hold *lock, int64_t pause_us) {
  enter(all, lock, HOLD_ASK_BACKOFF);
  sleep_until(all, lock, all->now_us + pause_us);
}

static void on_gate_shut(locks *all, hold *lock, bool is_brief) {
  if (lock->is_try && (!is_brief || all->now_us - lock->since_us >= MOST_SITTING_OUT_US))
    return on_failure(all, lock);
  names_set_failing(lock, true);
  pause_asking(all, lock, 4 * GATE_PAUSE_US);
}

/* Sleeps until a message, `ask_by_us` or the policy's next attempt. */
static void sleep_by_policy(locks *all, hold *lock, int64_t ask_by_us) {
  enter(all, lock, HOLD_SLEEPING);
  advice given;
  consult(all, lock, POLICY_BIT(POLICY_RETRY_INTERVAL), &given);
  int64_t pause_us = advised_us(&given, POLICY_RETRY_INTERVAL);
  pause_us -= random_below(all, pause_us / RETRY_JITTER_DIVISOR + 1);
  sleep_until(all, lock,
              max_i64(min_i64(all->now_us + pause_us, ask_by_us), all->now_us + US_PER_MS));
}

static int64_t refusal_ends_us(locks *all, const lock_request *request, int64_t holder_left_ms) {
  int64_t ends_us = NEVER_US;
  if (kind_of(request->hold)->leaves_trace) {
    int64_t pause_us = place_lease_ms(request->lease_ms) * US_PER_MS / ASKS_PER_PLACE_LEASE;
    ends_us = all->now_us + pause_us - random_below(all, pause_us / RETRY_JITTER_DIVISOR + 1);
  }
  /* Redis expires a key once its time has passed, not when it is reached. Counting from the send
   * has the next attempt arrive just then, however slow this reply was. */
  if (holder_left_ms < 0) return ends_us;
  return min_i64(ends_us, after_ms(request->base.sent_us + US_PER_MS, holder_left_ms));
}

static void on_busy(locks *all, const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  /* All who stand in the line may be dead, and an ask has to go through it. */
  if (lock->is_try && !result->is_partial && request->base.line_use != LINE_ENTERED &&
      (result->refusal.left_ms == LEFT_HAS_LINE || (lock->asks && !lock->is_in_line))) {
    lock->is_in_line = true;
    return waiting_ask(all, lock);
  }
  names_set_free_count(lock, 0);
  if (result->refusal.is_by_java) gates_note_java(all);
  lock->has_waited = true;
  if (lock->has_failed) lock->attempt = 0;
  if (lock->attempt == 0) stats_record_contention(&all->stats, name_of(all, lock));
  if (votes_retry_refusal(all, lock, result)) return;
  if (lock->is_try) {
    obstacle_refuse_try(all, lock, result);
    return;
  }
  obstacle_note(lock, result);
  scouts_note_answer(all, request);
  lock->has_failed = false;
  if (lock->attempt < UINT16_MAX && !line_is_entering(lock)) lock->attempt++;
  line_advice line = line_after_refusal(all, request, result);
  bool may_rest = scouts_note_refusal(all, request, result->refusal.joined_us);
  /* Readers share one channel, and all enter together. */
  if (line.must_hear_all && !(may_rest && kind_of(lock)->is_exclusive)) {
    channels_listen_after_refusal(all, lock, result->refusal.is_read_write);
  } else {
    channels_stop_listening(all, lock);
  }
  if (line.ask_by_us <= all->now_us ||
      (lock->terms != NULL && channels_spoke_since(lock->terms->channel, request))) {
    return waiting_ask(all, lock); /* the release may have come just after the refusal */
  }
  if (may_rest) {
    enter(all, lock, HOLD_SLEEPING);
    return sleep_until(all, lock, NEVER_US);
  }
  sleep_by_policy(all, lock,
                  min_i64(line.ask_by_us, refusal_ends_us(all, request, result->refusal.left_ms)));
}

static void end_watch(locks *all, hold *lock, uint64_t token) {
  waiting_end(all, lock);
  enter(all, lock, HOLD_ENDED);
  lock->token = token;
  notify(all, lock, (hold_event){.type = LEASEDOG_EVENT_ACQUIRED});
  finish(all, lock);
}

static void on_granted(locks *all, const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  grant given = {.token = is_reentering(lock) ? lock->token : result->grant.token,
                 .lease_ms = request->lease_ms,
                 .is_token_unstored = is_reentering(lock) && lock->token_state != TOKEN_STORED,
                 .is_token_uneven =
                     result->is_token_uneven && (!is_reentering(lock) || lock->is_token_uneven),
                 .lacking = result->lacking & (is_reentering(lock) ? lock->lacking : UINT8_MAX),
                 .deadline_us = deadline_confirmed_by(request),
                 .confirmed_us = all->now_us,
                 .lease_start_us = request->base.sent_us};
  if (given.deadline_us <= all->now_us) {
    requests_note_failure(all, "Redis's answer took longer than the lease");
    if (!request->was_current) return;
    votes_discard_grant(all, lock);
    return on_failure(all, lock);
  }
  if (result->grant.permits != 0 && hold_need_terms(lock) != NULL)
    lock->terms->permits = result->grant.permits;
  given.spare_tokens = result->grant.spare_token_count;
  names_set_free_count(lock, result->grant.free_count);
  given.is_outdated = is_outdated(all, request->submitted_us);
  if (!kind_of(lock)->is_exclusive) scouts_rouse(all, request);
  line_begin_turn(all, request, result);
  holding_start(all, lock, &given);
  line_end_turn(lock);
}

/* Its field is gone, or about to be: it goes on waiting as a stranger. */
static void start_afresh(locks *all, hold *lock) {
  scouts_leave(all, lock);
  channels_stop_listening(all, lock);
  names_renumber(all, lock);
  reentry_set_standing(all, lock, STANDING_STRANGER);
  lock->token = 0;
  lock->cooldown_ms = 0;
  lock->may_be_in_redis = lock->is_in_line;
}

static void queue_or_ask(locks *all, hold *lock) {
  const lock_name *name = names_view(lock);
  bool takes_turns = names_takes_turns(lock);
  if (lock->is_try && takes_turns && !lock->is_adopting && !lock->asks &&
      name_count(name, ROLE_HOLDING) > 0) {
    stats_record_contention(&all->stats, name_of(all, lock));
    obstacle_refuse(all, lock, LEASEDOG_BUSY);
  } else if (lock->is_try || lock->is_adopting || !takes_turns || kind_of(lock)->admits == NULL ||
             (name->queued_count == 0 && kind_of(lock)->admits(name)) ||
             asking_may_pass_queue(lock)) {
    waiting_ask(all, lock);
  } else {
    stats_record_contention(&all->stats, name_of(all, lock));
    lock->has_waited |=
        name->queued_count + name_count(name, ROLE_ASKING) + name_count(name, ROLE_HOLDING) > 0;
    enter(all, lock, HOLD_QUEUED);
    set_due(all, lock, lock->wait_until_us);
  }
}

/* What it was re-entering has been lost. It may have been the one that asked for the queue. */
static void wait_as_stranger(locks *all, hold *lock) {
  lock_name *name = lock->name;
  enter(all, lock, HOLD_NEW);
  start_afresh(all, lock);
  waiting_admit(all, name);
  queue_or_ask(all, lock);
}

/* If Redis has only forgotten the field, its holder is about to put it back. */
static void on_shared_field_missing(locks *all, hold *lock) {
  hold *holder = gates_may_restore(all) ? reentry_find_sibling(all, lock) : NULL;
  if (holder == NULL) return wait_as_stranger(all, lock);
  holding_seek_field(all, holder);
  pause_asking(all, lock, max_i64(REENTRY_PAUSE_US, 2 * all->round_trip_us));
}

static leasedog_outcome outcome_of_refusal(const store_result *result) {
  bool is_full = result->code == STORE_CONFLICT && result->is_full;
  return is_full ? LEASEDOG_EXHAUSTED : outcome_of_failure(result->code);
}

static void on_current_result(locks *all, const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  switch (result->code) {
  case STORE_BUSY:
    on_busy(all, request, result);
    break;
  case STORE_GONE:
  case STORE_TAKEN:
    if (lock->is_adopting) return adopting_refuse(all, lock, result);
    on_shared_field_missing(all, lock);
    break;
  case STORE_SHUT:
    on_gate_shut(all, lock, result->is_briefly_shut);
    break;
  case STORE_CONFLICT:
  case STORE_DENIED:
  case STORE_INVALID:
  case STORE_UNSUPPORTED:
    scouts_rouse(all, request);
    waiting_refuse(all, lock, outcome_of_refusal(result), result->text);
    break;
  case STORE_UNCONFIRMED:
    if (!is_reentering(lock) && !lock->is_adopting) {
      requests_undo(all, lock, lock->serial);
      start_afresh(all, lock);
    }
    on_failure(all, lock);
    break;
  default:
    on_failure(all, lock);
  }
}

static bool leaves_something(const hold *lock, const store_result *result) {
  if (kind_of(lock)->form == FORM_NONE) return false;
  if (result->is_partial) return true;
  if (result->code == STORE_BUSY)
    return result->line.has_place || (kind_of(lock)->leaves_trace && !lock->is_try);
  return result->code == STORE_OK || (!is_answer(result) && result->may_have_run);
}

/* The wait is over, but this attempt may have run after the release that was to clear it. */
static void undo_late_attempt(locks *all, const lock_request *request) {
  hold *lock = request->hold;
  bool is_own_field = request->serial == lock->serial;
  if (request->base.operation != OP_ACQUIRE || (is_own_field && is_holding(lock))) return;
  if (reentry_is_shared(all, lock, request->serial)) return;
  if (is_own_field && is_detaching(lock)) return;
  /* A lost hold's field must outlast its deadline; its clean-up is still to come. */
  if (is_own_field && (lock->state == HOLD_LAPSING || lock->state == HOLD_CLEAR_BACKOFF)) return;
  if (is_own_field) lock->may_be_released = true;
  requests_undo(all, lock, request->serial);
}

static void on_result(locks *all, const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  if (!is_waiting(lock) || request->serial != lock->serial) {
    if (leaves_something(lock, result)) undo_late_attempt(all, request);
    return;
  }
  if (leaves_something(lock, result)) lock->may_be_in_redis = true;
  if (is_answer(result)) names_set_failing(lock, false);
  if (all->is_closing) {
    waiting_refuse(all, lock, LEASEDOG_CLOSED, NULL);
  } else if (result->code == STORE_OK && is_from_before_forgetting(all, request)) {
    if (!request->was_current) return;
    votes_discard_grant(all, lock);
    waiting_ask(all, lock);
  } else if (result->code == STORE_OK && kind_of(lock)->form == FORM_NONE) {
    end_watch(all, lock, result->grant.token);
  } else if (result->code == STORE_OK && is_reentering(lock) &&
             reentry_may_have_lapsed(all, lock)) {
    requests_abandon(all, lock);
    if (!reentry_is_shared(all, lock, lock->serial)) requests_undo(all, lock, lock->serial);
    wait_as_stranger(all, lock);
  } else if (result->code == STORE_OK) {
    on_granted(all, request, result);
  } else if (request->was_current) {
    if (result->is_partial) votes_give_back(all, lock);
    on_current_result(all, request, result);
  } else if (result->is_partial) {
    votes_on_stray_of(all, lock);
  }
}

static bool lacks_policy(const locks *all, const hold *lock) {
  return all->policy_obstacle != NULL && kind_of(lock)->form != FORM_NONE;
}

static bool is_refused_for_policy(const locks *all, const hold *lock) {
  return lacks_policy(all, lock) && all->policy_failure != LEASEDOG_OK &&
         (lock->is_try || all->policy_failure == LEASEDOG_DENIED);
}

/* A refusal is left to the hold's timer, since from here it would recurse through the queue. */
static void await_policy(locks *all, hold *lock) {
  enter(all, lock, HOLD_ASKING);
  requests_note_failure(all, all->policy_obstacle);
  names_set_failing(lock, true);
  pause_asking(all, lock, is_refused_for_policy(all, lock) ? 0 : US_PER_S);
}

void waiting_ask(locks *all, hold *lock) {
  if (lacks_policy(all, lock)) return await_policy(all, lock);
  int64_t ask_by_us = line_rejoin(all, lock);
  if (ask_by_us > all->now_us) {
    lock->has_waited = true;
    lock->attempt = 1;
    stats_record_contention(&all->stats, name_of(all, lock));
    return sleep_by_policy(all, lock, ask_by_us);
  }
  enter(all, lock, HOLD_ASKING);
  if (!all->hears_forced_releases && kind_of(lock)->form != FORM_NONE) {
    all->hears_forced_releases = true;
    all->store.hear_forced_releases(all->store.self);
  }
  advice given;
  consult(all, lock, POLICY_BIT(POLICY_LEASE) | POLICY_BIT(POLICY_COMMAND_TIMEOUT), &given);
  sleep_until(all, lock,
              requests_send(all, lock, is_reentering(lock) ? OP_RENEW : OP_ACQUIRE,
                            lease_to_ask_ms(lock, &given),
                            advised_us(&given, POLICY_COMMAND_TIMEOUT), on_result));
  if (line_has_share_for(lock)) lock->name->share_count -= hold_take(lock);
  if (lock->request == NULL) enter(all, lock, lock->has_failed ? HOLD_ASK_BACKOFF : HOLD_SLEEPING);
}

static bool may_leave_queue(const hold *first) {
  return kind_of(first)->admits(first->name) || asking_may_pass_queue(first) ||
         line_has_share_for(first);
}

void waiting_admit(locks *all, lock_name *name) {
  if (name == NULL || all->is_closing) return;
  for (hold *first; (first = names_first(&name->queued)) && may_leave_queue(first);)
    waiting_ask(all, first);
}

void waiting_start(locks *all, hold *lock) {
  begin(all, lock, HOLD_NEW);
  if (lock->asks) lock->terms->ask_id = 1 + (uint32_t)random_below(all, INT32_MAX);
  if (all->is_closing) {
    waiting_refuse(all, lock, LEASEDOG_CLOSED, NULL);
  } else if (!hold_has_owner(lock) || !reentry_try(all, lock)) {
    queue_or_ask(all, lock);
  }
}

void waiting_on_wake(locks *all, hold *lock) {
  if (!all->is_closing) waiting_ask(all, lock);
}

static bool is_left_unanswered(const locks *all, const hold *asker) {
  if (asker == NULL || is_holding(asker) || asker->request == NULL) return false;
  /* An earlier failure is to blame only if it is why the request could not even be sent. One that
   * was made in this very turn has not had its chance. */
  bool is_kept_back =
      asker->request->base.sent_us == 0 && asker->request->submitted_us < all->now_us;
  if (is_kept_back && all->last_failure_us > all->last_answer_us) return true;
  int64_t tolerance_us = max_i64(SILENCE_FLOOR_US, SILENCE_ROUND_TRIPS * all->round_trip_us);
  return all->now_us - asker->request->submitted_us >= tolerance_us;
}

static void time_out(locks *all, hold *lock) {
  const lock_name *name = names_view(lock);
  const hold *asker = lock->state != HOLD_QUEUED ? lock : names_first(&name->active);
  if (lock->request == NULL && scouts_find(lock) != NULL) asker = scouts_find(lock);
  if (is_left_unanswered(all, asker)) {
    /* The failure of an earlier attempt says more than that the deadline cut this one short. */
    if (!names_is_failing(lock)) requests_note_silence(all, asker);
    names_set_failing(lock, true);
  }
  if (names_is_failing(lock) && name_count(name, ROLE_HOLDING) == 0) {
    waiting_refuse(all, lock, LEASEDOG_UNAVAILABLE, all->last_failure);
  } else {
    obstacle_refuse(all, lock, LEASEDOG_TIMEOUT);
  }
}

void waiting_abandon(locks *all, hold *lock) { waiting_refuse(all, lock, LEASEDOG_CLOSED, NULL); }

/* Gives a wait back the time that a gate's settling takes from it, once. Says whether it did. */
static bool sit_out_until(hold *lock, int64_t settles_us) {
  if (lock->has_sat_out) return false;
  lock->has_sat_out = true;
  lock->wait_until_us += min_i64(settles_us - lock->since_us, MOST_SETTLING_US);
  const group *joined = lock->is_member ? header_of(lock)->group : NULL;
  if (joined != NULL) {
    joined->whole->has_sat_out = true;
    joined->whole->wait_until_us = lock->wait_until_us;
  }
  return true;
}

static bool sits_out(locks *all, hold *lock) {
  bool is_prolonged = names_is_failing(lock) && all->now_us < all->gates.settles_us &&
                      sit_out_until(lock, all->gates.settles_us);
  if (is_prolonged && lock->state == HOLD_QUEUED) set_due(all, lock, lock->wait_until_us);
  return is_prolonged;
}

bool waiting_end_if_over(locks *all, hold *lock) {
  if (all->is_closing) {
    waiting_abandon(all, lock);
  } else if (is_refused_for_policy(all, lock)) {
    waiting_refuse(all, lock, all->policy_failure, all->policy_obstacle);
  } else if (all->now_us >= lock->wait_until_us && !sits_out(all, lock)) {
    time_out(all, lock);
  } else {
    return false;
  }
  return true;
}

void waiting_check_answer(locks *all, hold *lock) {
  if (requests_overdue_us(all, lock) > all->now_us) {
    sleep_until(all, lock, requests_overdue_us(all, lock));
    return;
  }
  requests_note_silence(all, lock);
  if (requests_abandon(all, lock)) lock->may_be_in_redis = true;
  on_failure(all, lock);
}
