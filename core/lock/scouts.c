/* Fair waiters and readers each have a place in Redis, but only an engine's first on a name, its
 * scout, goes on asking. The others rest, and their places look lapsed.
 *
 * That is safe in a fair queue because only its head is ever judged, and the scout stands ahead of
 * the rest. Readers are judged together, so one live place speaks for them all. A scout that is
 * granted or leaves renews the place of an heir, to cover the time until the next scout has asked.
 * A refused one does not: after a lost answer it may stand behind its heir, which then must lapse.
 */
#include <assert.h>

#include "lock/lifecycle.h"

static hold *hold_at(const list_node *node) {
  assert(node != NULL);
  return CONTAINER_OF(node, hold_terms, behind_scout)->hold;
}

static bool is_listed(const hold *lock) {
  return lock->name != NULL && lock->terms != NULL &&
         list_node_is_linked(&lock->terms->behind_scout);
}

hold *scouts_find(const hold *lock) {
  return is_listed(lock) ? hold_at(lock->name->placed.first) : NULL;
}

/* The next in a fair queue. Of readers the last other one, so that a writer waits until all are in.
 */
static uint64_t heir_of(const hold *lock) {
  const list *placed = &lock->name->placed;
  const list_node *own = &lock->terms->behind_scout;
  const list_node *heir = kind_of(lock)->is_exclusive ? own->next : own->previous;
  return heir != own && heir != placed->first ? hold_at(heir)->serial : 0;
}

uint64_t scouts_heir(const hold *lock, store_operation operation) {
  if (lock->terms == NULL) return 0;
  if (operation == OP_RELEASE) return lock->terms->heir_serial;
  return operation == OP_ACQUIRE && scouts_find(lock) == lock ? heir_of(lock) : 0;
}

/* The answers to the requests that this causes do not cause it again. */
void scouts_rouse(locks *all, const lock_request *request) {
  const hold *lock = request->hold;
  if (scouts_find(lock) != lock || request->submitted_us <= lock->name->roused_us) return;
  lock->name->roused_us = all->now_us;
  LIST_FOR_EACH(node, &lock->name->placed) {
    if (hold_at(node) != lock) lifecycle_on_wake(all, hold_at(node));
  }
}

/* Over a long silence every place may have lapsed, and the scout have got a new one by an attempt
 * whose answer it missed. */
void scouts_note_answer(locks *all, const lock_request *request) {
  const hold *lock = request->hold;
  if (scouts_find(lock) != lock) return;
  int64_t lapse_us = lock->name->scouted_us + place_lease_ms(request->lease_ms) * US_PER_MS;
  lock->name->scouted_us = request->submitted_us;
  if (lock->has_failed && all->now_us >= lapse_us) scouts_rouse(all, request);
}

static void unlist(locks *all, hold *lock) {
  list *placed = &lock->name->placed;
  bool was_scout = scouts_find(lock) == lock;
  list_remove(placed, &lock->terms->behind_scout);
  if (!was_scout || list_is_empty(placed)) return;
  hold *next = hold_at(placed->first);
  if (next->wait_until_us > all->now_us) lifecycle_on_wake(all, next);
}

/* Answers on two connections can pass each other, but by less than a round trip. A larger
 * difference is a step of Redis's clock. */
static void list_in_order(hold *lock, int64_t round_trip_us) {
  list *placed = &lock->name->placed;
  list_node *own = &lock->terms->behind_scout;
  list_node *follower = NULL;
  while (follower != placed->first) {
    list_node *earlier = (follower != NULL ? follower : placed->first)->previous;
    int64_t lead_us = hold_at(earlier)->terms->joined_us - lock->terms->joined_us;
    if (lead_us <= 0 || lead_us > round_trip_us) break;
    follower = earlier;
  }
  if (follower == placed->first) return list_prepend(placed, own);
  list_append(follower != NULL ? &(list){follower} : placed, own);
}

bool scouts_note_refusal(locks *all, const lock_request *request, int64_t joined_us) {
  hold *lock = request->hold;
  if (!kind_of(lock)->has_scout || !names_takes_turns(lock) || hold_need_terms(lock) == NULL)
    return false;
  /* A fair waiter that missed the answer to its joining cannot tell where it stands. */
  bool is_in_order = kind_of(lock)->is_exclusive;
  if (joined_us != 0 || (!is_in_order && lock->terms->joined_us == 0)) {
    scouts_rouse(all, request); /* if the scout had lost its place, so may the others have */
    if (is_listed(lock)) unlist(all, lock);
    lock->terms->joined_us = is_in_order ? joined_us : 1;
    if (lock->name != NULL) list_in_order(lock, all->now_us - request->submitted_us);
  }
  const hold *scout = scouts_find(lock);
  return scout != NULL && scout != lock && !scout->has_failed;
}

void scouts_leave(locks *all, hold *lock) {
  if (lock->terms == NULL) return;
  lock->terms->joined_us = 0;
  if (!is_listed(lock)) return;
  const list_node *first = lock->name->placed.first;
  const list_node *own = &lock->terms->behind_scout;
  bool is_heir = own == (kind_of(lock)->is_exclusive ? first->next : first->previous);
  if (own == first || is_heir) lock->terms->heir_serial = heir_of(lock);
  unlist(all, lock);
}
