/* Keeping a cluster's slot map fresh. Nodes are connected only when something is sent to them. */
#include "redis/topology/cluster.h"

#include <stdlib.h>

#include "redis/route/batch.h"
#include "redis/wire/text.h"

#define CALM_REFRESH_US (5 * US_PER_S)
#define URGENT_REFRESH_US (200 * US_PER_MS)
#define VOTE_ROUND_US US_PER_S

enum { MOST_NODES = 4096 };
enum { RANGE_FIRST, RANGE_LAST, RANGE_PRIMARY, RANGE_REPLICAS };
enum { MEMBER_HOST, MEMBER_PORT, MEMBER_ID };

static void refresh_by(cluster *self, int64_t due_us) {
  if (reactor_timer_is_set(&self->timer) && self->timer.due_us <= due_us) return;
  reactor_set_timer(self->routes->net.events, &self->timer, due_us);
}

void cluster_doubt(topology *base) {
  cluster *self = CONTAINER_OF(base, cluster, base);
  if (self->routes->is_settled && !self->routes->is_map_denied) {
    refresh_by(self, self->refreshed_us + URGENT_REFRESH_US);
  }
}

/* ---- Nodes ---- */

static void list_primaries(router *routes) {
  slot_map *map = routes->map;
  LIST_FOR_EACH(entry, &routes->nodes) NODE_OF(entry)->role.is_primary = false;
  map->primary_count = 0;
  for (size_t slot = 0; slot < SLOT_COUNT; slot++) {
    node *owner = map->owners[slot];
    if (!owner->role.is_primary) map->primaries[map->primary_count++] = owner;
    owner->role.is_primary = true;
  }
  routes->home = map->primaries[0];
}

node *cluster_find_node(const router *routes, const address *peer, size_t *passed_count) {
  LIST_FOR_EACH(entry, &routes->nodes) {
    if (address_equals(&NODE_OF(entry)->role.announced, peer)) return NODE_OF(entry);
    ++*passed_count;
  }
  return NULL;
}

node *cluster_node_at(router *routes, const address *peer) {
  size_t count = 0;
  node *found = cluster_find_node(routes, peer, &count);
  return found == NULL && count < MOST_NODES ? node_open(routes, peer) : found;
}

/* ---- Reading a map ---- */

/* A node that does not know its own address leaves it out. */
static node *read_member(node *sender, const redisReply *member) {
  bytes_view host = reply_text(reply_at(member, MEMBER_HOST));
  if (host.len == 0) host = view_of_string(sender->link.peer.host);
  address peer;
  if (!address_of_host(&peer, host, reply_number(reply_at(member, MEMBER_PORT)))) return NULL;
  bytes_view id = reply_text(reply_at(member, MEMBER_ID));
  const address *reachable = url_reachable_address(&sender->routes->net.url, &peer);
  detours_rename_if_alone(sender, id, reachable);
  node *listed = cluster_node_at(sender->routes, reachable);
  if (listed == NULL) return NULL;
  listed->role.is_listed = true;
  copy_run_id(listed->role.id, id);
  return listed;
}

static void read_range(node *sender, const redisReply *range, node **owners) {
  int64_t first = reply_number(reply_at(range, RANGE_FIRST));
  int64_t last = reply_number(reply_at(range, RANGE_LAST));
  node *primary = read_member(sender, reply_at(range, RANGE_PRIMARY));
  if (primary == NULL || first < 0 || last >= SLOT_COUNT) return;
  for (int64_t slot = first; slot <= last; slot++) owners[slot] = primary;
  for (size_t i = RANGE_REPLICAS; i < reply_count(range); i++) {
    read_member(sender, reply_at(range, i));
    primary->replicas.has_had_replica = true;
  }
}

/* A primary that keeps some slots has handed the others over with their keys. One that keeps none
 * may have been replaced by a replica that lacks some. */
static void announce_deposed(router *routes, node *const *owners) {
  const redis_listener *listener = &routes->net.listener;
  slot_map *map = routes->map;
  for (size_t i = 0; i < map->primary_count; i++) map->primaries[i]->role.is_primary = false;
  for (size_t slot = 0; slot < SLOT_COUNT; slot++) owners[slot]->role.is_primary = true;
  for (size_t i = 0; i < map->primary_count && routes->is_settled; i++) {
    node *former = map->primaries[i];
    if (former->role.is_primary || !former->link.is_up) continue;
    listener->on_link_down(listener->self, node_keys(former),
                           CAUSE("%s is no longer a primary", former->link.peer.text));
  }
}

