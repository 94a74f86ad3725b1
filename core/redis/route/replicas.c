/* Withholding a grant or a renewal until a replica has it.
 *
 * WAIT covers all that its connection has written, and blocks that connection. So a node has one
 * WAIT out at a time, and meanwhile its calls take a second connection, which waits next. */
#include "base/reserve.h"
#include "redis/route/batch.h"
#include "redis/route/router.h"

#define SHORTEST_WAIT_US (20 * US_PER_MS)
#define LONGEST_WAIT_US (5 * US_PER_S)
#define WAIT_OVERRUN_US (200 * US_PER_MS) /* an idle Redis looks at timeouts ten times a second */

/* A row may sit through the WAIT that is out and then its own, and still hear in time. */
enum { WAITS_PER_BUDGET = 3 };

typedef struct withheld_row {
  store_request *request;
  store_result result;
} withheld_row;

typedef struct withheld {
  list_node link;
  node *server;
  flight flight;
  size_t count;
  withheld_row rows[]; /* and then their texts */
} withheld;

typedef struct wait_command {
  awaited sent;
  node *server;
  int64_t replica_count, timeout_us;
} wait_command;

bool replicas_are_missing(const node *server) {
  const replica_need *need = &server->replicas;
  return server->routes->net.url.min_replicas == MIN_REPLICAS_AUTO && need->has_had_replica &&
         (need->shows_none || need->did_wait_fail);
}

int64_t replicas_needed(const node *server) {
  int64_t min_replicas = server->routes->net.url.min_replicas;
  if (min_replicas != MIN_REPLICAS_AUTO) return min_replicas;
  if (!replicas_are_missing(server)) return server->replicas.has_had_replica;
  return leasedog_now_us() >= server->replicas.waived_until_us;
}

void replicas_note_facts(node *server, const connection *conn) {
  network *net = &server->routes->net;
  replica_need *need = &server->replicas;
  bool is_lone = server->routes->topology == NULL && net->url.min_replicas == MIN_REPLICAS_AUTO;
  if (is_lone) lone_replicas_note_run(server, conn);
  bool were_missing = replicas_are_missing(server);
  const replica_counts *shown = &conn->facts.replicas;
  /* One that is synchronizing when we first look may hold older data, and could be promoted. One
   * that joins later has nothing to serve until it is online. */
  need->has_had_replica |= shown->online > 0 || (!need->has_looked && shown->attached > 0);
  need->attached_count = shown->attached;
  need->shows_none = shown->online == 0 && conn->facts.probe < PROBE_WAIT;
  /* No WAIT is sent while the need is waived, so none could show that a replica is back. */
  if (shown->acknowledging > 0) need->did_wait_fail = false;
  if (is_lone) lone_replicas_note_facts(server, conn);
  need->has_looked = true;
  if (!were_missing && replicas_are_missing(server)) router_doubt(server->routes);
  bool has_other_source = net->url.service != NULL || conn->facts.is_cluster;
  if (conn->facts.probe < PROBE_WAIT || has_other_source || need->has_had_replica ||
      net->url.min_replicas != MIN_REPLICAS_AUTO) {
    return;
  }
  network_warn_once(net, WARNING_REPLICAS_HIDDEN,
                    "Redis at %s allows neither INFO nor ROLE, so its replicas may go unnoticed; "
                    "allow one, or set min_replicas in the URL",
                    conn->peer.text);
}

void replicas_begin_vote(node *server) {
  server->replicas.yes_count = server->replicas.no_count = 0;
}

void replicas_count_vote(node *server, int64_t down_count, size_t voter_count, int64_t asked_us) {
  replica_need *need = &server->replicas;
  /* A voter cannot speak for a replica that it has not yet discovered. */
  bool agrees = down_count >= need->attached_count;
  if (agrees && ++need->yes_count * 2 > voter_count) need->waived_until_us = asked_us + WAIVER_US;
  if (!agrees && ++need->no_count * 2 >= voter_count) need->waived_until_us = 0;
}

/* ---- Withholding ---- */

static bool is_a_write(const store_request *request, const store_result *result) {
  return request->needs_replica && result->code == STORE_OK;
}

/* A replica that ran on after it left may have been a primary. What it granted must run out before
 * this server grants alone. A renewal need not wait: its lock was confirmed, and has not lapsed. */
