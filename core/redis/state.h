/* The client, as the files of this directory see it.
 *
 *   client -> node -> link -> connection -> stream
 *
 * The client picks a request's node. The node batches its backlog onto whichever connection its
 * link offers. */
#pragma once

#include "redis/call.h"
#include "redis/channels.h"
#include "redis/node.h"
#include "redis/slots.h"

struct redis_client {
  network net;
  list nodes, busy_nodes;
  node *home;      /* takes every key that no slot map sends elsewhere */
  bool is_settled; /* enough is known of the deployment to send requests */
  bool has_slots;  /* a call must keep to one slot */
  pubsub_family family;
  bool is_sharding_denied;
  table channels;
  counter_names counters;
  call_encoder encoder;
};

static inline node *client_node_of(const redis_client *client, uint16_t slot) {
  (void)slot;
  return client->home;
}

/* Lets requests and subscriptions flow. */
void client_settle(redis_client *client);