static void change_owners(router *routes, node *const *owners) {
  slot_map *map = routes->map;
  for (size_t slot = 0; slot < SLOT_COUNT; slot++) {
    const node *former = map->owners[slot];
    if (owners[slot] == former) continue;
    map->owners[slot] = owners[slot];
    cluster_of(routes)->has_moved = true;
    if (former->role.is_primary || !former->link.is_wanted || !routes->is_settled) continue;
    owners[slot]->role.is_successor = true;
  }
  list_primaries(routes);
}

static void announce_successors(router *routes) {
  const redis_listener *listener = &routes->net.listener;
  LIST_FOR_EACH(entry, &routes->nodes) {
    node *server = NODE_OF(entry);
    if (!server->role.is_successor) continue;
    server->role.is_successor = false;
    link_want(&server->link);
    link_hurry(&server->link);
    if (server->link.is_up) listener->on_link_up(listener->self, node_keys(server));
  }
}

/* Takes in `sender`'s reply to CLUSTER SLOTS. */
static void read_map(node *sender, const redisReply *ranges) {
  router *routes = sender->routes;
  cluster *self = cluster_of(routes);
  const slot_map *map = routes->map;
  node **owners = self->next_owners;
  memcpy(owners, map->owners, sizeof map->owners);
  LIST_FOR_EACH(entry, &routes->nodes) NODE_OF(entry)->role.is_listed = false;
  for (size_t i = 0; i < reply_count(ranges); i++) read_range(sender, reply_at(ranges, i), owners);
  announce_deposed(routes, owners);
  change_owners(routes, owners);
  routes->is_map_behind = false;
  routes->are_gates_stale = true;
  node_mark_busy(sender);
  detours_place(routes);
  if (self->has_moved) router_place_all(routes);
  self->has_moved = false;
  announce_successors(routes);
}

/* ---- Asking for the map ---- */

/* The cluster may have only this node, so it serves until a MOVED shows otherwise. */
static void do_without_map(node *sender, const redisReply *refusal_reply) {
  router *routes = sender->routes;
  routes->is_map_denied = true;
  network_warn_once(
      &routes->net, WARNING_SLOT_MAP_DENIED,
      "Redis at %s is a cluster node but refuses CLUSTER SLOTS, so only its own slots "
      "can be used: %s",
      sender->link.peer.text, REPLY_ERROR_TEXT(refusal_reply));
}

static void settle(cluster *self) {
  const redis_listener *listener = &self->routes->net.listener;
  router_settle(self->routes);
  listener->on_link_up(listener->self, (key_filter){0});
  self->refreshed_us = self->swept_us = leasedog_now_us();
  if (!self->routes->is_map_denied) refresh_by(self, self->refreshed_us + CALM_REFRESH_US);
}

static void on_slots(const redisReply *reply, const store_result *failure, void *data) {
  node *sender = data;
  cluster *self = cluster_of(sender->routes);
  router *routes = self->routes;
  sender->role.is_asked_for_map = false;
  if (routes->net.is_closing || sender->role.map_asked_us < self->map_asked_us) return;
  bool is_map = failure == NULL && !reply_is_error(reply);
  if (is_map && reply_count(reply) > 0) {
    self->map_asked_us = sender->role.map_asked_us;
    read_map(sender, reply);
  } else if (reply_is_forbidden(reply) && self->map_asked_us == 0) {
    do_without_map(sender, reply);
  } else if (!routes->is_settled) {
    const char *cause = CAUSE("no slot map from %s: %s", sender->link.peer.text,
                              is_map            ? "it knows of no slots, so it is in no cluster"
                              : failure != NULL ? failure->text
                                                : REPLY_ERROR_TEXT(reply));
    link_drop(&sender->link, cause);
    return node_fail_attempt(sender, STORE_UNAVAILABLE, cause);
  } else if (is_map) {
    sender->role.is_cut_off = true;
    cluster_doubt(&self->base);
  }
  if (!routes->is_settled) settle(self);
}

#define MAP_QUESTION VIEWS(WORD("CLUSTER"), WORD("SLOTS"))

/* Asks a node that has just connected who it is, and for the slot map unless there is one. */
static void on_node_up(node *server) {
  const router *routes = server->routes;
  connection *conn = link_connection(&server->link, NEVER_US);
  detours_on_node_up(server, conn);
  if (routes->is_settled) return;
  cluster_of(server->routes)->connect_took_us = leasedog_now_us() - conn->opened_us;
  server->role.map_asked_us = leasedog_now_us();
  if (!command_ask(conn, MAP_QUESTION, on_slots, server)) link_drop(&server->link, "out of memory");
}

/* A primary that has lost its replicas may be cut off, and believe in a map that is gone. */
static bool is_good_source(const node *server) {
  return server->role.is_primary && link_is_responsive(&server->link) && !server->role.is_cut_off &&
         !server->replicas.did_wait_fail;
}

