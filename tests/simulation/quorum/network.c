/* A process's way to one server: lock/store.h's contract, and all the trouble that it allows. Calls
 * go through the real encoder, the real scripts and the real decoder. */
#include <inttypes.h>

#include "redis/wire/call.h"
#include "redis/wire/era.h"
#include "redis/wire/reply.h"
#include "redis/wire/text.h"
#include "world.h"

enum { MOST_RESENDS = 8, ENGINE_ID_DIGITS = 16 };

typedef struct sim_row {
  store_request *request; /* until it is answered */
  store_operation operation;
  unsigned kind;
  store_result result;
} sim_row;

typedef struct sim_call {
  list_node link, straggling;
  sim_connection *connection;
  unsigned number;
  const char *command;
  int64_t overdue_us, reply_delay_us;
  bool is_forgotten; /* its script refused it for that reason */
  size_t row_count;
  sim_row rows[];
} sim_call;

typedef struct subscription {
  list_node link;
  sim_link *owner;
  bytes_view channel;
  bool is_wanted, is_in_redis;
} subscription;

typedef struct delivery {
  const subscription *to;
  bytes_view message;
} delivery;

static bytes_view keep(bytes_view text) {
  char *copy = run_allocate(text.len + 1);
  return (bytes_view){text.len > 0 ? memcpy(copy, text.bytes, text.len) : copy, text.len};
}

static bool is_cut_off(const sim_link *link) {
  return true_now_us < max_i64(link->cut_off_until_us, link->server->down_until_us);
}

static size_t index_of(const sim_link *link) { return server_index(link->server); }

/* ---- Pub/sub ---- */

static subscription *find_subscription(const sim_link *link, bytes_view channel) {
  LIST_FOR_EACH(node, &link->subscriptions) {
    subscription *found = CONTAINER_OF(node, subscription, link);
    if (views_are_equal(found->channel, channel)) return found;
  }
  return NULL;
}

static void on_confirmation(void *subject) {
  const subscription *confirmed = subject;
  if (confirmed->is_wanted && confirmed->is_in_redis)
    locks_on_subscribed(&confirmed->owner->process->locks, confirmed->channel);
}

static void on_subscribe_arrival(void *subject) {
  subscription *wanted = subject;
  wanted->is_in_redis = wanted->owner->is_up;
  agenda_add(true_now_us + latency_us(), wanted->owner->process, on_confirmation, wanted);
}

static void subscribe(void *link, const store_channel *channel) {
  subscription *added = run_allocate(sizeof *added);
  *added = (subscription){.owner = link, .channel = keep(channel->name), .is_wanted = true};
  list_append(&added->owner->subscriptions, &added->link);
  agenda_add(true_now_us + latency_us(), NULL, on_subscribe_arrival, added);
}

static void unsubscribe(void *link, const store_channel *channel) {
  subscription *removed = find_subscription(link, channel->name);
  EXPECT(removed != NULL, "the store's contract", "unsubscribed from an unknown channel");
  removed->is_wanted = false;
  list_remove(&removed->owner->subscriptions, &removed->link);
}

static void hear_forced_releases(void *link) {
  char space[ENGINE_CHANNEL_BYTES];
  subscribe(link, &(store_channel){.name = engine_channel(
                                       space, ((sim_link *)link)->process->sender.engine_id)});
  /* Checks take most of a run's time, and each notice brings some. */
  if (one_in(3)) subscribe(link, &(store_channel){.name = VIEW_OF(NAME_ROSTER_CHANNEL)});
}

static void on_delivery(void *subject) {
  const delivery *arrived = subject;
  const sim_link *link = arrived->to->owner;
  const char *own_id = link->process->sender.owner_head + strlen(NAME_OWNER);
  if (!view_equals(arrived->to->channel, NAME_ROSTER_CHANNEL)) {
    TRACE(link->process->label, "hears %s on %s", link->server->label, arrived->to->channel.bytes);
    if (quorum_on_message(link->process->quorum, index_of(link), arrived->to->channel))
      locks_on_message(&link->process->locks, arrived->to->channel, arrived->message);
  } else if (link->gate != NULL && memcmp(arrived->message.bytes, own_id, ENGINE_ID_DIGITS) != 0) {
    gate_hurry(link->gate);
  }
}

