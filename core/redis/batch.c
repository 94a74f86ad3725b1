#include "redis/batch.h"

#include <stdlib.h>
#include <time.h>

#include "redis/state.h"

_Static_assert(REDIS_SCRIPT_COUNT <= 64, "traffic.loaded_scripts has a bit for each script");

/* What is in the window cannot be overtaken, so it holds only enough to keep Redis busy. Renewals
 * have as much again to themselves. */
enum { WINDOW_ROWS = 4096, WINDOW_BYTES = 1 << 20 };

/* With slots, this many rows at a time are searched for those that can share a call. */
enum { MOST_SORTED_ROWS = 1024 };

static void fail_all(store_request *const *requests, size_t count, store_result failure) {
  for (size_t i = 0; i < count; i++) requests[i]->done(requests[i], &failure);
}

void batch_fail(const batch *sent, store_code code, const char *cause, bool may_have_run) {
  fail_all(sent->requests, sent->count, failure_of(code, cause, may_have_run));
}

static void answer(batch *sent, connection *conn, const redisReply *reply) {
  store_result results[CALL_MAX_ROWS];
  if (!call_decode(reply, results, sent->count)) {
    connection_close(conn, STORE_UNAVAILABLE, "its reply is not one that the script gives");
    return batch_fail(sent, STORE_UNAVAILABLE, conn->cause, true);
  }
  sent->server->member.is_cut_off = false;
  replicas_answer(sent, conn, results);
}

static void on_reply(awaited *call, connection *conn, const redisReply *reply) {
  batch *sent = CONTAINER_OF(call, batch, call);
  conn->traffic.rows -= sent->count;
  conn->traffic.bytes -= sent->encoded_len;
  if (sent->requests[0]->priority == STORE_PRIORITY_RENEW) {
    conn->traffic.renewal_rows -= sent->count;
    conn->traffic.renewal_bytes -= sent->encoded_len;
  }
  node_mark_busy(sent->server);
  if (reply == NULL) {
    batch_fail(sent, STORE_UNAVAILABLE, conn->cause, true);
  } else if (reply_is_error(reply)) {
    batch_handle_refusal(sent, conn, reply);
  } else {
    answer(sent, conn, reply);
  }
  free(sent);
}

static int64_t wall_clock_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * US_PER_S + now.tv_nsec / 1000;
}

static bool encode(redis_client *client, batch *call, const store_request *first,
                   connection *conn) {
  uint64_t script_bit = UINT64_C(1) << first->script->index;
  /* A call that is refused loads nothing, so the calls of a second try each bring the source. */
  call_header header = {.send_source = !(conn->traffic.loaded_scripts & script_bit) ||
                                       first->redirects > 0 || conn->facts.forbids_evalsha,
                        .family = client->family};
  if (first->script->uses_tokens) {
    header.counter_key = client->has_slots ? counter_name(&client->counters, first->slot)
                                           : view_of_string(client->counters.base);
    if (header.counter_key.len == 0) return false;
    token_floor_apply(&client->floor, conn, first->slot, header.counter_key);
  }
  if (call->is_asking) connection_tell(conn, VIEWS(WORD("ASKING")));
  header.wall_clock_us = wall_clock_us();
  size_t start = conn->wire.output.len;
  if (conn->wire.output.failed ||
      !call_encode(&client->encoder, &header, call->requests, call->count, &conn->wire.output)) {
    return false;
  }
  call->encoded_len = conn->wire.output.len - start;
  conn->traffic.loaded_scripts |= script_bit;
  return true;
}

static void fill(batch *call, store_request *const *requests) {
  call->call = (awaited){
      .sent_us = leasedog_now_us(), .patience_us = NEVER_US, .timeout_us = 1, .on_reply = on_reply};
  for (size_t i = 0; i < call->count; i++) {
    store_request *request = call->requests[i] = requests[i];
    request->sent_us = call->call.sent_us;
    call->call.patience_us = min_i64(call->call.patience_us, max_i64(request->patience_us, 1));
    call->call.timeout_us = max_i64(call->call.timeout_us, request->patience_us);
    call->needs_replica |= request->needs_replica;
  }
}

/* Or the user would take a lock, and only then find that it cannot be renewed or released. */
static bool lacks_rights(const connection *conn, const store_request *request) {
  return conn->facts.missing_rights[0] != '\0' && request->priority == STORE_PRIORITY_ACQUIRE &&
         request->needs_replica && strstr(request->script->source, "\"HSET\"") != NULL;
}

