/* An engine's side of the line, in which engines take turns at a name by arrival. Redis's side is
 * scripts/redis/lib/line.lua.
 *
 * A hold's first attempt stands in no line, and so can share a call. Once refused, the hold listens
 * for this engine's turn, and all its further requests, the release too, go through the line. */
#include <stdlib.h>

#include "lock/channels.h"

/* A request in line has a call to itself, so an engine starts only so many lines. */
enum { MOST_LINES = 1024 };

/* A claim outlasts the way there and back by what a busy machine may add. */
#define LEAST_CLAIM_US (50 * US_PER_MS)
#define MOST_CLAIM_US US_PER_S
#define LEAST_GAP_US (2 * US_PER_MS)
#define MOST_GAP_US (100 * US_PER_MS)
enum { CLAIM_ROUND_TRIPS = 2, GAP_ROUND_TRIPS = 4, SUBSCRIBING_ROUND_TRIPS = 4 };

/* Well within the life of an entry. */
#define MOST_PAUSE_US (5 * US_PER_S)

/* A hold enters when its subscription is confirmed. There may be no pub/sub, hence this limit. */
#define SUBSCRIBING_US (20 * US_PER_MS)

/* A caller that asks again this soon after a release is in a loop. Its releases keep a place for
 * it, or a nearer engine would have many turns while its next request is on the way. */
#define COMING_BACK_US (2 * US_PER_MS)
#define RIVALS_STAY_US (50 * US_PER_MS)

#define LACKING_US (60 * US_PER_S)

static bool has_lines(const locks *all) {
  return all->store.has_lines && all->now_us >= all->lines_lack_until_us;
}

bool line_is_open_to(const locks *all, const hold *lock) {
  return kind_of(lock)->has_line && !lock->is_adopting && has_lines(all);
}

static line_place *place_of(const hold *lock) {
  return lock->terms != NULL ? lock->terms->place : NULL;
}

static hold *hold_at(const list_node *listener) {
  return CONTAINER_OF(listener, line_place, listening)->hold;
}

/* Any number of an engine's requests for permits can be refused together. The first then asks for
 * them all, or each release would cost a call for each. */
static bool speaks_for_the_rest(const hold *lock) { return !kind_of(lock)->is_exclusive; }

static bool is_spoken_for(const line_place *place) {
  const hold *first = hold_at(place->turn->listeners.first);
  return first != place->hold && speaks_for_the_rest(first);
}

bool line_has_share_for(const hold *lock) {
  return lock->name != NULL && !lock->is_in_line && lock->name->share_count >= hold_take(lock);
}

line_use line_use_for(const locks *all, const hold *lock, store_operation operation) {
  /* Of every kind, since those that share a call go by the first. */
  if (operation == OP_RENEW && has_lines(all))
    return lock->hears_asks && lock->is_wanted ? LINE_ENTERED : LINE_RESPECTED;
  if ((operation != OP_ACQUIRE && operation != OP_RELEASE) || !line_is_open_to(all, lock))
    return LINE_IGNORED;
  if (lock->is_in_line) return LINE_ENTERED;
  return operation == OP_ACQUIRE && !line_has_share_for(lock) ? LINE_RESPECTED : LINE_IGNORED;
}

static bool is_confirmed(const channel *turn) { return turn != NULL && turn->wake_count != 0; }

static line_wish wish_at_release(locks *all, const hold *lock) {
  const channel *turn = channels_find_turn(all, lock);
  if (!is_confirmed(turn) || all->is_closing) return WISH_LEAVE;
  if (!list_is_empty(&turn->listeners)) return WISH_STAY;
  bool will_ask = names_view(lock)->queued_count > 0 || (lock->is_looping && lock->token != 0);
  return lock->state == HOLD_RELEASING && will_ask ? WISH_STAY : WISH_LEAVE;
}

/* An ask outlasts the releases by which a waiter gives back the votes of a quorum. */
static uint32_t errand_of(const hold *lock, store_operation operation) {
  if (lock->has_yielded && !lock->asks) return UINT32_MAX; /* no ask has this id */
  /* One that got the lock from its owner, or from only some servers, has left its ask behind. */
  bool is_asker =
      lock->asks && (operation == OP_ACQUIRE ||
                     (operation == OP_RELEASE && (!is_waiting(lock) || is_reentering(lock))));
  return is_asker ? lock->terms->ask_id : 0;
}

