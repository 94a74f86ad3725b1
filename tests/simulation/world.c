/* One run: set the scene from the seed, take steps until nothing is left to do, and look round. */
#include <stdio.h>

#include "checks.h"
#include "claims.h"
#include "fake_redis/keyspace.h"
#include "fake_redis/scripting.h"

enum { MAX_STEPS_PER_RUN = 300000 };

/* Of a waiter's place, or of a change to a latch. */
#define LONGEST_RECORD_US (16 * US_PER_S)

sim_world world;
const char world_arguments[] = "";

static void set_time(int64_t now_us) {
  true_now_us = now_us;
  database.now_us = EPOCH_US + now_us;
}

static name_family choose_family(void) {
  return one_in(4) ? FAMILY_EXCLUSIVE : (name_family)chance_below(FAMILY_COUNT);
}

/* Mostly they are of one family, as a group's names have to be. */
static void choose_names(void) {
  name_family family = choose_family();
  world.name_count = (unsigned)ONE_OF(1, 1, 2, MAX_NAMES);
  world.permits = (uint32_t)chance_between(1, 4);
  world.most_take = one_in(2) ? 1 : (uint32_t)chance_between(1, world.permits);
  FOR_EACH_NAME(name) {
    char letter = (char)('a' + (name - world.names));
    snprintf(name->key, sizeof name->key, one_in(4) ? "%c{x%c}" : "%c", letter, letter);
    name->family = one_in(4) ? choose_family() : family;
    name->permits = world.permits;
    name->is_mixed = !is_counter(name) && name->family != FAMILY_EXCLUSIVE && one_in(6);
  }
}

static void set_scene(uint64_t seed) {
  agenda_reset(seed);
  set_time(true_now_us);
  database.count = 0;
  fake_redis = (fake_redis_settings){pubsub_publish, .run_id = 1, .replication_id = 1};
  world = (sim_world){.lease_ms = ONE_OF(100, 300, 1000, 1000, 30000)};
  world.has_gates = one_in(6);
  /* Engines check every second, so long leases would make for many steps. */
  if (world.has_gates) world.lease_ms = ONE_OF(300, 1000, 1000, 3000, 3000);
  /* A server that has only just started has to shut its gate at first. */
  if (one_in(8)) fake_redis.started_us = database.now_us;
  choose_names();
  faults_choose();
  /* A semaphore that Redis forgets while it is idle takes its total with it. */
  world.has_resizes = one_in(2);
  for (fault each = FAULT_RESTART; each <= FAULT_PROMOTION; each++)
    world.has_resizes &= (world.faults & 1U << each) == 0;
  world.process_count = (unsigned)chance_between(2, MAX_PROCESSES);
  for (unsigned slot = 0; slot < world.process_count; slot++) process_launch(slot);
  callers_plan();
  faults_plan();
  queries_plan();
}

/* Gates go on checking for ever, so a run is over when nothing else is left. */
static bool is_all_done(void) {
  if (agenda_next_us() != NEVER_US || world.is_recovering) return false;
  for (unsigned i = 0; i < world.process_count; i++) {
    const sim_process *process = world.processes[i];
    if (!locks_is_idle(&process->locks) || !list_is_empty(&process->locks.idle_channels) ||
        !list_is_empty(&process->link->calls) || !list_is_empty(&process->link->checks) ||
        process->is_closing)
      return false;
  }
  return true;
}

/* False if there is none. */
static bool take_step(void) {
  sim_process *process = first_to_turn(world.processes, world.process_count);
  int64_t at_us = min_i64(agenda_next_us(), process_next_turn_us(process));
  if (at_us == NEVER_US || (world.has_gates && is_all_done())) return false;
  set_time(at_us);
  check_before_step();
  if (at_us == process_next_turn_us(process)) {
    run_as(process);
    process_turn(process);
  } else {
    run_next_step();
  }
  run_as(NULL);
  check_after_step();
  seen.happenings[SEEN_STEP]++;
  return true;
}

void world_run(uint64_t seed) {
  set_scene(seed);
  for (unsigned count = 0; take_step(); count++) {
    EXPECT(count < MAX_STEPS_PER_RUN, "G9", "the run does not end, though the faults have");
  }
  world.is_over = true;
  set_time(true_now_us + LONGEST_LEASE_SCALES * world.lease_ms * US_PER_MS + LONGEST_RECORD_US);
  world.has_gates = false; /* nobody has checked meanwhile */
  check_before_step();
  check_redis_is_clean();
  for (unsigned i = 0; i < world.process_count; i++) {
    check_at_rest(world.processes[i]);
    process_end(world.processes[i]);
  }
}