static void send_call(node *server, connection *conn, store_request *const *requests, size_t count,
                      bool is_asking) {
  if (lacks_rights(conn, requests[0])) {
    const char *cause = CAUSE("holding a lock needs %s, which this user may not run on Redis at %s",
                              conn->facts.missing_rights, conn->peer.text);
    return fail_all(requests, count, failure_of(STORE_DENIED, cause, false));
  }
  batch *call = malloc(sizeof *call + count * sizeof(store_request *));
  if (call != NULL) {
    *call = (batch){.server = server,
                    .is_asking = is_asking,
                    .is_one_slot = server->client->has_slots,
                    .count = count};
    fill(call, requests);
  }
  if (call == NULL || !encode(server->client, call, requests[0], conn)) {
    free(call);
    return fail_all(requests, count, failure_of(STORE_UNAVAILABLE, "out of memory", false));
  }
  replicas_note_sent(call, conn);
  conn->traffic.rows += count;
  conn->traffic.bytes += call->encoded_len;
  if (requests[0]->priority == STORE_PRIORITY_RENEW) {
    conn->traffic.renewal_rows += count;
    conn->traffic.renewal_bytes += call->encoded_len;
  }
  connection_await(conn, &call->call);
}

static int compare_numbers(const void *a, const void *b) {
  return (*(const uint32_t *)a > *(const uint32_t *)b) -
         (*(const uint32_t *)a < *(const uint32_t *)b);
}

/* The rows of a slot keep their order. */
static void send_by_slot(node *server, connection *conn, store_request **requests, size_t count) {
  uint32_t order[MOST_SORTED_ROWS];
  for (size_t i = 0; i < count; i++) order[i] = requests[i]->slot * MOST_SORTED_ROWS + (uint32_t)i;
  qsort(order, count, sizeof *order, compare_numbers);
  for (size_t at = 0; at < count;) {
    store_request *same[CALL_MAX_ROWS];
    size_t same_count = 0;
    uint32_t slot = order[at] / MOST_SORTED_ROWS;
    while (at < count && order[at] / MOST_SORTED_ROWS == slot && same_count < CALL_MAX_ROWS) {
      same[same_count++] = requests[order[at++] % MOST_SORTED_ROWS];
    }
    send_call(server, conn, same, same_count, false);
  }
}

static void send_from_lane(node *server, connection *conn, store_priority priority,
                           unsigned lane_index) {
  bool is_alone = lane_index >= LANE_ALONE;
  bool has_slots = server->client->has_slots;
  size_t most = has_slots ? MOST_SORTED_ROWS : CALL_MAX_ROWS;
  store_request *requests[MOST_SORTED_ROWS];
  size_t count = 0;
  for (size_t bytes = 0; count < (is_alone ? 1 : most) && bytes < WINDOW_BYTES / 4; count++) {
    requests[count] = backlog_take(&server->requests, priority, lane_index);
    if (requests[count] == NULL) break;
    bytes += requests[count]->key_len;
  }
  if (has_slots && count > 1) return send_by_slot(server, conn, requests, count);
  if (count > 0) send_call(server, conn, requests, count, lane_index == LANE_ASKING);
}

static bool has_room(const traffic *sent, store_priority priority) {
  if (priority == STORE_PRIORITY_RENEW) {
    return sent->renewal_rows < WINDOW_ROWS && sent->renewal_bytes < WINDOW_BYTES;
  }
  return sent->rows - sent->renewal_rows < WINDOW_ROWS &&
         sent->bytes - sent->renewal_bytes < WINDOW_BYTES;
}

/* Renewals can fill a link by themselves, for ever. So they share it with releases, which lighten
 * their load, and with acquires for as long as they keep up. */
void batches_send(node *server, connection *conn) {
  backlog *waiting = &server->requests;
  for (store_priority priority = 0; priority < STORE_PRIORITY_COUNT; priority++) {
    if (priority == STORE_PRIORITY_ACQUIRE && !has_room(&conn->traffic, STORE_PRIORITY_RENEW) &&
        backlog_is_pressing(waiting, leasedog_now_us())) {
      return;
    }
    while (has_room(&conn->traffic, priority)) {
      unsigned lane_index = backlog_next_lane(waiting, priority);
      if (lane_index == LANE_COUNT) break;
      send_from_lane(server, conn, priority, lane_index);
    }
  }
}
