#include "redis/route/batch.h"

#include <stdlib.h>
#include <time.h>

#include "base/reserve.h"
#include "redis/net/connection.h"
#include "redis/route/router.h"
#include "redis/wire/era.h"
#include "redis/wire/slots.h"

_Static_assert(REDIS_SCRIPT_COUNT <= 64, "traffic.loaded_scripts has a bit for each script");

/* Roughly what a row and a call add to the bytes of their keys. */
enum { ROW_OVERHEAD_BYTES = 8, CALL_OVERHEAD_BYTES = 160 };

/* So little traffic makes no queue to speak of. */
enum { LIGHT_BYTES = 2 * LEAST_WINDOW_BYTES };

enum { MOST_KEY_BYTES_AT_ONCE = 128 << 10, MOST_REFUSALS_PER_FLUSH = 1024 };

enum { RELEASE_SHARE_DIVISOR = 4 };

/* Written as soon as it is encoded. Redis answers what it reads together at once, so with one
 * write for everything, it and the engine would work in turns and never side by side. */
enum { HEAD_START_BYTES = 16 << 10 };

/* With slots, this many rows at a time are searched for those that can share a call. */
enum { MOST_SORTED_ROWS = 1024 };

/* ---- Answers ---- */

static void fail_all(store_request *const *requests, size_t count, store_result failure) {
  for (size_t i = 0; i < count; i++) requests[i]->done(requests[i], &failure);
}

void batch_fail(const batch *sent, store_code code, const char *cause, bool may_have_run) {
  fail_all(sent->requests, sent->count, failure_of(code, cause, may_have_run));
}

static void answer(batch *sent, connection *conn, const redisReply *reply) {
  row_answer answers[CALL_MAX_ROWS];
  store_result results[CALL_MAX_ROWS];
  if (!call_decode(reply, answers, sent->count)) {
    connection_close(conn, STORE_UNAVAILABLE, "its reply is not one that the script gives");
    return batch_fail(sent, STORE_UNAVAILABLE, conn->cause, true);
  }
  for (size_t i = 0; i < sent->count; i++) {
    results[i] = row_read(sent->requests[i]->operation, sent->requests[i]->kind, &answers[i]);
    results[i].line.is_lacking |= sent->requests[i]->line_use == LINE_DENIED;
  }
  sent->server->role.is_cut_off = false;
  replicas_answer(sent, conn, results);
}

void batch_end_flight(node *server, connection *conn, flight *ended, flight_end how) {
  windows *link = &server->windows;
  ended->shares_wait = how != FLIGHT_ANSWERED || traffic_of(conn)->waited_bytes > LIGHT_BYTES;
  traffic_of(conn)->bytes -= ended->bytes;
  if (ended->is_renewal) traffic_of(conn)->renewal_bytes -= ended->bytes;
  link->coming_upkeep -= ended->upkeep;
  if (how == FLIGHT_FAILED) return;
  if (how == FLIGHT_ANSWERED && !ended->skips_replicas) {
    link->latest_wait_us = conn->heard_us - ended->replied_us;
  }
  windows_note_trip(link, ended, conn->heard_us);
}

static void on_reply(awaited *call, connection *conn, const redisReply *reply) {
  batch *sent = CONTAINER_OF(call, batch, call);
  traffic_of(conn)->rows -= sent->count;
  sent->flight.replied_us = conn->heard_us;
  node_mark_busy(sent->server);
  flight_end how = FLIGHT_FAILED;
  if (sent->is_plain) {
    if (plain_release_answer(sent, conn, reply)) how = FLIGHT_ANSWERED;
  } else if (reply == NULL) {
    batch_fail(sent, STORE_UNAVAILABLE, conn->cause, true);
  } else if (reply_is_error(reply)) {
    batch_handle_refusal(sent, conn, reply);
  } else {
    answer(sent, conn, reply);
    how = FLIGHT_ANSWERED;
  }
  if (!sent->is_withheld) {
    sent->flight.skips_replicas = replicas_needed(sent->server) > 0;
    batch_end_flight(sent->server, conn, &sent->flight, how);
  }
  reserve_free(sent);
}

/* ---- The token floor ---- */