int64_t network_publish(sim_server *server, bytes_view channel, bytes_view message) {
  int64_t listener_count = 0;
  for (unsigned i = 0; i < world.process_count; i++) {
    const sim_link *link = &world.processes[i]->links[server_index(server)];
    const subscription *listener = find_subscription(link, channel);
    if (listener == NULL || !listener->is_in_redis) continue;
    listener_count++;
    if (is_cut_off(link) || fault_strikes(FAULT_LOST_MESSAGE, server)) continue;
    delivery *sent = run_allocate(sizeof *sent);
    *sent = (delivery){listener, keep(message)};
    agenda_add(true_now_us + latency_us(), link->process, on_delivery, sent);
  }
  return listener_count;
}

/* ---- Ending calls ---- */

static void fail_request(store_request *request, const char *cause, bool may_have_run) {
  request->done(request, &(store_result){STORE_UNAVAILABLE, .may_have_run = may_have_run,
                                         .text = cause, .text_len = strlen(cause)});
}

static void enqueue(sim_link *link, store_request *request) {
  request->sent_us = 0;
  request->queue = &link->queues[request->priority];
  list_append(request->queue, &request->link);
}

static store_request *unqueue(list *queue, list_node *node) {
  store_request *request = CONTAINER_OF(node, store_request, link);
  list_remove(queue, node);
  request->queue = NULL;
  return request;
}

static bool fail_queued(sim_link *link, const char *cause) {
  bool has_failed_any = !list_is_empty(&link->checks);
  for (list_node *node; (node = list_shift(&link->checks)) != NULL;)
    fail_request(CONTAINER_OF(node, sim_call, link)->rows[0].request, cause, false);
  FOR_EACH_IN(queue, link->queues, STORE_PRIORITY_COUNT) {
    has_failed_any |= !list_is_empty(queue);
    while (!list_is_empty(queue)) fail_request(unqueue(queue, queue->first), cause, false);
  }
  return has_failed_any;
}

static sim_call *first_call_on(const sim_link *link, const sim_connection *connection) {
  LIST_FOR_EACH(node, &link->calls) {
    sim_call *call = CONTAINER_OF(node, sim_call, link);
    if (connection == NULL || call->connection == connection) return call;
  }
  return NULL;
}

/* NULL closes them all. */
static void close_connection(sim_link *link, const sim_connection *connection) {
  for (sim_call *call; (call = first_call_on(link, connection)) != NULL;) {
    TRACE(link->process->label, "call %u fails: its connection closed", call->number);
    list_remove(&link->calls, &call->link);
    FOR_EACH_IN(each, call->rows, call->row_count)
      fail_request(each->request, "the connection closed", true);
  }
}

void network_close(sim_link *link) {
  close_connection(link, NULL);
  while (fail_queued(link, "the client closed")) continue;
}

/* ---- Connections ---- */

static void try_connecting(void *subject);

static void connect_after(sim_link *link, int64_t delay_us) {
  link->current = NULL;
  agenda_add(true_now_us + delay_us, link->process, try_connecting, link);
}

static void report_down(sim_link *link) {
  if (!link->is_up) return;
  sim_process *process = link->process;
  TRACE(process->label, "loses %s", link->server->label);
  link->is_up = false;
  gate_rest(link->gate);
  link->gate = NULL;
  LIST_FOR_EACH(node, &link->subscriptions)
    CONTAINER_OF(node, subscription, link)->is_in_redis = false;
  if (quorum_on_link_down(process->quorum, index_of(link), "the link dropped"))
    locks_on_link_down(&process->locks, (key_filter){0}, "the link dropped");
}

static void report_up(sim_link *link) {
  sim_process *process = link->process;
  link->is_up = true;
  LIST_FOR_EACH(node, &link->subscriptions) {
    agenda_add(true_now_us + latency_us(), NULL, on_subscribe_arrival,
               CONTAINER_OF(node, subscription, link));
  }
  bytes_view run_id = {(const char *)&link->run_id, sizeof link->run_id};
  if (quorum_on_link_up(process->quorum, index_of(link), run_id))
    locks_on_link_up(&process->locks, (key_filter){0});
  run_as(NULL);
  link->gate = quorum_find_gate(process->quorum, index_of(link), ERA_KEY);
  run_as(process);
  gate_wake(link->gate, &(gate_site){link, .address = link->server->label, .grace_ms = GRACE_AUTO});
}

void network_cut(void *subject) {
  sim_link *link = subject;
  if (link->current == NULL) return;
  connect_after(link, chance_duration_us(scale_us() / 4));
  report_down(link);
  close_connection(link, NULL);
}

