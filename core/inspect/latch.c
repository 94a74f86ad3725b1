/* Reading and changing a count-down latch. A change first asks for Redis's time, so that it can
 * name the moment after which any copy of it is void; until then Redis remembers that it ran. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/unwind.h"
#include "inspect/queries.h"
#include "runtime/engine.h"

#define MAX_COUNT ((INT64_C(1) << 53) - 1)
#define VOID_MARGIN_MS 10000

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

static void ask(latch_query *self, const store_terms *terms, query_result_fn *on_result) {
  query_ask(&self->base, OP_LATCH, (bytes_view){self->key, self->key_len}, terms, on_result, NULL);
}

static void conclude(query *base, const store_result *result, void *context) {
  (void)context;
  latch_of(base)->count_left = result->latch.count;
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
  int64_t void_at_ms = result->latch.clock_ms + base->timeout_us / US_PER_MS + VOID_MARGIN_MS;
  store_terms change = {.serial = ++base->locks->serial,
                        .latch = {self->action, self->wanted_count, void_at_ms}};
  ask(self, &change, conclude);
}

static void start(query *base) {
  ask(latch_of(base), &(store_terms){.latch.action = LEASEDOG_LATCH_READ}, on_read);
}

static void deliver(query *base) {
  latch_query *self = latch_of(base);
  ON_ANY_EXIT(free, self);
  if (self->done != NULL) self->done(base->outcome, base->detail, self->count_left, self->data);
}

query *latch_query_create(bytes_view prefix, bytes_view name, leasedog_latch_action action,
                          int64_t count, leasedog_count_fn *done, void *data) {
  static const query_type type = {.start = start, .deliver = deliver};
  latch_query *self = malloc(sizeof *self + prefix.len + name.len);
  if (self == NULL) return NULL;
  *self = (latch_query){.base.type = &type,
                        .action = action,
                        .wanted_count = action == LEASEDOG_LATCH_SET ? count : 0,
                        .done = done,
                        .data = data,
                        .key_len = prefix.len + name.len};
  if (prefix.len > 0) memcpy(self->key, prefix.bytes, prefix.len);
  memcpy(self->key + prefix.len, name.bytes, name.len);
  return &self->base;
}

static leasedog_outcome check_action(leasedog_latch_action action, int64_t count) {
  if ((unsigned)action > LEASEDOG_LATCH_ADOPT) {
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
  query *created =
      latch_query_create(engine->prefix, (bytes_view){name, name_len}, action, count, done, data);
  if (created == NULL) return fail_out_of_memory();
  outcome = engine_post_query(engine, created);
  if (outcome != LEASEDOG_OK) free(latch_of(created));
  return outcome;
}