static node *least_lately_asked(const router *routes, bool only_good) {
  node *chosen = NULL;
  LIST_FOR_EACH(entry, &routes->nodes) {
    node *server = NODE_OF(entry);
    if (server->role.is_asked_for_map || (only_good && !is_good_source(server))) continue;
    if (chosen == NULL || server->role.map_asked_us < chosen->role.map_asked_us) chosen = server;
  }
  return chosen;
}

static void ask_for_map(cluster *self) {
  router *routes = self->routes;
  node *source = least_lately_asked(routes, true);
  if (source == NULL) {
    /* Every node may have a new address by now, which the URL's names would lead to. */
    const redis_url *url = &routes->net.url;
    for (size_t i = 0; i < url->host_count; i++) cluster_node_at(routes, &url->hosts[i]);
    source = least_lately_asked(routes, false);
  }
  if (source == NULL) return;
  source->role.map_asked_us = self->refreshed_us;
  source->role.is_asked_for_map = node_command(source, MAP_QUESTION, on_slots, source);
  link_hurry(&source->link);
}

static node *follow_redirect(node *sender, const redisReply *redirect, uint16_t slot) {
  address peer;
  if (!reply_read_redirect(redirect, &sender->link.peer, &peer)) return NULL;
  router *routes = sender->routes;
  node *target = cluster_node_at(routes, url_reachable_address(&routes->net.url, &peer));
  if (target == NULL || refusal_of(redirect) != REFUSAL_MOVED) return target;
  routes->map->owners[slot] = target;
  routes->is_map_behind = true;
  cluster_of(routes)->has_moved = target->role.is_primary = true;
  cluster_doubt(routes->topology);
  return target;
}

/* ---- The timer ---- */

/* Lets go of the nodes without slots that nothing has used since the last sweep. */
static void sweep(cluster *self) {
  router *routes = self->routes;
  self->swept_us = self->refreshed_us;
  for (list_node *entry = routes->nodes.first, *next; entry != NULL; entry = next) {
    next = list_next(&routes->nodes, entry);
    node *server = NODE_OF(entry);
    bool is_in_use = server->role.is_primary || server->was_used || node_has_waiting(server);
    server->was_used = false;
    if (is_in_use || self->has_moved) continue;
    node_rest(server, "it has no slots");
    if (!server->role.is_listed && !node_has_waiting(server)) node_close(server);
  }
}

static void on_timer(timer_watcher *watcher) {
  cluster *self = CONTAINER_OF(watcher, cluster, timer);
  const slot_map *map = self->routes->map;
  if (network_is_quiet(&self->routes->net)) return;
  self->refreshed_us = leasedog_now_us();
  if (self->refreshed_us - self->swept_us >= CALM_REFRESH_US) sweep(self);
  ask_for_map(self);
  bool is_any_unreachable = false;
  bool needs_vote = false;
  for (size_t i = 0; i < map->primary_count; i++) {
    node *server = map->primaries[i];
    detours_seek_if_silent(self, server);
    is_any_unreachable |= server->link.is_wanted && !link_is_responsive(&server->link);
    needs_vote |= replicas_are_missing(server);
  }
  if (needs_vote && self->refreshed_us - self->vote_us >= VOTE_ROUND_US) cluster_begin_vote(self);
  if (needs_vote) refresh_by(self, self->vote_us + VOTE_ROUND_US);
  refresh_by(self, self->refreshed_us + (is_any_unreachable ? URGENT_REFRESH_US : CALM_REFRESH_US));
}

static void stop(topology *base) {
  cluster *self = CONTAINER_OF(base, cluster, base);
  reactor_stop_timer(self->routes->net.events, &self->timer);
}

static void destroy(topology *base) { free(CONTAINER_OF(base, cluster, base)); }

bool cluster_start(router *routes) {
  cluster *self = calloc(1, sizeof *self);
  if (self == NULL) return false;
  self->base = (topology){.doubt = cluster_doubt,
                          .rouse = cluster_doubt,
                          .stop = stop,
                          .destroy = destroy,
                          .on_node_up = on_node_up,
                          .on_node_unreached = detours_on_node_unreached,
                          .seek_detour = detours_seek,
                          .follow_redirect = follow_redirect};
  self->routes = routes;
  self->timer.on_due = on_timer;
  for (size_t slot = 0; slot < SLOT_COUNT; slot++) self->map.owners[slot] = routes->home;
  routes->map = &self->map;
  list_primaries(routes);
  routes->topology = &self->base;
  routes->net.is_cluster = true;
  router_use_slots(routes);
  return true;
}