static void answer_row(const node *server, store_request *request, const store_result *result) {
  bool may_have_rival = server->replicas.history.rival_seen_us != 0 && result->code == STORE_OK &&
                        store_takes_lock(request);
  int64_t left_us =
      may_have_rival ? lone_replicas_rival_lease_left_us(server, request->lease_us) : 0;
  if (left_us == 0) return request->done(request, result);
  const char *cause = CAUSE("a replica of %s ran on after it left, and may have granted locks; new "
                            "ones wait %lld ms more for those to run out, unless a replica is "
                            "attached or the URL has min_replicas=0",
                            server->link.peer.text, (long long)(left_us / US_PER_MS));
  store_result failure = failure_of(STORE_UNCONFIRMED, cause, true);
  request->done(request, &failure);
}

/* Returns how many rows it took out of the call, or -1 if memory ran out. */
static ssize_t withhold(batch *sent, const store_result *results, list *unconfirmed) {
  store_request **requests = sent->requests;
  size_t count = sent->count;
  size_t row_count = 0;
  size_t text_bytes = 0;
  for (size_t i = 0; i < count; i++) {
    if (!is_a_write(requests[i], &results[i])) continue;
    row_count++;
    text_bytes += results[i].text_len + 1;
  }
  if (row_count == 0) return 0;
  withheld *kept =
      reserve_allocate(RESERVE_LINK, sizeof *kept + row_count * sizeof(withheld_row) + text_bytes);
  if (kept == NULL) return -1;
  *kept = (withheld){.server = sent->server, .flight = sent->flight};
  sent->is_withheld = true;
  char *text = (char *)&kept->rows[row_count];
  for (size_t i = 0; i < count; i++) {
    if (!is_a_write(requests[i], &results[i])) continue;
    kept->rows[kept->count] = (withheld_row){requests[i], results[i]};
    kept->rows[kept->count++].result.text = text;
    text = mempcpy(text, results[i].text, results[i].text_len + 1);
    requests[i] = NULL;
  }
  list_append(unconfirmed, &kept->link);
  return (ssize_t)row_count;
}

static void owe_wait(connection *conn, int64_t budget_us) {
  traffic *sent = traffic_of(conn);
  if (!conn->is_blocked) sent->wait_budget_us = max_i64(sent->wait_budget_us, budget_us);
}

void replicas_note_sent(const batch *sent, connection *conn) {
  if (sent->needs_replica && replicas_needed(sent->server) > 0) {
    owe_wait(conn, sent->call.close_after_us);
  }
}

void replicas_answer(batch *sent, connection *conn, const store_result *results) {
  if (sent->needs_replica && replicas_needed(sent->server) > 0) {
    ssize_t count = withhold(sent, results, &traffic_of(conn)->unconfirmed);
    if (count < 0) return batch_fail(sent, STORE_UNAVAILABLE, "out of memory", true);
    if (count > 0) owe_wait(conn, sent->call.close_after_us);
  }
  for (size_t i = 0; i < sent->count; i++) {
    if (sent->requests[i] != NULL) answer_row(sent->server, sent->requests[i], &results[i]);
  }
}

/* With their own results, unless there is a `failure`. */
static void answer_withheld(connection *conn, const store_result *failure) {
  flight_end how = FLIGHT_ANSWERED;
  if (failure != NULL)
    how = failure->code == STORE_UNCONFIRMED ? FLIGHT_UNCONFIRMED : FLIGHT_FAILED;
  for (list_node *first; (first = list_shift(&traffic_of(conn)->unconfirmed)) != NULL;) {
    withheld *kept = CONTAINER_OF(first, withheld, link);
    batch_end_flight(kept->server, conn, &kept->flight, how);
    for (withheld_row *each = kept->rows; each < kept->rows + kept->count; each++) {
      answer_row(kept->server, each->request, failure != NULL ? failure : &each->result);
    }
    reserve_free(kept);
  }
}

static void fail_withheld(connection *conn, store_code code, const char *cause) {
  store_result failure = failure_of(code, cause, true);
  answer_withheld(conn, &failure);
}

void replicas_abandon(connection *conn) { fail_withheld(conn, STORE_UNAVAILABLE, conn->cause); }

/* ---- WAIT ---- */

