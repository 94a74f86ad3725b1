/* Which node of a cluster has which slot, and what follows when that changes. */
#pragma once

#include "redis/node.h"
#include "redis/slots.h"

typedef struct slot_map {
  node *owners[SLOT_COUNT];    /* never NULL */
  node *primaries[SLOT_COUNT]; /* the owners, each once, in the order of their first slots */
  size_t primary_count;
  bool has_moved; /* an owner has changed since requests and subscriptions were last placed */
} slot_map;

/* Gives every slot to the client's home. False if memory ran out. */
bool slot_map_open(redis_client *client);

/* Takes in `sender`'s reply to CLUSTER SLOTS. */
void slot_map_read(node *sender, const redisReply *ranges);

/* The node at this address, which is added if it is new. NULL if that is not possible. */
node *slot_map_node_at(redis_client *client, const address *peer);
