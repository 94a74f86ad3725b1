/* leasedog_diagnose(): examines each primary in turn, then sends itself a wake-up. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "inspect/findings.h"
#include "lock/wire.h"
#include "redis/reply.h"
#include "redis_scripts.h"
#include "runtime/query.h"

enum { PING_COUNT = 5, MIN_MESSAGE_WAIT_US = 1000000, ROUND_TRIPS_PER_WAIT = 10 };

typedef struct doctor {
  query asking;
  leasedog_findings_fn *done;
  void *data;
  findings found;

  size_t primary, ping_count;
  int64_t sent_us, round_trips_us[PING_COUNT], slowest_us;
  char appendfsync[16];

  buffer key, channel;
  bool is_listening, is_subscribed, is_probing, is_probed, is_wait_over;
  int64_t wake_up_us; /* how long the message took; negative until it has come */
} doctor;

static doctor *doctor_of(query *asking) { return CONTAINER_OF(asking, doctor, asking); }

static void conclude_if_ready(doctor *self) {
  if (!self->is_probed || (self->wake_up_us < 0 && !self->is_wait_over)) return;
  judge_wake_up(&self->found, self->is_subscribed, self->wake_up_us);
  query_succeed(&self->asking);
}

static void wait_for_channel(doctor *self) {
  int64_t wait_us = max_i64(MIN_MESSAGE_WAIT_US, ROUND_TRIPS_PER_WAIT * self->slowest_us);
  query_set_alarm(&self->asking, leasedog_now_us() + wait_us);
}

static void on_probed(query *asking, const store_result *result, void *context) {
  (void)context;
  doctor *self = doctor_of(asking);
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  judge_probe(&self->found, result, now.tv_sec * US_PER_S + now.tv_nsec / 1000);
  if (result->code != STORE_OK) {
    query_succeed(asking);
    return;
  }
  self->is_probed = true;
  self->is_wait_over = !self->is_subscribed;
  wait_for_channel(self);
  conclude_if_ready(self);
}

static void probe(doctor *self) {
  if (self->is_probing) return;
  self->is_probing = true;
  bytes_view key = {self->key.bytes, self->key.len};
  row content = {0};
  ROW_KEY(&content, key);
  ROW_ARGUMENT(&content, {self->channel.bytes, self->channel.len});
  self->sent_us = leasedog_now_us();
  query_run_script(&self->asking, &script_diagnose, key, &content, on_probed, NULL);
}

static void on_alarm(query *asking) {
  doctor *self = doctor_of(asking);
  self->is_wait_over = self->is_probed;
  probe(self);
  conclude_if_ready(self);
}

static bool on_channel(query *asking, bytes_view channel, bool is_message) {
  doctor *self = doctor_of(asking);
  if (!self->is_listening || channel.len != self->channel.len) return false;
  if (memcmp(channel.bytes, self->channel.bytes, channel.len) != 0) return false;
  if (is_message && self->wake_up_us < 0) self->wake_up_us = leasedog_now_us() - self->sent_us;
  self->is_subscribed = true;
  probe(self);
  conclude_if_ready(self);
  return true;
}

static void set_listening(doctor *self, bool is_listening) {
  if (self->is_listening == is_listening) return;
  self->is_listening = is_listening;
  store redis = redis_client_store(self->asking.engine->redis);
  store_channel channel = {self->channel.bytes, self->channel.len, self->key.bytes, self->key.len};
  (is_listening ? redis.subscribe : redis.unsubscribe)(redis.self, &channel);
}

static void on_finish(query *asking) { set_listening(doctor_of(asking), false); }

static void examine_primary(query *asking);

static void on_info(query *asking, const redisReply *reply, void *context) {
  (void)context;
  doctor *self = doctor_of(asking);
  size_t primary_count = redis_client_primary_count(asking->engine->redis);
  judge_server(&self->found, reply, self->appendfsync, primary_count > 1);
  if (++self->primary < primary_count) {
    examine_primary(asking);
    return;
  }
  judge_round_trip(&self->found, self->slowest_us,
                   connection_setting_us(asking->engine, POLICY_LEASE, 0));
  wait_for_channel(self);
  set_listening(self, true);
}

