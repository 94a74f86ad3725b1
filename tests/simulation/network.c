#include "network.h"

#include "checks.h"
#include "fake_redis/scripting.h"

enum { MOST_RESENDS = 8 };

static void try_connecting(void *subject);

static void connect_after(sim_process *process, int64_t delay_us) {
  process->link->current = NULL;
  agenda_add(true_now_us + delay_us, process, try_connecting, process);
}

static void submit(void *self, store_request *request) {
  sim_process *process = self;
  if (request->operation == OP_CHECK_ERA)
    return list_append(&process->link->checks, &server_prepare_check(process, request)->link);
  check_submission(process, CONTAINER_OF(request, lock_request, base));
  request->queue = &process->link->queues[request->priority];
  list_append(request->queue, &request->link);
}

static bool withdraw(void *self, store_request *request) {
  (void)self;
  if (request->queue == NULL) return false;
  list_remove(request->queue, &request->link);
  return true;
}

static store_request *unqueue(list *queue, list_node *node) {
  store_request *request = CONTAINER_OF(node, store_request, link);
  list_remove(queue, node);
  request->queue = NULL;
  return request;
}

static void name_channel(void *process, const store_topic *topic, buffer *name) {
  channel_write_name(&((sim_process *)process)->sender, topic, name);
}

static void hear_forced_releases(void *self) {
  const sim_process *process = self;
  char space[ENGINE_CHANNEL_BYTES];
  pubsub_subscribe(self,
                   &(store_channel){.name = engine_channel(space, process->sender.engine_id)});
  pubsub_subscribe(self, &(store_channel){.name = VIEW_OF(NAME_ROSTER_CHANNEL)});
}

static size_t primary_count(void *self) { return ((sim_process *)self)->link->has_tried; }

static const char *address(void *self) {
  (void)self;
  return "the simulation";
}

store network_open(sim_process *process) {
  process->link = run_allocate(sizeof *process->link);
  process->link->has_pubsub = !one_in(8);
  if (!process->link->has_pubsub) process->deaf_until_us = NEVER_US / 2;
  /* The shortest leases leave a renewal less time than such a round trip. */
  process->distance_us = world.lease_ms >= 1000 && one_in(3) ? chance_below(MAX_DISTANCE_US) : 0;
  connect_after(process, latency_us());
  return (store){process,
                 submit,
                 withdraw,
                 name_channel,
                 pubsub_subscribe,
                 pubsub_unsubscribe,
                 hear_forced_releases,
                 primary_count,
                 .address = address,
                 .read_ask = ask_notice_read,
                 .has_lines = true};
}

/* ---- Ending calls ---- */

static void fail_request(store_request *request, const char *cause, bool may_have_run) {
  request->done(request, &(store_result){STORE_UNAVAILABLE, .may_have_run = may_have_run,
                                         .text = cause, .text_len = strlen(cause)});
}

