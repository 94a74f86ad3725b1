/* Engines take turns by arrival, however near to Redis each is. */
#include "checks.h"
#include "network.h"

static bool is_undisturbed(const sim_request *waiter) {
  return waiter->process->deaf_until_us < waiter->in_line_us &&
         world.troubled_until_us < waiter->started_us && world.forgetting_count == 0 &&
         process_calm_us(waiter->process) < waiter->started_us && !waiter->process->is_closing;
}

/* The line sees the name as taken until a writer has cleared a dead reader away. */
static bool follows_dead_reader(const sim_name *name) {
  FOR_EACH_CLAIM(held, &name->live) {
    if (held->is_reader) return true;
  }
  return false;
}

/* One that misses its call loses its claim, and has a place again from its next attempt. */
static void note_place(sim_request *waiter) {
  if (waiter->in_line_us > waiter->process->deaf_until_us) return;
  waiter->in_line_us = true_now_us;
  memset(waiter->turns_seen, 0, sizeof waiter->turns_seen);
}

void check_turns(const sim_call *call, const sim_row *ran, const store_result *result) {
  const sim_process *process = call->connection->process;
  /* One that cannot hear its turn takes none, and a semaphore lets several in at once. */
  if (ran->operation != OP_ACQUIRE || !lock_kinds[ran->kind].has_line || ran->name->is_mixed ||
      ran->kind == LEASEDOG_KIND_PERMIT || !process->link->has_pubsub) {
    return;
  }
  sim_request *asker = ran->caller;
  if (asker != NULL && !asker->is_group && result->line.has_place) note_place(asker);
  if (result->code != STORE_OK) return;
  if (asker != NULL) asker->in_line_us = NEVER_US;
  if (follows_dead_reader(ran->name) || is_for_heir(ran)) return;
  FOR_EACH_REQUEST(waiter) {
    if (waiter->stage != STAGE_WAITING || waiter->parts[0].name != ran->name ||
        waiter->process == process || waiter->in_line_us == 0 || waiter->in_line_us == NEVER_US ||
        !is_undisturbed(waiter) || waiter->process->is_dead) {
      continue;
    }
    seen.happenings[SEEN_TURN]++;
    EXPECT(++waiter->turns_seen[process->slot][ran->ask_id != 0] <= 1, "the order of waiters",
           "%s had a second turn while %s stood in line", process->label, waiter->label);
  }
}
