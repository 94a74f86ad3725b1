/* What a hold does about the servers of a quorum that differ from the majority: a waiter gives back
 * the votes that were too few, and a holder brings its field to the servers that lack it. */
#include "lock/channels.h"

#define LEAST_SPLIT_UNIT_US 250
#define LONGEST_SPLIT_PAUSE_US (25 * US_PER_MS)
#define FIRST_REPAIR_US (50 * US_PER_MS)
#define NEXT_REPAIR_US (250 * US_PER_MS)
#define SHOW_TOKEN_US US_PER_S
/* However many locks are held, repairs take no more than one request in this time. */
#define REPAIR_GAP_US 20
enum { MOST_SPLITS = 7, LONGEST_SPLIT_ROUND_TRIPS = 3 };

/* ---- Waiting ---- */

/* The next attempt has a new field, for this release may land after it. */
void votes_give_back(locks *all, hold *lock) {
  requests_undo(all, lock, lock->serial);
  names_renumber(all, lock);
  reentry_set_standing(all, lock, STANDING_STRANGER);
  lock->may_be_in_redis = lock->is_in_line; /* its place there, and its ask, may stay */
}

/* Of rivals that have split the votes, one has the first, and asks again as soon as the others have
 * given theirs back. Those part by chance. Meanwhile all are deaf to wake-ups, which their own
 * releases send. */
static void pause_after_split(locks *all, hold *lock, bool goes_first) {
  lock->split_count = lock->split_count + 2 < MOST_SPLITS ? lock->split_count + 2 : MOST_SPLITS;
  int64_t unit_us = max_i64(all->round_trip_us, LEAST_SPLIT_UNIT_US);
  int64_t most_us = min_i64(unit_us << lock->split_count,
                            max_i64(LONGEST_SPLIT_PAUSE_US, LONGEST_SPLIT_ROUND_TRIPS * unit_us));
  /* If it keeps splitting, the others have a holder. */
  int64_t pause_us = goes_first && lock->split_count < MOST_SPLITS
                         ? unit_us / 2 + random_below(all, unit_us / 2)
                         : unit_us + random_below(all, most_us - unit_us);
  enter(all, lock, HOLD_ASK_BACKOFF);
  set_due(all, lock, min_i64(all->now_us + pause_us, lock->wait_until_us));
}

bool votes_retry_refusal(locks *all, hold *lock, const store_result *refusal) {
  if (!refusal->is_partial && lock->split_count > 0) lock->split_count--;
  bool gives_up = (lock->is_try || lock->is_adopting) && lock->split_count == MOST_SPLITS;
  if (!refusal->is_partial || gives_up) return false;
  pause_after_split(all, lock, refusal->has_first_vote);
  return true;
}

void votes_on_stray_of(locks *all, hold *waiter) {
  waiter->may_be_in_redis = true;
  /* An attempt that is under way knows of the vote. One that is still kept back may not. */
  bool is_kept_back = waiter->request != NULL && waiter->request->base.sent_us == 0;
  if ((waiter->request != NULL && !is_kept_back) || is_reentering(waiter) || all->is_closing)
    return;
  requests_abandon(all, waiter);
  votes_give_back(all, waiter);
  if (is_kept_back || waiter->state == HOLD_SLEEPING) pause_after_split(all, waiter, false);
}

/* Its last votes may still be out, and the next attempt would not know of them. */
void votes_discard_grant(locks *all, hold *lock) {
  if (all->store.quorum_size != 0 && kind_of(lock)->form != FORM_NONE && !is_reentering(lock))
    votes_give_back(all, lock);
}

static bool stands_behind_field(const hold *lock) {
  return !is_leaving(lock) || is_detaching(lock) || lock->state == HOLD_LAPSING ||
         lock->state == HOLD_CLEAR_BACKOFF ||
         (lock->request != NULL && lock->request->base.operation != OP_RELEASE);
}

bool votes_is_release_to_come(locks *all, bytes_view key, uint64_t serial) {
  return names_find(all, key, serial, stands_behind_field) != NULL;
}

bool votes_on_stray(locks *all, bytes_view key, uint64_t serial) {
  hold *lock = names_find(all, key, serial, stands_behind_field);
  read_clock(all);
  if (lock != NULL && is_waiting(lock)) votes_on_stray_of(all, lock);
  return lock != NULL;
}

/* A waiter that sleeps has been refused by every server, and needs a majority of them. Woken by any
 * one, waiters would keep waking each other with the votes that they give back. */
bool votes_completes_wake(locks *all, bytes_view name, server_set server) {
  channel *heard = channels_find(all, name);
  if (heard == NULL || heard->is_for_turn) return true;
  heard->speakers |= server;
  if (2U * (unsigned)__builtin_popcount(heard->speakers) < all->store.quorum_size) return false;
  heard->speakers = 0;
  return true;
}

