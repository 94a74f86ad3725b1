#include "redis/net/liveness.h"

#define PING_INTERVAL_US (1 * US_PER_S)
#define LONGEST_TIMEOUT_US (86400 * US_PER_S)

enum { LEAST_PATIENCE_ROUND_TRIPS = 4 };

static int64_t quiet_since_us(const connection *conn, const awaited *command) {
  return max_i64(conn->heard_us, command->sent_us);
}

static int64_t suspect_at_us(const connection *conn, const awaited *command) {
  if (command->patience_us == 0 || conn->is_silent) return NEVER_US;
  int64_t least_us =
      LEAST_PATIENCE_US + LEAST_PATIENCE_ROUND_TRIPS * connection_round_trip_us(conn);
  return quiet_since_us(conn, command) +
         max_i64(least_us, min_i64(command->patience_us, LONGEST_TIMEOUT_US));
}

/* Never later than it is, so a request in the steady state does not touch the timer. */
static void check_by(connection *conn, int64_t due_us) {
  if (reactor_timer_is_set(&conn->timer) && conn->timer.due_us <= due_us) return;
  reactor_set_timer(conn->net->events, &conn->timer, due_us);
}

void liveness_note_sent(connection *conn, const awaited *command) {
  check_by(conn, suspect_at_us(conn, command));
}

void liveness_note_reply(connection *conn, const awaited *command) {
  if (command->is_blocking) return;
  conn->round_trips_us[1] = conn->round_trips_us[0];
  conn->round_trips_us[0] = max_i64(conn->heard_us - command->sent_us, 0);
}

void liveness_end_silence(connection *conn) {
  conn->is_silent = false;
  check_by(conn, conn->heard_us + LEAST_PATIENCE_US);
  conn->handler->on_change(conn->owner, conn);
}

static void on_pong(awaited *ping, connection *conn, const redisReply *reply) {
  (void)ping;
  if (reply == NULL || conn->purpose != FOR_LOCKS) return;
  facts_read_replication(&conn->facts, reply);
  conn->handler->on_change(conn->owner, conn);
}

/* A connection for locks asks about replicas by way of a ping, so it does so even when busy. */
static void ping_if_due(connection *conn, int64_t now_us) {
  int64_t since_us =
      conn->purpose == FOR_LOCKS ? conn->ping.sent_us : quiet_since_us(conn, &conn->ping);
  if (now_us < since_us + PING_INTERVAL_US) return check_by(conn, since_us + PING_INTERVAL_US);
  check_by(conn, now_us + PING_INTERVAL_US);
  if (conn->state != CONNECTION_READY || list_node_is_linked(&conn->ping.link)) return;
  handshake_send_ping(conn);
  conn->ping = (awaited){.sent_us = now_us, .on_reply = on_pong};
  connection_await(conn, &conn->ping);
  if (conn->facts.missing_rights[0] != '\0') handshake_check_rights(conn);
}

typedef struct verdict_times {
  int64_t suspect_us, dead_us;
} verdict_times;

static verdict_times judge(const connection *conn) {
  int64_t timeout_us = min_i64(network_command_timeout_us(conn->net), LONGEST_TIMEOUT_US);
  const awaited *oldest = CONTAINER_OF(conn->awaited.first, awaited, link);
  int64_t overdue_us = quiet_since_us(conn, oldest) + timeout_us;
  verdict_times times = {conn->is_silent ? NEVER_US : overdue_us, overdue_us};
  LIST_FOR_EACH(node, &conn->awaited) {
    const awaited *command = CONTAINER_OF(node, awaited, link);
    times.suspect_us = min_i64(times.suspect_us, suspect_at_us(conn, command));
    if (command->timeout_us <= timeout_us) continue;
    times.dead_us = max_i64(times.dead_us, quiet_since_us(conn, command) +
                                               min_i64(command->timeout_us, LONGEST_TIMEOUT_US));
  }
  return times;
}

static void close_as_dead(connection *conn, int64_t now_us) {
  const awaited *oldest = CONTAINER_OF(conn->awaited.first, awaited, link);
  long long quiet_ms = (now_us - quiet_since_us(conn, oldest)) / US_PER_MS;
  bool may_be_tls_mixup = !conn->is_adopted && conn->wire.tls != NULL;
  connection_close(conn, STORE_UNAVAILABLE,
                   CAUSE("no reply for %lld ms%s", quiet_ms,
                         may_be_tls_mixup ? "; does that port speak TLS?" : ""));
}

static void act_on_silence(connection *conn, int64_t now_us) {
  verdict_times times = judge(conn);
  if (now_us >= times.dead_us) return close_as_dead(conn, now_us);
  check_by(conn, times.dead_us);
  if (now_us < times.suspect_us) return check_by(conn, times.suspect_us);
  conn->is_silent = true;
  conn->handler->on_change(conn->owner, conn);
}

static void on_timer(timer_watcher *watcher) {
  connection *conn = CONTAINER_OF(watcher, connection, timer);
  int64_t now_us = leasedog_now_us();
  /* After a stall of our own, the reply may be waiting, or the command may not have left yet. */
  conn->was_excused = !conn->was_excused && now_us - watcher->due_us > LEAST_PATIENCE_US;
  if (!list_is_empty(&conn->awaited)) connection_poll(conn);
  if (conn->state == CONNECTION_CLOSED) return;
  ping_if_due(conn, now_us);
  if (conn->was_excused) return check_by(conn, now_us + LEAST_PATIENCE_US);
  if (!list_is_empty(&conn->awaited)) act_on_silence(conn, now_us);
}

void liveness_start(connection *conn) {
  conn->timer.on_due = on_timer;
  conn->heard_us = conn->ping.sent_us = leasedog_now_us();
  check_by(conn, conn->heard_us + min_i64(PING_INTERVAL_US, network_command_timeout_us(conn->net)));
}
