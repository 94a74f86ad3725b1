/* Each seed turns on a few kinds of fault, so that rare ones get the run to themselves. */
#include <inttypes.h>
#include <stdio.h>

#include "../support/failing_allocator.h"
#include "claims.h"
#include "fake_redis/keyspace.h"
#include "fake_redis/scripting.h"

int64_t faults_long_while_us(void) { return chance_duration_us(2 * world.lease_ms * US_PER_MS); }

bool fault_strikes(fault kind) {
  bool strikes = (world.faults & (1U << kind)) && true_now_us < world.faults_end_us &&
                 one_in(world.calls_per_fault);
  seen.faults[kind] += strikes;
  return strikes;
}

/* ---- Allocations ---- */

bool allocation_fails(void) {
  if (running_process == NULL || !fault_strikes(FAULT_NO_MEMORY)) return false;
  TRACE(running_process->label, "an allocation fails");
  process_trouble(running_process, true_now_us + SETTLE_US);
  running_process->deaf_until_us = max_i64(running_process->deaf_until_us, true_now_us);
  return true;
}

/* ---- Faults of one process ---- */

static void cut(void *process) { network_cut(process); }
static void reload_policy(void *process) { process_reload_policy(process); }
static void close_engine(void *process) { process_close(process); }
static void crash(void *process) { process_end(process); }

static void partition(void *subject) {
  sim_process *process = subject;
  int64_t until_us =
      max_i64(true_now_us + faults_long_while_us(), process->link->partitioned_until_us);
  TRACE(process->label, "is cut off until %.3f", trace_ms(until_us));
  process->link->partitioned_until_us = until_us;
  process_trouble(process, until_us);
}

static void pause_for(sim_process *process, int64_t duration_us) {
  process->machine.paused_until_us = true_now_us + duration_us;
  TRACE(process->label, "is paused until %.3f", trace_ms(process->machine.paused_until_us));
  process_trouble(process, process->machine.paused_until_us + TURN_DELAY_US);
}

static void pause_process(void *process) { pause_for(process, faults_long_while_us()); }

static void stall(void *subject) {
  sim_process *process = subject;
  process->stalled_since_us = process_clock_us(process);
  process->stalled_until_us = true_now_us + 2 * faults_long_while_us();
  TRACE(process->label, "makes no progress until %.3f", trace_ms(process->stalled_until_us));
}

/* ---- Faults of Redis ---- */

static void delete_key(void *subject) {
  sim_name *name = subject;
  const stored_key *key = key_lookup(view_of_string(name->key));
  if (key == NULL || is_counter(name)) return;
  TRACE("redis", "%s is deleted", name->key);
  key_delete(key);
  name->silent_change_us = true_now_us;
  claims_after_fault(name);
}

void faults_delete_data(void *name) {
  if (claims_end_us(name) == NEVER_US) delete_key(name);
}

/* A lock of another library, or somebody's data. */
static void set_foreign_key(void *subject) {
  sim_name *name = subject;
  if (is_counter(name) || key_lookup(view_of_string(name->key)) != NULL) return;
  stored_key *key = key_create(view_of_string(name->key), one_in(2) ? TYPE_STRING : TYPE_HASH);
  text_set(&entry_insert(key, 0, VIEW_OF("foreign"))->value, VIEW_OF("1"));
  int64_t until_us = true_now_us + faults_long_while_us() + US_PER_MS;
  bool is_data = one_in(2);
  TRACE("redis", "%s is %s until %.3f", name->key, is_data ? "data" : "a foreign lock",
        trace_ms(until_us));
  if (is_data) agenda_add(until_us, NULL, faults_delete_data, name);
  if (!is_data) key->expires_ms = (EPOCH_US + until_us) / US_PER_MS;
  name->foreign_us = true_now_us;
  claims_after_fault(name);
}

/* ---- The plan ---- */

static void (*const strikes[FAULT_COUNT])(void *) = {[FAULT_CUT] = cut,
                                                     [FAULT_OUTAGE] = partition,
                                                     [FAULT_PAUSE] = pause_process,
                                                     [FAULT_STALL] = stall,
                                                     [FAULT_POLICY] = reload_policy,
                                                     [FAULT_CLOSE] = close_engine,
                                                     [FAULT_CRASH] = crash,
                                                     [FAULT_FOREIGN_KEY] = set_foreign_key,
                                                     [FAULT_RESTART] = forget_by_restart,
                                                     [FAULT_FLUSH] = forget_by_flush,
                                                     [FAULT_SNAPSHOT] = forget_by_snapshot,
                                                     [FAULT_PROMOTION] = forget_by_promotion,
                                                     [FAULT_DELETE] = delete_key,
                                                     [FAULT_FORCE] = queries_force};

