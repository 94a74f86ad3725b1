/* The inside of a group: gathering.c collects its members, and group.c keeps them as one. */
#pragma once

#include "lock/group.h"
#include "lock/lifecycle.h"

typedef enum group_phase { GROUP_GATHERING, GROUP_HELD, GROUP_LOST, GROUP_RELEASING } group_phase;

typedef struct group_slot {
  bytes_view name;
  uint64_t token; /* written before the group's own, which publishes it */
  hold *member;   /* NULL while nothing is asked for or held */
  bool is_blocked;
} group_slot;

/* One allocation: the slots, in the order of their names, and then the names' bytes. */
typedef struct group {
  hold *whole;
  group_phase phase;
  int64_t patience_us;     /* how long members are kept while another is awaited */
  int64_t let_go_us;       /* when that ends */
  int64_t topped_up_by_us; /* the longest it waits for fixed leases to be restarted; else 0 */
  size_t at_risk_count, releasing_count;
  hold_event verdict; /* the refusal, or the worst result of the members' releases */
  char detail[FAILURE_TEXT_BYTES];
  size_t count;
  group_slot slots[];
} group;

/* What comes before a member in its allocation. */
typedef struct membership {
  group *group; /* NULL once the group has no more interest */
  group_slot *slot;
} membership;

static inline membership *membership_of(hold *member) { return (membership *)member - 1; }

#define FOR_EACH_SLOT(slot, of)                                                                    \
  for (group_slot * (slot) = (of)->slots; (slot) < (of)->slots + (of)->count; (slot)++)

/* Gives the member back, if there is one, and forgets it. */
void group_drop_member(locks *all, group_slot *slot);

/* Keeps a member's event as the group's own, unless it has one already. */
void group_set_verdict(group *self, const group_slot *slot, const hold_event *event);
void group_refuse(locks *all, group *self, leasedog_outcome outcome);
void group_grant(locks *all, group *self);

void gathering_start(locks *all, group *self);
void gathering_on_member_event(const locks *all, group *self, group_slot *slot,
                               const hold_event *event);
void gathering_on_due(locks *all, group *self);