static void on_counter(const redisReply *reply, const store_result *failure, void *data) {
  router *routes = data;
  bool may_pass = reply_is_error(reply) && refusal_of(reply) == REFUSAL_NOT_NOW;
  routes->floor.state = failure != NULL || may_pass ? FLOOR_UNKNOWN : FLOOR_KNOWN;
  routes->floor.token = max_i64(reply_number(reply), 0);
  if (may_pass) link_drop(&routes->home->link, REPLY_ERROR_TEXT(reply));
  LIST_FOR_EACH(entry, &routes->nodes) node_mark_busy(NODE_OF(entry));
}

/* Whether calls may go. If not, it asks for the floor, and the answer brings another flush. */
static bool token_floor_is_known(router *routes, connection *conn) {
  if (routes->floor.state == FLOOR_UNKNOWN &&
      command_ask(conn, TOKEN_FLOOR_QUESTION(&routes->counters), on_counter, routes)) {
    routes->floor.state = FLOOR_ASKED;
  }
  return routes->floor.state == FLOOR_KNOWN;
}

/* Goes before a call that uses `counter`, the counter of `slot`. */
static void token_floor_apply(const token_floor *floor, connection *conn, uint16_t slot,
                              bytes_view counter) {
  uint64_t *word = &traffic_of(conn)->raised_counters[slot / 64];
  uint64_t bit = UINT64_C(1) << (slot % 64);
  if (floor->token == 0 || *word & bit) return;
  *word |= bit;
  connection_tell(conn, TOKEN_FLOOR_RAISE(floor, counter));
}

/* ---- Making a call ---- */

static int64_t wall_clock_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * US_PER_S + now.tv_nsec / 1000;
}

static bytes_view line_stem_for(router *routes, store_request *first) {
  bool is_used = first->line_use == LINE_RESPECTED || first->line_use == LINE_ENTERED;
  if (!is_used && first->operation != OP_INSPECT) return VIEW_OF("");
  bytes_view stem = routes->has_slots ? counter_stem(&routes->counters, first->slot)
                                      : view_of_string(routes->counters.base);
  if (stem.len == 0 && is_used) first->line_use = LINE_DENIED;
  return stem;
}

static bool encode_script_call(const node *server, batch *call, const store_request *first,
                               connection *conn) {
  router *routes = server->routes;
  bytes_view line_stem = line_stem_for(routes, call->requests[0]);
  uint64_t script_bit = UINT64_C(1) << row_script(first)->index;
  /* A call that is refused loads nothing, so the calls of a second try each bring the source. */
  call_header header = {.send_source = !(traffic_of(conn)->loaded_scripts & script_bit) ||
                                       first->redirects > 0 || conn->facts.forbids_evalsha,
                        .family = routes->family,
                        .lines = {line_stem, !routes->gives_no_claims}};
  if (row_script(first)->uses_tokens) {
    header.counter_key = routes->has_slots ? counter_name(&routes->counters, first->slot)
                                           : view_of_string(routes->counters.base);
    if (header.counter_key.len == 0) return false;
    token_floor_apply(&routes->floor, conn, first->slot, header.counter_key);
  }
  if (call->is_asking) connection_tell(conn, VIEWS(WORD("ASKING")));
  char guard[ERA_GUARD_BYTES];
  header.guard = era_write_guard(guard, server->gate, first->operation, routes->has_slots);
  /* On a cluster the era lies in another slot, and so cannot be declared. */
  if (header.guard.len > 0 && server->gate->era_id != 0 && !routes->has_slots)
    header.era_key = view_of_string(server->gate->key);
  header.wall_clock_us = wall_clock_us();
  if (conn->stream.output.failed ||
      !call_encode(&routes->encoder, &header, call->requests, call->count, &conn->stream.output)) {
    return false;
  }
  traffic_of(conn)->loaded_scripts |= script_bit;
  return true;
}

static bool encode(const node *server, batch *call, const store_request *first, connection *conn) {
  buffer *out = &conn->stream.output;
  size_t start = out->len;
  call->is_plain = plain_release_serves(server, conn, call);
  bool is_encoded =
      call->is_plain ? !out->failed && call_encode_plain_release(&server->routes->encoder,
                                                                 server->routes->family, first, out)
                     : encode_script_call(server, call, first, conn);
  call->flight.bytes = out->len - start;
  return is_encoded;
}