static void fail_as_unconfirmed(const wait_command *wait, connection *conn, int64_t count) {
  const router *routes = wait->server->routes;
  long long timeout_ms = wait->timeout_us / US_PER_MS;
  if (routes->net.url.min_replicas != MIN_REPLICAS_AUTO) {
    return fail_withheld(conn, STORE_UNCONFIRMED,
                         CAUSE("%lld of the replicas of %s confirmed the write within %lld ms, and "
                               "min_replicas is %lld",
                               (long long)count, conn->peer.text, timeout_ms,
                               (long long)wait->replica_count));
  }
  if (routes->topology == NULL) {
    char cause[CAUSE_BYTES];
    const char *cure = lone_replicas_explain(wait->server, cause);
    return fail_withheld(conn, STORE_UNCONFIRMED,
                         CAUSE("no replica of %s confirmed the write within %lld ms: %s; %s, or "
                               "put min_replicas=0 in the URL",
                               conn->peer.text, timeout_ms, cause, cure));
  }
  const char *other_way = wait->server->replicas.has_unlisted_replica
                              ? "the sentinels list every replica (one has replica-announced no), "
                          : routes->net.url.service != NULL
                              ? "a majority of the sentinels finds its replicas down, "
                              : "a majority of the cluster's primaries finds its replicas down, ";
  fail_withheld(conn, STORE_UNCONFIRMED,
                CAUSE("no replica of %s confirmed the write within %lld ms; one must, until %sor "
                      "the URL has min_replicas=0",
                      conn->peer.text, timeout_ms, other_way));
}

static void read_wait_reply(const wait_command *wait, connection *conn, const redisReply *reply) {
  node *server = wait->server;
  int64_t count = max_i64(reply_number(reply), 0);
  server->replicas.did_wait_fail = count < wait->replica_count;
  if (server->replicas.did_wait_fail) router_doubt(server->routes);
  if (count >= replicas_needed(server)) {
    answer_withheld(conn, NULL);
  } else if (reply_is_forbidden(reply)) {
    fail_withheld(conn, STORE_DENIED,
                  CAUSE("Redis at %s has replicas, and confirming a lock with them needs WAIT; "
                        "allow it, or put min_replicas=0 in the URL: %s",
                        conn->peer.text, REPLY_ERROR_TEXT(reply)));
  } else if (reply_is_error(reply)) {
    fail_withheld(conn, STORE_UNAVAILABLE,
                  CAUSE("WAIT failed at %s: %s", conn->peer.text, REPLY_ERROR_TEXT(reply)));
  } else {
    fail_as_unconfirmed(wait, conn, count);
  }
}

static void on_wait_reply(awaited *sent, connection *conn, const redisReply *reply) {
  wait_command *wait = CONTAINER_OF(sent, wait_command, sent);
  node_mark_busy(wait->server);
  if (reply != NULL) read_wait_reply(wait, conn, reply);
  reserve_free(wait);
}

static void send_wait(node *server, connection *conn, int64_t replica_count, int64_t budget_us) {
  wait_command *wait = reserve_allocate(RESERVE_LINK, sizeof *wait);
  if (wait == NULL) return fail_withheld(conn, STORE_UNAVAILABLE, "out of memory");
  int64_t timeout_us =
      min_i64(max_i64(budget_us / WAITS_PER_BUDGET, SHORTEST_WAIT_US), LONGEST_WAIT_US);
  *wait = (wait_command){{.sent_us = leasedog_now_us(),
                          .suspect_after_us = timeout_us + WAIT_OVERRUN_US,
                          .close_after_us = max_i64(budget_us, timeout_us + 2 * WAIT_OVERRUN_US),
                          .is_blocking = true,
                          .on_reply = on_wait_reply},
                         server,
                         replica_count,
                         timeout_us};
  char count_digits[DECIMAL_MAX_BYTES];
  char timeout_digits[DECIMAL_MAX_BYTES];
  connection_send(conn, VIEWS(WORD("WAIT"), decimal(count_digits, (uint64_t)replica_count),
                              decimal(timeout_digits, (uint64_t)(timeout_us / US_PER_MS))));
  connection_await(conn, &wait->sent);
}

void replicas_flush(node *server) {
  connection *owing = NULL;
  LIST_FOR_EACH(entry, &server->link.connections) {
    connection *conn = CONNECTION_OF(entry);
    if (conn->is_silent) continue;
    if (conn->is_blocked) return;
    if (traffic_of(conn)->wait_budget_us > 0 && owing == NULL) owing = conn;
  }
  if (owing == NULL) return;
  int64_t budget_us = traffic_of(owing)->wait_budget_us;
  traffic_of(owing)->wait_budget_us = 0;
  int64_t replica_count = replicas_needed(server);
  if (replica_count > 0) return send_wait(server, owing, replica_count, budget_us);
  answer_withheld(owing, NULL);
  node_mark_busy(server);
}
