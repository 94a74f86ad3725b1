/* An engine's side of other engines' inquiries: it listens, and passes each question to its topic.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "redis_scripts.h"
#include "runtime/engine.h"

#define LISTEN_AFTER_US US_PER_S

/* Answers share a thread and a connection with renewals. Past these bounds there are none. */
#define QUESTION_GAP_US (10 * US_PER_MS)
#define QUESTION_BURST_US US_PER_S
enum { MOST_UNCONFIRMED_BYTES = 2 * INQUIRY_MAX_ANSWER_BYTES };

bytes_view inquirer_channel(char space[INQUIRY_CHANNEL_BYTES], const inquiries *own,
                            const inquirer *asker) {
  snprintf(space, INQUIRY_CHANNEL_BYTES, "%s:%016" PRIx64 ":%" PRIx64, own->fleet_channel,
           asker->engine_id, asker->serial);
  return view_of_string(space);
}

/* ---- Answers ---- */

typedef struct sent_answer {
  size_t *unconfirmed_bytes;
  size_t len;
} sent_answer;

static void on_published(const redisReply *reply, const store_result *failure, void *data) {
  (void)reply, (void)failure;
  sent_answer *sent = data;
  *sent->unconfirmed_bytes -= sent->len;
  free(sent);
}

static void publish(engine_core *core, size_t server, bytes_view channel, bytes_view message) {
  size_t *unconfirmed_bytes = &core->inquiries.unconfirmed_bytes[server];
  sent_answer *sent = *unconfirmed_bytes < MOST_UNCONFIRMED_BYTES ? malloc(sizeof *sent) : NULL;
  if (sent == NULL) return;
  *sent = (sent_answer){unconfirmed_bytes, message.len};
  if (!redis_client_publish(core->redis, server, channel, message, on_published, sent))
    return free(sent);
  *unconfirmed_bytes += message.len;
}

static void send_answer(engine_core *core, const inquirer *asker, respondent_state state,
                        bytes_view text) {
  if (core->redis == NULL) return;
  char host[INQUIRY_HOST_BYTES] = "";
  gethostname(host, sizeof host - 1);
  buffer message = {0};
  buffer_printf(&message, "%016" PRIx64 "%c%d%c%s%c%c%c", core->id, 0, (int)getpid(), 0, host, 0,
                state, 0);
  buffer_append(&message, text.bytes, text.len);
  char space[INQUIRY_CHANNEL_BYTES];
  bytes_view channel = inquirer_channel(space, &core->inquiries, asker);
  for (size_t i = 0; i < inquiry_server_count(&core->locks) && !message.failed; i++)
    publish(core, i, channel, (bytes_view){message.bytes, message.len});
  buffer_destroy(&message);
}

void inquiry_decline(engine_core *core, const inquirer *asker) {
  send_answer(core, asker, RESPONDENT_DECLINED, VIEW_OF(""));
}

void inquiry_answer(engine_core *core, const inquirer *asker, bytes_view answer) {
  if (answer.len > INQUIRY_MAX_ANSWER_BYTES) return inquiry_decline(core, asker);
  send_answer(core, asker, RESPONDENT_ANSWERED, answer);
}

/* ---- Questions ---- */

static bool is_for_us(const engine_core *core, const char *addressees) {
  char id[sizeof "0123456789abcdef "];
  snprintf(id, sizeof id, "%016" PRIx64 " ", core->id);
  return addressees[0] == '\0' || strstr(addressees, id) != NULL;
}

static bool take_up(inquiries *own, const inquirer *asker) {
  for (size_t i = 0; i < REMEMBERED_QUESTION_COUNT; i++) {
    if (memcmp(&own->latest[i], asker, sizeof *asker) == 0) return false;
  }
  int64_t now_us = leasedog_now_us();
  if (own->allowance_used_us > now_us + QUESTION_BURST_US) return false;
  own->allowance_used_us = max_i64(own->allowance_used_us, now_us) + QUESTION_GAP_US;
  own->latest[own->question_count++ % REMEMBERED_QUESTION_COUNT] = *asker;
  return true;
}

void answering_on_question(engine_core *core, bytes_view message) {
  const char *engine_id = take_field(&message);
  const char *serial = take_field(&message);
  const char *topic_name = take_field(&message);
  const char *addressees = take_field(&message);
  if (addressees == NULL || message.len > INQUIRY_MAX_QUESTION_BYTES) return;
  inquirer asker = {strtoull(engine_id, NULL, 16), strtoull(serial, NULL, 16)};
  if (!is_for_us(core, addressees) || !take_up(&core->inquiries, &asker)) return;
  const inquiry_topic *topic = inquiry_topics;
  while (topic->name != NULL && strcmp(topic->name, topic_name) != 0) topic++;
  if (topic->name == NULL || core->locks.is_closing) return inquiry_decline(core, &asker);
  topic->answer(core, &asker, message);
}

/* ---- Listening ---- */

void inquiries_listen(engine_core *core) {
  inquiries *own = &core->inquiries;
  if (own->is_listening) return;
  own->is_listening = true;
  reactor_stop_timer(&core->events, &own->listen_timer);
  const store *redis = &core->locks.store;
  redis->subscribe(redis->self, &(store_channel){.name = view_of_string(own->fleet_channel)});
}

static void on_listen_timer(timer_watcher *timer) {
  engine_core *core = CONTAINER_OF(timer, engine_core, inquiries.listen_timer);
  bool is_only_asking = !list_is_empty(&core->locks.queries);
  if (core->locks.is_closing) return;
  if (redis_client_is_connected(core->redis) && !is_only_asking) return inquiries_listen(core);
  reactor_set_timer(&core->events, timer, leasedog_now_us() + LISTEN_AFTER_US);
}

bool inquiries_open(engine_core *core, const char *prefix) {
  inquiries *own = &core->inquiries;
  buffer name = {0};
  buffer_printf(&name, "%s" NAME_FLEET_CHANNEL "%d", prefix, redis_client_database(core->redis));
  own->fleet_channel = buffer_take_string(&name);
  own->listen_timer.on_due = on_listen_timer;
  reactor_set_timer(&core->events, &own->listen_timer, leasedog_now_us() + LISTEN_AFTER_US);
  return own->fleet_channel != NULL;
}

void inquiries_close(engine_core *core) {
  reactor_stop_timer(&core->events, &core->inquiries.listen_timer);
  free(core->inquiries.fleet_channel);
}
