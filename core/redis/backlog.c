#include "redis/backlog.h"

#include "base/clock.h"

static list *enter(backlog *waiting, store_request *request, unsigned lane_index) {
  lane *chosen = &waiting->lanes[request->priority][lane_index];
  chosen->owner = waiting;
  request->queue = chosen;
  request->sent_us = 0;
  waiting->least_patience_us = waiting->count++ == 0
                                   ? request->patience_us
                                   : min_i64(waiting->least_patience_us, request->patience_us);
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
  from->owner->count--;
  request->queue = NULL;
  return true;
}

unsigned backlog_next_lane(backlog *waiting, store_priority priority) {
  unsigned index = waiting->next_lane[priority];
  for (unsigned step = 0; step < LANE_COUNT && waiting->count > 0; step++) {
    if (++index == LANE_COUNT) index = 0;
    if (!list_is_empty(&waiting->lanes[priority][index].requests)) {
      return waiting->next_lane[priority] = index;
    }
  }
  return LANE_COUNT;
}

bool backlog_is_pressing(const backlog *waiting, int64_t now_us) {
  for (unsigned index = 0; index < LANE_COUNT; index++) {
    list_node *first = waiting->lanes[STORE_PRIORITY_RENEW][index].requests.first;
    if (first != NULL && CONTAINER_OF(first, store_request, link)->pressing_us <= now_us)
      return true;
  }
  return false;
}

store_request *backlog_take(backlog *waiting, store_priority priority, unsigned lane_index) {
  list_node *first = waiting->lanes[priority][lane_index].requests.first;
  if (first == NULL) return NULL;
  store_request *request = CONTAINER_OF(first, store_request, link);
  backlog_remove(request);
  return request;
}

static store_request *take_any(backlog *waiting) {
  for (store_priority priority = 0; priority < STORE_PRIORITY_COUNT; priority++) {
    store_request *request = backlog_take(waiting, priority, waiting->next_lane[priority]);
    if (request != NULL) return request;
    unsigned index = backlog_next_lane(waiting, priority);
    if (index != LANE_COUNT) return backlog_take(waiting, priority, index);
  }
  return NULL;
}

void backlog_drain(backlog *waiting, void (*visit)(store_request *request, void *data),
                   void *data) {
  backlog before = {0};
  for (store_request *request; (request = take_any(waiting)) != NULL;) {
    backlog_add(&before, request, request->script->index);
  }
  for (store_request *request; (request = take_any(&before)) != NULL;) visit(request, data);
}