static void try_connecting(void *subject) {
  sim_link *link = subject;
  bool is_frozen = true_now_us < link->server->frozen_until_us;
  if (is_cut_off(link) || is_frozen) {
    connect_after(link, chance_between(10, 200) * US_PER_MS);
    if (link->is_up && one_in(2)) return;
    report_down(link);
    close_connection(link, NULL);
    quorum_on_connect_failed(link->process->quorum, index_of(link), STORE_UNAVAILABLE,
                             "cannot connect");
    fail_queued(link, "cannot connect");
    return;
  }
  if (link->run_id != link->server->settings.run_id) {
    report_down(link);
    close_connection(link, NULL);
    link->run_id = link->server->settings.run_id;
  }
  TRACE(link->process->label, "connects to %s", link->server->label);
  link->current = run_allocate(sizeof *link->current);
  *link->current = (sim_connection){.link = link, .run_id = link->run_id};
  if (!link->is_up) report_up(link);
}

static void close_silent(void *subject) {
  const sim_connection *connection = subject;
  close_connection(connection->link, connection);
}

/* A silent connection is replaced, but stays open a while for its late replies. */
static void on_overdue(void *subject) {
  sim_call *call = subject;
  sim_link *link = call->connection->link;
  if (!list_node_is_linked(&call->link) || call->connection != link->current) return;
  TRACE(link->process->label, "call %u is overdue", call->number);
  connect_after(link, 2 * latency_us());
  agenda_add(true_now_us + chance_duration_us(2 * scale_us()), link->process, close_silent,
             call->connection);
}

static void hold_up(sim_call *call, int64_t until_us) {
  if (until_us >= call->overdue_us)
    agenda_add(call->overdue_us, call->connection->link->process, on_overdue, call);
}

/* ---- In the server ---- */

static redisReply *ask(const sim_call *call) {
  static buffer bytes;
  static redisReader *reader;
  if (reader == NULL) reader = redisReaderCreate();
  buffer_clear(&bytes);
  server_evaluate(call->connection->link->server, call->command, &bytes);
  redisReply *reply = NULL;
  redisReaderFeed(reader, bytes.bytes, bytes.len);
  redisReaderGetReply(reader, (void **)&reply);
  return reply;
}

static void read_check(sim_call *call, const redisReply *reply) {
  era_report *report = run_allocate(sizeof *report);
  store_code code = era_read_report(reply, report);
  EXPECT(code == STORE_OK || code == STORE_GONE, "the call format", "the era answered %s",
         reply->str != NULL ? reply->str : "nonsense");
  report->memory = keep(report->memory);
  report->missing = keep(report->missing);
  report->voter.missing = keep(report->voter.missing);
  call->rows[0].result = (store_result){code, .may_have_run = true, .text = "", .era = report};
  EXPECT(report->voter.other_servers.len == 0, "G15", "a server is of another quorum");
  TRACE(call->connection->link->server->label,
        "runs call %u: %s, vote %d, stamp %" PRIu64 ", waits for %s", call->number,
        code == STORE_OK ? "ok" : "ask again", report->voter.has_vote,
        report->voter.stamp % 1000000000, report->voter.missing.bytes);
}

static void read_rows(sim_call *call, const redisReply *reply) {
  static const char *const codes[] = {"ok", "busy", "gone", "taken", "conflict"};
  sim_link *link = call->connection->link;
  row_answer answers[CALL_MAX_ROWS];
  call->is_forgotten = reply_is_error(reply) && refusal_of(reply) == REFUSAL_FORGOTTEN;
  if (call->is_forgotten) return TRACE(link->server->label, "refuses call %u", call->number);
  EXPECT(call_decode(reply, answers, call->row_count), "the call format", "call %u got %s",
         call->number, reply->str != NULL ? reply->str : "nonsense");
  FOR_EACH_IN(each, call->rows, call->row_count) {
    row_answer *answer = &answers[each - call->rows];
    answer->text = keep((bytes_view){answer->text, answer->text_len}).bytes;
    each->result = row_read(each->operation, each->kind, answer);
    TRACE(link->server->label, "runs call %u: %s %" PRId64 " %" PRId64, call->number,
          codes[answer->code], answer->number, answer->extra);
  }
}

static void run_call(sim_call *call) {
  if (fault_strikes(FAULT_REFUSAL, call->connection->link->server)) {
    TRACE(call->connection->link->server->label, "is too busy for call %u", call->number);
    FOR_EACH_IN(each, call->rows, call->row_count)
      each->result = (store_result){STORE_UNAVAILABLE, .may_have_run = false, .text = "BUSY",
                                    .text_len = strlen("BUSY")};
    return;
  }
  redisReply *reply = ask(call);
  (call->rows[0].operation == OP_CHECK_ERA ? read_check : read_rows)(call, reply);
  freeReplyObject(reply);
}

/* ---- A call's way there and back ---- */

