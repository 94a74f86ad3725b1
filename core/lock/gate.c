#include "lock/gate.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/duration.h"
#include "base/error.h"
#include "base/reserve.h"
#include "lock/lifecycle.h"

/* Holders must check more often than a shut gate's shortest wait, which is 1.5 s. */
#define OPEN_CHECK_US US_PER_S
#define SHUT_CHECK_US (250 * US_PER_MS)
#define OFF_CHECK_US (60 * US_PER_S)
#define TRUST_REVIEW_US (2 * US_PER_S)
#define JAVA_MEMORY_US (24 * 3600 * US_PER_S)

typedef struct era_check {
  store_request base;
  gate *door;
  bool is_thorough, is_last;
} era_check;

/* ---- When to check ---- */

static void set_gate_due(gate *door, int64_t due_us) {
  door->due_us = due_us;
  door->locks->gates.due_us = min_i64(door->locks->gates.due_us, due_us);
}

void gate_hurry(gate *door) {
  if (door->site.primary == NULL || door->state == GATE_OFF) return;
  door->is_hurried = true;
  if (door->check == NULL) set_gate_due(door, door->locks->now_us);
}

static void hurry_all(locks *all) {
  LIST_FOR_EACH(entry, &all->gates.all) gate_hurry(GATE_OF(entry));
}

void gate_force_open(gate *door) {
  door->era_to_open = door->era_id;
  gate_hurry(door);
}

/* ---- What this engine tells the roster ---- */

void gates_count_lease(locks *all, uint32_t lease_ms, int change) {
  gates *shared = &all->gates;
  int lease_class = LEASE_BITS - 1 - __builtin_clz(lease_ms | 1);
  shared->lease_counts[lease_class] += (uint32_t)change;
  uint32_t *longest_ms = &shared->longest_leases_ms[lease_class];
  if (shared->lease_counts[lease_class] == 0) *longest_ms = 0;
  if (change < 0) return;
  if (lease_ms > *longest_ms) *longest_ms = lease_ms;
  if (lease_ms > shared->recent_lease_ms) shared->recent_lease_ms = lease_ms;
  if (lease_ms <= shared->trust_ms) return;
  shared->trust_ms = lease_ms;
  hurry_all(all);
}

void gates_expect_lease(locks *all, uint32_t lease_ms) {
  if (lease_ms > all->gates.recent_lease_ms) all->gates.recent_lease_ms = lease_ms;
  if (lease_ms > all->gates.trust_ms) all->gates.trust_ms = lease_ms;
}

static void review_trust(locks *all) {
  gates *shared = &all->gates;
  if (all->now_us - shared->reviewed_us < TRUST_REVIEW_US) return;
  int64_t trust_ms = shared->recent_lease_ms;
  if (shared->old_leases_end_us > all->now_us) trust_ms = shared->trust_ms;
  for (int i = 0; i < LEASE_BITS; i++) trust_ms = max_i64(trust_ms, shared->longest_leases_ms[i]);
  shared->trust_ms = (uint32_t)trust_ms;
  shared->recent_lease_ms = 0;
  shared->reviewed_us = all->now_us;
}

void gates_note_java(locks *all) {
  bool is_news = all->gates.java_until_us <= all->now_us;
  all->gates.java_until_us = all->now_us + JAVA_MEMORY_US;
  if (is_news) hurry_all(all);
}

void gates_note_restored(locks *all) {
  if (--all->gates.forgotten_count == 0) hurry_all(all);
}

bool gates_is_witness(const locks *all) {
  LIST_FOR_EACH(entry, &all->gates.all) {
    if (GATE_OF(entry)->remembers_holders) return true;
  }
  return all->stats.held_count > 0;
}

/* An era that has moved to another primary is off only until the gate has followed it. */
static bool keeps_era(const gate *door) {
  return door->era_id != 0 && (door->state != GATE_OFF || door->check_code == STORE_INVALID);
}

bool gates_may_restore(const locks *all) {
  LIST_FOR_EACH(entry, &all->gates.all) {
    if (keeps_era(GATE_OF(entry))) return true;
  }
  return false;
}

