/* leasedog_diagnose(): looks at the gates, examines each primary in turn, sends itself a wake-up,
 * and then takes, renews and releases a test lock on each primary, just as a caller would. Of a
 * quorum it examines the servers that answered about their gates, and takes one test lock. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/unwind.h"
#include "inspect/canvass.h"
#include "inspect/findings.h"
#include "redis_scripts.h"
#include "runtime/orders.h"

enum { PING_COUNT = 5, MIN_MESSAGE_WAIT_US = 1000000, ROUND_TRIPS_PER_WAIT = 10 };
enum { RENEWAL_POLL_US = 1000, NAMES_TRIED_PER_PRIMARY = 32 };

typedef struct doctor {
  query asking;
  leasedog_engine *engine;
  leasedog_findings_fn *done;
  void *data;
  findings found;
  unsigned server_count; /* 0 unless it is a quorum */
  unsigned restart_count;

  size_t primary, ping_count;
  int64_t sent_us, round_trips_us[PING_COUNT], slowest_us;
  disk_settings disk;
  server_set unreachable;
  int64_t medians_us[QUORUM_MOST_SERVERS];

  buffer key, channel;
  uint64_t probe_serial;
  bool is_listening, is_subscribed, is_probing, is_probed, is_wait_over;
  int64_t wake_up_us; /* how long the message took; negative until it has come */
  char fleet_channel[INQUIRY_CHANNEL_BYTES]; /* a new one, so that today's rights are tested */
  bool hears_fleet;

  size_t primary_count, tried_name_count, passed_count;
  int64_t granted_us;
  buffer trial_key;
  leasedog_lock *trial;
  bool has_trial_failed;
} doctor;

static doctor *doctor_of(query *asking) { return CONTAINER_OF(asking, doctor, asking); }

static leasedog_outcome post(doctor *self, const query_type *stage) {
  self->asking.type = stage;
  return engine_post_query(self->engine, &self->asking);
}

static void ask_primary(doctor *self, store_operation operation, const buffer *key,
                        query_result_fn *on_result) {
  query_ask(&self->asking, operation, (bytes_view){key->bytes, key->len},
            &(store_terms){.primary = self->primary}, on_result, NULL);
}

static void conclude_if_ready(doctor *self) {
  bool has_heard_all = self->wake_up_us >= 0 && self->hears_fleet;
  if (!self->is_probed || (!has_heard_all && !self->is_wait_over)) return;
  judge_wake_up(&self->found, self->is_subscribed, self->wake_up_us);
  judge_fleet(&self->found, self->hears_fleet, engine_of(&self->asking)->prefix);
  query_succeed(&self->asking);
}

static void wait_for_channel(doctor *self) {
  int64_t wait_us = max_i64(MIN_MESSAGE_WAIT_US, ROUND_TRIPS_PER_WAIT * self->slowest_us);
  query_set_alarm(&self->asking, wait_us);
}

static void note_probe(doctor *self, const store_result *result) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  judge_probe(&self->found, result, now.tv_sec * US_PER_S + now.tv_nsec / 1000);
}

static void on_probed(query *asking, const store_result *result, void *context) {
  (void)context;
  doctor *self = doctor_of(asking);
  note_probe(self, result);
  if (result->code != STORE_OK) {
    query_succeed(asking);
    return;
  }
  self->is_probed = true;
  self->is_wait_over = !self->is_subscribed;
  wait_for_channel(self);
  conclude_if_ready(self);
}

/* Each server of a quorum confirms the subscription, and the one that is probed need not be the
 * first. So it is probed again at each, and the message is timed from the first probe. */
static void probe(doctor *self, bool may_repeat) {
  if (self->is_probing && !may_repeat) return;
  if (!self->is_probing) self->sent_us = leasedog_now_us();
  self->is_probing = true;
  store_terms terms = {self->probe_serial, .primary = (size_t)__builtin_ctz(~self->unreachable)};
  query_ask(&self->asking, OP_PROBE, (bytes_view){self->key.bytes, self->key.len}, &terms,
            on_probed, NULL);
}

static void on_alarm(query *asking) {
  doctor *self = doctor_of(asking);
  self->is_wait_over = self->is_probed;
  probe(self, false);
  conclude_if_ready(self);
}

static bool on_channel(query *asking, bytes_view channel, bool is_message) {
  doctor *self = doctor_of(asking);
  if (!self->is_listening) return false;
  if (views_are_equal(channel, view_of_string(self->fleet_channel))) {
    self->hears_fleet = true;
    conclude_if_ready(self);
    return true;
  }
  if (!views_are_equal(channel, (bytes_view){self->channel.bytes, self->channel.len})) return false;
  if (is_message && self->wake_up_us < 0) self->wake_up_us = leasedog_now_us() - self->sent_us;
  self->is_subscribed = true;
  probe(self, self->found.is_quorum && self->wake_up_us < 0);
  conclude_if_ready(self);
  return true;
}

