/* Sets a latch and counts it down, twice over. Any request may reach Redis again, at any time. */
#include <inttypes.h>

#include "claims.h"
#include "lock/wire.h"
#include "redis_scripts.h"

#define VOID_AFTER_MS 10000

typedef struct latch_change {
  store_request base;
  wire_latch_request request;
  sim_name *name;
  bool has_run;
  unsigned restart_count; /* as it stood then */
} latch_change;

static void write_row(const store_request *base, row *out) {
  const latch_change *change = CONTAINER_OF(base, latch_change, base);
  wire_write_latch(out, view_of_string(change->name->key), &change->request);
}

static void on_arrival(void *subject) {
  latch_change *change = subject;
  sim_name *name = change->name;
  if (!change->has_run) {
    change->request.void_at_ms = (EPOCH_US + true_now_us) / US_PER_MS + VOID_AFTER_MS;
    change->restart_count = world.restart_count;
    name->latch_count = max_i64(name->latch_count - 1, change->request.count);
  } else if (change->restart_count != world.restart_count) {
    return; /* no copy gets through to a restarted server */
  }
  seen.happenings[SEEN_LATCH_COPY] += change->has_run;
  change->has_run = true;
  store_result result = server_run_row(&change->base);
  TRACE("redis", "runs request %" PRIu64 ", %s %s: %" PRId64 " left", change->request.serial,
        change->request.action, name->key, result.number);
  claims_after_fault(name);
}

static void plan_change(sim_name *name, int64_t at_us, const char *action, int64_t count) {
  latch_change *change = run_allocate(sizeof *change);
  *change = (latch_change){.base = {.script = &script_latch, .write_row = write_row},
                           .request = {action, count, .serial = ++world.call_count},
                           .name = name};
  agenda_add(at_us, NULL, on_arrival, change);
  while (one_in(2)) {
    agenda_add(at_us + chance_duration_us(2 * VOID_AFTER_MS * US_PER_MS), NULL, on_arrival, change);
  }
}

void latch_plan(sim_name *name) {
  int64_t at_us = true_now_us;
  for (int round = 0; round < 2; round++) {
    int64_t count = chance_between(1, 3);
    plan_change(name, at_us, "set", count);
    for (; count > 0; count--) {
      at_us += chance_duration_us(2 * world.lease_ms * US_PER_MS);
      plan_change(name, at_us, "count_down", 0);
    }
    at_us += chance_duration_us(world.lease_ms * US_PER_MS);
  }
}