static bool fail_queued(sim_link *link, const char *cause) {
  bool has_failed_any = !list_is_empty(&link->checks);
  for (list_node *node; (node = list_shift(&link->checks)) != NULL;) {
    fail_request(CONTAINER_OF(node, sim_call, link)->rows[0].request, cause, false);
  }
  for (list *queue = link->queues; queue < link->queues + STORE_PRIORITY_COUNT; queue++) {
    while (!list_is_empty(queue)) {
      fail_request(unqueue(queue, queue->first), cause, false);
      has_failed_any = true;
    }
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
static void close_connection(sim_process *process, sim_connection *connection) {
  if (connection != NULL) connection->is_closed = true;
  for (sim_call *call; (call = first_call_on(process->link, connection)) != NULL;) {
    TRACE(process->label, "call %u fails: its connection closed", call->number);
    process_trouble(process, true_now_us);
    call->connection->is_closed = true;
    list_remove(&process->link->calls, &call->link);
    for (size_t i = 0; i < call->row_count; i++) {
      fail_request(call->rows[i].request, "the connection closed", true);
    }
  }
}

void network_close(sim_process *process) {
  close_connection(process, NULL);
  while (fail_queued(process->link, "the client closed")) continue;
  pubsub_drop(process);
}

/* ---- Connections ---- */

static int64_t most_redial_us(const sim_process *process) {
  return world.has_gates && gates_is_witness(&process->locks) ? 250 * US_PER_MS : NEVER_US;
}

static void report_down(sim_process *process) {
  if (!process->link->is_up) return;
  TRACE(process->label, "link down");
  process->link->is_up = false;
  if (process->link->gate != NULL) gate_rest(process->link->gate);
  process->link->gate = NULL;
  pubsub_drop(process);
  locks_on_link_down(&process->locks, (key_filter){0}, "the link dropped");
  check_link_down(process);
}

void network_cut(sim_process *process) {
  sim_connection *connection = process->link->current;
  if (connection == NULL) return;
  connect_after(process, chance_duration_us(
                             min_i64(world.lease_ms * US_PER_MS / 4, most_redial_us(process))));
  process_trouble(process, true_now_us);
  bool reports_first = one_in(2);
  if (reports_first) report_down(process);
  close_connection(process, connection);
  report_down(process);
}

static void try_connecting(void *subject) {
  sim_process *process = subject;
  sim_link *link = process->link;
  if (link->has_tried || is_cut_off(process)) process_trouble(process, true_now_us);
  process->troubled_until_us = max_i64(process->troubled_until_us, true_now_us);
  link->has_tried = true;
  if (is_cut_off(process)) {
    report_down(process);
    if (one_in(2)) fail_queued(link, "cannot connect");
    connect_after(process, min_i64(chance_between(10, world.lease_ms / 2) * US_PER_MS,
                                   most_redial_us(process)));
    return;
  }
  if (link->run_id != fake_redis.run_id) {
    close_connection(process, NULL);
    report_down(process);
    link->run_id = fake_redis.run_id;
  }
  TRACE(process->label, "connected");
  link->current = run_allocate(sizeof *link->current);
  *link->current = (sim_connection){.process = process, .opened_us = true_now_us};
  if (link->is_up) return;
  link->is_up = true;
  pubsub_restore(process);
  recovery_wake_gate(process);
  locks_on_link_up(&process->locks, (key_filter){0});
}

static void close_silent(void *subject) {
  sim_connection *connection = subject;
  close_connection(connection->process, connection);
}

/* A silent connection is replaced, but stays open a while for its late replies. */
static void on_overdue(void *subject) {
  sim_call *call = subject;
  sim_process *process = call->connection->process;
  if (!list_node_is_linked(&call->link) || call->connection != process->link->current) return;
  TRACE(process->label, "call %u is overdue", call->number);
  connect_after(process, 2 * latency_us());
  agenda_add(true_now_us + chance_duration_us(3 * world.lease_ms * US_PER_MS), process,
             close_silent, call->connection);
}

static void hold_up(sim_call *call, int64_t until_us) {
  sim_process *process = call->connection->process;
  process_trouble(process, until_us);
  if (until_us >= call->overdue_us) agenda_add(call->overdue_us, process, on_overdue, call);
}

static void lose(sim_call *call, const char *what) {
  TRACE("net", "call %u: the %s is lost", call->number, what);
  hold_up(call, max_i64(call->all_overdue_us, true_now_us));
}

/* ---- A call's way there and back ---- */

static void send_again(const sim_call *call) {
  sim_link *link = call->connection->process->link;
  if (link->gate != NULL) gate_doubt(link->gate, call->rows[0].request->sent_us);
  for (size_t i = 0; i < call->row_count; i++) {
    store_request *request = call->rows[i].request;
    if (request->redirects++ >= MOST_RESENDS) {
      fail_request(request, "too many redirects", false);
      continue;
    }
    request->queue = &link->queues[request->priority];
    list_append(request->queue, &request->link);
  }
}

static void on_reply(void *subject) {
  sim_call *call = subject;
  sim_process *process = call->connection->process;
  if (!list_node_is_linked(&call->link)) return;
  TRACE(process->label, "gets the reply to call %u", call->number);
  seen.happenings[SEEN_LATE_REPLY] += call->connection != process->link->current;
  list_remove(&process->link->calls, &call->link);
  call->answered_us = true_now_us;
  if (call->is_forgotten) return send_again(call);
  const gate *door = process->link->gate;
  if (door != NULL && (void *)door->check == call->rows[0].request) recovery_note_report(call);
  for (size_t i = 0; i < call->row_count; i++) {
    if (call->rows[i].asker != NULL && call->results[i].code != STORE_UNAVAILABLE)
      queries_note_answer(call->rows[i].asker);
    call->rows[i].request->done(call->rows[i].request, &call->results[i]);
  }
}

/* Redis never runs what was sent to it before a restart. */
static bool predates_restart(const sim_connection *connection) {
  return connection->opened_us < world.redis_down_until_us;
}

/* A request that was given up for lost turns up after all, hard on the heels of another. */
static void land_straggler(void) {
  if (list_is_empty(&world.stragglers) || !one_in(world.calls_per_straggler)) return;
  sim_call *call = CONTAINER_OF(list_shift(&world.stragglers), sim_call, straggling);
  if (predates_restart(call->connection)) return;
  seen.happenings[SEEN_LATE_LANDING]++;
  process_trouble(call->connection->process, true_now_us);
  server_run(call);
}

static void on_arrival(void *subject) {
  sim_call *call = subject;
  sim_connection *connection = call->connection;
  connection->drops_requests |=
      call->loses_request || is_cut_off(connection->process) || predates_restart(connection);
  if (connection->drops_requests) {
    lose(call, "request");
    if (one_in(2)) list_append(&world.stragglers, &call->straggling);
    return;
  }
  seen.happenings[SEEN_LATE_LANDING] += connection->is_closed;
  server_run(call);
  land_straggler();
  connection->drops_replies |= call->loses_reply;
  if (connection->drops_replies) {
    lose(call, "reply");
  } else {
    agenda_add(call->reply_us, connection->process, on_reply, call);
  }
}

static int64_t one_way_us(const sim_process *process) {
  int64_t delay_us = latency_us() + process->distance_us;
  if (fault_strikes(FAULT_SLOW)) delay_us += chance_duration_us(3 * world.lease_ms * US_PER_MS);
  return delay_us;
}

static void send_call(sim_process *process, sim_call *call) {
  sim_connection *connection = process->link->current;
  call->connection = connection;
  call->overdue_us = NEVER_US;
  for (size_t i = 0; i < call->row_count; i++) {
    store_request *request = call->rows[i].request;
    request->sent_us = process_clock_us(process);
    /* As the real client does, for a renewal may be allowed less than a round trip. */
    if (request->priority == STORE_PRIORITY_RENEW)
      request->timeout_us = max_i64(request->timeout_us, 4 * process->distance_us);
    int64_t overdue_us = process_true_us(process, request->sent_us + request->timeout_us);
    call->overdue_us = min_i64(call->overdue_us, overdue_us);
    call->all_overdue_us = max_i64(call->all_overdue_us, overdue_us);
  }
  call->loses_request = fault_strikes(FAULT_LOST_REQUEST);
  call->loses_reply = fault_strikes(FAULT_LOST_REPLY);
  list_append(&process->link->calls, &call->link);

  int64_t arrival_us = max_i64(true_now_us + one_way_us(process), connection->last_arrival_us);
  call->reply_us = max_i64(arrival_us + one_way_us(process), connection->last_reply_us);
  connection->last_arrival_us = arrival_us;
  connection->last_reply_us = call->reply_us;
  if (call->reply_us > true_now_us + 2 * (MAX_LATENCY_US + process->distance_us))
    hold_up(call, call->reply_us);
  agenda_add(arrival_us, NULL, on_arrival, call);
  faults_follow_call();
  if (call->rows[0].kind == KIND_QUESTION) faults_follow_question(process);
}

static void send_batch(sim_process *process, list *queue) {
  store_request *requests[CALL_MAX_ROWS];
  requests[0] = unqueue(queue, queue->first);
  const redis_script *script = server_script(requests[0]);
  size_t count = 1;
  size_t most = requests[0]->line_use == LINE_ENTERED || requests[0]->operation == OP_EVAL
                    ? 1
                    : CALL_MAX_ROWS;
  for (list_node *node = queue->first, *next; node != NULL && count < most; node = next) {
    next = list_next(queue, node);
    if (server_script(CONTAINER_OF(node, store_request, link)) != script) continue;
    requests[count++] = unqueue(queue, node);
  }
  store_result refusal;
  const gate *door = process->link->gate;
  if (door == NULL || !gate_refuses(door, requests[0], &refusal))
    return send_call(process, server_prepare_call(process, requests, count));
  TRACE(process->label, "its gate keeps back %zu of %s", count, script->name);
  for (size_t i = 0; i < count; i++) requests[i]->done(requests[i], &refusal);
}

/* False if nothing can go. What a gate refuses may bring more requests, of any priority. */
static bool send_next(sim_process *process) {
  sim_link *link = process->link;
  list *acquires = &link->queues[STORE_PRIORITY_ACQUIRE];
  list *queue = link->queues;
  while (queue < acquires && list_is_empty(queue)) queue++;
  bool may_send = !list_is_empty(queue) &&
                  (queue != acquires || link->gate == NULL || gate_is_decided(link->gate));
  list_node *check = list_shift(&link->checks);
  if (check != NULL) {
    send_call(process, CONTAINER_OF(check, sim_call, link));
  } else if (may_send) {
    send_batch(process, queue);
  }
  return check != NULL || may_send;
}

void network_flush(sim_process *process) {
  sim_link *link = process->link;
  while (link->current != NULL && send_next(process)) continue;
  if (link->gate != NULL) gate_end_turn(link->gate);
}