static void describe(const store_request *base, store_terms *terms) {
  const era_check *check = CONTAINER_OF(base, era_check, base);
  const gate *door = check->door;
  const locks *all = door->locks;
  terms->check = (era_terms){
      .site = &door->site,
      .is_thorough = check->is_thorough,
      .is_last = check->is_last,
      .is_holding = door->has_holders,
      .is_restoring = all->gates.forgotten_count > 0,
      .trust_ms = all->is_closing && all->stats.held_count == 0 ? 0 : all->gates.trust_ms,
      .java_left_ms = max_i64(all->gates.java_until_us - all->now_us, 0) / US_PER_MS,
      .era_id = door->era_id,
      .era_to_open = door->era_to_open,
      .joined_version = door->joined_version,
      .memory_version = door->memory_version,
      .memory = {door->memory.bytes, check->is_thorough ? door->memory.len : 0}};
}

/* ---- What the holds do about it ---- */

static bool is_behind(const gate *door, const hold *lock) {
  return key_filter_passes(&door->site.keys, hold_key(lock));
}

static bool has_holders(const gate *door) {
  const schedule *holds = &door->locks->schedule;
  for (size_t i = 0; i < holds->count; i++) {
    if (is_holding(holds->entries[i].hold) && is_behind(door, holds->entries[i].hold)) return true;
  }
  return false;
}

static int64_t forget_hold(void *context, hold *lock) {
  gate *door = context;
  /* No gate waits for a re-entry, so from now on only a holder can vouch for its field. */
  if (is_reentering(lock) && is_behind(door, lock)) lock->terms->shared_until_us = 0;
  if (!(is_holding(lock) || is_leaving(lock)) || !is_behind(door, lock)) return NEVER_US;
  lock->was_restored = false; /* a release may have to put it back, too */
  if (!is_holding(lock)) return NEVER_US;
  door->has_holders = true;
  holding_note_forgotten(door->locks, lock);
  return door->locks->now_us;
}

static int64_t check_hold(void *context, hold *lock) {
  const gate *door = context;
  bool is_idle = is_holding(lock) && lock->state != HOLD_RENEWING;
  return is_idle && is_behind(door, lock) ? door->locks->now_us : NEVER_US;
}

/* Waiters go in the order in which they came. */
static int64_t resume_hold(void *context, hold *lock) {
  const gate *door = context;
  bool is_kept_back = lock->state == HOLD_ASK_BACKOFF || (lock->needs_restore && !lock->request);
  return is_kept_back && is_behind(door, lock) ? lock->since_us : NEVER_US;
}

static void visit_holds(gate *door, int64_t (*revise)(void *context, hold *lock)) {
  schedule_hasten_all(&door->locks->schedule, revise, door);
}

void gate_confirm_all(gate *door) {
  locks *all = door->locks;
  all->gates.forgot_us = all->now_us;
  visit_holds(door, forget_hold);
  /* One may have been granted since we asked, and a quorum waits for every engine's word. */
  door->is_hurried |= all->stats.held_count > 0 || all->store.quorum_size != 0;
}

/* ---- Answers ---- */

static void tell(const gate *door, leasedog_notice_type type, const char *message) {
  door->locks->host.on_notice(door->locks->host.self, type, message);
}

/* One server of a quorum explains no failure. The store names those that do. */
static void note_cause(const gate *door, const char *cause) {
  if (door->locks->store.quorum_size == 0) requests_note_failure(door->locks, cause);
}

static void set_state(gate *door, gate_state state) {
  locks *all = door->locks;
  if (state == door->state) return;
  door->state = state;
  visit_holds(door, resume_hold);
  if (state == GATE_SHUT && !door->is_announced) {
    door->is_announced = true;
    tell(door, LEASEDOG_NOTICE_GATE_SHUT, door->cause);
  } else if (state >= GATE_OPEN && door->is_announced) {
    door->is_announced = false;
    char message[GATE_TEXT_BYTES];
    snprintf(message, sizeof message, "Redis at %s grants locks again", door->site.address);
    all->host.on_notice(all->host.self, LEASEDOG_NOTICE_GATE_OPEN, message);
  }
}

static gate_state describe_recovery(gate *door, const era_report *report) {
  const char *time_left = DURATION_TEXT((double)report->opens_in_ms);
  int len = snprintf(door->cause, sizeof door->cause,
                     "Redis at %s may have forgotten locks, and is recovering: it grants none for "
                     "%s%s more",
                     door->site.address, report->missing_count > 0 ? "up to " : "", time_left);
  if (report->missing_count > 0 && (size_t)len < sizeof door->cause) {
    snprintf(door->cause + len, sizeof door->cause - (size_t)len,
             ", until these holders have put theirs back: %s", door->missing);
  }
  if (report->unheard_server != NULL) {
    snprintf(door->cause, sizeof door->cause,
             "Redis at %s may have forgotten locks, and has no vote until %s is back",
             door->site.address, report->unheard_server);
  }
  if (report->misfit != NULL) snprintf(door->cause, sizeof door->cause, "%s", report->misfit);
  return report->is_brief ? GATE_SETTLING : GATE_SHUT;
}

