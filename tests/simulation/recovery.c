/* G14: a process's gate, the checks that it sends, and what must hold when Redis's gate opens.
 *
 * A claim that Redis forgets is protected: its holder goes on counting for exclusion and for the
 * order of tokens. It loses that only when the gate opens without it, and that is a violation
 * unless its holder was out of reach and nobody who knew of it has come back. */
#include <inttypes.h>
#include <stdlib.h>

#include "checks.h"
#include "claims.h"
#include "fake_redis/keyspace.h"

#define ERA_KEY COUNTER_KEY NAME_ERA_SUFFIX
#define LEAST_GRACE_US (1500 * US_PER_MS)

/* An engine that can reach Redis checks within this long, even if its last check was lost. */
static int64_t check_period_us(const sim_process *process) {
  return (US_PER_S + 4 * process->longest_round_trip_us) * 102 / 100 + SETTLE_US;
}

static int64_t era_number(const char *field) {
  const entry *found = entry_find(key_lookup(VIEW_OF(ERA_KEY)), view_of_string(field));
  return found != NULL ? strtoll(found->value.bytes, NULL, 10) : 0;
}

static uint64_t bit_of(const sim_process *process) {
  return UINT64_C(1) << process->sender.engine_id % 64;
}

/* ---- The store's part ---- */

void recovery_wake_gate(sim_process *process) {
  if (!world.has_gates) return;
  sim_link *link = process->link;
  run_as(NULL);
  link->gate = gate_find(&process->locks, ERA_KEY);
  run_as(process);
  gate_wake(link->gate, &(gate_site){link, .address = "the simulation", .grace_ms = GRACE_AUTO});
}

void recovery_on_notice(void *self, leasedog_notice_type type, const char *message) {
  sim_process *process = self;
  TRACE(process->label, "notice: %s", message);
  EXPECT(type == (process->was_told_shut ? LEASEDOG_NOTICE_GATE_OPEN : LEASEDOG_NOTICE_GATE_SHUT),
         "G14", "%s got a notice out of turn", process->label);
  process->was_told_shut = !process->was_told_shut;
}

/* ---- Who knows of whom ---- */

/* The longest lease of those that the request holds at present; 0 if it holds none. */
static uint32_t held_lease_ms(const sim_request *request) {
  uint32_t lease_ms = 0;
  FOR_EACH_PART(part, request) {
    const hold *held = hold_of_part(request, part);
    if (held != NULL && is_holding(held) && held->lease_ms > lease_ms) lease_ms = held->lease_ms;
  }
  return lease_ms;
}

static uint64_t bit_of_request(const sim_request *request) {
  return UINT64_C(1) << (request - world.requests);
}

void recovery_note_prepared(sim_call *check, const sim_process *process) {
  FOR_EACH_REQUEST(request) {
    /* What others know says nothing about a lease that has grown since. */
    uint32_t lease_ms = held_lease_ms(request);
    if (lease_ms > request->reported_lease_ms) {
      request->reported_lease_ms = lease_ms;
      request->reported_us = true_now_us;
      request->known_by = 0;
      request->is_listed = request->is_awaited = false;
    }
    bool is_own = request->process == process && request->stage == STAGE_HOLDING;
    if (is_own || (request->known_by & bit_of(process))) check->tells |= bit_of_request(request);
  }
  check->prepared_us = true_now_us;
}

static bool is_up_to_date(const sim_call *check, const sim_request *request) {
  return check->prepared_us >= request->reported_us;
}

void recovery_note_report(const sim_call *check) {
  FOR_EACH_REQUEST(request) {
    if ((check->shows & bit_of_request(request)) && is_up_to_date(check, request))
      request->known_by |= bit_of(check->connection->process);
  }
}

/* ---- Forgetting, and the end of a recovery ---- */

void recovery_note_forgetting(void) {
  world.is_recovering = world.has_gates;
  world.old_era_id = world.era_id;
  FOR_EACH_REQUEST(request) { request->is_listed = request->is_awaited = false; }
}