static void set_listening(doctor *self, bool is_listening) {
  if (self->is_listening == is_listening) return;
  self->is_listening = is_listening;
  const store *redis = &self->asking.locks->store;
  store_channel channel = {{self->channel.bytes, self->channel.len},
                           {self->key.bytes, self->key.len}};
  store_channel fleet = {.name = view_of_string(self->fleet_channel)};
  (is_listening ? redis->subscribe : redis->unsubscribe)(redis->self, &channel);
  (is_listening ? redis->subscribe : redis->unsubscribe)(redis->self, &fleet);
}

static void on_finish(query *asking) { set_listening(doctor_of(asking), false); }

static void examine_primary(query *asking);

static int compare_times(const void *left, const void *right) {
  int64_t a = *(const int64_t *)left;
  int64_t b = *(const int64_t *)right;
  return (a > b) - (a < b);
}

/* A grant waits for the slowest of the fastest majority. */
static int64_t find_quorum_round_trip_us(doctor *self) {
  unsigned size = quorum_size_of(&self->asking);
  for (unsigned i = 0; i < size; i++) {
    if (has_server(self->unreachable, i)) self->medians_us[i] = self->slowest_us;
  }
  qsort(self->medians_us, size, sizeof *self->medians_us, compare_times);
  return self->medians_us[quorum_majority(size) - 1];
}

static void test_wake_up(doctor *self) {
  query *asking = &self->asking;
  self->primary_count = self->found.is_quorum ? 1 : query_primary_count(asking);
  judge_round_trip(&self->found,
                   self->found.is_quorum ? find_quorum_round_trip_us(self) : self->slowest_us,
                   locks_connection_setting_us(asking->locks, POLICY_LEASE, 0));
  self->probe_serial = ++asking->locks->serial;
  store_topic topic = {TOPIC_PROBE, .key = {self->key.bytes, self->key.len},
                       .serial = self->probe_serial};
  asking->locks->store.name_channel(asking->locks->store.self, &topic, &self->channel);
  engine_core *core = self->engine->core;
  inquirer_channel(self->fleet_channel, &core->inquiries,
                   &(inquirer){core->id, ++core->inquiries.serial});
  if (self->channel.failed) query_fail_out_of_memory(asking);
  wait_for_channel(self);
  if (!asking->is_finished) set_listening(self, true);
}

static void examine_next(doctor *self) {
  self->found.node[0] = '\0';
  self->primary++;
  examine_primary(&self->asking);
}

static void on_server_probed(query *asking, const store_result *result, void *context) {
  (void)context;
  note_probe(doctor_of(asking), result);
  examine_next(doctor_of(asking));
}

static void on_info(query *asking, const store_result *result, void *context) {
  (void)context;
  doctor *self = doctor_of(asking);
  replica_report replicas;
  redis_client_report_replicas(self->engine->core->redis, &replicas);
  judge_replica_report(&self->found, &replicas);
  judge_server(&self->found, result, &self->disk, query_primary_count(asking) > 1);
  if (!self->found.is_quorum) return examine_next(self);
  /* Each server has a clock and rights of its own. */
  ask_primary(self, OP_PROBE, &self->key, on_server_probed);
}

static void ping(doctor *self);

static void on_pong(query *asking, const store_result *result, void *context) {
  (void)result, (void)context;
  doctor *self = doctor_of(asking);
  self->round_trips_us[self->ping_count++] = leasedog_now_us() - self->sent_us;
  if (self->ping_count < PING_COUNT) {
    ping(self);
    return;
  }
  qsort(self->round_trips_us, PING_COUNT, sizeof *self->round_trips_us, compare_times);
  self->slowest_us = max_i64(self->slowest_us, self->round_trips_us[PING_COUNT / 2]);
  if (self->found.is_quorum) self->medians_us[self->primary] = self->round_trips_us[PING_COUNT / 2];
  ask_primary(self, OP_DESCRIBE, &self->key, on_info);
}

static void ping(doctor *self) {
  self->sent_us = leasedog_now_us();
  ask_primary(self, OP_PING, &self->key, on_pong);
}

static void on_disk_settings(query *asking, const store_result *result, void *context) {
  (void)context;
  doctor *self = doctor_of(asking);
  if (result->code != STORE_OK) return query_fail(asking, result);
  self->disk = *result->settings;
  self->ping_count = 0;
  ping(self);
}

