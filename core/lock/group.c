/* A group as one hold. Members' events arrive in the middle of their own lifecycle, so whatever
 * would act on other members waits for the group's turn in the schedule. */
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/memory.h"
#include "lock/members.h"

static int compare_slots(const void *left, const void *right) {
  bytes_view a = ((const group_slot *)left)->name;
  bytes_view b = ((const group_slot *)right)->name;
  int order = memcmp(a.bytes, b.bytes, a.len < b.len ? a.len : b.len);
  return order != 0 ? order : (a.len > b.len) - (a.len < b.len);
}

static group *sorted_group(const leasedog_name *names, size_t count) {
  size_t size = sizeof(group) + count * sizeof(group_slot);
  for (size_t i = 0; i < count; i++) size += names[i].len;
  group *self = allocate_zeroed(size);
  if (self == NULL) return NULL;
  char *bytes = (char *)&self->slots[count];
  for (size_t i = 0; i < count; i++) {
    self->slots[i].name = (bytes_view){bytes, names[i].len};
    bytes = mempcpy(bytes, names[i].bytes, names[i].len);
  }
  qsort(self->slots, count, sizeof(group_slot), compare_slots);
  self->count = 1;
  for (size_t i = 1; i < count; i++) {
    if (compare_slots(&self->slots[i], &self->slots[self->count - 1]) != 0)
      self->slots[self->count++] = self->slots[i];
  }
  return self;
}

hold *group_create(const hold_order *order, const leasedog_name *names, size_t count,
                   size_t header_bytes) {
  hold_order first = *order;
  first.name = (bytes_view){names[0].bytes, names[0].len};
  hold *whole = hold_create(&first, header_bytes);
  if (whole == NULL) return NULL;
  group *self = hold_need_terms(whole) != NULL ? sorted_group(names, count) : NULL;
  if (self == NULL) {
    hold_destroy(whole, header_bytes);
    return NULL;
  }
  self->whole = whole;
  whole->terms->group = self;
  return whole;
}

static const group_slot *find_slot(const group *self, bytes_view name) {
  return bsearch(&(group_slot){.name = name}, self->slots, self->count, sizeof(group_slot),
                 compare_slots);
}

uint64_t group_token_of(const hold *whole, bytes_view name) {
  const group_slot *slot = whole->token != 0 ? find_slot(whole->terms->group, name) : NULL;
  return slot != NULL ? slot->token : 0;
}

void group_start(locks *all, hold *whole) {
  whole->state = HOLD_GROUP;
  gathering_start(all, whole->terms->group);
}

static hold *detach_member(group_slot *slot) {
  hold *member = slot->member;
  slot->member = NULL;
  if (member != NULL) membership_of(member)->group = NULL;
  return member;
}

void group_drop_member(locks *all, group_slot *slot) {
  hold *member = detach_member(slot);
  if (member != NULL) locks_release(all, member, 0);
}

void group_retire_member(hold *member) { hold_destroy(member, sizeof(membership)); }

static void disband(locks *all, group *self) {
  FOR_EACH_SLOT(slot, self) {
    if (self->phase == GROUP_RELEASING) detach_member(slot); /* it has been given back */
    group_drop_member(all, slot);
  }
  schedule_remove(&all->schedule, self->whole);
  self->whole->state = HOLD_DONE;
  retire_if_unused(all, self->whole);
}

void group_set_verdict(group *self, const group_slot *slot, const hold_event *event) {
  if (self->verdict.outcome != LEASEDOG_OK || event->outcome == LEASEDOG_OK) return;
  snprintf(self->detail, sizeof self->detail, "\"%s\": %s",
           PRINTABLE(slot->name.bytes, slot->name.len),
           event->detail != NULL ? event->detail : leasedog_outcome_text(event->outcome));
  self->verdict = *event;
  self->verdict.detail = self->detail;
}

void group_refuse(locks *all, group *self, leasedog_outcome outcome) {
  const char *detail = outcome == self->verdict.outcome ? self->detail : NULL;
  notify(all, self->whole,
         (hold_event){.type = LEASEDOG_EVENT_REFUSED, .outcome = outcome, .detail = detail});
  disband(all, self);
}

/* The other members are no longer renewed. They protect what they can until the holder gives the
 * group back, or their leases end. */
static void lose(locks *all, group *self, leasedog_reason reason, const char *detail) {
  self->phase = GROUP_LOST;
  self->whole->deadline_us = 0;
  self->whole->was_lost = true;
  self->whole->reason = (uint8_t)reason;
  FOR_EACH_SLOT(slot, self) { holding_stop_renewing(all, slot->member); }
  notify(all, self->whole, (hold_event){LEASEDOG_EVENT_LOST, LEASEDOG_LOST, reason, detail});
}

static void lose_to_deadline(locks *all, group *self) {
  FOR_EACH_SLOT(slot, self) { /* the member that ran out knows why */
    if (self->phase == GROUP_HELD) holding_check_deadline(all, slot->member);
  }
  if (self->phase == GROUP_HELD) lose(all, self, LEASEDOG_REASON_EXPIRED, NULL);
}

static const hold *earliest_member(group *self) {
  const hold *earliest = self->slots[0].member;
  FOR_EACH_SLOT(slot, self) {
    if (slot->member->deadline_us < earliest->deadline_us) earliest = slot->member;
  }
  return earliest;
}