/* ---- Holding ---- */

static bool keeps_field(const hold *lock) { return is_holding(lock) || is_reentering(lock); }

int64_t votes_repair_due_us(locks *all, const hold *lock) {
  bool is_observed = lock->is_token_uneven && lock->kind == LEASEDOG_KIND_LEADER;
  if (!((lock->lacking | lock->suspects) & all->reachable_servers) && !is_observed)
    return lock->is_token_uneven && !is_renewed(lock) ? all->now_us + SHOW_TOKEN_US : NEVER_US;
  int64_t spread_us = (int64_t)all->stats.held_count * REPAIR_GAP_US + 1;
  return all->now_us + (lock->has_tried_repair ? NEXT_REPAIR_US + spread_us
                                               : FIRST_REPAIR_US + random_below(all, spread_us));
}

/* A renewal that a forced release falls into can still be confirmed, by a server that answered
 * before it and one that got the field after it. Putting the field back on a third would then make
 * a majority. So that takes a second renewal, which is sent once the first has been confirmed. */
void votes_note_confirmed(const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  lock->has_tried_repair = lock->lacking & result->lacking;
  lock->lacking &= ~result->agreeing;
  lock->suspects &= ~result->agreeing;
  if (request->was_current) {
    lock->lacking |= lock->suspects;
    lock->suspects = result->lacking & ~lock->lacking;
  }
  lock->is_token_uneven &= result->is_token_uneven;
}

void votes_on_late(locks *all, bytes_view key, uint64_t serial, server_set server, late_vote said) {
  hold *lock = names_find(all, key, serial, keeps_field);
  if (lock == NULL) return;
  if (said == LATE_HAS_FIELD) {
    lock->lacking &= ~server;
    return;
  }
  /* What is put back must never be a majority by itself. */
  unsigned doubted_count = (unsigned)__builtin_popcount(lock->lacking | lock->suspects | server);
  if (2 * doubted_count >= all->store.quorum_size) return;
  *(said == LATE_REFUSED ? &lock->lacking : &lock->suspects) |= server;
  read_clock(all);
  if (lock->state == HOLD_HELD)
    set_due(all, lock,
            min_i64(schedule_due_us(&all->schedule, lock), votes_repair_due_us(all, lock)));
}

typedef struct return_of_servers {
  locks *all;
  server_set servers;
} return_of_servers;

static int64_t plan_repair(void *context, hold *lock) {
  const return_of_servers *back = context;
  if (lock->state != HOLD_HELD || !((lock->lacking | lock->suspects) & back->servers))
    return NEVER_US;
  lock->has_tried_repair = false;
  return votes_repair_due_us(back->all, lock);
}

void votes_on_reachable(locks *all, server_set servers) {
  return_of_servers back = {all, servers & ~all->reachable_servers};
  all->reachable_servers = servers;
  read_clock(all);
  if (back.servers != 0) schedule_hasten_all(&all->schedule, plan_repair, &back);
}

/* ---- Leaving ---- */

/* Of the servers that had the field, those that answered may have forgotten it, while the release
 * removes it from the others. That it is missing then says nothing. */
void votes_note_leaving(const locks *all, const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  bool is_restore = request->base.operation == OP_RESTORE;
  bool is_unproven = result->code != STORE_OK && result->is_unproven;
  lock->is_release_unproven |= is_unproven && !is_restore;
  int64_t confirmed_us = lock->held_until_us - lock->lease_ms * US_PER_MS;
  bool may_be_forgotten =
      all->gates.forgot_us > max_i64(confirmed_us, 0) || (is_unproven && is_restore);
  if (!lock->is_release_unproven || !may_be_forgotten) return;
  lock->may_be_released = true;
  lock->needs_restore = false;
}

void votes_describe(const locks *all, const hold *lock, store_terms *terms) {
  bool is_own = keeps_field(lock) || lock->needs_restore;
  uint64_t writer_serial = lock->terms != NULL ? lock->terms->via_serial : 0;
  if (writer_serial != 0 && names_find_holder(all, hold_key(lock), writer_serial) == NULL)
    writer_serial = 0;
  terms->lacking = is_own ? lock->lacking : 0;
  terms->restore = (restore_terms){.label = hold_label(lock),
                                   .token = lock->token,
                                   .may_put_back = !lock->was_restored,
                                   .is_token_uneven = is_own && lock->is_token_uneven,
                                   .left_ms = lease_left_ms(all, lock->deadline_us),
                                   .writer_serial = writer_serial};
}
