/* Sets a latch and counts it down, twice over. Any request may reach Redis again, at any time. */
#include <inttypes.h>

#include "claims.h"

#define VOID_AFTER_MS 10000

typedef struct latch_change {
  store_request base;
  store_terms terms;
  sim_name *name;
  bool has_run;
  unsigned restart_count; /* as it stood then */
} latch_change;

static void describe(const store_request *base, store_terms *terms) {
  *terms = CONTAINER_OF(base, latch_change, base)->terms;
}

static void on_arrival(void *subject) {
  latch_change *change = subject;
  sim_name *name = change->name;
  if (!change->has_run) {
    change->terms.latch.void_at_ms = (EPOCH_US + true_now_us) / US_PER_MS + VOID_AFTER_MS;
    change->restart_count = world.restart_count;
    name->latch_count = max_i64(name->latch_count - 1, change->terms.latch.count);
  } else if (change->restart_count != world.restart_count) {
    return; /* no copy gets through to a restarted server */
  }
  seen.happenings[SEEN_LATCH_COPY] += change->has_run;
  change->has_run = true;
  row_answer result = server_run_row(&change->base);
  TRACE("redis", "runs request %" PRIu64 ", %s %s: %" PRId64 " left", change->terms.serial,
        change->terms.latch.action == LEASEDOG_LATCH_SET ? "set" : "count_down", name->key,
        result.number);
  claims_after_fault(name);
}

static void plan_change(sim_name *name, int64_t at_us, leasedog_latch_action action,
                        int64_t count) {
  latch_change *change = run_allocate(sizeof *change);
  *change = (latch_change){.base = {OP_LATCH, KIND_QUESTION, .key = name->key,
                                    .key_len = strlen(name->key), .describe = describe},
                           .terms = {.serial = ++world.call_count, .latch = {action, count}},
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
    plan_change(name, at_us, LEASEDOG_LATCH_SET, count);
    for (; count > 0; count--) {
      at_us += chance_duration_us(2 * world.lease_ms * US_PER_MS);
      plan_change(name, at_us, LEASEDOG_LATCH_COUNT_DOWN, 0);
    }
    at_us += chance_duration_us(world.lease_ms * US_PER_MS);
  }
}
