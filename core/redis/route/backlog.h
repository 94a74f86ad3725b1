/* The requests that wait to go to one server, by priority and by what can share a call. */
#pragma once

#include "redis/wire/rows.h"

/* Lanes for requests that go one to a call. The lane of any other is its script's index. */
enum { LANE_ALONE = REDIS_SCRIPT_COUNT, LANE_ASKING, LANE_COUNT };

/* Renewals are also kept apart by the length of their lease, so that a short one does not run out
 * behind long ones. */
enum { LEASE_CLASS_COUNT = 5 };

typedef struct lane {
  list requests;
  list_node link; /* while it has requests */
  struct backlog *owner;
  unsigned index;
} lane;

typedef struct backlog {
  lane lanes[STORE_PRIORITY_COUNT - 1 + LEASE_CLASS_COUNT][LANE_COUNT];
  list busy_lanes[STORE_PRIORITY_COUNT];
  size_t count;
  int64_t least_timeout_us; /* of any request since it was last empty */
} backlog;

void backlog_add(backlog *waiting, store_request *request, unsigned lane_index);

/* For a request that has had its turn once, and so has waited longest. */
void backlog_add_first(backlog *waiting, store_request *request, unsigned lane_index);

/* False if it is in no backlog. */
bool backlog_remove(store_request *request);

/* NULL if it is empty. */
static inline store_request *lane_first(const lane *from) {
  list_node *first = from->requests.first;
  return first != NULL ? CONTAINER_OF(first, store_request, link) : NULL;
}

#define LANE_OF(entry) CONTAINER_OF(entry, lane, link)

/* The lanes of this priority take turns, so that no script starves another. NULL if none has
 * requests that may go. */
lane *backlog_next_lane(const backlog *waiting, store_priority priority, bool may_take_locks);

/* Puts a lane that has requests behind the others. */
void lane_use_turn(lane *served);

/* The lane whose first renewal is late by the greatest part of its lease, or NULL. */
lane *backlog_latest_renewals(const backlog *waiting, int64_t now_us);

/* Empties the backlog into `visit`, which may add to it and remove from it. */
void backlog_drain(backlog *waiting, void (*visit)(store_request *request, void *data), void *data);
