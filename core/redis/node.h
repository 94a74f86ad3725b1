/* One server that keeps locks, and what waits to go to it. A Sentinel service is one node whose
 * address changes; a cluster is many. */
#pragma once

#include "redis/backlog.h"
#include "redis/link.h"
#include "redis/subscriber.h"

typedef struct node {
  redis_client *client;
  list_node client_link;
  list_node busy_link; /* while the next flush has something to do here */
  server_link link;
  backlog requests;
  list commands; /* plain ones, not sent yet */
  subscriber messages;
} node;

/* Joins the client's nodes, and connects when first used. NULL if memory ran out. */
node *node_open(redis_client *client, const address *peer);

/* Its backlog must be empty. */
void node_close(node *server);

/* Has the next flush send what it can. */
void node_mark_busy(node *server);

void node_flush(node *server);

/* As redis_client_command(). */
bool node_command(node *server, const bytes_view *arguments, size_t count, redis_reply_fn *done,
                  void *data);

/* Fails all that has not been sent. Returns whether there was any. */
bool node_fail_waiting(node *server, store_code code, const char *cause);

/* Picks the keys that go to this node. */
key_filter node_keys(node *server);

#define NODE_OF(entry) CONTAINER_OF(entry, node, client_link)