static void send_again(const sim_call *call) {
  sim_link *link = call->connection->link;
  if (link->gate != NULL) gate_doubt(link->gate, call->rows[0].request->sent_us);
  FOR_EACH_IN(each, call->rows, call->row_count) {
    if (each->request->redirects++ < MOST_RESENDS) {
      enqueue(link, each->request);
    } else {
      fail_request(each->request, "too many redirects", false);
    }
  }
}

static void on_reply(void *subject) {
  sim_call *call = subject;
  sim_link *link = call->connection->link;
  if (!list_node_is_linked(&call->link)) return;
  TRACE(link->process->label, "gets the reply to call %u", call->number);
  list_remove(&link->calls, &call->link);
  if (call->is_forgotten) return send_again(call);
  FOR_EACH_IN(each, call->rows, call->row_count) each->request->done(each->request, &each->result);
}

/* Redis never runs what was sent to it before a restart. */
static bool can_land(const sim_connection *connection) {
  return connection->run_id == connection->link->server->settings.run_id;
}

/* A request that was given up for lost turns up after all, hard on the heels of another. */
static void land_straggler(void) {
  if (list_is_empty(&world.stragglers) || !one_in(6)) return;
  sim_call *call = CONTAINER_OF(list_shift(&world.stragglers), sim_call, straggling);
  if (!can_land(call->connection)) return;
  SEE(LATE_LANDING);
  run_call(call);
}

static void on_arrival(void *subject) {
  sim_call *call = subject;
  sim_connection *connection = call->connection;
  sim_server *server = connection->link->server;
  if (true_now_us < server->frozen_until_us) {
    hold_up(call, server->frozen_until_us);
    connection->last_arrival_us = max_i64(connection->last_arrival_us, server->frozen_until_us);
    return agenda_add(server->frozen_until_us, NULL, on_arrival, call);
  }
  connection->drops_requests |= fault_strikes(FAULT_LOST_REQUEST, server) ||
                                is_cut_off(connection->link) || !can_land(connection);
  if (connection->drops_requests) {
    TRACE("net", "call %u is lost", call->number);
    if (one_in(2)) list_append(&world.stragglers, &call->straggling);
    return hold_up(call, NEVER_US);
  }
  run_call(call);
  land_straggler();
  connection->drops_replies |= fault_strikes(FAULT_LOST_REPLY, server);
  if (connection->drops_replies) return hold_up(call, NEVER_US);
  connection->last_reply_us =
      max_i64(true_now_us + call->reply_delay_us, connection->last_reply_us);
  hold_up(call, connection->last_reply_us);
  agenda_add(connection->last_reply_us, connection->link->process, on_reply, call);
}

static int64_t one_way_us(const sim_link *link) {
  bool is_slow = fault_strikes(FAULT_SLOW, link->server);
  return latency_us() + (is_slow ? chance_duration_us(2 * scale_us()) : 0);
}

static void send_call(sim_link *link, sim_call *call) {
  sim_connection *connection = call->connection = link->current;
  call->overdue_us = NEVER_US;
  FOR_EACH_IN(each, call->rows, call->row_count) {
    int64_t timeout_us = max_i64(each->request->timeout_us, 50 * US_PER_MS);
    call->overdue_us = min_i64(call->overdue_us, true_now_us + timeout_us);
  }
  list_append(&link->calls, &call->link);
  connection->last_arrival_us =
      max_i64(true_now_us + one_way_us(link), connection->last_arrival_us);
  call->reply_delay_us = one_way_us(link);
  hold_up(call, connection->last_arrival_us);
  agenda_add(connection->last_arrival_us, NULL, on_arrival, call);
  faults_follow_call(link);
}

/* ---- Making calls ---- */

static buffer command_bytes;

static sim_call *new_call(store_request *const *requests, size_t count) {
  sim_call *call = run_allocate(sizeof *call + count * sizeof(sim_row));
  call->number = ++world.call_count;
  call->command = keep((bytes_view){command_bytes.bytes, command_bytes.len}).bytes;
  call->row_count = count;
  for (size_t i = 0; i < count; i++)
    call->rows[i] = (sim_row){requests[i], requests[i]->operation, .kind = requests[i]->kind};
  buffer_clear(&command_bytes);
  return call;
}

static sim_call *make_check(sim_link *link, store_request *request) {
  sim_process *runner = run_as(NULL);
  era_command command;
  era_write_check(&link->process->sender, request, false, &command);
  /* Compiling the source at each thorough check would take most of a run's time. */
  command.words[0] = VIEW_OF("EVALSHA");
  command.words[1] = view_of_string(script_era.sha1);
  append_command(&command_bytes, command.words, command.word_count);
  run_as(runner);
  TRACE(link->process->label, "makes call %u: a check of %s", world.call_count + 1,
        link->server->label);
  SEE(CHECK);
  return new_call(&request, 1);
}

