#include "redis/node.h"

#include <stdlib.h>

#include "redis/batch.h"
#include "redis/command.h"
#include "redis/state.h"

static node *node_of(server_link *link) { return CONTAINER_OF(link, node, link); }

static bool has_waiting(const node *server) {
  return server->requests.count > 0 || !list_is_empty(&server->commands);
}

void node_mark_busy(node *server) {
  if (!list_node_is_linked(&server->busy_link)) {
    list_append(&server->client->busy_nodes, &server->busy_link);
  }
}

key_filter node_keys(node *server) { return (key_filter){NULL, server}; }

static void fail_request(store_request *request, void *failure) { request->done(request, failure); }

bool node_fail_waiting(node *server, store_code code, const char *cause) {
  bool had_any = has_waiting(server);
  store_result failure = failure_of(code, cause, false);
  link_end_demand(&server->link);
  commands_fail(&server->commands, &failure);
  backlog_drain(&server->requests, fail_request, &failure);
  return had_any;
}

static void on_facts(server_link *link, connection *conn) {
  (void)link;
  if (conn->facts.is_replica && !conn->facts.is_cluster) {
    connection_close(conn, STORE_UNAVAILABLE, "it is a read-only replica; locks need the primary");
  }
}

static void notify(const network *net, leasedog_notice_type type, const char *message) {
  net->listener.on_notice(net->listener.self, type, message);
}

static void on_up(server_link *link) {
  const redis_listener *listener = &link->net->listener;
  node *server = node_of(link);
  link_hurry(&server->messages.link);
  notify(link->net, LEASEDOG_NOTICE_CONNECTED, CAUSE("connected to Redis at %s", link->peer.text));
  client_settle(server->client);
  listener->on_link_up(listener->self, node_keys(server));
}

static void on_down(server_link *link, const char *cause) {
  const redis_listener *listener = &link->net->listener;
  notify(link->net, LEASEDOG_NOTICE_DISCONNECTED, cause);
  listener->on_link_down(listener->self, node_keys(node_of(link)), cause);
}

static void on_attempt_failed(server_link *link, store_code code, const char *cause) {
  const redis_listener *listener = &link->net->listener;
  listener->on_connect_failed(listener->self,
                              code == STORE_DENIED ? LEASEDOG_DENIED : LEASEDOG_UNAVAILABLE, cause);
  node_fail_waiting(node_of(link), code, cause);
}

static void on_change(server_link *link, connection *conn) {
  (void)conn;
  if (has_waiting(node_of(link))) node_mark_busy(node_of(link));
}

node *node_open(redis_client *client, const address *peer) {
  static const link_handler handler = {.on_facts = on_facts,
                                       .on_up = on_up,
                                       .on_down = on_down,
                                       .on_attempt_failed = on_attempt_failed,
                                       .on_change = on_change};
  node *server = calloc(1, sizeof *server);
  if (server == NULL) return NULL;
  server->client = client;
  link_init(&server->link, &client->net, peer, FOR_LOCKS, &handler);
  subscriber_init(&server->messages, client, peer);
  list_append(&client->nodes, &server->client_link);
  return server;
}

void node_close(node *server) {
  link_rest(&server->link, "it is no longer needed");
  link_rest(&server->messages.link, "it is no longer needed");
  if (list_node_is_linked(&server->busy_link)) {
    list_remove(&server->client->busy_nodes, &server->busy_link);
  }
  list_remove(&server->client->nodes, &server->client_link);
  free(server);
}

bool node_command(node *server, const bytes_view *arguments, size_t count, redis_reply_fn *done,
                  void *data) {
  node_mark_busy(server);
  return commands_add(&server->commands, arguments, count, done, data);
}

void node_flush(node *server) {
  if (!has_waiting(server)) return link_end_demand(&server->link);
  int64_t patience_us = server->requests.count > 0
                            ? server->requests.least_patience_us
                            : network_command_timeout_us(&server->client->net);
  connection *conn = link_connection(&server->link, patience_us);
  if (conn == NULL) return;
  commands_send(&server->commands, conn);
  if (server->client->is_settled) batches_send(server, conn);
}