static gate_state describe_eviction(gate *door, const era_report *report) {
  snprintf(door->cause, sizeof door->cause,
           "Redis at %s is evicting keys, and may evict a lock; give it more memory, set "
           "maxmemory-policy to noeviction, or put eviction=accept in the URL if the locks only "
           "save work",
           door->site.address);
  return report->keeps_evicting ? GATE_SHUT : GATE_SETTLING;
}

static void remember(gate *door, const era_news *news) {
  locks *all = door->locks;
  door->remembers_holders = news->fleet_size > 0;
  all->gates.java_until_us = max_i64(
      all->gates.java_until_us,
      news->java_left_ms > 0
          ? all->now_us + min_i64(news->java_left_ms, JAVA_MEMORY_US / US_PER_MS) * US_PER_MS
          : 0);
  if (news->memory.len == 0) return;
  buffer memory = {.is_vital = true};
  buffer_append(&memory, news->memory.bytes, news->memory.len);
  buffer_destroy(memory.failed ? &memory : &door->memory);
  if (memory.len == 0) return;
  door->memory = memory;
  door->memory_version = news->memory_version;
}

/* The answer to a check that is out may be older than the notice, and would replace it. */
void gate_hear(gate *door, const era_news *news) {
  bool needs_check = !door->is_dozing || door->state != GATE_OPEN || door->check != NULL ||
                     news->era_id != door->era_id;
  if (needs_check) return gate_hurry(door);
  read_clock(door->locks);
  if (news->memory_version >= door->memory_version) remember(door, news);
}

static void note_era(gate *door, const era_report *report) {
  locks *all = door->locks;
  bool has_forgotten =
      report->era_id != door->era_id && (door->era_id != 0 || report->opens_in_ms > 0);
  if (has_forgotten) {
    all->stats.recoveries += door->era_id != 0;
    char cause[GATE_TEXT_BYTES];
    snprintf(cause, sizeof cause, "Redis at %s has forgotten its locks", door->site.address);
    note_cause(door, cause);
    gate_confirm_all(door);
  } else if (report->evicted_count != door->evicted_count) {
    all->gates.evicted_us = all->now_us;
    visit_holds(door, check_hold);
  }
  door->era_id = report->era_id;
  door->evicted_count = report->evicted_count;
  door->may_evict = report->may_evict;
  door->joined_version = report->joined_version;
  door->missing_count = report->missing_count;
  printable(door->missing, sizeof door->missing, report->missing.bytes, report->missing.len);
  remember(door, &(era_news){report->era_id, report->memory_version, report->fleet_size,
                             report->java_left_ms, report->memory});
}

/* Returns the time until the next check. */
static int64_t on_report(gate *door, const era_report *report) {
  locks *all = door->locks;
  door->answered_us = all->now_us;
  note_era(door, report);
  int64_t quiet_in_ms = door->site.accepts_eviction ? 0 : report->quiet_in_ms;
  int64_t shut_us = min_i64(max_i64(report->opens_in_ms, quiet_in_ms), INT32_MAX) * US_PER_MS;
  door->opens_us = all->now_us + shut_us;
  door->is_evicting = quiet_in_ms > report->opens_in_ms;
  if (shut_us == 0) {
    set_state(door, GATE_OPEN);
    /* The holder of an evicted lock needs three more round trips to be sure of it. */
    return door->may_evict ? OPEN_CHECK_US / 2 : OPEN_CHECK_US;
  }
  gate_state state =
      door->is_evicting ? describe_eviction(door, report) : describe_recovery(door, report);
  note_cause(door, door->cause);
  all->gates.settles_us = state == GATE_SETTLING ? door->opens_us + SHUT_CHECK_US : 0;
  set_state(door, state);
  /* A large fleet takes turns, and leaves Redis time for those that are still reconnecting. */
  int64_t turn_us = min_i64(report->fleet_size, OPEN_CHECK_US / US_PER_MS) * US_PER_MS;
  return min_i64(shut_us, max_i64(SHUT_CHECK_US, turn_us));
}

