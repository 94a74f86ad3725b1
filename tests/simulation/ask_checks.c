/* A holder hears of an ask, and its yield passes the lock to the earliest asker and nobody else. */
#include "checks.h"
#include "claims.h"

static bool is_undisturbed(const sim_request *request) {
  const sim_process *process = request->process;
  return process->deaf_until_us < request->started_us && world.forgetting_count == 0 &&
         process_calm_us(process) < request->started_us && !process->is_closing;
}

static bool has_asked(const sim_request *request, const sim_name *name) {
  return request->order.asks && request->parts[0].name == name;
}

static bool still_asks(const sim_request *request, const sim_name *name) {
  return has_asked(request, name) && request->stage == STAGE_WAITING && request->ask_us != 0 &&
         is_undisturbed(request);
}

static const claim *reservation_in(const claim_set *set) {
  const claim *only = set->count == 1 ? &set->claims[0] : NULL;
  return only != NULL && only->is_reservation && only->ends_us > true_now_us ? only : NULL;
}

static bool has_field_in_redis(sim_name *name, field_id field) {
  const claim *stored = claim_find(&name->live, field);
  return stored != NULL && stored->ends_us > true_now_us;
}

/* ---- Asking ---- */

static void note_ask(sim_request *asker, sim_name *name) {
  if (asker->ask_us == 0) asker->ask_us = true_now_us;
  FOR_EACH_REQUEST(holder) {
    /* An engine subscribes with its first request, and hears an earlier ask when it is repeated. */
    if (true_now_us <= holder->started_us + TURN_DELAY_US + MAX_LATENCY_US) continue;
    if (holder->stage == STAGE_HOLDING && holder->order.hears_asks && holder->told_us == 0 &&
        holder->parts[0].name == name && has_field_in_redis(name, holder->parts[0].field))
      holder->told_us = true_now_us;
  }
}

void check_asked(sim_request *holder) {
  bool has_asker = false;
  FOR_EACH_REQUEST(other) has_asker |= has_asked(other, holder->parts[0].name);
  EXPECT(holder->order.hears_asks && has_asker, "an ask", "%s heard an ask that it should not",
         holder->label);
  holder->was_asked = true;
  seen.happenings[SEEN_ASK]++;
}

void check_asked_in_time(const sim_request *holder) {
  if (holder->told_us == 0 || holder->was_asked || !is_undisturbed(holder)) return;
  EXPECT(true_now_us < holder->told_us + SETTLE_US, "an ask", "%s has not heard the one of %.3f",
         holder->label, trace_ms(holder->told_us));
}

/* ---- Yielding ---- */

/* Each engine says how long its asker has waited, by a clock that may be 1% out. */
static bool is_surely_earlier(const sim_request *asker, const sim_request *other) {
  return asker->ask_us + SETTLE_US + (true_now_us - asker->ask_us) / 50 < other->started_us;
}

void check_yield(const sim_row *ran, const claim_set *fresh) {
  sim_name *name = ran->name;
  if (!has_field_in_redis(name, ran->field)) return;
  const claim *kept = reservation_in(fresh);
  const sim_request *heir = NULL;
  FOR_EACH_REQUEST(asker) {
    if (kept != NULL && has_asked(asker, name) && asker->ask_id == kept->reserved_for) heir = asker;
  }
  EXPECT(kept == NULL || heir != NULL, "a yield", "%s is kept for one that did not ask", name->key);
  FOR_EACH_REQUEST(asker) {
    EXPECT(!still_asks(asker, name) || (heir != NULL && !is_surely_earlier(asker, heir)), "a yield",
           "%s was passed over", asker->label);
  }
  name->heir = heir;
  name->yielded_us = true_now_us;
}

bool is_for_heir(const sim_row *ran) {
  const claim *kept = reservation_in(&ran->name->live);
  return kept != NULL && ran->ask_id != 0 && ran->ask_id == kept->reserved_for;
}

static void check_successor(const sim_row *ran) {
  sim_name *name = ran->name;
  bool was_robbed = max_i64(name->silent_change_us, name->forced_us) >= name->yielded_us;
  EXPECT(name->heir == NULL || !still_asks(name->heir, name) || was_robbed, "a yield",
         "another got %s before %s", name->key, name->heir->label);
  name->heir = NULL;
  seen.happenings[SEEN_YIELD] += is_for_heir(ran);
}

void check_asks(const sim_row *ran, const store_result *result) {
  if (ran->operation != OP_ACQUIRE || ran->kind >= LEASEDOG_KIND_COUNT) return;
  if (ran->ask_id != 0) {
    ran->caller->ask_id = ran->ask_id;
    if (result->code == STORE_OK) ran->caller->ask_us = 0;
    if (result->code == STORE_BUSY && result->line.has_place) note_ask(ran->caller, ran->name);
  }
  if (result->code == STORE_OK) check_successor(ran);
}
