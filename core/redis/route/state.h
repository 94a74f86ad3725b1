/* The client, as the files of this directory see it.
 *
 *   client -> node -> link -> connection -> stream
 *
 * The client picks a request's node. The node batches its backlog onto whichever connection its
 * link offers. A topology tells the client where the nodes are. */
#pragma once

#include "redis/wire/call.h"
#include "redis/route/channels.h"
#include "redis/topology/slot_map.h"
#include "redis/route/token_floor.h"
#include "redis/topology/topology.h"

#define CLOSED_CAUSE "the engine was closed"

struct redis_client {
  network net;
  list nodes, busy_nodes;
  node *home;         /* the only node; in a cluster, the first primary */
  size_t seed_index;  /* which of the URL's hosts is being tried */
  topology *topology; /* NULL for a lone server */
  slot_map *map;      /* NULL unless it is a cluster */
  bool is_settled;    /* enough is known of the deployment to send requests */
  bool has_slots;     /* a call must keep to one slot: a cluster, or a proxy to one */
  bool is_map_denied, is_sharding_denied;
  pubsub_family family;
  table channels;
  counter_names counters;
  token_floor floor;
  call_encoder encoder;
};

static inline node *client_node_of(const redis_client *client, uint16_t slot) {
  return client->map != NULL ? client->map->owners[slot] : client->home;
}

/* Sets the request's slot, and returns its node. */
static inline node *client_route(const redis_client *client, store_request *request) {
  request->slot = client->has_slots ? slot_of(request->key, request->key_len) : 0;
  return client_node_of(client, request->slot);
}

/* Lets requests and subscriptions flow. */
void client_settle(redis_client *client);

/* For good. */
void client_use_slots(redis_client *client);

/* Moves each waiting request and each subscription to the node that it belongs to now. */
void client_place_all(redis_client *client);

/* Has the topology, if there is one, look again soon. */
void client_doubt(redis_client *client);