static void trace_row(const sim_link *link, const store_request *request) {
  store_terms terms = {0};
  request->describe(request, &terms);
  trace_line(
      link->process->label, "sends call %u to %s: %s %s, field %" PRIx64 ", lease %u, way %d",
      world.call_count + 1, link->server->label, row_script(request)->name, request->key,
      terms.serial, terms.lease_ms, request->operation == OP_RESTORE ? (int)terms.restore.way : 0);
}

static sim_call *make_call(const sim_link *link, store_request *const *requests, size_t count) {
  static call_encoder encoder;
  sim_process *runner = run_as(NULL);
  encoder.sender = link->process->sender;
  for (size_t i = 0; i < count; i++) {
    requests[i]->sent_us = process_clock_us(link->process);
    if (is_tracing) trace_row(link, requests[i]);
    if (requests[i]->operation == OP_RAISE_TOKEN) SEE(RAISE);
    if (requests[i]->operation == OP_RESTORE) SEE(RESTORE);
  }
  char guard[ERA_GUARD_BYTES];
  call_header header = {.counter_key = VIEW_OF(COUNTER_KEY),
                        .lines.stem = VIEW_OF(COUNTER_KEY),
                        .guard = era_write_guard(guard, link->gate, requests[0]->operation, false)};
  call_encode(&encoder, &header, requests, count, &command_bytes);
  run_as(runner);
  SEE(CALL);
  return new_call(requests, count);
}

static void send_batch(sim_link *link, list *queue) {
  store_request *requests[CALL_MAX_ROWS] = {unqueue(queue, queue->first)};
  size_t count = 1;
  size_t most = requests[0]->line_use == LINE_ENTERED ? 1 : CALL_MAX_ROWS;
  for (list_node *node = queue->first, *next; node != NULL && count < most; node = next) {
    next = list_next(queue, node);
    if (row_script(CONTAINER_OF(node, store_request, link)) == row_script(requests[0]))
      requests[count++] = unqueue(queue, node);
  }
  store_result kept_back;
  if (!gate_refuses(link->gate, requests[0], &kept_back))
    return send_call(link, make_call(link, requests, count));
  TRACE(link->process->label, "the gate of %s keeps back %zu", link->server->label, count);
  for (size_t i = 0; i < count; i++) requests[i]->done(requests[i], &kept_back);
}

/* False if nothing can go. What a gate refuses may bring more requests, of any priority. */
static bool send_next(sim_link *link) {
  list *acquires = &link->queues[STORE_PRIORITY_ACQUIRE];
  list *queue = link->queues;
  while (queue < acquires && list_is_empty(queue)) queue++;
  bool may_send = !list_is_empty(queue) && true_now_us >= link->full_until_us &&
                  (queue != acquires || gate_is_decided(link->gate));
  list_node *check = list_shift(&link->checks);
  if (check != NULL) {
    sim_call *call = CONTAINER_OF(check, sim_call, link);
    call->rows[0].request->sent_us = process_clock_us(link->process);
    send_call(link, call);
  } else if (may_send) {
    send_batch(link, queue);
  }
  return check != NULL || may_send;
}

void network_flush(sim_link *link) {
  while (link->current != NULL && send_next(link)) continue;
  if (link->gate != NULL) gate_end_turn(link->gate);
}

/* ---- The store ---- */

static void submit(void *self, store_request *request) {
  sim_link *link = self;
  request->redirects = 0;
  if (request->operation == OP_ACQUIRE) faults_follow_acquire(link);
  if (request->operation != OP_CHECK_ERA) return enqueue(link, request);
  list_append(&link->checks, &make_check(link, request)->link);
}

static bool withdraw(void *self, store_request *request) {
  (void)self;
  if (request->queue == NULL) return false;
  unqueue(request->queue, &request->link);
  SEE(WITHDRAWAL);
  return true;
}

static void name_channel(void *link, const store_topic *topic, buffer *name) {
  channel_write_name(&((sim_link *)link)->process->sender, topic, name);
}

store network_open(sim_link *link) {
  connect_after(link, latency_us());
  return (store){.self = link,
                 .submit = submit,
                 .withdraw = withdraw,
                 .name_channel = name_channel,
                 .subscribe = subscribe,
                 .unsubscribe = unsubscribe,
                 .hear_forced_releases = hear_forced_releases,
                 .read_ask = ask_notice_read,
                 .has_lines = world.has_lines};
}
