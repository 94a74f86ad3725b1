#include <inttypes.h>

#include "checks.h"
#include "claims.h"
#include "fake_redis/keyspace.h"
#include "network.h"

/* With the drift over the longest lease, by which a sleep overruns and a lost field is kept. */
#define LEEWAY_US (SETTLE_US + world.lease_ms * 40)
/* After a release, the next local waiter stands back for others at most this long. */
#define STAND_BACK_US (102 * US_PER_MS)
#define MOST_CLAIM_US US_PER_S
#define MOST_PAUSE_IN_LINE_US (5 * US_PER_S)

static void check_renewed_in_time(const sim_request *request, const sim_part *part) {
  const hold *held = hold_of_part(request, part);
  const sim_process *process = request->process;
  int64_t settled_us = max_i64(request->granted_us, process->policy_changed_us) + SETTLE_US;
  if (!has_watchdog(request) || process->has_had_limits || true_now_us < settled_us) return;
  if (process_calm_us(process) >= request->started_us) return;
  /* Its renewal was on time and found nothing. The restore that follows will end it. */
  if (held->needs_restore && is_part_robbed(part)) return;
  int64_t lease_ms = process_lease_ms(request, part->name);
  EXPECT(held->lease_ms == lease_ms, "G2", "%s keeps the old policy's lease", request->label);
  double due_ms = (double)lease_ms * (0.99 - process->policy.renew_ratio) - 2;
  double left_ms = (double)(held->deadline_us - process_clock_us(process)) / US_PER_MS;
  double trip_ms = 2 + 2.1 * (double)process->distance_us / US_PER_MS;
  EXPECT(left_ms > due_ms - trip_ms, "G2",
         "%s has only %.1f ms left, and was due for renewal at %.1f", request->label, left_ms,
         due_ms);
}

/* Operators see the stored token, and force a release by it. */
static void check_token_is_stored(const sim_request *request, const sim_part *part) {
  if (true_now_us < request->granted_us + SETTLE_US ||
      process_calm_us(request->process) >= request->started_us)
    return;
  const claim *stored = claim_find(&part->name->live, part->field);
  EXPECT(stored == NULL || stored->token == 0 || stored->token == part->token ||
             is_part_robbed(part) || request->is_at_risk,
         "G6", "Redis shows the token %" PRIu64 " for %s", stored->token, request->label);
}

static bool has_had_time_to_retry(const sim_process *process) {
  return true_now_us - process->longest_backoff_us - SETTLE_US > process_calm_us(process);
}

static void check_recovered_in_time(const sim_request *request) {
  if (!request->is_at_risk || request->process->has_had_limits) return;
  EXPECT(!has_had_time_to_retry(request->process), "G4",
         "%s stays at risk, though Redis can be reached", request->label);
}

static void check_released_in_time(const sim_request *request) {
  if (!request->is_given_back || request->is_released) return;
  EXPECT(true_now_us < request->given_back_us + SETTLE_US ||
             !has_had_time_to_retry(request->process),
         "G7", "the release of %s has no outcome, though Redis can be reached", request->label);
}

static bool has_places(const sim_name *name) {
  return name->family == FAMILY_FAIR || name->family == FAMILY_READ_WRITE;
}

/* When `process` has had every chance to know that `name` has been free since `free_us`. */
static int64_t knows_us(const sim_process *process, const sim_name *name, int64_t free_us) {
  int64_t unheard_us = max_i64(min_i64(process->deaf_until_us, free_us), name->silent_change_us);
  if (name->is_mixed)
    unheard_us = max_i64(unheard_us, free_us); /* the kinds have their own channels */
  /* A stale refusal that a fault held up starts a whole retry interval. */
  if (unheard_us != 0) unheard_us = max_i64(unheard_us, process_calm_us(process));
  return max_i64(max_i64(free_us, unheard_us + process->longest_retry_us),
                 process_calm_us(process) + process->longest_backoff_us);
}

