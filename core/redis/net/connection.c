#include "redis/net/connection.h"

#include "base/reserve.h"
#include "redis/net/liveness.h"
#include "redis/net/tls.h"

/* Then the loop's other watchers get a turn. */
enum { PIECE_BYTES = 16 << 10, MOST_PIECES_PER_TURN = 16 };

static void leave_unwritten(connection *conn) {
  if (list_node_is_linked(&conn->network_link)) {
    list_remove(&conn->net->unwritten, &conn->network_link);
  }
}

static void join_unwritten(connection *conn) {
  if (!list_node_is_linked(&conn->network_link)) {
    list_append(&conn->net->unwritten, &conn->network_link);
  }
}

void connection_close(connection *conn, store_code failure, const char *reason) {
  if (conn->state == CONNECTION_CLOSED) return;
  conn->state = CONNECTION_CLOSED;
  conn->failure = failure;
  format_cause(conn->cause, "%s %s at %s: %s",
               conn->is_adopted ? "lost the connection to" : "cannot connect to",
               conn->purpose == FOR_SENTINEL ? "the sentinel" : "Redis", conn->peer.text, reason);
  reactor_unwatch(conn->net->events, &conn->watcher);
  reactor_stop_timer(conn->net->events, &conn->timer);
  dialer_stop(&conn->dialer);
  stream_close(&conn->wire, conn->net->events);
  leave_unwritten(conn);
  list_append(&conn->net->closed, &conn->network_link);
  conn->handler->on_change(conn->owner, conn);
  for (list_node *node; (node = list_shift(&conn->awaited)) != NULL;) {
    awaited *command = CONTAINER_OF(node, awaited, link);
    command->on_reply(command, conn, NULL);
  }
}

void append_command(buffer *out, const bytes_view *arguments, size_t count) {
  resp_append_array_header(out, count);
  for (size_t i = 0; i < count; i++) resp_append_bulk(out, &arguments[i], 1);
}

void connection_send(connection *conn, const bytes_view *arguments, size_t count) {
  append_command(&conn->wire.output, arguments, count);
  join_unwritten(conn);
}

void connection_await(connection *conn, awaited *command) {
  list_append(&conn->awaited, &command->link);
  join_unwritten(conn);
  liveness_note_sent(conn, command);
}

static void discard(awaited *command, connection *from, const redisReply *reply) {
  (void)from, (void)reply;
  reserve_free(command);
}

void connection_tell(connection *conn, const bytes_view *arguments, size_t count) {
  awaited *command = reserve_allocate(RESERVE_LINK, sizeof *command);
  conn->wire.output.failed |= command == NULL;
  connection_send(conn, arguments, count);
  if (command == NULL) return;
  *command = (awaited){.sent_us = leasedog_now_us(), .on_reply = discard};
  connection_await(conn, command);
}

static void write_output(connection *conn) {
  leave_unwritten(conn);
  stream_write(&conn->wire);
  reactor_watch(conn->net->events, &conn->watcher, conn->wire.fd,
                conn->wire.wants_writable ? EV_READ | EV_WRITE : EV_READ);
}

static void deliver(connection *conn, const redisReply *reply) {
  list_node *node = list_shift(&conn->awaited);
  bool is_push = conn->purpose == FOR_MESSAGES && conn->state == CONNECTION_READY;
  if (node != NULL) {
    awaited *command = CONTAINER_OF(node, awaited, link);
    liveness_note_reply(conn, command);
    command->on_reply(command, conn, reply);
  } else if (!is_push) {
    connection_close(conn, STORE_UNAVAILABLE, "it sent a reply that nothing asked for");
  }
  if (is_push) conn->handler->on_push(conn->owner, reply);
}

