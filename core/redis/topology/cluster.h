/* What the parts of a cluster's topology share. */
#pragma once

#include "redis/topology/topology.h"

#define NODES_QUESTION VIEWS(WORD("CLUSTER"), WORD("NODES"))

/* The node that last answered at one of the URL's hosts. */
typedef struct url_host {
  char id[RUN_ID_BYTES], run_id[RUN_ID_BYTES];
  bool is_alone; /* it is its cluster's only node */
} url_host;

typedef struct cluster {
  topology base;
  router *routes;
  timer_watcher timer;
  int64_t refreshed_us, swept_us;
  int64_t map_asked_us;    /* of the map in use */
  int64_t vote_us;         /* when the current round began */
  int64_t connect_took_us; /* to the first node */
  size_t surveyed_count;   /* of the URL's hosts that have yet to say who they are */

  slot_map map;
  bool has_moved; /* an owner has changed since requests and subscriptions were last placed */
  node *next_owners[SLOT_COUNT]; /* room to read a map, so that a failover needs no memory */
  url_host url_hosts[URL_MAX_HOSTS];
  bool has_other_names; /* some node has answered elsewhere than at its announced address */
  bool takes_detours;   /* an announced address has failed without ever having worked */
} cluster;

static inline cluster *cluster_of(const router *routes) {
  return CONTAINER_OF(routes->topology, cluster, base);
}

/* ---- cluster.c ---- */

/* Has the map asked for again soon. */
void cluster_doubt(topology *base);

node *cluster_find_node(const router *routes, const address *peer, size_t *passed_count);

/* The node at this address, which is added if it is new. NULL if that is not possible. */
node *cluster_node_at(router *routes, const address *peer);

/* ---- cluster_detours.c ---- */

/* Moves each node onto its detour or off it, as what is now known requires. */
void detours_place(router *routes);
void detours_rename_if_alone(node *sender, bytes_view id, const address *announced);
bool detours_seek(node *server);
void detours_seek_if_silent(cluster *self, node *server);
void detours_on_node_unreached(node *server);
void detours_on_node_up(node *server, connection *conn);

/* ---- cluster_votes.c ---- */

void cluster_begin_vote(cluster *self);