/* Where waiters have places in Redis, anyone's trouble may hold up the rest. */
static int64_t all_know_us(const sim_name *name, int64_t free_us) {
  int64_t known_us = world.troubled_until_us + place_lease_ms(UINT32_MAX) * US_PER_MS * 5 / 4;
  for (unsigned i = 0; i < world.process_count; i++) {
    known_us = max_i64(known_us, knows_us(world.processes[i], name, free_us));
  }
  return known_us;
}

/* An engine in trouble lets its claim lapse. If the one that is to see that is in trouble too, the
 * rest find out at their next attempt. */
static int64_t claims_lapse_us(const sim_request *request, int64_t free_us) {
  int64_t unready_us = world.troubled_until_us;
  for (unsigned i = 0; i < world.process_count; i++) {
    const sim_process *other = world.processes[i];
    if (process_calm_us(other) > 0)
      unready_us = max_i64(unready_us, process_calm_us(other) + other->longest_backoff_us);
    if (other->link->has_pubsub) unready_us = max_i64(unready_us, other->deaf_until_us);
  }
  if (!lock_kinds[request->order.kind].has_line || unready_us == 0 ||
      unready_us + MOST_CLAIM_US < free_us)
    return 0;
  return free_us + min_i64(request->process->longest_retry_us, MOST_PAUSE_IN_LINE_US) +
         world.process_count * MOST_CLAIM_US;
}

/* In a fair queue, a request's turn comes only when those ahead of it have left. */
static int64_t earlier_waiters_left_us(const sim_request *request, const sim_name *name) {
  int64_t left_us = 0;
  FOR_EACH_REQUEST(other) {
    FOR_EACH_PART(part, other) {
      if (other < request && part->name == name) left_us = max_i64(left_us, other->refused_us);
    }
  }
  return left_us;
}

static int64_t could_have_us(const sim_request *request, const sim_name *name) {
  int64_t free_us = request->order.kind == LEASEDOG_KIND_READ
                        ? max_i64(name->written_us, claims_end_for_reader_us(name))
                        : max_i64(name->taken_us, claims_end_us(name));
  if (name->family == FAMILY_FAIR)
    free_us = max_i64(free_us, earlier_waiters_left_us(request, name));
  free_us = min_i64(max_i64(free_us, request->started_us), NEVER_US / 2);
  int64_t known_us =
      has_places(name) ? all_know_us(name, free_us) : knows_us(request->process, name, free_us);
  return max_i64(known_us, claims_lapse_us(request, free_us));
}

/* A group gives the restart of a fixed lease a quarter of that lease. */
static int64_t member_ready_us(const sim_request *request, const hold *member) {
  int64_t restart_us = has_watchdog(request) ? 0 : request->order.lease_ms * US_PER_MS / 4;
  return max_i64(process_true_us(request->process, member->since_us),
                 process_calm_us(request->process) + restart_us);
}

static void check_woken_in_time(const sim_request *request) {
  if (request->order.kind == KIND_WATCH_HOLDER && request->order.known_token == 0) return;
  int64_t known_us = 0;
  FOR_EACH_PART(part, request) {
    const hold *held = hold_of_part(request, part);
    bool has_it = held != NULL && is_holding(held);
    known_us = max_i64(known_us, has_it ? member_ready_us(request, held)
                                        : could_have_us(request, part->name));
  }
  EXPECT(true_now_us - STAND_BACK_US - LEEWAY_US < known_us, "G9",
         "%s still waits, though it could have been granted at %.3f", request->label,
         trace_ms(known_us));
}