line_terms line_describe(const lock_request *request) {
  locks *all = request->locks;
  const hold *lock = request->hold;
  const line_place *place = place_of(lock);
  int64_t claim_us = LEAST_CLAIM_US + CLAIM_ROUND_TRIPS * all->round_trip_us;
  int64_t gap_us = max_i64(LEAST_GAP_US, GAP_ROUND_TRIPS * all->round_trip_us);
  line_terms terms = {.claim_ms = (uint32_t)(min_i64(claim_us, MOST_CLAIM_US) / US_PER_MS),
                      .gap_ms = (uint32_t)(min_i64(gap_us, MOST_GAP_US) / US_PER_MS),
                      .waited_us =
                          place != NULL ? all->host.now_us(all->host.self) - place->arrived_us : 0,
                      .ask_id = errand_of(lock, request->base.operation),
                      .is_proven = all->are_lines_proven};
  if (request->base.operation == OP_RELEASE) {
    terms.wish = wish_at_release(all, lock);
  } else if (lock->is_try) {
    terms.wish = WISH_TRY;
  } else {
    terms.wish = place != NULL && is_confirmed(place->turn) ? WISH_STAY : WISH_POLL;
  }
  return terms;
}

void line_note_answer(locks *all, const lock_request *request, const store_result *result) {
  if (result->line.is_lacking) {
    all->lines_lack_until_us = all->now_us + LACKING_US;
    all->are_lines_proven = false;
  } else if (request->base.line_use == LINE_ENTERED && request->base.operation == OP_ACQUIRE) {
    all->are_lines_proven = true;
  }
}

/* ---- Waiting ---- */

/* Without the memory for a place, the hold polls. */
static line_place *join(locks *all, hold *lock, int64_t arrived_us) {
  lock->is_in_line = true;
  line_place *place = hold_need_terms(lock) != NULL ? malloc(sizeof *place) : NULL;
  if (place == NULL) return NULL;
  *place = (line_place){.hold = lock, .arrived_us = arrived_us};
  place->turn = channels_join_turn(all, lock, &place->listening);
  if (place->turn != NULL) return lock->terms->place = place;
  free(place);
  return NULL;
}

/* The engine has one entry for all its waiters, and it may be gone. */
static void enter_again(locks *all, channel *turn) {
  turn->line.is_place_fresh = false;
  LIST_FOR_EACH(node, &turn->listeners) {
    hold *waiter = hold_at(node);
    if (waiter->state == HOLD_SLEEPING)
      set_due(all, waiter, min_i64(all->now_us, waiter->wait_until_us));
    if (speaks_for_the_rest(waiter)) break;
  }
}

void line_step_out(locks *all, hold *lock) {
  line_place *place = place_of(lock);
  if (place == NULL) return;
  channel *turn = place->turn;
  channels_leave_turn(all, turn, &place->listening);
  free(place);
  lock->terms->place = NULL;
  enter_again(all, turn);
}

/* When to ask at the latest, by what has been heard since `wake_count`. */
static int64_t called_us(const locks *all, const channel *turn, uint64_t wake_count) {
  if (turn->wake_count > wake_count) return all->now_us;
  int64_t due_us = all->now_us + MOST_PAUSE_US;
  bool is_due_to_look = turn->look_count > wake_count || turn->look_us > all->now_us;
  return is_due_to_look ? min_i64(turn->look_us, due_us) : due_us;
}

int64_t line_rejoin(locks *all, hold *lock) {
  if (all->turn_count == 0 || lock->is_in_line || lock->is_try || is_reentering(lock) ||
      !line_is_open_to(all, lock) || line_has_share_for(lock)) {
    return all->now_us;
  }
  channel *turn = channels_find_turn(all, lock);
  if (turn == NULL) return all->now_us;
  line_memory known = turn->line;
  bool has_rivals = known.released_us != 0 && all->now_us - known.released_us <= RIVALS_STAY_US;
  if ((!has_rivals && !known.has_kept_place) || join(all, lock, all->now_us) == NULL)
    return all->now_us;
  lock->is_looping = all->now_us - known.released_us <= COMING_BACK_US;
  lock->terms->place->has_entered = true;
  if (is_spoken_for(lock->terms->place)) return NEVER_US;
  if (!known.has_kept_place) return all->now_us;
  turn->line.has_kept_place = false;
  lock->may_be_in_redis = true;
  /* A waiting writer has to be on record, to keep new readers out, and so has an ask. */
  bool may_sleep = known.is_place_fresh && !kind_of(lock)->leaves_trace && !lock->asks;
  return may_sleep ? called_us(all, turn, known.kept_wake_count) : all->now_us;
}

