/* The real queries as operators and latch users run them, and the checks on how each one ends. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "checks.h"
#include "claims.h"
#include "fake_redis/keyspace.h"
#include "inspect/queries.h"

/* A force waits this long before it repeats a notice that nobody heard. */
#define SECOND_NOTICE_US (50 * US_PER_MS)
/* No change to a latch is void sooner than this. */
#define VOID_AFTER_US (10 * US_PER_S)
/* Redis counts a lease in whole milliseconds, and a key lives through its last. */
#define ROUNDING_US (2 * US_PER_MS)

typedef enum query_purpose { TO_INSPECT, TO_FORCE, TO_RECOUNT, TO_USE_LATCH } query_purpose;

/* What Redis had at a moment when it ran one of a query's reads. */
typedef struct sighting {
  struct sighting *earlier;
  int64_t at_us, latch_count;
  claim_set claims;
  const past_field *past;
} sighting;

struct sim_query {
  char label[LABEL_BYTES];
  sim_process *process;
  sim_name *name;
  query_purpose purpose;
  inspection_order order;
  leasedog_latch_action action;
  int64_t count;

  query *running;
  int64_t started_us, timeout_us;
  int64_t heard_us; /* on its own clock: its start, or its latest answer */
  sighting *sightings;
  const sighting *targets; /* its latest sighting when it began to force */
  claim_set removed;
  bool has_changed, was_void;
  leasedog_outcome change_outcome;
};

static int64_t scale_us(void) { return world.lease_ms * US_PER_MS; }

/* A process has one query at a time on a name, so a question's key tells whose it is. */
static sim_query **slot_of(sim_process *process, const sim_name *name) {
  return &process->queries[name - world.names];
}

/* ---- How a query ends ---- */

static bool is_failure_due(const sim_query *asked, leasedog_outcome outcome) {
  const sim_process *process = asked->process;
  if (outcome == LEASEDOG_CLOSED) return process->is_closing;
  if (process_calm_us(process) < asked->started_us) return false;
  bool may_be_unsure = asked->was_void || (asked->targets != NULL && asked->name->had_cooldown);
  return outcome == LEASEDOG_EXHAUSTED || may_be_unsure ||
         process_clock_us(process) >= asked->heard_us + asked->timeout_us;
}

/* True if it ended with an answer from Redis, which the caller goes on to check. */
static bool check_end(const sim_query *asked, leasedog_outcome outcome, const char *detail) {
  TRACE(asked->process->label, "%s ends: %s (%s)", asked->label, leasedog_outcome_name(outcome),
        detail);
  bool has_failed = outcome == LEASEDOG_CLOSED || outcome == LEASEDOG_UNAVAILABLE ||
                    outcome == LEASEDOG_EXHAUSTED;
  EXPECT(!has_failed || is_failure_due(asked, outcome), "G10",
         "nothing explains why %s ended as %s", asked->label, leasedog_outcome_name(outcome));
  seen.happenings[SEEN_FAILED_QUERY] += has_failed;
  return !has_failed;
}

static bool is_shown(const leasedog_status *status, const claim *held, int64_t at_us) {
  for (size_t i = 0; i < status->holder_count; i++) {
    const leasedog_holder *holder = &status->holders[i];
    if (same_field(field_of(holder->id), held->field) && holder->token == held->token &&
        llabs(at_us + holder->lease_left_ms * US_PER_MS - held->ends_us) <= ROUNDING_US)
      return true;
  }
  return false;
}

static bool agrees(const sim_query *asked, const leasedog_status *status, const sighting *truth) {
  size_t shown_count = 0;
  bool is_taken = false;
  FOR_EACH_CLAIM(held, &truth->claims) {
    bool is_sure = held->ends_us > truth->at_us + ROUNDING_US;
    bool is_there = is_shown(status, held, truth->at_us);
    if (is_sure && held->field.engine_id != 0 && !is_there) return false;
    shown_count += is_there ? 1 + held->further_count : 0;
    is_taken |= is_sure;
  }
  return shown_count == status->holder_count && !(is_taken && strcmp(status->state, "free") == 0) &&
         (shown_count == 0 || strcmp(status->state, "held") == 0) &&
         (asked->name->family != FAMILY_LATCH || status->count == truth->latch_count);
}

static void check_status(const sim_query *asked, const leasedog_status *status) {
  const sighting *truth = asked->sightings;
  while (truth != NULL && !agrees(asked, status, truth)) truth = truth->earlier;
  EXPECT(truth != NULL, "a status", "%s shows %s as %s with %zu holders, which it never was",
         asked->label, asked->name->key, status->state, status->holder_count);
  seen.happenings[SEEN_STATUS] += status->holder_count > 0;
}

