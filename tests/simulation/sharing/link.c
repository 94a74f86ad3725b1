/* A process's way to the fake Redis, through the real encoder, scripts and decoder. Each request is
 * a call of its own, and any may overtake another. */
#include <inttypes.h>

#include "../fake_redis/scripting.h"
#include "crew.h"

enum { MAX_LATENCY_US = 600 };

typedef struct sim_call {
  list_node link; /* in its process's, until it is answered */
  sim_process *process;
  store_request *request;
  const char *command, *title;
  uint8_t operation, kind;
  store_result result;
} sim_call;

typedef struct subscription {
  list_node link;
  sim_process *process;
  bytes_view channel;
  bool is_in_redis;
} subscription;

typedef struct delivery {
  subscription *to;
  bytes_view message;
} delivery;

static bytes_view keep(bytes_view text) {
  return (bytes_view){memcpy(run_allocate(text.len + 1), text.bytes, text.len), text.len};
}

static int64_t latency_us(void) { return chance_between(20, MAX_LATENCY_US); }

static int64_t one_way_us(void) {
  return latency_us() + (fault_strikes(SEEN_LATE_CALL) ? chance_duration_us(2 * lease_us()) : 0);
}

/* ---- Pub/sub ---- */

static subscription *find(const sim_process *process, bytes_view channel) {
  LIST_FOR_EACH(node, &process->subscriptions) {
    subscription *found = CONTAINER_OF(node, subscription, link);
    if (views_are_equal(found->channel, channel)) return found;
  }
  return NULL;
}

static void on_subscribed(void *subject) {
  subscription *wanted = subject;
  if (!list_node_is_linked(&wanted->link) || wanted->process->is_cut) return;
  wanted->is_in_redis = true;
  locks_on_subscribed(&wanted->process->locks, wanted->channel);
}

static void send_subscribe(subscription *wanted) {
  if (wanted->process->has_pubsub)
    agenda_add(true_now_us + 2 * latency_us(), wanted->process, on_subscribed, wanted);
}

static void subscribe(void *self, const store_channel *channel) {
  sim_process *process = self;
  EXPECT(find(process, channel->name) == NULL, "the store's contract", "subscribed twice");
  subscription *wanted = run_allocate(sizeof *wanted);
  *wanted = (subscription){.process = process, .channel = keep(channel->name)};
  list_append(&process->subscriptions, &wanted->link);
  send_subscribe(wanted);
}

static void unsubscribe(void *self, const store_channel *channel) {
  sim_process *process = self;
  list_remove(&process->subscriptions, &find(process, channel->name)->link);
}

static void on_delivery(void *subject) {
  const delivery *arrived = subject;
  if (list_node_is_linked(&arrived->to->link) && arrived->to->is_in_redis)
    locks_on_message(&arrived->to->process->locks, arrived->to->channel, arrived->message);
}

int64_t link_publish(bytes_view channel, bytes_view message) {
  int64_t listener_count = 0;
  FOR_EACH_PROCESS(process) {
    subscription *listener = find(process, channel);
    if (listener == NULL || !listener->is_in_redis) continue;
    listener_count++;
    if (fault_strikes(SEEN_LOST_MESSAGE)) continue;
    delivery *sent = run_allocate(sizeof *sent);
    *sent = (delivery){listener, keep(message)};
    agenda_add(true_now_us + latency_us(), process, on_delivery, sent);
  }
  return listener_count;
}

/* ---- Calls ---- */

static void on_reply(void *subject) {
  sim_call *call = subject;
  if (!list_node_is_linked(&call->link)) return;
  list_remove(&call->process->calls, &call->link);
  call->request->done(call->request, &call->result);
}

static store_result failure(bool may_have_run) {
  return (store_result){.code = STORE_UNAVAILABLE, .may_have_run = may_have_run, .text = "no link"};
}

static void on_lost(void *subject) {
  ((sim_call *)subject)->result = failure(true);
  on_reply(subject);
}

static void lose(sim_call *call) {
  agenda_add(true_now_us + chance_duration_us(lease_us()), call->process, on_lost, call);
}