static int64_t on_no_report(gate *door, const store_result *result) {
  bool is_passing = result->code == STORE_UNAVAILABLE;
  if (is_passing && door->state != GATE_UNKNOWN && door->state != GATE_FAILING)
    return SHUT_CHECK_US;
  bool is_news = door->state != GATE_OFF;
  snprintf(door->cause, sizeof door->cause, "%s", result->text);
  if (is_passing) {
    door->state = GATE_FAILING;
    return SHUT_CHECK_US;
  }
  if (is_news && result->code == STORE_TAKEN) tell(door, LEASEDOG_NOTICE_WARNING, door->cause);
  set_state(door, GATE_OFF);
  return result->code == STORE_INVALID ? OPEN_CHECK_US : OFF_CHECK_US;
}

static era_check *send_check(gate *door, bool is_thorough, bool is_last);

static void on_checked(store_request *base, const store_result *result) {
  era_check *check = CONTAINER_OF(base, era_check, base);
  gate *door = check->door;
  locks *all = door->locks;
  bool is_awaited = door->check == check;
  bool was_thorough = check->is_thorough;
  all->unanswered_count -= check->is_last;
  if (check->is_last && !was_thorough && result->code == STORE_GONE && door->site.primary != NULL)
    send_check(door, true, true);
  reserve_free(check);
  if (!is_awaited) return;
  read_clock(all);
  door->check = NULL;
  door->check_code = result->code;
  if (result->code != STORE_GONE) door->checked_us = all->now_us;
  int64_t pause_us = 0;
  if (result->code == STORE_GONE) {
    door->is_doubted = true;
    if (door->state != GATE_OFF) door->state = GATE_UNKNOWN;
  } else if (result->code == STORE_OK) {
    door->is_doubted &= !was_thorough;
    pause_us = on_report(door, result->era);
  } else {
    pause_us = on_no_report(door, result);
  }
  bool is_hurried = door->is_hurried && result->code == STORE_OK;
  bool is_at_rest = result->code == STORE_OK ? door->state == GATE_OPEN : pause_us == OFF_CHECK_US;
  int64_t due_us = door->is_dozing && is_at_rest ? NEVER_US : all->now_us + pause_us;
  set_gate_due(door, is_hurried ? all->now_us : due_us);
}

/* ---- Asking ---- */

/* NULL if memory ran out. */
static era_check *send_check(gate *door, bool is_thorough, bool is_last) {
  locks *all = door->locks;
  era_check *check = reserve_allocate(RESERVE_LINK, sizeof *check);
  if (check == NULL) return NULL;
  review_trust(all);
  if (is_thorough) door->has_holders = has_holders(door);
  *check = (era_check){
      .base = {.operation = OP_CHECK_ERA,
               .kind = KIND_QUESTION,
               .key = door->key,
               .key_len = strlen(door->key),
               .timeout_us = locks_connection_setting_us(all, POLICY_COMMAND_TIMEOUT, 0),
               .describe = describe,
               .done = on_checked},
      .door = door,
      .is_thorough = is_thorough,
      .is_last = is_last};
  all->unanswered_count += is_last; /* a close waits for no other check */
  all->store.submit(all->store.self, &check->base);
  return check;
}

/* An earlier check that is still out no longer counts. Its connection may have fallen silent, and
 * then this one takes another. */
void gate_check_now(gate *door) {
  const locks *all = door->locks;
  door->is_hurried = false;
  door->check = send_check(door, door->is_doubted || door->state == GATE_OFF, false);
  int64_t pause_us = SHUT_CHECK_US;
  /* Restores wait for the answer while their leases run, so a lost one is soon asked for again. */
  int64_t least_us =
      door->state == GATE_UNKNOWN && all->stats.held_count > 0 ? SHUT_CHECK_US : OPEN_CHECK_US;
  if (door->check != NULL)
    pause_us = max_i64(door->check->base.timeout_us, least_us) + 4 * all->round_trip_us;
  set_gate_due(door, all->now_us + pause_us);
}

static void doubt(gate *door) {
  read_clock(door->locks);
  door->state = GATE_UNKNOWN;
  door->is_doubted = true;
  gate_check_now(door);
}

void gate_doubt(gate *door, int64_t sent_us) {
  bool is_outdated =
      sent_us < door->answered_us || (door->state == GATE_UNKNOWN && door->check != NULL);
  if (!is_outdated) doubt(door);
}

