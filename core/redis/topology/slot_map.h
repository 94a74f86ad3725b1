/* Which node of a cluster has which slot, and what follows when that changes.
 *
 * Behind a port forward or NAT, a node announces an address that does not lead to it from here. Its
 * links then take a *detour*: the host of the URL at which that node has answered. The announced
 * address is preferred, because a URL's host may be a balancer that picks another node each time.
 */
#pragma once

#include "redis/route/node.h"
#include "redis/wire/slots.h"

/* The node that last answered at one of the URL's hosts. */
typedef struct url_host {
  char id[RUN_ID_BYTES], run_id[RUN_ID_BYTES];
  bool is_alone; /* it is its cluster's only node */
} url_host;

typedef struct slot_map {
  node *owners[SLOT_COUNT];    /* never NULL */
  node *primaries[SLOT_COUNT]; /* the owners, each once, in the order of their first slots */
  size_t primary_count;
  bool has_moved; /* an owner has changed since requests and subscriptions were last placed */
  node *next_owners[SLOT_COUNT]; /* room to read a map, so that a failover needs no memory */
  url_host url_hosts[URL_MAX_HOSTS];
  bool has_other_names; /* some node has answered elsewhere than at its announced address */
  bool takes_detours;   /* an announced address has failed without ever having worked */
} slot_map;

/* Gives every slot to the client's home. False if memory ran out. */
bool slot_map_open(redis_client *client);

/* Takes in `sender`'s reply to CLUSTER SLOTS. */
void slot_map_read(node *sender, const redisReply *ranges);

/* Moves each node onto its detour or off it, as what is now known requires. */
void slot_map_place_detours(redis_client *client);

/* The node at this address, which is added if it is new. NULL if that is not possible. */
node *slot_map_node_at(redis_client *client, const address *peer);