static int compare_times(const void *left, const void *right) {
  int64_t a = *(const int64_t *)left;
  int64_t b = *(const int64_t *)right;
  return (a > b) - (a < b);
}

static void ping(doctor *self);

static void on_pong(query *asking, const redisReply *reply, void *context) {
  (void)reply, (void)context;
  doctor *self = doctor_of(asking);
  self->round_trips_us[self->ping_count++] = leasedog_now_us() - self->sent_us;
  if (self->ping_count < PING_COUNT) {
    ping(self);
    return;
  }
  qsort(self->round_trips_us, PING_COUNT, sizeof *self->round_trips_us, compare_times);
  self->slowest_us = max_i64(self->slowest_us, self->round_trips_us[PING_COUNT / 2]);
  query_run_command(asking, self->primary, VIEWS(VIEW_OF("INFO")), on_info, NULL);
}

static void ping(doctor *self) {
  self->sent_us = leasedog_now_us();
  query_run_command(&self->asking, self->primary, VIEWS(VIEW_OF("PING")), on_pong, NULL);
}

static void on_appendfsync(query *asking, const redisReply *reply, void *context) {
  (void)context;
  doctor *self = doctor_of(asking);
  bytes_view value = reply_text(reply_field(reply, "appendfsync"));
  printable(self->appendfsync, sizeof self->appendfsync, value.bytes, value.len);
  self->ping_count = 0;
  ping(self);
}

static void examine_primary(query *asking) {
  query_run_command(asking, doctor_of(asking)->primary,
                    VIEWS(VIEW_OF("CONFIG"), VIEW_OF("GET"), VIEW_OF("appendfsync")),
                    on_appendfsync, NULL);
}

static void free_doctor(doctor *self) {
  buffer_destroy(&self->key);
  buffer_destroy(&self->channel);
  free(self);
}

static void deliver(query *asking) {
  doctor *self = doctor_of(asking);
  leasedog_finding shown[CHECK_COUNT];
  size_t count = asking->outcome == LEASEDOG_OK ? findings_show(&self->found, shown) : 0;
  self->done(asking->outcome, asking->detail, shown, count, self->data);
  free_doctor(self);
}

/* The key is one that every user of locks may touch, and the channel is formed like a lock's. */
static void name_key_and_channel(doctor *self, bytes_view prefix) {
  buffer_append(&self->key, prefix.bytes, prefix.len);
  buffer_append_string(&self->key, TOKEN_COUNTER_KEY);
  if (self->key.failed) return;
  wire_append_channel(&self->channel, WIRE_LOCK_CHANNEL,
                      (bytes_view){self->key.bytes, self->key.len});
  buffer_printf(&self->channel, ":doctor:%" PRId64 ":%" PRIxPTR, leasedog_now_us(),
                (uintptr_t)self & 0xfffff);
}

leasedog_outcome leasedog_diagnose(leasedog_engine *engine, leasedog_findings_fn *done,
                                   void *data) {
  static const query_type type = {.start = examine_primary,
                                  .deliver = deliver,
                                  .on_finish = on_finish,
                                  .on_alarm = on_alarm,
                                  .on_channel = on_channel};
  if (done == NULL) return fail(LEASEDOG_INVALID, "a diagnosis needs a callback");
  doctor *self = malloc(sizeof *self);
  if (self == NULL) return fail_out_of_memory();
  *self = (doctor){.done = done, .data = data, .wake_up_us = -1};
  name_key_and_channel(self, engine->prefix);
  bool has_failed = self->key.failed || self->channel.failed;
  leasedog_outcome outcome =
      has_failed ? fail_out_of_memory() : query_post(engine, &self->asking, &type);
  if (outcome != LEASEDOG_OK) free_doctor(self);
  return outcome;
}
