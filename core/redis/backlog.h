/* The requests that wait to go to one server, by priority and by what can share a call. */
#pragma once

#include "lock/store.h"
#include "redis_scripts.h"

/* Lanes for requests that go one to a call. The lane of any other is its script's index. */
enum { LANE_ALONE = REDIS_SCRIPT_COUNT, LANE_ASKING, LANE_COUNT };

typedef struct lane {
  list requests;
  struct backlog *owner;
} lane;

typedef struct backlog {
  lane lanes[STORE_PRIORITY_COUNT][LANE_COUNT];
  size_t count;
  int64_t least_patience_us;                /* since it was last empty */
  unsigned next_lane[STORE_PRIORITY_COUNT]; /* so that no script starves another */
} backlog;

void backlog_add(backlog *waiting, store_request *request, unsigned lane_index);

/* For a request that was sent and refused, and so has waited longest. */
void backlog_add_first(backlog *waiting, store_request *request, unsigned lane_index);

/* False if it is in no backlog. */
bool backlog_remove(store_request *request);

/* The next lane of this priority that has requests, or LANE_COUNT. */
unsigned backlog_next_lane(backlog *waiting, store_priority priority);

/* Whether a renewal has waited as long as it safely can. */
bool backlog_is_pressing(const backlog *waiting, int64_t now_us);

/* Removes the first request of a lane; NULL if there is none. */
store_request *backlog_take(backlog *waiting, store_priority priority, unsigned lane_index);

/* Empties the backlog into `visit`, which may add to it and remove from it. */
void backlog_drain(backlog *waiting, void (*visit)(store_request *request, void *data), void *data);