void gate_wake(gate *door, const gate_site *site) {
  door->site = *site;
  door->is_dozing = false;
  if (site->obstacle == NULL) return doubt(door);
  snprintf(door->cause, sizeof door->cause, "%s", site->obstacle);
  set_state(door, GATE_OFF);
}

void gate_rest(gate *door) {
  door->site.primary = NULL;
  door->state = door->state == GATE_OFF ? GATE_OFF : GATE_UNKNOWN;
  door->check = NULL;
  door->due_us = NEVER_US;
}

bool gates_may_doze(const locks *all) {
  LIST_FOR_EACH(entry, &all->gates.all) {
    const gate *door = GATE_OF(entry);
    if (door->site.primary == NULL || door->state == GATE_OFF) continue;
    bool may_be_listed = door->joined_version != 0 || all->gates.trust_ms != 0;
    if (door->state != GATE_OPEN || may_be_listed || door->is_hurried) return false;
  }
  return all->schedule.count == 0 && list_is_empty(&all->queries) && !all->is_closing;
}

void gate_doze(gate *door) {
  door->is_dozing = true;
  if (door->check == NULL) door->due_us = NEVER_US;
}

void gate_rouse(gate *door) {
  door->is_dozing = false;
  if (door->state != GATE_OFF) return doubt(door);
  if (door->site.obstacle == NULL && door->check == NULL)
    set_gate_due(door, door->checked_us + OFF_CHECK_US);
}

bool gate_is_decided(gate *door) {
  if (door->state == GATE_UNKNOWN && door->check == NULL) doubt(door);
  return door->state != GATE_UNKNOWN;
}

bool gate_refuses(const gate *door, const store_request *request, store_result *refusal) {
  gate_state state = door != NULL ? door->state : GATE_UNKNOWN;
  bool is_acquire = request->operation == OP_ACQUIRE && request->kind != KIND_WATCH_LATCH;
  bool is_restore = request->operation == OP_RESTORE;
  if (state >= GATE_OPEN || !(is_acquire || (is_restore && state <= GATE_FAILING))) return false;
  const char *cause = state == GATE_UNKNOWN ? "Redis may have forgotten its locks" : door->cause;
  *refusal = (store_result){.code = state == GATE_FAILING ? STORE_UNAVAILABLE : STORE_SHUT,
                            .text = cause,
                            .text_len = strlen(cause),
                            .is_briefly_shut = state != GATE_SHUT};
  return true;
}

gate *gate_find(locks *all, const char *era_key) { return gate_find_on(all, era_key, 0); }

gate *gate_find_on(locks *all, const char *era_key, unsigned server) {
  LIST_FOR_EACH(entry, &all->gates.all) {
    gate *known = GATE_OF(entry);
    if (known->server == server && strcmp(known->key, era_key) == 0) return known;
  }
  size_t key_bytes = strlen(era_key) + 1;
  gate *door = reserve_allocate(RESERVE_LINK, sizeof *door + key_bytes);
  if (door == NULL) return NULL;
  *door = (gate){.locks = all, .server = server, .due_us = NEVER_US};
  memcpy(door->key, era_key, key_bytes);
  list_append(&all->gates.all, &door->link);
  return door;
}

/* ---- The engine's side ---- */

/* A recovery would otherwise wait for an engine that has gone. */
static void leave_roster(gate *door) {
  bool may_be_listed = door->joined_version != 0 || door->locks->gates.trust_ms != 0;
  if (may_be_listed && door->site.primary != NULL && keeps_era(door))
    send_check(door, door->is_doubted, true);
  door->joined_version = 0;
}

void gates_run_due(locks *all) {
  gates *shared = &all->gates;
  if (all->is_closing && all->stats.held_count == 0) {
    LIST_FOR_EACH(entry, &shared->all) leave_roster(GATE_OF(entry));
    shared->trust_ms = shared->recent_lease_ms = 0;
  }
  if (shared->due_us > all->now_us) return;
  shared->due_us = NEVER_US;
  LIST_FOR_EACH(entry, &shared->all) {
    gate *door = GATE_OF(entry);
    if (door->due_us <= all->now_us) gate_check_now(door);
    shared->due_us = min_i64(shared->due_us, door->due_us);
  }
}

void gates_destroy(locks *all) {
  for (list_node *first; (first = list_shift(&all->gates.all)) != NULL;) {
    buffer_destroy(&GATE_OF(first)->memory);
    reserve_free(GATE_OF(first));
  }
}