static void check_forced(const sim_query *asked, const leasedog_status *status) {
  for (size_t i = 0; i < status->holder_count; i++) {
    const leasedog_holder *holder = &status->holders[i];
    const claim *left = claim_find(&asked->name->live, field_of(holder->id));
    /* A late request of the holder's may have made its field again. */
    EXPECT(left == NULL || left->made_us >= asked->started_us || left->token != holder->token ||
               left->ends_us <= true_now_us || world.forgot_us >= asked->started_us,
           "a forced release", "%s says that it removed %s, which is still there", asked->label,
           holder->id);
  }
}

static void on_status(leasedog_outcome outcome, const char *detail, const leasedog_status *status,
                      void *data) {
  const sim_query *asked = data;
  if (!check_end(asked, outcome, detail)) return;
  EXPECT(outcome == LEASEDOG_OK || (asked->purpose == TO_FORCE && asked->removed.count == 0) ||
             asked->order.permits != 0,
         "G10", "%s ended as %s, having removed %zu holders", asked->label,
         leasedog_outcome_name(outcome), asked->removed.count);
  if (asked->purpose == TO_INSPECT) check_status(asked, status);
  if (asked->purpose == TO_FORCE && outcome == LEASEDOG_OK) check_forced(asked, status);
}

static void on_count(leasedog_outcome outcome, const char *detail, int64_t count, void *data) {
  const sim_query *asked = data;
  if (!check_end(asked, outcome, detail)) return;
  EXPECT(asked->action == LEASEDOG_LATCH_READ
             ? outcome == LEASEDOG_OK
             : asked->has_changed &&
                   (outcome == asked->change_outcome || world.forgetting_count > 0),
         "the latch's count", "%s ended as %s, which is not what Redis did", asked->label,
         leasedog_outcome_name(outcome));
  const sighting *truth = asked->sightings;
  while (truth != NULL && truth->latch_count != count) truth = truth->earlier;
  EXPECT(truth != NULL, "the latch's count", "%s shows %" PRId64 ", which it never was",
         asked->label, count);
}

static void on_recounted(leasedog_outcome outcome, const char *detail, int64_t count, void *data) {
  const sim_query *asked = data;
  if (!check_end(asked, outcome, detail)) return;
  bool is_refused = outcome == LEASEDOG_BUSY || outcome == LEASEDOG_NOT_HELD;
  EXPECT(outcome == LEASEDOG_OK ? count <= asked->count : asked->count == 0 && is_refused, "G10",
         "%s ended as %s, with %" PRId64 " free", asked->label, leasedog_outcome_name(outcome),
         count);
}

void queries_on_done(void *process, query *done) {
  FOR_EACH_NAME(name) {
    sim_query **slot = slot_of(process, name);
    if (*slot == NULL || (*slot)->running != done) continue;
    *slot = NULL;
    done->type->deliver(done);
    return;
  }
  violation("G7", "a query of %s ended twice", ((sim_process *)process)->label);
}

void check_queries_in_time(const sim_process *process) {
  for (size_t i = 0; i < MAX_NAMES; i++) {
    const sim_query *asked = process->queries[i];
    if (asked == NULL) continue;
    EXPECT(!process->is_closing, "G7", "%s outlasts the close", asked->label);
    int64_t due_us = process_true_us(process, asked->heard_us + asked->timeout_us);
    due_us = max_i64(due_us, process->machine.paused_until_us);
    /* A pause can put off the second notice, which then has a whole timeout of its own. */
    if (asked->targets != NULL) due_us += (SECOND_NOTICE_US + asked->timeout_us) * 102 / 100;
    /* An inspection that finds nothing sits out a gate that is settling, and then looks again. */
    if (asked->purpose == TO_INSPECT && asked->sightings != NULL &&
        process->kept_back_us >= asked->started_us)
      due_us += (LONGEST_SETTLING_US + GATE_POLL_US + asked->timeout_us) * 102 / 100;
    EXPECT(true_now_us <= due_us + 2 * TURN_DELAY_US, "G9", "%s outlasts its timeout",
           asked->label);
  }
}

/* ---- A question's way to Redis and back ---- */

sim_query *queries_note_sent(sim_process *process, const sim_name *name,
                             store_operation operation) {
  sim_query *asked = *slot_of(process, name);
  EXPECT(asked != NULL, "G7", "%s sends a question of a query that has ended", process->label);
  if (operation == OP_FORCE && asked->targets == NULL) asked->targets = asked->sightings;
  return asked;
}

void queries_note_answer(sim_query *asked) { asked->heard_us = process_clock_us(asked->process); }