static flight describe_flight(const node *server, const traffic *ahead,
                              const store_request *first) {
  const windows *link = &server->windows;
  size_t others_bytes = ahead->bytes - ahead->renewal_bytes + link->others.elsewhere_bytes;
  bool do_renewals_keep_up = !link->are_renewals_behind && !link->renewals.is_full;
  return (flight){.lease_us = first->lease_us,
                  .due_us = first->due_us,
                  .answered_weight = link->answered_weight,
                  .is_renewal = first->priority == STORE_PRIORITY_RENEW,
                  .is_alone =
                      others_bytes + ahead->renewal_bytes + link->renewals.elsewhere_bytes == 0,
                  .is_light = others_bytes <= LIGHT_BYTES && do_renewals_keep_up};
}

static void fill(batch *call, const node *server, const connection *conn,
                 store_request *const *requests) {
  call->call = (awaited){.sent_us = leasedog_now_us(),
                         .suspect_after_us = NEVER_US,
                         .close_after_us = 1,
                         .on_reply = on_reply};
  call->flight = describe_flight(server, traffic_of(conn), requests[0]);
  call->flight.sent_us = call->call.sent_us;
  /* A second renewal before the first can be answered would only add to the load. */
  int64_t trip_us = connection_round_trip_us(conn) + 3 * server->windows.latest_wait_us;
  int64_t least_timeout_us = call->flight.is_renewal ? 2 * trip_us : 0;
  for (size_t i = 0; i < call->count; i++) {
    store_request *request = call->requests[i] = requests[i];
    request->sent_us = call->call.sent_us;
    request->timeout_us =
        max_i64(request->timeout_us, min_i64(least_timeout_us, request->lease_us / 2));
    call->flight.weight += store_row_weight(request->key_len);
    call->flight.lease_us = min_i64(call->flight.lease_us, request->lease_us);
    call->call.suspect_after_us =
        min_i64(call->call.suspect_after_us, max_i64(request->timeout_us, 1));
    call->call.close_after_us = max_i64(call->call.close_after_us, request->timeout_us);
    call->needs_replica |= request->needs_replica;
  }
  if (store_takes_lock(requests[0]) && requests[0]->upkeep != NULL) {
    call->flight.upkeep =
        (int64_t)call->count *
        store_upkeep(requests[0]->key_len, (uint32_t)(requests[0]->lease_us / US_PER_MS));
  }
}

/* Or the user would take a lock, and only then find that it cannot be renewed or released. */
static bool lacks_rights(const connection *conn, const store_request *request) {
  return conn->facts.missing_rights[0] != '\0' && store_takes_lock(request) &&
         script_needs(row_script(request), VIEW_OF("HSET"));
}

/* False if memory ran out. */
static bool send_call(node *server, connection *conn, store_request *const *requests, size_t count,
                      bool is_asking) {
  if (lacks_rights(conn, requests[0])) {
    const char *cause = CAUSE("holding a lock needs %s, which this user may not run on Redis at %s",
                              conn->facts.missing_rights, conn->peer.text);
    fail_all(requests, count, failure_of(STORE_DENIED, cause, false));
    return true;
  }
  store_result kept_back;
  if (node_needs_gate(server) && gate_refuses(server->gate, requests[0], &kept_back)) {
    fail_all(requests, count, kept_back);
    return true;
  }
  batch *call = reserve_allocate(RESERVE_LINK, sizeof *call + count * sizeof(store_request *));
  if (call != NULL) {
    *call = (batch){.server = server,
                    .is_asking = is_asking,
                    .is_one_slot = server->routes->has_slots,
                    .count = count};
    fill(call, server, conn, requests);
  }
  if (call == NULL || !encode(server, call, requests[0], conn)) {
    reserve_free(call);
    fail_all(requests, count, failure_of(STORE_UNAVAILABLE, "out of memory", false));
    return false;
  }
  replicas_note_sent(call, conn);
  traffic_of(conn)->rows += count;
  traffic_of(conn)->bytes += call->flight.bytes;
  traffic_of(conn)->waited_bytes = traffic_of(conn)->bytes;
  if (call->flight.is_renewal) traffic_of(conn)->renewal_bytes += call->flight.bytes;
  server->windows.coming_upkeep += call->flight.upkeep;
  if (call->is_plain) plain_release_await(call, conn);
  connection_await(conn, &call->call);
  return true;
}

static int compare_numbers(const void *a, const void *b) {
  return (*(const uint32_t *)a > *(const uint32_t *)b) -
         (*(const uint32_t *)a < *(const uint32_t *)b);
}

