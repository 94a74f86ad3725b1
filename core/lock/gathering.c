/* Collecting a group's members. It waits for one name at a time, and tries all the others at once.
 *
 * While it waits it keeps only names that sort earlier, so groups cannot deadlock each other. It
 * keeps them only for a while, so nor can a client that takes the same names in another order; and
 * twice as long each time, so that in the end it outlasts the holders that kept it out. */
#include "lock/members.h"

#define FIRST_PATIENCE_US (25 * US_PER_MS)
#define MAX_PATIENCE_US (60 * US_PER_S)
#define MAX_TOP_UP_US US_PER_S
enum { TOP_UP_LEASE_DIVISOR = 4 };

static void ask(locks *all, group *self, group_slot *slot, bool is_try) {
  const hold *whole = self->whole;
  hold_order order = {.prefix = {whole->key, all->prefix_len},
                      .name = slot->name,
                      .kind = whole->kind,
                      .now_us = all->now_us,
                      .wait_ms = is_try || whole->is_try ? 0 : 1,
                      .lease_ms = whole->has_fixed_lease ? whole->lease_ms : LEASEDOG_WATCHDOG,
                      .owner = whole->terms->owner.bytes,
                      .label = whole->terms->label.bytes,
                      .parameter = whole->terms->parameter};
  slot->member = hold_create(&order, sizeof(membership));
  if (slot->member == NULL) {
    group_set_verdict(self, slot, &(hold_event){.outcome = LEASEDOG_EXHAUSTED});
    set_due(all, self->whole, all->now_us);
    return;
  }
  *membership_of(slot->member) = (membership){self, slot};
  slot->member->is_member = true;
  slot->member->wait_until_us = whole->wait_until_us;
  locks_acquire(all, slot->member);
}

/* The first name is never merely tried, so that a group queues behind those who already wait. */
void gathering_start(locks *all, group *self) {
  self->patience_us = FIRST_PATIENCE_US;
  self->let_go_us = NEVER_US;
  ask(all, self, self->slots, false);
}

void gathering_on_member_event(const locks *all, group *self, group_slot *slot,
                               const hold_event *event) {
  bool may_wait = !self->whole->is_try;
  self->whole->has_waited |= slot->member->has_waited;
  if (event->type == LEASEDOG_EVENT_REFUSED) {
    bool has_time = all->now_us < self->whole->wait_until_us;
    bool may_pass =
        event->outcome == LEASEDOG_BUSY || (event->outcome == LEASEDOG_UNAVAILABLE && has_time);
    slot->is_blocked = may_wait && may_pass && slot->member->is_try;
    if (!slot->is_blocked) group_set_verdict(self, slot, event);
  } else if (event->type == LEASEDOG_EVENT_LOST && !may_wait) {
    group_set_verdict(self, slot,
                      &(hold_event){.outcome = LEASEDOG_UNAVAILABLE,
                                    .detail = "it was lost before the others were granted"});
  }
}

static void wait_for(locks *all, group *self, group_slot *blocked) {
  for (group_slot *slot = blocked; slot < self->slots + self->count; slot++) {
    slot->is_blocked = false;
    group_drop_member(all, slot);
  }
  self->let_go_us = all->now_us + self->patience_us + random_below(all, self->patience_us / 2);
  set_due(all, self->whole, self->let_go_us);
  ask(all, self, blocked, false);
}

static void keep_waiting(locks *all, group *self, const group_slot *awaited) {
  if (all->now_us < self->let_go_us) {
    set_due(all, self->whole, self->let_go_us);
    return;
  }
  self->let_go_us = NEVER_US;
  if (awaited != self->slots) self->patience_us = min_i64(self->patience_us * 2, MAX_PATIENCE_US);
  FOR_EACH_SLOT(slot, self) {
    if (slot != awaited) group_drop_member(all, slot);
  }
}

/* A fixed lease counts from the group's grant, so those that ran during the wait start again. */
static void top_up(locks *all, group *self) {
  uint32_t lease_ms = self->whole->lease_ms;
  int64_t lease_us = lease_ms * US_PER_MS;
  int64_t fresh_us = all->now_us + lease_us - 2 * (drift_margin_us(lease_ms) + all->round_trip_us);
  int64_t patience_us = min_i64(lease_us / TOP_UP_LEASE_DIVISOR, MAX_TOP_UP_US);
  self->topped_up_by_us = min_i64(all->now_us + patience_us, self->whole->wait_until_us);
  FOR_EACH_SLOT(slot, self) {
    if (slot->member->deadline_us < fresh_us) holding_restart_lease(all, slot->member, patience_us);
  }
}

static bool is_topping_up(const locks *all, group *self) {
  FOR_EACH_SLOT(slot, self) {
    if (requests_is_current(slot->member, STEP_RENEW)) return all->now_us < self->topped_up_by_us;
  }
  return false;
}

static void complete(locks *all, group *self) {
  if (self->whole->has_fixed_lease && self->topped_up_by_us == 0) top_up(all, self);
  if (is_topping_up(all, self)) {
    set_due(all, self->whole, self->topped_up_by_us);
  } else {
    group_grant(all, self);
  }
}

typedef struct progress {
  group_slot *asking, *blocked, *missing; /* the first of each */
} progress;

static progress take_stock(locks *all, group *self) {
  progress found = {0};
  FOR_EACH_SLOT(slot, self) {
    hold *member = slot->member;
    if (member != NULL && is_waiting(member)) {
      if (found.asking == NULL) found.asking = slot;
    } else if (member == NULL || member->state != HOLD_HELD ||
               holding_check_deadline(all, member) == 0) {
      group_drop_member(all, slot);
      if (found.blocked == NULL && slot->is_blocked) found.blocked = slot;
      if (found.missing == NULL) found.missing = slot;
    }
  }
  return found;
}

void gathering_on_due(locks *all, group *self) {
  progress found = take_stock(all, self);
  if (found.missing != NULL) self->topped_up_by_us = 0;
  if (self->verdict.outcome != LEASEDOG_OK) {
    group_refuse(all, self, self->verdict.outcome);
  } else if (found.asking != NULL) {
    if (!found.asking->member->is_try) keep_waiting(all, self, found.asking);
  } else if (found.blocked != NULL) {
    wait_for(all, self, found.blocked);
  } else if (found.missing != NULL) {
    FOR_EACH_SLOT(slot, self) {
      if (slot->member == NULL) ask(all, self, slot, true);
    }
  } else {
    complete(all, self);
  }
}
