#include <inttypes.h>

#include "checks.h"
#include "claims.h"
#include "fake_redis/keyspace.h"

/* With the drift over the longest lease, by which a sleep overruns and a lost field is kept. */
#define LEEWAY_US (SETTLE_US + world.lease_ms * 40)
/* After a release, the next local waiter stands back for others at most this long. */
#define STAND_BACK_US (102 * US_PER_MS)

static void check_renewed_in_time(const sim_request *request) {
  const sim_process *process = request->process;
  int64_t settled_us = max_i64(request->granted_us, process->policy_changed_us) + SETTLE_US;
  if (!has_watchdog(request) || process->has_had_limits || true_now_us < settled_us) return;
  if (process_calm_us(process) >= request->started_us) return;
  int64_t lease_ms = process_lease_ms(process, request->name);
  EXPECT(request->hold->lease_ms == lease_ms, "G2", "%s keeps the old policy's lease",
         request->label);
  double due_ms = (double)lease_ms * (0.99 - process->policy.renew_ratio) - 2;
  double left_ms = (double)(request->deadline_us - process_clock_us(process)) / US_PER_MS;
  EXPECT(left_ms > due_ms - 2, "G2", "%s has only %.1f ms left, and was due for renewal at %.1f",
         request->label, left_ms, due_ms);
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

/* When its process has had every chance to know that the name is free. */
static int64_t knows_it_is_free_us(const sim_request *request) {
  const sim_process *process = request->process;
  const sim_name *name = request->name;
  int64_t free_us =
      max_i64(max_i64(name->taken_until_us, claims_end_us(name)), request->started_us);
  int64_t unheard_us = max_i64(min_i64(process->deaf_until_us, free_us), name->silent_change_us);
  return max_i64(max_i64(free_us, unheard_us + process->longest_retry_us),
                 process_calm_us(process) + process->longest_backoff_us);
}

static void check_woken_in_time(const sim_request *request) {
  if (request->order.kind == KIND_WATCH_HOLDER && request->order.parameter == 0) return;
  int64_t known_us = knows_it_is_free_us(request);
  EXPECT(true_now_us - STAND_BACK_US - LEEWAY_US < known_us, "G9",
         "%s still waits, though it could have had %s at %.3f", request->label, request->name->key,
         trace_ms(known_us));
}

static void note_wanted(sim_request *request) {
  field_id field = {request->process->locks.engine_id, request->hold->serial};
  claim *wanted = claim_find(&request->name->live, field);
  if (wanted != NULL) wanted->wanted_us = true_now_us;
}

/* A field that nobody stands behind goes at once, unless a fault hides it or stops its release. */
static void check_cleared_in_time(const sim_name *name, const claim *left) {
  if (left->field.engine_id == 0 || left->writer->answered_us == 0) return;
  int64_t known_us = max_i64(left->wanted_us, left->writer->answered_us);
  const sim_process *process = left->writer->connection->process;
  if (process_calm_us(process) > known_us) return;
  known_us = max_i64(known_us, process_calm_us(process) + process->longest_backoff_us);
  EXPECT(min_i64(true_now_us, left->ends_us) < known_us + LEEWAY_US, "G7",
         "P%" PRIu64 " has kept the field %" PRIx64 " on %s since %.3f, though nobody holds it",
         left->field.engine_id, left->field.serial, name->key, trace_ms(known_us));
}

void check_before_step(void) {
  FOR_EACH_REQUEST(request) {
    check_released_in_time(request);
    if (request->stage == STAGE_OVER) continue;
    note_wanted(request);
    if (request->stage != STAGE_HOLDING) continue;
    request->name->taken_until_us = true_now_us;
    check_renewed_in_time(request);
    check_recovered_in_time(request);
  }
  FOR_EACH_REQUEST(request) {
    if (request->stage == STAGE_WAITING) check_woken_in_time(request);
  }
  for (const sim_name *name = world.names; name < world.names + world.name_count; name++) {
    for (size_t i = 0; i < name->live.count; i++)
      check_cleared_in_time(name, &name->live.claims[i]);
  }
}

static bool is_permanent(const stored_key *key) {
  const char *name = key->name.bytes;
  return strcmp(name, COUNTER_KEY) == 0 || strstr(name, "redisson_lock_token:") == name;
}

void check_redis_is_clean(void) {
  keys_drop_expired();
  for (size_t i = 0; i < database.count; i++) {
    EXPECT(is_permanent(database.keys[i]), "G7", "the key %s is left in Redis",
           database.keys[i]->name.bytes);
  }
}