static void follow_members(locks *all, group *self) {
  hold *whole = self->whole;
  const hold *earliest = earliest_member(self);
  int64_t old_us = hold_live_deadline_us(whole, all->now_us);
  if (old_us != 0 &&
      atomic_compare_exchange_strong(&whole->deadline_us, &old_us, earliest->deadline_us)) {
    whole->lease_ms = earliest->lease_ms;
  } else {
    lose_to_deadline(all, self);
  }
}

static void on_held_member_event(locks *all, group *self, const hold_event *event) {
  if (event->type == LEASEDOG_EVENT_LOST) {
    lose(all, self, event->reason, event->detail);
  } else if (event->type == LEASEDOG_EVENT_AT_RISK ? self->at_risk_count++ == 0
                                                   : --self->at_risk_count == 0) {
    notify(all, self->whole, *event);
  }
}

void group_grant(locks *all, group *self) {
  hold *whole = self->whole;
  const hold *earliest = earliest_member(self);
  self->phase = GROUP_HELD;
  FOR_EACH_SLOT(slot, self) { slot->token = slot->member->token; }
  whole->lease_ms = earliest->lease_ms;
  whole->token = find_slot(self, name_of(all, whole))->token;
  whole->deadline_us = earliest->deadline_us;
  start_limit(all, whole);
  set_due(all, whole, min_i64(schedule_due_us(&all->schedule, whole), limit_due_us(whole)));
  notify(all, whole, (hold_event){.type = LEASEDOG_EVENT_ACQUIRED});
  FOR_EACH_SLOT(slot, self) {
    hold_event risk = {LEASEDOG_EVENT_AT_RISK, LEASEDOG_OK, slot->member->reason,
                       all->last_failure};
    if (risk.reason != LEASEDOG_REASON_NONE) on_held_member_event(all, self, &risk);
  }
}

void group_on_member_renewed(locks *all, hold *member) {
  const group *self = membership_of(member)->group;
  if (self != NULL) set_due(all, self->whole, all->now_us);
}

void group_on_member_event(locks *all, hold *member, const hold_event *event) {
  group *self = membership_of(member)->group;
  group_slot *slot = membership_of(member)->slot;
  bool is_about_risk =
      event->type == LEASEDOG_EVENT_AT_RISK || event->type == LEASEDOG_EVENT_RECOVERED;
  if (self == NULL) return;
  if (self->phase == GROUP_HELD) {
    on_held_member_event(all, self, event);
  } else if (self->phase == GROUP_GATHERING && !is_about_risk) {
    gathering_on_member_event(all, self, slot, event);
    set_due(all, self->whole, all->now_us);
  } else if (self->phase == GROUP_RELEASING && event->type == LEASEDOG_EVENT_RELEASED) {
    group_set_verdict(self, slot, event);
    detach_member(slot);
    if (--self->releasing_count == 0) set_due(all, self->whole, all->now_us);
  }
}

static void report_release(locks *all, group *self) {
  self->verdict.type = LEASEDOG_EVENT_RELEASED;
  notify(all, self->whole, self->verdict);
  disband(all, self);
}

void group_cancel(locks *all, hold *whole) {
  group *self = whole->terms->group;
  if (self->phase == GROUP_GATHERING) group_refuse(all, self, LEASEDOG_CANCELLED);
}

bool group_release(locks *all, hold *whole, int64_t cooldown_ms) {
  group *self = whole->terms->group;
  if (self->phase == GROUP_HELD && hold_live_deadline_us(whole, all->now_us) == 0)
    lose_to_deadline(all, self);
  if (self->phase == GROUP_LOST) {
    disband(all, self);
    return false;
  }
  whole->deadline_us = 0;
  whole->is_given_back = true;
  self->phase = GROUP_RELEASING;
  self->releasing_count = self->count;
  FOR_EACH_SLOT(slot, self) { locks_release(all, slot->member, cooldown_ms); }
  return true;
}

void group_on_due(locks *all, hold *whole) {
  group *self = whole->terms->group;
  set_due(all, whole, NEVER_US);
  if (self->phase == GROUP_RELEASING) {
    if (self->releasing_count == 0) report_release(all, self);
  } else if (all->is_closing) {
    group_abandon(all, whole);
  } else if (self->phase == GROUP_GATHERING) {
    gathering_on_due(all, self);
  } else if (reach_limit(all, whole)) {
    if (self->phase == GROUP_HELD) lose(all, self, LEASEDOG_REASON_MAX_HOLD, NULL);
    disband(all, self);
  } else {
    set_due(all, whole, limit_due_us(whole));
    if (self->phase == GROUP_HELD) follow_members(all, self);
  }
}

void group_abandon(locks *all, hold *whole) {
  group *self = whole->terms->group;
  if (self->phase == GROUP_GATHERING) {
    group_refuse(all, self, LEASEDOG_CLOSED);
  } else if (self->phase == GROUP_RELEASING) {
    hold_event silence = {.outcome = LEASEDOG_UNAVAILABLE, .detail = all->last_failure};
    FOR_EACH_SLOT(slot, self) {
      if (slot->member != NULL) group_set_verdict(self, slot, &silence);
    }
    report_release(all, self);
  } else {
    if (self->phase == GROUP_HELD) lose(all, self, LEASEDOG_REASON_CLOSED, NULL);
    disband(all, self);
  }
}
