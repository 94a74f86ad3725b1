/* What finds the primaries, and vouches for them: the sentinels, or the cluster itself. A lone
 * server has none. */
#pragma once

#include "redis/route/node.h"

typedef struct topology {
  /* Something suggests that a primary has changed, or that its replicas are gone. */
  void (*doubt)(struct topology *self);
  /* Optional. Before a node that has lost its link tries again. */
  void (*on_node_down)(struct topology *self);
  /* Optional. Somebody who cannot wait needs a node that is down. */
  void (*hurry)(struct topology *self);
  /* Fails what it has asked, and asks nothing more. */
  void (*stop)(struct topology *self);
  void (*destroy)(struct topology *self);
} topology;

/* Each becomes the client's topology. False if memory ran out. */
bool sentinel_start(redis_client *client);
bool cluster_start(redis_client *client);

/* ---- Only for a cluster ---- */

/* Asks a node that has just connected who it is, and for the slot map unless there is one. */
void cluster_on_node_up(node *server);

/* For a node that cannot be reached: whether one of the URL's hosts may yet lead to it. */
bool cluster_seek_detour(node *server);

/* The node that a MOVED or an ASK names, which for MOVED now has `slot`. NULL if there is none. */
node *cluster_follow(node *sender, const redisReply *redirect, uint16_t slot);
