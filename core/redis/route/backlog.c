#include "redis/route/backlog.h"

#include "base/clock.h"

_Static_assert(STORE_PRIORITY_RENEW == 0, "the classes of renewals come first among the lanes");

/* The classes end at 1, 4, 16 and 64 seconds. */
static unsigned rank_of(const store_request *request) {
  if (request->priority != STORE_PRIORITY_RENEW) return LEASE_CLASS_COUNT - 1 + request->priority;
  unsigned rank = 0;
  while (rank < LEASE_CLASS_COUNT - 1 && request->lease_us > US_PER_S << (2 * rank)) rank++;
  return rank;
}

static list *enter(backlog *waiting, store_request *request, unsigned lane_index) {
  lane *chosen = &waiting->lanes[rank_of(request)][lane_index];
  if (list_is_empty(&chosen->requests)) {
    chosen->owner = waiting;
    chosen->index = lane_index;
    list_append(&waiting->busy_lanes[request->priority], &chosen->link);
  }
  request->queue = chosen;
  request->sent_us = 0;
  waiting->least_timeout_us = waiting->count++ == 0
                                  ? request->timeout_us
                                  : min_i64(waiting->least_timeout_us, request->timeout_us);
  return &chosen->requests;
}

void backlog_add(backlog *waiting, store_request *request, unsigned lane_index) {
  list_append(enter(waiting, request, lane_index), &request->link);
}

void backlog_add_first(backlog *waiting, store_request *request, unsigned lane_index) {
  list_prepend(enter(waiting, request, lane_index), &request->link);
}

bool backlog_remove(store_request *request) {
  lane *from = request->queue;
  if (from == NULL) return false;
  list_remove(&from->requests, &request->link);
  if (list_is_empty(&from->requests)) {
    list_remove(&from->owner->busy_lanes[request->priority], &from->link);
  }
  from->owner->count--;
  request->queue = NULL;
  return true;
}

lane *backlog_next_lane(const backlog *waiting, store_priority priority, bool may_take_locks) {
  LIST_FOR_EACH(entry, &waiting->busy_lanes[priority]) {
    if (may_take_locks || !store_takes_lock(lane_first(LANE_OF(entry)))) return LANE_OF(entry);
  }
  return NULL;
}

void lane_use_turn(lane *served) {
  list *lanes = &served->owner->busy_lanes[lane_first(served)->priority];
  list_remove(lanes, &served->link);
  list_append(lanes, &served->link);
}

static double lateness(const lane *renewals, int64_t now_us) {
  const store_request *first = lane_first(renewals);
  return (double)(now_us - first->due_us) / (double)max_i64(first->lease_us, 1);
}

lane *backlog_latest_renewals(const backlog *waiting, int64_t now_us) {
  lane *latest = NULL;
  LIST_FOR_EACH(entry, &waiting->busy_lanes[STORE_PRIORITY_RENEW]) {
    lane *each = LANE_OF(entry);
    if (latest == NULL || lateness(each, now_us) > lateness(latest, now_us)) latest = each;
  }
  return latest;
}

static store_request *take_any(backlog *waiting) {
  for (store_priority priority = 0; priority < STORE_PRIORITY_COUNT; priority++) {
    list *lanes = &waiting->busy_lanes[priority];
    if (list_is_empty(lanes)) continue;
    list *requests = &LANE_OF(lanes->first)->requests;
    store_request *request = CONTAINER_OF(list_shift(requests), store_request, link);
    if (list_is_empty(requests)) list_shift(lanes);
    waiting->count--;
    request->queue = NULL;
    return request;
  }
  return NULL;
}

void backlog_drain(backlog *waiting, void (*visit)(store_request *request, void *data),
                   void *data) {
  backlog before = {0};
  for (store_request *request; (request = take_any(waiting)) != NULL;) {
    backlog_add(&before, request, row_script(request)->index);
  }
  for (store_request *request; (request = take_any(&before)) != NULL;) visit(request, data);
}
