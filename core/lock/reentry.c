/* Requests that name the same owner. They share one field in Redis, which goes when the last of
 * them does; each keeps its own lease and watchdog, so none can cut another short. */
#include "lock/lifecycle.h"

static uint32_t owner_hash(const locks *all, const hold *held) {
  bytes_view owner = held->terms->owner;
  return table_hash(&all->owners, held->key, held->key_len) * 31 +
         table_hash(&all->owners, owner.bytes, owner.len);
}

/* The next other hold of the same key and owner after `previous`, or the first if that is NULL. */
static hold *next_relative(const locks *all, const hold *held, const hold *previous) {
  if (!hold_has_owner(held)) return NULL;
  table_node *node = previous != NULL ? table_find_next(&previous->terms->by_owner)
                                      : table_find(&all->owners, owner_hash(all, held));
  for (; node != NULL; node = table_find_next(node)) {
    hold *other = CONTAINER_OF(node, hold_terms, by_owner)->hold;
    if (other != held && views_are_equal(hold_key(other), hold_key(held)) &&
        views_are_equal(other->terms->owner, held->terms->owner)) {
      return other;
    }
  }
  return NULL;
}

#define FOR_EACH_RELATIVE(other, all, held)                                                        \
  for (hold * (other) = NULL; ((other) = next_relative((all), (held), (other))) != NULL;)

void reentry_register(locks *all, hold *held) {
  if (hold_has_owner(held))
    table_insert(&all->owners, &held->terms->by_owner, owner_hash(all, held));
}

void reentry_unregister(locks *all, hold *held) {
  if (hold_has_owner(held)) table_remove(&all->owners, &held->terms->by_owner);
}

bool reentry_is_shared(const locks *all, const hold *held, uint64_t serial) {
  FOR_EACH_RELATIVE(other, all, held) {
    if (other->serial == serial && (other->state == HOLD_HELD || other->is_reentering)) return true;
  }
  return false;
}

void reentry_note_release(const locks *all, const hold *held, uint64_t serial) {
  FOR_EACH_RELATIVE(other, all, held) {
    if (other->serial == serial) other->may_be_released = true;
  }
}

hold *reentry_find_sibling(const locks *all, const hold *held) {
  FOR_EACH_RELATIVE(other, all, held) {
    if (other->serial == held->serial && other->state == HOLD_HELD) return other;
  }
  return NULL;
}

bool reentry_may_have_lapsed(const locks *all, const hold *held) {
  FOR_EACH_RELATIVE(other, all, held) {
    if (other->serial == held->serial && other->deadline_us > all->now_us) return false;
  }
  return all->now_us >= held->terms->shared_until_us;
}

/* Drops a wait that is under way, and whatever it may have put in Redis under its own field. */
static void forget_own_field(locks *all, hold *held) {
  bool was_sent = requests_abandon(all, held);
  if (was_sent || held->may_be_in_redis) requests_undo(all, held, held->serial);
  channels_stop_listening(all, held);
}

static void share_field(locks *all, hold *held, hold *holder, int64_t deadline_us) {
  forget_own_field(all, held);
  names_share_serial(all, held, holder->serial);
  grant shared = holding_grant_of(holder, deadline_us);
  advice given;
  consult(all, held, POLICY_BIT(POLICY_LEASE), &given);
  shared.lease_ms = lease_to_ask_ms(held, &given);
  int64_t lease_us = shared.lease_ms * US_PER_MS - drift_margin_us(shared.lease_ms);
  int64_t needed_us = all->now_us + (held->has_fixed_lease ? lease_us : lease_us / 2);
  if (needed_us <= deadline_us && holder->reason == LEASEDOG_REASON_NONE) {
    shared.deadline_us = min_i64(deadline_us, all->now_us + lease_us);
    shared.lease_start_us = shared.deadline_us - lease_us;
    holding_start(all, held, &shared);
    return;
  }
  held->token = shared.token;
  held->terms->shared_until_us = deadline_us;
  held->is_reentering = held->may_be_in_redis = true;
  waiting_ask(all, held);
}

bool reentry_try(locks *all, hold *held) {
  hold *other_kind = NULL;
  FOR_EACH_RELATIVE(other, all, held) {
    int64_t deadline_us = hold_live_deadline_us(other, all->now_us);
    if (deadline_us == 0) continue;
    if (other->kind == held->kind) {
      share_field(all, held, other, deadline_us);
      return true;
    }
    other_kind = other;
  }
  if (other_kind == NULL || kind_of(other_kind)->form != kind_of(held)->form) return false;
  if (kind_of(held)->enters_via == kind_of(other_kind)) {
    held->terms->via_serial = other_kind->serial;
    if (held->request == NULL) waiting_ask(all, held);
  } else {
    waiting_refuse(
        all, held, LEASEDOG_INVALID,
        "this owner holds the name as another kind of lock, so it would deadlock, "
        "waiting for itself; release that first (there is no upgrade from read to write)");
  }
  return true;
}

void reentry_admit_waiters(locks *all, hold *holder) {
  /* Those that it lets in would only find the same waiters again. */
  if (reentry_find_sibling(all, holder) != NULL) return;
  FOR_EACH_RELATIVE(other, all, holder) {
    bool can_enter = other->kind == holder->kind || kind_of(other)->enters_via == kind_of(holder);
    if (can_enter && is_waiting(other) && !other->is_reentering) reentry_try(all, other);
  }
}