/* The rows of a slot keep their order. */
static bool send_by_slot(node *server, connection *conn, store_request **requests, size_t count) {
  uint32_t order[MOST_SORTED_ROWS];
  for (size_t i = 0; i < count; i++) order[i] = requests[i]->slot * MOST_SORTED_ROWS + (uint32_t)i;
  qsort(order, count, sizeof *order, compare_numbers);
  bool are_all_sent = true;
  for (size_t at = 0; at < count;) {
    store_request *same[CALL_MAX_ROWS];
    size_t same_count = 0;
    uint32_t slot = order[at] / MOST_SORTED_ROWS;
    while (at < count && order[at] / MOST_SORTED_ROWS == slot && same_count < CALL_MAX_ROWS) {
      same[same_count++] = requests[order[at++] % MOST_SORTED_ROWS];
    }
    are_all_sent &= send_call(server, conn, same, same_count, false);
  }
  return are_all_sent;
}

static bytes_view key_of(const store_request *request) {
  return (bytes_view){request->key, request->key_len};
}

/* Takes about half a window, so that the link has the other half while the reply is handled. */
static bool send_from_lane(node *server, connection *conn, lane *from, const window *room) {
  bool has_slots = server->routes->has_slots;
  /* A proxy may give each call to the server of its first key. */
  bool may_mix_names = has_slots || conn->facts.is_one_keyspace;
  bool goes_alone = from->index >= LANE_ALONE || lane_first(from)->operation == OP_EVAL ||
                    lane_first(from)->line_use == LINE_ENTERED;
  size_t most = goes_alone ? 1 : has_slots ? MOST_SORTED_ROWS : CALL_MAX_ROWS;
  size_t overhead_bytes = has_slots ? CALL_OVERHEAD_BYTES : ROW_OVERHEAD_BYTES;
  store_request *requests[MOST_SORTED_ROWS];
  size_t count = 0;
  size_t key_bytes = 0;
  for (store_request *next = lane_first(from);;) {
    backlog_remove(next);
    requests[count++] = next;
    key_bytes += next->key_len;
    next = lane_first(from);
    if (next == NULL || count == most || key_bytes >= MOST_KEY_BYTES_AT_ONCE ||
        key_bytes + count * overhead_bytes >= window_bytes(room) / 2 ||
        (!may_mix_names && !views_are_equal(key_of(next), key_of(requests[0])))) {
      break;
    }
  }
  if (has_slots && count > 1) return send_by_slot(server, conn, requests, count);
  return send_call(server, conn, requests, count, from->index == LANE_ASKING);
}

/* ---- What may go now ---- */

static bool has_room(window *room, size_t used_bytes) {
  room->is_full = used_bytes + room->elsewhere_bytes >= window_bytes(room);
  return !room->is_full;
}

/* Any reply brings another flush, so it is safe to stop while a call is out. */
static bool has_memory(const traffic *sent) { return sent->rows == 0 || !reserve_is_low(); }

/* Room may be a round trip away, and then the renewal needs another. */
static bool cannot_wait(const windows *link, const store_request *renewal, int64_t now_us) {
  return renewal->deadline_us != 0 && renewal->deadline_us - now_us < link->base_us * 5 / 2;
}

/* Returns whether they are late. */
static bool send_renewals(node *server, connection *conn, int64_t now_us) {
  windows *link = &server->windows;
  const traffic *sent = traffic_of(conn);
  bool are_late = link->are_renewals_late;
  link->renewals.is_full = false;
  for (lane *latest; (latest = backlog_latest_renewals(&server->requests, now_us)) != NULL;) {
    const store_request *first = lane_first(latest);
    if (!has_room(&link->renewals, sent->renewal_bytes) || !has_memory(sent)) {
      are_late |= first->due_us <= now_us;
      if (!has_memory(sent) || !cannot_wait(link, first, now_us)) break;
    }
    if (!send_from_lane(server, conn, latest, &link->renewals) && sent->rows > 0) return true;
  }
  return are_late && sent->renewal_bytes + link->renewals.elsewhere_bytes > 0;
}

/* A cluster's locks count as evenly spread. If they are not, late renewals soon show it. */
static bool can_keep(const node *server, const store_request *request) {
  if (server->windows.us_per_weight == 0 || !store_takes_lock(request) || request->upkeep == NULL)
    return true;
  int64_t primary_count = (int64_t)router_primary_count(server->routes);
  return windows_can_keep_more(&server->windows, *request->upkeep / max_i64(primary_count, 1));
}

