/* One server that keeps locks, and what waits to go to it. A Sentinel service is one node whose
 * address changes; a cluster is many. */
#pragma once

#include "lock/gate.h"
#include "redis/net/link.h"
#include "redis/route/backlog.h"
#include "redis/route/lone_replicas.h"
#include "redis/route/subscriber.h"
#include "redis/route/window.h"

/* What is known of a node's replicas, which decides whether writes must be confirmed. */
typedef struct replica_need {
  /* Only a new run of a lone server unsets it: a deposed primary also shows no replica. */
  bool has_had_replica;
  bool has_looked, shows_none, did_wait_fail;
  bool has_unlisted_replica; /* the sentinels count one that they say nothing about */
  int64_t attached_count;    /* by the primary's own account */
  int64_t waived_until_us;
  size_t yes_count, no_count; /* in the current round of voting */
  replica_history history;
} replica_need;

/* A node's part in a cluster. The topology keeps it. */
typedef struct cluster_role {
  address announced; /* which the node's links dial, unless they take a detour */
  bool is_direct;    /* it has been reached there */
  char id[RUN_ID_BYTES];
  bool is_listed, is_primary; /* in the slot map */
  bool is_successor;          /* of a primary, and not yet announced */
  bool is_cut_off;            /* by its own account, until it serves a call again */
  bool is_asked_for_map;
  int64_t map_asked_us;
  int64_t vote_asked_us; /* 0 unless a vote is awaited */
} cluster_role;

/* Which process was a node's server at some moment. */
typedef struct sighting {
  char run_id[RUN_ID_BYTES]; /* "" if unknown */
  int64_t running_at_us;
} sighting;

/* The latest failure to reach a node. */
typedef struct outage {
  int64_t stands_until_us; /* until then a try does not wait for another attempt */
  int64_t redial_us;       /* until then a try does not even ask for one */
  store_code code;
  char cause[CAUSE_BYTES];
  backlog turned_away; /* tries that the next flush fails */
} outage;

typedef struct node {
  router *routes;
  list_node router_link;
  list_node busy_link; /* while the next flush has something to do here */
  server_link link;
  backlog requests;
  windows windows;
  list commands; /* plain ones, not sent yet */
  bool was_used, has_been_up;
  sighting expected; /* by whoever announced its address, which may mean another server here */
  outage down;
  subscriber messages;
  replica_need replicas;
  cluster_role role;
  gate *gate;                            /* only while it is up, and a primary */
  bool lacks_gate;                       /* for memory ran out */
  bool is_one_keyspace, forbids_evalsha; /* as its latest connection found */
} node;

/* Joins the router's nodes, and connects when first used. NULL if memory ran out. */
node *node_open(router *routes, const address *peer);

/* Drops its connections, and fails what is on them. */
void node_rest(node *server, const char *reason);

/* Drops its connections, and goes to `peer` instead. */
void node_move(node *server, const address *peer, const char *reason);

/* For a try. If the node is down, dials it soon; and if that has only just failed, takes the
 * request, to fail it at the next flush, and returns true. */
bool node_turn_away(node *server, store_request *request);

/* It must be at rest, with nothing waiting. */
void node_close(node *server);

/* Has the next flush send what it can. */
void node_mark_busy(node *server);

void node_flush(node *server);

/* Sends a plain command. On true, `done` runs exactly once, later. False if memory ran out. */
bool node_command(node *server, const bytes_view *arguments, size_t count, redis_reply_fn *done,
                  void *data);

/* Fails all that has not been sent. Returns whether there was any. */
bool node_fail_waiting(node *server, store_code code, const char *cause);

/* Reports that the node cannot be reached, and fails all that waits for it. */
void node_report_failure(node *server, store_code code, const char *cause, int64_t attempt_took_us);

/* The same, unless the URL has another host to try. */
void node_fail_attempt(node *server, store_code code, const char *cause);

static inline bool node_has_waiting(const node *server) {
  return server->requests.count + server->down.turned_away.count > 0 ||
         !list_is_empty(&server->commands);
}

/* Its server can no longer be vouched for. */
void node_rest_gate(node *server);

/* Whether it has a gate, or is yet to be given one. */
bool node_needs_gate(const node *server);

/* False until its gate has an answer, which brings another flush. */
bool node_may_send_acquires(node *server);

/* Picks the keys that go to this node. */
key_filter node_keys(node *server);

#define NODE_OF(entry) CONTAINER_OF(entry, node, router_link)