const char *query_label(const sim_query *asked) { return asked->label; }

void queries_note_sighting(sim_query *asked) {
  sighting *added = run_allocate(sizeof *added);
  *added = (sighting){asked->sightings, true_now_us, asked->name->latch.count, asked->name->live,
                      asked->name->past};
  asked->sightings = added;
}

void check_forced_claim(sim_query *asked, const claim *removed) {
  /* A request whose grant lapsed unheard may get the same field again, as the same holder. */
  const past_field *known = asked->targets->past;
  while (known != NULL && !same_field(known->field, removed->field)) known = known->earlier;
  /* Every cooldown has the same field, so only the first removal can be of the one that was seen.
   */
  bool is_again = claim_find(&asked->removed, removed->field) != NULL;
  EXPECT(known != NULL && !(is_again && removed->field.engine_id == 0), "a forced release",
         "%s removed a later holder of %s", asked->label, asked->name->key);
  EXPECT(asked->order.token == 0 || asked->order.token == removed->token ||
             removed->made_us >= asked->started_us,
         "a forced release", "%s removed the token %" PRIu64 ", not %" PRIu64, asked->label,
         removed->token, asked->order.token);
  if (!is_again) claim_add(&asked->removed, *removed);
  seen.happenings[SEEN_FORCED_HOLDER]++;
}

/* A change counts when its first copy arrives, and again only if Redis has forgotten that. */
static void change_latch(sim_query *asked, store_code code) {
  sim_name *name = asked->name;
  if (code == STORE_TAKEN) {
    EXPECT(true_now_us > asked->started_us + VOID_AFTER_US, "the latch's count",
           "%s is void too soon", asked->label);
    asked->was_void = true;
    return;
  }
  for (const past_change *made = name->latch.changes; made != NULL; made = made->earlier) {
    if (made->asker == asked) return;
  }
  past_change *added = run_allocate(sizeof *added);
  *added = (past_change){name->latch.changes, asked};
  name->latch.changes = added;
  asked->has_changed = true;
  asked->change_outcome = LEASEDOG_OK;
  if (asked->action == LEASEDOG_LATCH_COUNT_DOWN) {
    name->latch.count = max_i64(name->latch.count - 1, 0);
  } else if (asked->action == LEASEDOG_LATCH_DELETE) {
    if (name->latch.count == 0) asked->change_outcome = LEASEDOG_NOT_HELD;
    name->latch.count = 0;
  } else if (name->latch.count > 0) {
    asked->change_outcome = LEASEDOG_BUSY;
  } else {
    name->latch.count = asked->count;
    agenda_add(true_now_us + chance_duration_us(2 * scale_us()), NULL, queries_count_down, name);
  }
}

static void note_total(sim_name *name, uint32_t permits) {
  seen.happenings[SEEN_DELETION] += permits == 0;
  if (permits == 0 || permits == name->permits) return;
  name->taken_us = max_i64(name->taken_us, min_i64(claims_end_us(name), true_now_us));
  name->least_free_count = -(long)world.permits;
  name->permits = permits;
  seen.happenings[SEEN_RESIZE] += name->live.count > permits;
}

void queries_note_run(const sim_row *ran, store_code code) {
  sim_query *asked = ran->asker;
  if (ran->operation == OP_RECOUNT && code == STORE_OK)
    note_total(asked->name, ran->terms.recount.permits);
  if (ran->operation == OP_FORCE) seen.happenings[SEEN_FORCE_COPY] += ran->terms.force.is_repeat;
  if (ran->operation == OP_FORCE && code == STORE_OK) asked->name->forced_us = true_now_us;
  if (ran->operation != OP_LATCH || ran->terms.latch.action == LEASEDOG_LATCH_READ) return;
  seen.happenings[SEEN_LATCH_COPY] += asked->has_changed;
  change_latch(asked, code);
}

/* ---- Starting them ---- */