/* A long queue of renewals shrinks the other window, but only releases can shorten that queue. So
 * they may also take a share of it. */
static size_t bytes_against_window(const traffic *sent, store_priority priority) {
  size_t others_bytes = sent->bytes - sent->renewal_bytes;
  size_t share_bytes =
      priority == STORE_PRIORITY_RELEASE ? sent->renewal_bytes / RELEASE_SHARE_DIVISOR : 0;
  return others_bytes > share_bytes ? others_bytes - share_bytes : 0;
}

/* Returns whether locks may still be taken. */
static bool send_others(node *server, connection *conn, store_priority priority,
                        bool may_take_locks) {
  window *room = &server->windows.others;
  const traffic *sent = traffic_of(conn);
  for (lane *next; (next = backlog_next_lane(&server->requests, priority, may_take_locks));) {
    if (!has_room(room, bytes_against_window(sent, priority)) || !has_memory(sent)) break;
    if (!can_keep(server, lane_first(next))) {
      may_take_locks = false;
      continue;
    }
    lane_use_turn(next);
    if (!send_from_lane(server, conn, next, room) && sent->rows > 0) break;
    stream *out = &conn->stream;
    if (out->output.len - out->written_len >= HEAD_START_BYTES && !out->wants_writable)
      stream_write(out);
  }
  return may_take_locks;
}

/* Fails the requests for locks that an overload has kept back for half their timeout. */
static void refuse_kept_back(node *server, const connection *conn, int64_t now_us) {
  store_request *refused[MOST_REFUSALS_PER_FLUSH];
  size_t count = 0;
  int64_t overload_us = now_us - server->windows.overloaded_since_us;
  list *lanes = &server->requests.busy_lanes[STORE_PRIORITY_ACQUIRE];
  for (list_node *entry = lanes->first, *following; entry != NULL; entry = following) {
    following = list_next(lanes, entry);
    for (store_request *first;
         count < MOST_REFUSALS_PER_FLUSH && (first = lane_first(LANE_OF(entry)));) {
      if (!store_takes_lock(first) || first->due_us > now_us || first->timeout_us / 2 > overload_us)
        break;
      backlog_remove(first);
      refused[count++] = first;
    }
  }
  if (count == 0) return;
  const char *cause =
      CAUSE("renewing the locks that are held takes all that Redis at %s or the link "
            "to it can carry; release some, or lengthen the lease",
            conn->peer.text);
  fail_all(refused, count, failure_of(STORE_UNAVAILABLE, cause, false));
}

/* Connections take turns where WAIT is in use. What is on a silent one may never arrive. */
static void count_elsewhere(node *server, const connection *conn) {
  windows *link = &server->windows;
  link->renewals.elsewhere_bytes = link->others.elsewhere_bytes = 0;
  LIST_FOR_EACH(entry, &server->link.connections) {
    const connection *other = CONNECTION_OF(entry);
    if (other == conn || other->is_silent) continue;
    link->renewals.elsewhere_bytes += traffic_of(other)->renewal_bytes;
    link->others.elsewhere_bytes += traffic_of(other)->bytes - traffic_of(other)->renewal_bytes;
  }
}

/* A lock is taken only while the link is expected to have time for its renewals, and none is late.
 */
void batches_send(node *server, connection *conn) {
  if (!token_floor_is_known(server->routes, conn)) return;
  windows *link = &server->windows;
  int64_t now_us = leasedog_now_us();
  count_elsewhere(server, conn);
  link->are_renewals_behind = send_renewals(server, conn, now_us);
  link->others.is_full = false;
  send_others(server, conn, STORE_PRIORITY_RELEASE, true);
  bool has_acquires = !list_is_empty(&server->requests.busy_lanes[STORE_PRIORITY_ACQUIRE]);
  if (has_acquires && !node_may_send_acquires(server)) return;
  bool may_take_locks =
      send_others(server, conn, STORE_PRIORITY_ACQUIRE, !link->are_renewals_behind);
  if (server->gate != NULL) gate_end_turn(server->gate);
  if (may_take_locks) {
    link->overloaded_since_us = 0;
  } else {
    if (link->overloaded_since_us == 0) link->overloaded_since_us = now_us;
    refuse_kept_back(server, conn, now_us);
  }
}