static void on_strike(void *subject) {
  fault kind = (fault)((void (*const *)(void *))subject - strikes);
  seen.faults[kind]++;
  if (kind >= FAULT_FOREIGN_KEY) {
    strikes[kind](any_name());
    return;
  }
  sim_process *process = any_process();
  agenda_add(true_now_us, process, strikes[kind], process);
}

static void plan_strike(fault kind, int64_t at_us) {
  agenda_add(at_us, NULL, on_strike, (void *)&strikes[kind]);
}

void faults_follow_call(void) {
  fault kind = (fault)chance_below(FAULT_COUNT);
  if (strikes[kind] == NULL || !(world.faults & (1U << kind))) return;
  if (true_now_us >= world.faults_end_us || !one_in(max_i64(world.calls_per_fault / 4, 2))) return;
  plan_strike(kind, true_now_us + chance_below(2 * MAX_LATENCY_US));
}

void faults_follow_question(sim_process *process) {
  bool may_cut = world.faults & (1U << FAULT_CUT | 1U << FAULT_FORCE);
  if (!may_cut || true_now_us >= world.faults_end_us || !one_in(3)) return;
  seen.faults[FAULT_CUT]++;
  agenda_add(true_now_us + chance_below(2 * MAX_LATENCY_US), process, cut, process);
}

void faults_follow_forgetting(void) {
  fault kind = (fault)chance_between(FAULT_RESTART, FAULT_PROMOTION);
  if (!one_in(4)) return;
  seen.happenings[SEEN_SECOND_FORGETTING]++;
  int64_t back_us = max_i64(true_now_us, world.redis_down_until_us);
  plan_strike(kind, back_us + chance_duration_us(2 * US_PER_S));
}

static void pause_for_long(void *process) {
  pause_for(process, 2 * US_PER_S + faults_long_while_us());
}

void faults_follow_grant(sim_process *holder) {
  fault kind = (fault)chance_between(FAULT_RESTART, FAULT_PROMOTION);
  if (!world.has_gates || !(world.faults & (1U << kind)) || true_now_us >= world.faults_end_us ||
      !one_in(3))
    return;
  int64_t at_us = true_now_us + chance_duration_us(world.usual_hold_us);
  plan_strike(kind, at_us);
  /* Only the others can speak for a holder that is stopped across it. */
  if (one_in(4)) agenda_add(chance_between(true_now_us, at_us), holder, pause_for_long, holder);
}

void faults_choose(void) {
  int64_t kinds_per_fault = ONE_OF(2, 3, 3, 6, 6, 20);
  for (fault kind = 0; kind < FAULT_COUNT; kind++) {
    bool voids_exclusion = kind >= FAULT_RESTART;
    int64_t odds = kinds_per_fault * (voids_exclusion ? 3 : 1);
    if (world.has_gates && (FORGETTINGS & (1U << kind))) odds = 3;
    if (one_in(odds)) world.faults |= 1U << kind;
  }
  world.calls_per_fault = ONE_OF(3, 8, 20, 60);
  world.calls_per_straggler = ONE_OF(2, 6, 20);
  /* Without TIME, a late request brings an old time with it, which the checks do not follow. */
  fake_redis.denies_time = !world.has_gates && !(world.faults & FORGETTINGS) && one_in(10);
  FOR_EACH_NAME(name) { fake_redis.denies_time &= !is_counter(name); }
}

void faults_plan(void) {
  for (fault kind = 0; kind < FAULT_COUNT; kind++) {
    if (strikes[kind] == NULL || !(world.faults & (1U << kind))) continue;
    bool is_forgetting = FORGETTINGS & (1U << kind);
    for (int64_t count = is_forgetting ? chance_below(2) : chance_between(1, 3); count > 0;
         count--) {
      plan_strike(kind, chance_between(true_now_us, world.faults_end_us));
    }
  }
}