static void on_start(void *subject) {
  sim_query *asked = subject;
  sim_process *process = asked->process;
  sim_query **slot = slot_of(process, asked->name);
  if (*slot != NULL) return;
  bytes_view key = view_of_string(asked->name->key);
  asked->order.done = on_status;
  asked->order.data = asked;
  if (asked->purpose == TO_USE_LATCH) {
    asked->running =
        latch_query_create(VIEW_OF(""), key, asked->action, asked->count, on_count, asked);
  } else if (asked->purpose == TO_RECOUNT) {
    asked->running =
        semaphore_query_create(VIEW_OF(""), key, (uint32_t)asked->count, on_recounted, asked);
  } else {
    asked->running = inspection_create(VIEW_OF(""), key, &asked->order);
  }
  if (asked->running == NULL) return;
  *slot = asked;
  asked->started_us = true_now_us;
  asked->heard_us = process_clock_us(process);
  asked->timeout_us = process->policy.command_timeout_ms * US_PER_MS;
  snprintf(asked->label, sizeof asked->label, "q%u", ++world.query_count % 1000);
  static const char *const purposes[] = {"inspects", "forces", "resizes or deletes"};
  static const char *const actions[] = {"reads", "sets", "counts down", "deletes"};
  TRACE(process->label, "%s %s %s: token %" PRIu64 ", count %" PRId64, asked->label,
        asked->purpose == TO_USE_LATCH ? actions[asked->action] : purposes[asked->purpose],
        key.bytes, asked->order.token, asked->count + asked->order.permits);
  query_start(&process->locks, asked->running);
}

static sim_query *start_soon(sim_name *name, query_purpose purpose) {
  sim_query *asked = run_allocate(sizeof *asked);
  asked->process = any_process();
  asked->name = name;
  asked->purpose = purpose;
  agenda_add(true_now_us, asked->process, on_start, asked);
  return asked;
}

void queries_force(void *subject) {
  sim_name *name = subject;
  inspection_order *order = &start_soon(name, TO_FORCE)->order;
  order->forces = true;
  /* Operators are persistent, and most of their tries find the name free. */
  if (true_now_us < world.faults_end_us && !one_in(4))
    agenda_add(true_now_us + chance_duration_us(scale_us()), NULL, queries_force, name);
  if (!one_in(3)) return;
  if (name->family == FAMILY_PERMIT) {
    order->permits = world.permits;
  } else if (name->live.count > 0) {
    order->token = name->live.claims[chance_below((int64_t)name->live.count)].token;
  }
}

static void inspect(void *name) { start_soon(name, TO_INSPECT); }

/* Any count-down may fail, and a watch ends only when the latch opens. */
void queries_count_down(void *subject) {
  sim_name *name = subject;
  if (name->latch.count == 0) return;
  start_soon(name, TO_USE_LATCH)->action = LEASEDOG_LATCH_COUNT_DOWN;
  agenda_add(true_now_us + chance_duration_us(2 * scale_us()), NULL, queries_count_down, name);
}

static void use_latch(void *name) {
  sim_query *asked = start_soon(name, TO_USE_LATCH);
  asked->action = (leasedog_latch_action)ONE_OF(LEASEDOG_LATCH_SET, LEASEDOG_LATCH_SET,
                                                LEASEDOG_LATCH_SET, LEASEDOG_LATCH_READ,
                                                LEASEDOG_LATCH_COUNT_DOWN, LEASEDOG_LATCH_DELETE);
  if (asked->action == LEASEDOG_LATCH_SET) asked->count = chance_between(1, 4);
}

/* Only requests that give the total can make a semaphore again, so a run has one or the other. */
static void resize_or_delete(void *name) {
  start_soon(name, TO_RECOUNT)->count =
      world.has_resizes ? chance_between(world.most_take, world.permits) : 0;
}

static void store_for_a_month(const char *key_name, const char *value) {
  stored_key *key = key_create(view_of_string(key_name), TYPE_STRING);
  entry_insert(key, 0, view_of_string(value));
  key->expires_ms = database_now_ms() + LEASEDOG_MAX_LEASE_MS;
}

static void plan_semaphore(sim_name *name) {
  for (int64_t count = world.has_resizes ? 6 : 2; count > 0; count--)
    agenda_add(chance_between(true_now_us, world.faults_end_us), NULL, resize_or_delete, name);
  if (!world.has_resizes) return;
  char text[TEXT_BYTES];
  snprintf(text, sizeof text, "%u", world.permits);
  store_for_a_month(name->key, text);
  snprintf(text, sizeof text,
           strchr(name->key, '{') ? NAME_COUNT_MARK "%s:" : NAME_COUNT_MARK "{%s}", name->key);
  store_for_a_month(text, "permits");
}

void queries_plan(void) {
  FOR_EACH_NAME(name) {
    if (name->family == FAMILY_PERMIT) plan_semaphore(name);
    for (int64_t count = ONE_OF(0, 1, 3); count > 0; count--) {
      agenda_add(chance_between(true_now_us, world.faults_end_us), NULL, inspect, name);
    }
    if (name->family != FAMILY_LATCH) continue;
    agenda_add(true_now_us, NULL, use_latch, name);
    for (int count = 0; count < 5; count++) {
      agenda_add(chance_between(true_now_us, world.faults_end_us), NULL, use_latch, name);
    }
  }
}
