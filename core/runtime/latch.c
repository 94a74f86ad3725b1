/* Reading and changing a count-down latch. A change first asks for Redis's time, so that it can
 * name the moment after which any copy of it is void; until then Redis remembers that it ran. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/unwind.h"
#include "lock/wire.h"
#include "redis_scripts.h"
#include "runtime/query.h"

#define MAX_COUNT ((INT64_C(1) << 53) - 1)
#define VOID_MARGIN_MS 10000

static const char *const action_names[] = {[LEASEDOG_LATCH_READ] = "read",
                                           [LEASEDOG_LATCH_SET] = "set",
                                           [LEASEDOG_LATCH_COUNT_DOWN] = "count_down",
                                           [LEASEDOG_LATCH_DELETE] = "delete",
                                           [LEASEDOG_LATCH_ADOPT] = "adopt"};

typedef struct latch_query {
  query base;
  leasedog_latch_action action;
  int64_t wanted_count, count_left;
  leasedog_count_fn *done;
  void *data;
  size_t key_len;
  char key[];
} latch_query;

static latch_query *latch_of(query *base) { return CONTAINER_OF(base, latch_query, base); }

static void ask(latch_query *self, const wire_latch_request *request, query_result_fn *on_result) {
  bytes_view key = {self->key, self->key_len};
  row content = {0};
  wire_write_latch(&content, key, request);
  query_run_script(&self->base, &script_latch, key, &content, on_result, NULL);
}

static void conclude(query *base, const store_result *result, void *context) {
  (void)context;
  latch_of(base)->count_left = result->number;
  if (result->code == STORE_OK) {
    query_succeed(base);
  } else if (result->code == STORE_BUSY) {
    query_finish(base, LEASEDOG_BUSY, "the latch is still counting");
  } else if (result->code == STORE_GONE) {
    query_finish(base, LEASEDOG_NOT_HELD, "there is no such latch");
  } else if (result->code == STORE_TAKEN) {
    query_finish(base, LEASEDOG_UNAVAILABLE, "the request reached Redis too late to count");
  } else {
    query_fail(base, result);
  }
}

static void on_read(query *base, const store_result *result, void *context) {
  latch_query *self = latch_of(base);
  if (result->code != STORE_OK || self->action == LEASEDOG_LATCH_READ) {
    conclude(base, result, context);
    return;
  }
  locks *all = &base->engine->locks;
  wire_latch_request change = {.action = action_names[self->action],
                               .count = self->wanted_count,
                               .serial = ++all->serial,
                               .engine_id = all->engine_id,
                               .void_at_ms =
                                   result->extra + base->patience_us / US_PER_MS + VOID_MARGIN_MS};
  ask(self, &change, conclude);
}

static void start(query *base) {
  ask(latch_of(base), &(wire_latch_request){.action = action_names[LEASEDOG_LATCH_READ]}, on_read);
}

static void deliver(query *base) {
  latch_query *self = latch_of(base);
  ON_ANY_EXIT(free, self);
  if (self->done != NULL) self->done(base->outcome, base->detail, self->count_left, self->data);
}

static const query_type latch_type = {.start = start, .deliver = deliver};

static leasedog_outcome check_action(leasedog_latch_action action, int64_t count) {
  if ((unsigned)action >= sizeof action_names / sizeof *action_names) {
    return fail(LEASEDOG_INVALID, "the action is %d, which is not a leasedog_latch_action",
                (int)action);
  }
  if (action == LEASEDOG_LATCH_SET && (count < 1 || count > MAX_COUNT)) {
    return fail(LEASEDOG_INVALID, "the count is %lld; a latch is set to between 1 and 2^53 - 1",
                (long long)count);
  }
  return LEASEDOG_OK;
}

leasedog_outcome leasedog_latch(leasedog_engine *engine, const char *name, size_t name_len,
                                leasedog_latch_action action, int64_t count,
                                leasedog_count_fn *done, void *data) {
  leasedog_outcome outcome = engine_check_name(name, name_len);
  if (outcome == LEASEDOG_OK) outcome = check_action(action, count);
  if (outcome != LEASEDOG_OK) return outcome;
  bytes_view prefix = engine->prefix;
  latch_query *self = malloc(sizeof *self + prefix.len + name_len);
  if (self == NULL) return fail_out_of_memory();
  *self = (latch_query){.action = action,
                        .wanted_count = action == LEASEDOG_LATCH_SET ? count : 0,
                        .done = done,
                        .data = data,
                        .key_len = prefix.len + name_len};
  if (prefix.len > 0) memcpy(self->key, prefix.bytes, prefix.len);
  memcpy(self->key + prefix.len, name, name_len);
  outcome = query_post(engine, &self->base, &latch_type);
  if (outcome != LEASEDOG_OK) free(self);
  return outcome;
}