static void take_piece(connection *conn, const char *bytes, size_t len) {
  conn->heard_us = leasedog_now_us();
  bytes_view unread = {bytes, len};
  const redisReply *reply = NULL;
  while (conn->state != CONNECTION_CLOSED &&
         (reply = reply_reader_next(&conn->reader, &unread)) != NULL) {
    deliver(conn, reply);
  }
  if (conn->reader.fault != NULL) {
    bool may_pass = conn->is_adopted || conn->reader.is_out_of_memory;
    connection_close(conn, may_pass ? STORE_UNAVAILABLE : STORE_UNSUPPORTED, conn->reader.fault);
  }
  if (conn->is_silent && conn->state == CONNECTION_READY) liveness_end_silence(conn);
}

static void close_as_broken(connection *conn) {
  bool may_want_tls =
      conn->state == CONNECTION_GREETING && conn->wire.tls == NULL && conn->peer.port != 0;
  connection_close(
      conn, conn->wire.failure,
      CAUSE("%s%s", conn->wire.cause, may_want_tls ? "; if it speaks TLS, use rediss://" : ""));
}

static void read_input(connection *conn) {
  char piece[PIECE_BYTES];
  for (int i = 0; i < MOST_PIECES_PER_TURN && conn->state != CONNECTION_CLOSED; i++) {
    ssize_t len = stream_read(&conn->wire, piece, sizeof piece);
    if (len > 0) take_piece(conn, piece, (size_t)len);
    if (len <= 0 && conn->wire.failure != STORE_OK) close_as_broken(conn);
    if (len < (ssize_t)sizeof piece) return;
  }
}

static void on_ready(io_watcher *watcher, int ev_events) {
  connection *conn = CONTAINER_OF(watcher, connection, watcher);
  if (ev_events & EV_READ) read_input(conn);
  /* Also after a read, which TLS may have needed before it could write. */
  bool has_output = conn->wire.output.len > 0 || ev_events & EV_WRITE;
  if (conn->state != CONNECTION_CLOSED && has_output) write_output(conn);
}

void connection_poll(connection *conn) { on_ready(&conn->watcher, EV_READ); }

static void on_connected(dialer *dialing, int fd) {
  connection *conn = CONTAINER_OF(dialing, connection, dialer);
  const redis_url *url = &conn->net->url;
  conn->wire.fd = fd;
  bool uses_tls = conn->purpose == FOR_SENTINEL ? url->sentinel_uses_tls : url->uses_tls;
  if (uses_tls && !tls_begin(&conn->wire, conn->net->tls, &conn->peer)) {
    return connection_close(conn, conn->wire.failure, conn->wire.cause);
  }
  conn->state = CONNECTION_GREETING;
  liveness_start(conn);
  handshake_start(conn);
  dialer_stop(dialing);
  write_output(conn);
}

static void on_dial_failed(dialer *dialing, store_code code, const char *cause) {
  connection_close(CONTAINER_OF(dialing, connection, dialer), code, cause);
}

connection *connection_open(network *net, const address *peer, connection_purpose purpose,
                            const connection_handler *handler, void *owner, unsigned rotation) {
  connection *conn = reserve_allocate(RESERVE_LINK, sizeof *conn);
  if (conn == NULL) return NULL;
  *conn = (connection){.net = net,
                       .peer = *peer,
                       .purpose = purpose,
                       .handler = handler,
                       .owner = owner,
                       .dialer = {.on_connected = on_connected, .on_failed = on_dial_failed},
                       .wire = {.fd = -1, .output.is_vital = true},
                       .watcher.on_ready = on_ready,
                       .opened_us = leasedog_now_us()};
  reply_reader_init(&conn->reader);
  dialer_start(&conn->dialer, net, peer, purpose != FOR_SENTINEL, rotation);
  return conn;
}

void connections_flush(network *net) {
  while (!list_is_empty(&net->unwritten)) {
    write_output(CONTAINER_OF(net->unwritten.first, connection, network_link));
  }
  for (list_node *node; (node = list_shift(&net->closed)) != NULL;) {
    connection *conn = CONTAINER_OF(node, connection, network_link);
    reply_reader_destroy(&conn->reader);
    reserve_free(conn);
  }
}