static void examine_primary(query *asking) {
  doctor *self = doctor_of(asking);
  while (self->primary < quorum_size_of(asking) && has_server(self->unreachable, self->primary))
    self->primary++;
  if (self->primary > 0 && self->primary >= query_primary_count(asking)) return test_wake_up(self);
  if (self->found.is_quorum) {
    snprintf(self->found.node, sizeof self->found.node,
             "%s: ", standing_in(asking, (unsigned)self->primary).name);
  }
  ask_primary(self, OP_READ_SETTINGS, &self->key, on_disk_settings);
}

static void free_doctor(void *argument) {
  doctor *self = argument;
  buffer_destroy(&self->key);
  buffer_destroy(&self->channel);
  buffer_destroy(&self->trial_key);
  free(self);
}

/* ---- The test locks. Their steps alternate between the loop side and where callbacks run. ---- */

static void report(doctor *self, leasedog_outcome outcome, const char *detail) {
  leasedog_finding shown[CHECK_COUNT];
  if (!self->has_trial_failed) judge_trials(&self->found, self->passed_count, self->primary_count);
  size_t count = outcome == LEASEDOG_OK ? findings_show(&self->found, shown) : 0;
  ON_ANY_EXIT(free_doctor, self);
  self->done(outcome, detail, shown, count, self->data);
}

static void note_failure(doctor *self, const char *step, leasedog_outcome outcome,
                         const char *detail) {
  if (!self->has_trial_failed) judge_failed_trial(&self->found, step, outcome, detail);
  self->has_trial_failed = true;
}

/* The query has ended, and its renewal or the loss of the test lock has been seen. */
static void release_trial(query *asking) {
  doctor *self = doctor_of(asking);
  if (asking->outcome != LEASEDOG_OK) note_failure(self, "renew", asking->outcome, asking->detail);
  leasedog_release(self->trial);
}

static void check_renewal(query *asking) {
  doctor *self = doctor_of(asking);
  hold *held = hold_of(self->trial);
  if (held->reason == LEASEDOG_REASON_UNREACHABLE) {
    query_finish(asking, LEASEDOG_UNAVAILABLE, "%s", asking->locks->last_failure);
  } else if (held->reason != LEASEDOG_REASON_NONE) {
    query_finish(asking, LEASEDOG_LOST, "%s", leasedog_reason_text(held->reason));
  } else if (held->confirmed_us > self->granted_us) {
    query_succeed(asking);
  } else {
    locks_renew_now(asking->locks, held); /* at each look, since a restore may take its place */
    query_set_alarm(asking, RENEWAL_POLL_US);
  }
}

static void hasten_renewal(query *asking) {
  doctor *self = doctor_of(asking);
  self->granted_us = hold_of(self->trial)->confirmed_us;
  check_renewal(asking);
}

static void start_next_trial(doctor *self);

static void on_trial_event(const leasedog_event *event) {
  static const query_type renewal = {
      .start = hasten_renewal, .deliver = release_trial, .on_alarm = check_renewal};
  doctor *self = event->data;
  if (event->type == LEASEDOG_EVENT_ACQUIRED) {
    leasedog_outcome outcome = post(self, &renewal);
    if (outcome == LEASEDOG_OK) return;
    note_failure(self, "renew", outcome, leasedog_last_error());
    leasedog_release(event->lock);
  } else if (event->type == LEASEDOG_EVENT_REFUSED) {
    note_failure(self, "take", event->outcome, event->detail);
    leasedog_release(event->lock);
  } else if (event->type == LEASEDOG_EVENT_RELEASED) {
    if (event->outcome != LEASEDOG_OK) note_failure(self, "release", event->outcome, event->detail);
    self->passed_count++;
    self->primary++;
    start_next_trial(self);
  }
}

static void take_trial(query *asking) {
  doctor *self = doctor_of(asking);
  leasedog_engine *engine = engine_of(asking);
  if (asking->outcome != LEASEDOG_OK || self->primary == self->primary_count) {
    report(self, asking->outcome, asking->detail);
  } else {
    hold_order order = {.prefix = engine->prefix,
                        .name = {self->trial_key.bytes + engine->prefix.len,
                                 self->trial_key.len - engine->prefix.len},
                        .kind = LEASEDOG_KIND_EXCLUSIVE,
                        .now_us = leasedog_now_us(),
                        .lease_ms = LEASEDOG_WATCHDOG};
    leasedog_options options = {.on_event = on_trial_event, .data = self};
    leasedog_outcome outcome = order_place(engine, &order, &options, &self->trial);
    if (outcome != LEASEDOG_OK) report(self, outcome, leasedog_last_error());
  }
}

static void try_another_name(query *asking);

static void on_name_tried(query *asking, const store_result *result, void *context) {
  (void)context;
  if (result->code == STORE_GONE) {
    try_another_name(asking);
  } else {
    query_succeed(asking);
  }
}