static void note_use(const sim_request *request, const sim_part *part) {
  const hold *held = hold_of_part(request, part);
  if (held == NULL || (!is_holding(held) && request->stage == STAGE_OVER)) return;
  if (request->stage == STAGE_OVER && !(request->was_lost && request->is_group)) return;
  sim_name *name = part->name;
  claim *wanted =
      claim_find(&name->live, (field_id){request->process->sender.engine_id, held->serial});
  if (wanted != NULL) wanted->wanted_us = true_now_us;
  /* Permits are saved up for one that wants several. */
  if (name->family == FAMILY_PERMIT && is_waiting(held)) {
    int64_t room_us = claims_end_for_permits_us(name, request->order.take);
    name->taken_us = max_i64(name->taken_us, min_i64(room_us, true_now_us));
  }
  if (!kind_of(held)->is_exclusive) return;
  name->written_us = true_now_us; /* a waiting writer keeps readers out too */
  if (is_holding(held)) name->taken_us = true_now_us;
}

/* A field that nobody stands behind goes at once, unless a fault hides it or stops its release. */
static void check_cleared_in_time(const sim_name *name, const claim *left) {
  if (left->field.engine_id == 0 || left->writer == NULL || left->writer->answered_us == 0) return;
  int64_t known_us = max_i64(left->wanted_us, left->writer->answered_us);
  const sim_process *process = left->writer->connection->process;
  if (process_calm_us(process) > known_us) return;
  known_us = max_i64(known_us, process_calm_us(process) + process->longest_backoff_us);
  EXPECT(min_i64(true_now_us, left->ends_us) < known_us + LEEWAY_US, "G7",
         "P%" PRIu64 " has kept the field %" PRIx64 " on %s since %.3f, though nobody holds it",
         left->field.engine_id, left->field.serial, name->key, trace_ms(known_us));
}

void check_before_step(void) {
  for (unsigned i = 0; i < world.process_count; i++) {
    check_gate_in_time(world.processes[i]);
    check_queries_in_time(world.processes[i]);
  }
  FOR_EACH_REQUEST(request) {
    if (request->hold == NULL) continue;
    check_released_in_time(request);
    FOR_EACH_PART(part, request) {
      note_use(request, part);
      if (request->stage != STAGE_HOLDING) continue;
      check_renewed_in_time(request, part);
      check_token_is_stored(request, part);
    }
    if (request->stage != STAGE_HOLDING) continue;
    check_recovered_in_time(request);
    check_asked_in_time(request);
  }
  FOR_EACH_REQUEST(request) {
    if (request->stage == STAGE_WAITING) check_woken_in_time(request);
  }
  FOR_EACH_NAME(name) {
    for (size_t i = 0; i < name->live.count; i++)
      check_cleared_in_time(name, &name->live.claims[i]);
  }
}

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

/* Token counters stay. Redisson's fair queue has no TTL, so what a fault strands in it stays until
 * the name's next use. A semaphore stays for a month, and so do permits that have lapsed. */
static bool may_stay(const stored_key *key) {
  const char *name = key->name.bytes;
  if (strcmp(name, COUNTER_KEY) == 0 || starts_with(name, COUNTER_KEY NAME_ERA_SUFFIX) ||
      starts_with(name, "redisson_lock_token:"))
    return true;
  if (starts_with(name, "redisson_lock_")) return world.troubled_until_us != 0;
  if (key->expires_ms == NEVER_MS) return starts_with(name, "leasedog_count:");
  if (key->type == TYPE_STRING) {
    return starts_with(name, "leasedog_count:") ||
           (key->name.len < LABEL_BYTES && name_of_key(name)->family == FAMILY_PERMIT);
  }
  if (starts_with(name, NAME_PERMIT_HOLDERS)) return world.troubled_until_us != 0;
  return key->type == TYPE_ZSET && strstr(name, ":timeout") != NULL &&
         key->entries[key->count - 1].score < (double)database_now_ms();
}

void check_redis_is_clean(void) {
  keys_drop_expired();
  for (size_t i = 0; i < database.count; i++) {
    EXPECT(may_stay(database.keys[i]), "G7", "the key %s is left in Redis",
           database.keys[i]->name.bytes);
  }
}
