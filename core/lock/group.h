/* Several names as one hold: all or nothing. The group is a hold like any other to the host, which
 * hears nothing of its members. */
#pragma once

#include "lock/locks.h"

typedef struct group_slot {
  bytes_view name;
  uint64_t token; /* written before the group's own, which publishes it */
  hold *member;   /* NULL while nothing is asked for or held */
  bool is_blocked;
} group_slot;

/* One allocation: the slots, in the order of their names, and then the names' bytes. */
typedef struct group {
  hold *whole;
  int64_t keep_us;         /* how long members are kept while another is awaited */
  int64_t let_go_us;       /* when that ends */
  int64_t topped_up_by_us; /* the longest it waits for fixed leases to be restarted; else 0 */
  size_t at_risk_count, releasing_count;
  hold_event verdict; /* the refusal, or the worst result of the members' releases */
  char detail[FAILURE_TEXT_BYTES];
  size_t count;
  group_slot slots[];
} group;

/* What comes before a member in its allocation. */
typedef struct member_header {
  group *group; /* NULL once the group has no more interest */
  group_slot *slot;
} member_header;

static inline member_header *header_of(hold *member) { return (member_header *)member - 1; }

#define FOR_EACH_SLOT(slot, of)                                                                    \
  for (group_slot * (slot) = (of)->slots; (slot) < (of)->slots + (of)->count; (slot)++)

/* As hold_create(), for `count` names, at least one, in place of the order's own. A name that is
 * given twice counts once. */
hold *group_create(const hold_order *order, const leasedog_name *names, size_t count,
                   size_t header_bytes);

static inline bool is_group(const hold *lock) {
  return lock->terms != NULL && lock->terms->group != NULL;
}

/* The token of one member; 0 if it is none, or before the grant. Any thread. */
uint64_t group_token_of(const hold *whole, bytes_view name);
