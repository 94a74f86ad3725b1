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

static bool stands_in_line(const sim_request *request, const sim_name *name) {
  return request->stage == STAGE_WAITING && request->parts[0].name == name &&
         request->in_line_us != 0 && request->in_line_us != NEVER_US;
}

/* A group tries for all its names but one. */
static bool is_try(const sim_row *ran) {
  return ran->caller != NULL && (ran->caller->order.wait_ms == 0 || ran->caller->is_group);
}

/* An asker stands in line beside its engine's first other waiter. The engine keeps the earlier
 * arrival, as its own clock reckons it, until both have been served. A try may use that place too.
 */
static bool keeps_earlier_place(const sim_process *process, const sim_row *ran,
                                const sim_request *waiter) {
  int64_t arrived_us = waiter->in_line_us + (true_now_us - waiter->in_line_us) / 50;
  FOR_EACH_REQUEST(other) {
    bool is_beside = is_try(ran) || other->order.asks != (ran->ask_id != 0);
    bool may_be_in_line = other->stage == STAGE_WAITING && part_on(other, ran->name) != NULL;
    if (other->process == process && may_be_in_line && is_beside && other->started_us <= arrived_us)
      return true;
  }
  return false;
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
    /* Its engine has had a turn, and the release of that may call the next. */
    if (waiter->process == process && stands_in_line(waiter, ran->name))
      memset(waiter->turns_seen, 0, sizeof waiter->turns_seen);
    if (!stands_in_line(waiter, ran->name) || waiter->process == process ||
        !is_undisturbed(waiter) || waiter->process->machine.is_dead ||
        keeps_earlier_place(process, ran, waiter)) {
      continue;
    }
    seen.happenings[SEEN_TURN]++;
    EXPECT(++waiter->turns_seen[process->slot] <= 1, "the order of waiters",
           "%s had a second turn while %s stood in line", process->label, waiter->label);
  }
}
