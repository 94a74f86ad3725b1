/* One server that keeps locks, and what waits to go to it. A Sentinel service is one node whose
 * address changes; a cluster is many. */
#pragma once

#include "redis/backlog.h"
#include "redis/link.h"
#include "redis/replicas.h"
#include "redis/subscriber.h"
#include "redis/window.h"

/* A node's part in a cluster. */
typedef struct membership {
  char id[RUN_ID_BYTES];
  bool is_listed, is_primary; /* in the slot map */
  bool is_successor;          /* of a primary, and not yet announced */
  bool is_cut_off;            /* by its own account, until it serves a call again */
  bool is_asked_for_map;
  int64_t map_asked_us;
  int64_t vote_asked_us; /* 0 unless a vote is awaited */
} membership;

typedef struct node {
  redis_client *client;
  list_node client_link;
  list_node busy_link; /* while the next flush has something to do here */
  server_link link;
  backlog requests;
  windows windows;
  list commands; /* plain ones, not sent yet */
  bool was_used;
  subscriber messages;
  replica_need replicas;
  membership member;
} node;

/* Joins the client's nodes, and connects when first used. NULL if memory ran out. */
node *node_open(redis_client *client, const address *peer);

/* Drops its connections, and fails what is on them. */
void node_rest(node *server, const char *reason);

/* It must be at rest, with nothing waiting. */
void node_close(node *server);

/* Has the next flush send what it can. */
void node_mark_busy(node *server);

void node_flush(node *server);

/* As redis_client_command(). */
bool node_command(node *server, const bytes_view *arguments, size_t count, redis_reply_fn *done,
                  void *data);

/* Fails all that has not been sent. Returns whether there was any. */
bool node_fail_waiting(node *server, store_code code, const char *cause);

/* Reports that the node cannot be reached, and fails all that waits for it. */
void node_report_failure(node *server, store_code code, const char *cause);

/* The same, unless the URL has another host to try. */
void node_fail_attempt(node *server, store_code code, const char *cause);

static inline bool node_has_waiting(const node *server) {
  return server->requests.count > 0 || !list_is_empty(&server->commands);
}

/* Picks the keys that go to this node. */
key_filter node_keys(node *server);

#define NODE_OF(entry) CONTAINER_OF(entry, node, client_link)