static void on_arrival(void *subject) {
  static buffer bytes;
  static redisReader *reader;
  sim_call *call = subject;
  if (reader == NULL) reader = redisReaderCreate();
  buffer_clear(&bytes);
  fake_redis_evaluate(call->command, &bytes);
  redisReply *reply = NULL;
  redisReaderFeed(reader, bytes.bytes, bytes.len);
  redisReaderGetReply(reader, (void **)&reply);
  row_answer answer;
  EXPECT(call_decode(reply, &answer, 1), "the call format", "%s answered %s", call->title,
         reply->str != NULL ? reply->str : "nonsense");
  answer.text = keep((bytes_view){answer.text, answer.text_len}).bytes;
  freeReplyObject(reply);
  TRACE("redis", "runs %s for %s: code %d, %" PRId64, call->title, call->process->label,
        (int)answer.code, answer.number);
  if (!list_node_is_linked(&call->link)) return;
  call->result = row_read(call->operation, call->kind, &answer);
  if (fault_strikes(SEEN_LOST_CALL)) return lose(call);
  agenda_add(true_now_us + one_way_us(), call->process, on_reply, call);
}

static void send_call(sim_process *process, store_request *request) {
  static call_encoder encoder;
  static buffer bytes;
  encoder.sender = process->sender;
  call_header header = {.counter_key = VIEW_OF(NAME_TOKEN_COUNTER),
                        .lines = {VIEW_OF(NAME_TOKEN_COUNTER), true},
                        .guard = VIEW_OF("")};
  sim_call *call = run_allocate(sizeof *call);
  *call = (sim_call){.process = process, .request = request, .title = ""};
  call->operation = request->operation;
  call->kind = request->kind;
  buffer_clear(&bytes);
  call_encode(&encoder, &header, &request, 1, &bytes);
  call->command = keep((bytes_view){bytes.bytes, bytes.len}).bytes;
  if (is_tracing) {
    buffer_clear(&bytes);
    buffer_printf(&bytes, "%s %s", row_script(request)->name, request->key);
    call->title = keep((bytes_view){bytes.bytes, bytes.len}).bytes;
  }
  request->sent_us = process_clock_us(process);
  list_append(&process->calls, &call->link);
  if (fault_strikes(SEEN_LOST_CALL)) return lose(call);
  agenda_add(true_now_us + one_way_us(), NULL, on_arrival, call);
}

static store_request *unqueue(sim_process *process) {
  store_request *request = CONTAINER_OF(list_shift(&process->queue), store_request, link);
  request->queue = NULL;
  return request;
}

void link_flush(sim_process *process) {
  while (!process->is_cut && !list_is_empty(&process->queue)) send_call(process, unqueue(process));
}

static void fail_calls(sim_process *process) {
  while (!list_is_empty(&process->calls))
    on_lost(CONTAINER_OF(process->calls.first, sim_call, link));
}

void link_close(sim_process *process) {
  fail_calls(process);
  while (!list_is_empty(&process->queue)) {
    store_request *request = unqueue(process);
    store_result unsent = failure(false);
    request->done(request, &unsent);
  }
}

static void on_reconnected(void *subject) {
  sim_process *process = subject;
  process->is_cut = false;
  LIST_FOR_EACH(node, &process->subscriptions)
    send_subscribe(CONTAINER_OF(node, subscription, link));
  locks_on_link_up(&process->locks, (key_filter){0});
}

void link_cut(sim_process *process, int64_t lasts_us) {
  if (process->is_cut) return;
  process->is_cut = true;
  LIST_FOR_EACH(node, &process->subscriptions) {
    CONTAINER_OF(node, subscription, link)->is_in_redis = false;
  }
  fail_calls(process);
  locks_on_link_down(&process->locks, (key_filter){0}, "the link dropped");
  agenda_add(true_now_us + lasts_us, process, on_reconnected, process);
}

/* ---- The store ---- */

static void submit(void *self, store_request *request) {
  request->queue = &((sim_process *)self)->queue;
  list_append(request->queue, &request->link);
}

static bool withdraw(void *self, store_request *request) {
  (void)self;
  if (request->queue != NULL) list_remove(request->queue, &request->link);
  return request->queue != NULL;
}

static void name_channel(void *process, const store_topic *topic, buffer *name) {
  channel_write_name(&((sim_process *)process)->sender, topic, name);
}

/* Nothing is forced here. */
static void hear_forced_releases(void *self) { (void)self; }

store link_open(sim_process *process) {
  return (store){.self = process,
                 .submit = submit,
                 .withdraw = withdraw,
                 .name_channel = name_channel,
                 .subscribe = subscribe,
                 .unsubscribe = unsubscribe,
                 .hear_forced_releases = hear_forced_releases,
                 .has_lines = true};
}