static void check_was_out_of_reach(const sim_request *request) {
  EXPECT(!request->is_awaited || held_lease_ms(request) > request->reported_lease_ms, "G14",
         "the gate opened without %s, though an engine that knew of it had come back",
         request->label);
  EXPECT(process_reach_us(request->process) > true_now_us - check_period_us(request->process),
         "G14", "the gate opened without %s, which could reach Redis", request->label);
}

static bool is_settled(sim_name *name, const claim *forgotten) {
  const claim *now = claim_find(&name->live, forgotten->field);
  int64_t ends_us = now != NULL ? now->ends_us : 0;
  bool has_holder = false;
  bool are_all_back = true;
  FOR_EACH_REQUEST(request) {
    const sim_part *part = part_on(request, name);
    const hold *held = part != NULL ? hold_of_part(request, part) : NULL;
    const sim_process *process = request->process;
    if (held == NULL || !is_holding(held) ||
        !same_field(forgotten->field, (field_id){process->sender.engine_id, held->serial}))
      continue;
    int64_t until_us = process_true_us(process, held->deadline_us);
    if (until_us <= true_now_us) continue;
    has_holder = true;
    if (until_us <= ends_us) continue;
    are_all_back = false;
    check_was_out_of_reach(request);
  }
  /* Without a holder, it may be a grant whose reply is still on its way. */
  return has_holder ? are_all_back : ends_us >= forgotten->ends_us;
}

static void on_opened(void) {
  TRACE("redis", "opens its gate");
  world.is_recovering = false;
  seen.happenings[SEEN_OPENING]++;
  FOR_EACH_NAME(name) {
    claim_set *robbed = &name->robbed;
    for (size_t i = robbed->count; i-- > 0;) {
      claim *forgotten = &robbed->claims[i];
      if (!forgotten->is_protected) continue;
      forgotten->is_protected = false;
      if (is_settled(name, forgotten)) *forgotten = robbed->claims[--robbed->count];
    }
  }
}

/* Whether every engine that ever ran has had the time to report, and to put its locks back. */
static bool have_all_reported(void) {
  for (unsigned i = 0; i < world.process_count; i++) {
    const sim_process *process = world.processes[i];
    int64_t since_us = max_i64(process_reach_us(process), world.era_began_us);
    since_us += process->longest_backoff_us + 2 * check_period_us(process);
    if (process->is_closing || true_now_us < since_us) return false;
  }
  return world.launch_count == world.process_count;
}

void recovery_note_check_run(sim_call *check) {
  FOR_EACH_REQUEST(request) {
    if ((check->tells & bit_of_request(request)) && is_up_to_date(check, request)) {
      request->is_awaited = true;
      request->is_listed |= request->process == check->connection->process;
    }
    if (request->is_listed) check->shows |= bit_of_request(request);
  }
  if (era_number("id") > world.era_id) {
    world.era_id = era_number("id");
    world.era_began_us = true_now_us;
  }
  bool is_shut = recovery_is_shut();
  if (world.is_recovering && world.era_id > world.old_era_id && !is_shut) on_opened();
  if (is_shut) world.shut_us = true_now_us;

  int64_t longest_lease_us = (LONGEST_LEASE_SCALES * world.lease_ms) * US_PER_MS;
  int64_t longest_us = max_i64(LEAST_GRACE_US, longest_lease_us) + 250 * US_PER_MS;
  EXPECT(!is_shut || true_now_us < world.era_began_us + longest_us, "G14",
         "the gate is still shut, though every lease has passed");
  EXPECT(!is_shut || !have_all_reported(), "G14",
         "the gate is still shut, though nobody is missing");
}

bool recovery_is_shut(void) { return era_number("is_shut") != 0; }

/* Notes until when its gate kept it back, and checks that it had a reason to. */
void check_gate_in_time(sim_process *process) {
  const gate *door = process->link->gate;
  process->longest_round_trip_us =
      max_i64(process->longest_round_trip_us, process->locks.round_trip_us);
  if (!world.has_gates || (door != NULL && door->state == GATE_OPEN && !world.is_recovering))
    return;
  process->kept_back_us = true_now_us;
  int64_t excused_us = max_i64(process_reach_us(process), max_i64(world.shut_us, world.forgot_us));
  EXPECT(process->is_closing || true_now_us - check_period_us(process) < excused_us, "G14",
         "%s does not know that the gate is open", process->label);
}