bool line_is_entering(const hold *lock) {
  return place_of(lock) != NULL && !place_of(lock)->has_entered;
}

line_advice line_after_refusal(locks *all, const lock_request *request,
                               const store_result *result) {
  hold *lock = request->hold;
  line_place *place = place_of(lock);
  line_advice outside = {.ask_by_us = NEVER_US, .must_hear_all = true};
  if (!line_is_open_to(all, lock)) return outside;
  if (place == NULL) {
    if (all->turn_count >= MOST_LINES && !lock->asks && result->refusal.left_ms != LEFT_HAS_LINE)
      return outside;
    place = join(all, lock, request->base.sent_us);
    if (place == NULL) return outside;
  }
  if (is_spoken_for(place)) return (line_advice){NEVER_US, false};
  if (request->base.line_use != LINE_ENTERED) {
    int64_t subscribing_us = SUBSCRIBING_US + SUBSCRIBING_ROUND_TRIPS * all->round_trip_us;
    return (line_advice){all->now_us + (is_confirmed(place->turn) ? 0 : subscribing_us), false};
  }
  place->has_entered = true;
  return (line_advice){called_us(all, place->turn, request->wake_count),
                       result->line.must_hear_all || lock->asks};
}

void line_on_message(locks *all, channel *turn, int64_t ask_in_ms) {
  if (ask_in_ms > 0) {
    turn->look_count = ++all->wake_count;
    turn->look_us = after_ms(all->now_us, ask_in_ms);
  } else {
    turn->wake_count = ++all->wake_count;
  }
  LIST_FOR_EACH(node, &turn->listeners) {
    hold *lock = hold_at(node);
    if (ask_in_ms <= 0) {
      lifecycle_on_wake(all, lock);
    } else if (lock->state == HOLD_SLEEPING) {
      set_due(all, lock, min_i64(schedule_due_us(&all->schedule, lock), turn->look_us));
    }
    if (speaks_for_the_rest(lock)) break;
  }
}

/* ---- A turn at a semaphore ---- */

static void share_with_sleepers(locks *all, lock_name *name, const channel *turn) {
  while (!list_is_empty(&turn->listeners)) {
    hold *next = hold_at(turn->listeners.first);
    if (next->state != HOLD_SLEEPING || next->name != name || hold_take(next) > name->share_count) {
      name->share_count = 0; /* the queue may not pass it */
      return;
    }
    line_step_out(all, next);
    next->is_in_line = false;
    waiting_ask(all, next);
  }
}

void line_begin_turn(locks *all, const lock_request *granted, const store_result *result) {
  hold *lock = granted->hold;
  if (granted->base.line_use != LINE_ENTERED || lock->name == NULL || kind_of(lock)->is_exclusive)
    return;
  line_step_out(all, lock);
  lock->name->share_count = (uint16_t)(result->grant.free_count / (result->line.rival_count + 1));
  const channel *turn = channels_find_turn(all, lock);
  if (turn != NULL) share_with_sleepers(all, lock->name, turn);
}

void line_end_turn(hold *granted) {
  if (granted->name != NULL) granted->name->share_count = 0;
}

/* ---- Leaving ---- */

int64_t line_after_release(locks *all, const lock_request *request, const store_result *result) {
  const line_report *report = &result->line;
  channel *turn = request->hold->is_in_line ? channels_find_turn(all, request->hold) : NULL;
  if (turn == NULL) return 0;
  bool has_kept_place = report->has_place && list_is_empty(&turn->listeners);
  /* On a quorum, the place and the rivals may be on a minority, which need not call anyone. */
  bool is_fresh =
      result->code == STORE_OK && report->rival_count > 0 && all->store.quorum_size == 0;
  turn->line = (line_memory){.released_us = report->rival_count > 0 ? all->now_us : 0,
                             .kept_wake_count = request->wake_count,
                             .has_kept_place = has_kept_place,
                             .is_place_fresh = is_fresh};
  /* A waiter may have taken up a kept place while this release was on its way to give it up. */
  if (!report->has_place) enter_again(all, turn);
  return has_kept_place ? all->now_us + COMING_BACK_US : 0;
}

bool line_drop_kept_place(locks *all, const hold *lock) {
  channel *turn = channels_find_turn(all, lock);
  if (turn == NULL) return true;
  bool is_unused = turn->line.has_kept_place;
  turn->line.has_kept_place = false;
  return is_unused;
}