/* Finds a name that the next primary serves. Some serve none: they have no slots, or the prefix has
 * a tag that leads elsewhere. The name is among the reserved ones, which every user may touch. */
static void try_another_name(query *asking) {
  doctor *self = doctor_of(asking);
  if (self->tried_name_count++ == NAMES_TRIED_PER_PRIMARY * self->primary_count) {
    self->tried_name_count = 1;
    self->primary++;
  }
  buffer *key = &self->trial_key;
  buffer_clear(key);
  buffer_append(key, self->key.bytes, self->key.len);
  buffer_printf(key, ":doctor:{%zu}:%" PRIx64 ":%" PRIx64, self->tried_name_count,
                engine_of(asking)->core->id, (uint64_t)leasedog_now_us());
  if (key->failed) {
    query_fail_out_of_memory(asking);
  } else if (self->primary == self->primary_count || self->primary_count == 1) {
    query_succeed(asking);
  } else {
    ask_primary(self, OP_LOCATE, key, on_name_tried);
  }
}

static void start_next_trial(doctor *self) {
  static const query_type naming = {.start = try_another_name, .deliver = take_trial};
  self->tried_name_count = 0;
  if (self->has_trial_failed || self->found.is_gate_shut) self->primary = self->primary_count;
  /* Also after the last, so that a trial which the engine's close cut short ends as CLOSED. */
  leasedog_outcome outcome = post(self, &naming);
  if (outcome != LEASEDOG_OK) report(self, outcome, leasedog_last_error());
}

static void look_at_gates(doctor *self);

/* The gates then show which server has gone, and whether a majority is left. */
static void start_over(doctor *self) {
  buffer_destroy(&self->channel);
  *self = (doctor){.engine = self->engine,
                   .done = self->done,
                   .data = self->data,
                   .found.is_quorum = true,
                   .server_count = self->server_count,
                   .restart_count = self->restart_count + 1,
                   .key = self->key,
                   .wake_up_us = -1};
  look_at_gates(self);
}

static void start_trials(query *asking) {
  doctor *self = doctor_of(asking);
  self->primary = 0;
  if (asking->outcome == LEASEDOG_OK) {
    start_next_trial(self);
  } else if (asking->outcome == LEASEDOG_UNAVAILABLE &&
             self->restart_count < self->server_count / 2) {
    start_over(self);
  } else {
    report(self, asking->outcome, asking->detail);
  }
}

static void on_gates(leasedog_outcome outcome, const char *detail, const leasedog_gate *doors,
                     size_t count, void *data) {
  static const query_type type = {.start = examine_primary,
                                  .deliver = start_trials,
                                  .on_finish = on_finish,
                                  .on_alarm = on_alarm,
                                  .on_channel = on_channel};
  doctor *self = data;
  if (outcome != LEASEDOG_OK) return report(self, outcome, detail);
  for (size_t i = 0; self->found.is_quorum && i < count; i++)
    self->unreachable |= (strcmp(doors[i].state, "unreachable") == 0) << i;
  judge_gates(&self->found, doors, count);
  outcome = post(self, &type);
  if (outcome != LEASEDOG_OK) report(self, outcome, leasedog_last_error());
}

static void look_at_store(query *asking) {
  doctor *self = doctor_of(asking);
  self->server_count = quorum_size_of(asking);
  self->found.is_quorum = self->server_count != 0;
  query_succeed(asking);
}

static void look_at_gates(doctor *self) {
  leasedog_outcome outcome = leasedog_inspect_gates(self->engine, NULL, 0, on_gates, self);
  if (outcome != LEASEDOG_OK) report(self, outcome, leasedog_last_error());
}

static void ask_for_gates(query *asking) {
  doctor *self = doctor_of(asking);
  if (asking->outcome != LEASEDOG_OK) return report(self, asking->outcome, asking->detail);
  look_at_gates(self);
}

leasedog_outcome leasedog_diagnose(leasedog_engine *engine, leasedog_findings_fn *done,
                                   void *data) {
  static const query_type type = {.start = look_at_store, .deliver = ask_for_gates};
  if (done == NULL) return fail(LEASEDOG_INVALID, "a diagnosis needs a callback");
  doctor *self = malloc(sizeof *self);
  if (self == NULL) return fail_out_of_memory();
  *self = (doctor){.engine = engine, .done = done, .data = data, .wake_up_us = -1};
  /* The key is one that every user of locks may touch. */
  buffer_append(&self->key, engine->prefix.bytes, engine->prefix.len);
  buffer_append_string(&self->key, NAME_TOKEN_COUNTER);
  leasedog_outcome outcome = self->key.failed ? fail_out_of_memory() : post(self, &type);
  if (outcome != LEASEDOG_OK) free_doctor(self);
  return outcome;
}
