/* Keeping a cluster's slot map fresh, and polling its primaries about missing replicas. Nodes are
 * connected only when something is sent to them. */
#include <stdlib.h>

#include "redis/net/command.h"
#include "redis/route/state.h"
#include "redis/wire/text.h"

#define CALM_REFRESH_US (5 * US_PER_S)
#define URGENT_REFRESH_US (200 * US_PER_MS)
#define VOTE_ROUND_US US_PER_S
#define LEAST_DETOUR_DELAY_US (150 * US_PER_MS)

typedef struct cluster {
  topology base;
  redis_client *client;
  timer_watcher timer;
  int64_t refreshed_us, swept_us;
  int64_t map_asked_us;    /* of the map in use */
  int64_t vote_us;         /* when the current round began */
  int64_t connect_took_us; /* to the first node */
  size_t surveyed_count;   /* of the URL's hosts that have yet to say who they are */
} cluster;

static cluster *cluster_of(const node *server) {
  return CONTAINER_OF(server->client->topology, cluster, base);
}

static void refresh_by(cluster *self, int64_t due_us) {
  if (reactor_timer_is_set(&self->timer) && self->timer.due_us <= due_us) return;
  reactor_set_timer(self->client->net.events, &self->timer, due_us);
}

static void doubt(topology *base) {
  cluster *self = CONTAINER_OF(base, cluster, base);
  if (self->client->is_settled && !self->client->is_map_denied) {
    refresh_by(self, self->refreshed_us + URGENT_REFRESH_US);
  }
}

/* ---- The map ---- */

/* The cluster may have only this node, so it serves until a MOVED shows otherwise. */
static void do_without_map(node *sender, const redisReply *refusal_reply) {
  redis_client *client = sender->client;
  client->is_map_denied = true;
  network_warn_once(
      &client->net, WARNING_SLOT_MAP_DENIED,
      "Redis at %s is a cluster node but refuses CLUSTER SLOTS, so only its own slots "
      "can be used: %s",
      sender->link.peer.text, REPLY_ERROR_TEXT(refusal_reply));
}

static void settle(cluster *self) {
  const redis_listener *listener = &self->client->net.listener;
  client_settle(self->client);
  listener->on_link_up(listener->self, (key_filter){0});
  self->refreshed_us = self->swept_us = leasedog_now_us();
  if (!self->client->is_map_denied) refresh_by(self, self->refreshed_us + CALM_REFRESH_US);
}

static void on_slots(const redisReply *reply, const store_result *failure, void *data) {
  node *sender = data;
  cluster *self = cluster_of(sender);
  redis_client *client = self->client;
  sender->member.is_asked_for_map = false;
  if (client->net.is_closing || sender->member.map_asked_us < self->map_asked_us) return;
  bool is_map = failure == NULL && !reply_is_error(reply);
  if (is_map && reply_count(reply) > 0) {
    self->map_asked_us = sender->member.map_asked_us;
    slot_map_read(sender, reply);
  } else if (reply_is_forbidden(reply) && self->map_asked_us == 0) {
    do_without_map(sender, reply);
  } else if (!client->is_settled) {
    const char *cause = CAUSE("no slot map from %s: %s", sender->link.peer.text,
                              is_map            ? "it knows of no slots, so it is in no cluster"
                              : failure != NULL ? failure->text
                                                : REPLY_ERROR_TEXT(reply));
    link_drop(&sender->link, cause);
    return node_fail_attempt(sender, STORE_UNAVAILABLE, cause);
  } else if (is_map) {
    sender->member.is_cut_off = true;
    doubt(&self->base);
  }
  if (!client->is_settled) settle(self);
}

#define MAP_QUESTION VIEWS(WORD("CLUSTER"), WORD("SLOTS"))
#define NODES_QUESTION VIEWS(WORD("CLUSTER"), WORD("NODES"))

/* A line of CLUSTER NODES begins: id, address, flags, the id of its primary. */
static void on_identity(const redisReply *reply, const store_result *failure, void *data) {
  node *sender = data;
  redis_client *client = sender->client;
  if (failure != NULL || reply_is_error(reply)) return;
  url_host seen = {0};
  memcpy(seen.run_id, sender->link.run_id, RUN_ID_BYTES);
  size_t node_count = 0;
  for (bytes_view nodes = reply_text(reply); nodes.len > 0; node_count++) {
    bytes_view line = view_split(&nodes, '\n');
    bytes_view id = view_split(&line, ' ');
    view_split(&line, ' ');
    if (view_starts_with(line, "myself")) copy_run_id(seen.id, id);
  }
  seen.is_alone = node_count == 1;
  for (size_t i = 0; i < client->net.url.host_count; i++) {
    if (address_equals(&client->net.url.hosts[i], &sender->link.peer))
      client->map->url_hosts[i] = seen;
  }
  /* A node with a new id behind an old forward has a new map, which places the detours. */
  bool is_new = sender->member.is_listed && strcmp(seen.id, sender->member.id) != 0;
  if (is_new) doubt(client->topology);
  if (!is_new || !seen.is_alone) slot_map_place_detours(client);
}

/* Connecting has asked that host who it is. The nodes that waited for the answer try again. */
static void on_surveyed(const redisReply *reply, const store_result *failure, void *data) {
  (void)reply, (void)failure;
  cluster *self = data;
  if (--self->surveyed_count > 0) return;
  LIST_FOR_EACH(entry, &self->client->nodes) {
    if (node_has_waiting(NODE_OF(entry))) link_hurry(&NODE_OF(entry)->link);
  }
}

static void survey_url_hosts(cluster *self) {
  redis_client *client = self->client;
  for (size_t i = 0; i < client->net.url.host_count; i++) {
    if (client->map->url_hosts[i].id[0] != '\0') continue;
    node *host = slot_map_node_at(client, &client->net.url.hosts[i]);
    if (host == NULL || host->member.is_listed) continue;
    self->surveyed_count += node_command(host, VIEWS(WORD("PING")), on_surveyed, self);
  }
}

bool cluster_seek_detour(node *server) {
  cluster *self = cluster_of(server);
  slot_map *map = self->client->map;
  if (!server->member.is_listed || server->has_been_up || self->client->net.is_closing ||
      url_names_host(&self->client->net.url, &server->link.peer)) {
    return false;
  }
  if (!map->takes_detours) survey_url_hosts(self);
  map->takes_detours = true;
  slot_map_place_detours(self->client);
  return self->surveyed_count > 0 || !address_equals(&server->link.peer, &server->member.announced);
}

/* An address behind NAT often swallows a connect, and a request cannot wait for that to time out.
 */
static void seek_detour_if_silent(cluster *self, node *server) {
  if (!self->client->map->has_other_names || list_is_empty(&server->link.connections)) return;
  int64_t silent_us = self->refreshed_us - CONNECTION_OF(server->link.connections.first)->opened_us;
  if (silent_us > LEAST_DETOUR_DELAY_US + 2 * self->connect_took_us) cluster_seek_detour(server);
}

void cluster_on_node_up(node *server) {
  const redis_client *client = server->client;
  connection *conn = link_connection(&server->link, NEVER_US);
  if (address_equals(&server->link.peer, &server->member.announced)) {
    server->member.is_direct = true;
    server->expected = (sighting){0};
  }
  if (url_names_host(&client->net.url, &server->link.peer))
    command_ask(conn, NODES_QUESTION, on_identity, server);
  if (client->is_settled) return;
  cluster_of(server)->connect_took_us = leasedog_now_us() - conn->opened_us;
  server->member.map_asked_us = leasedog_now_us();
  if (!command_ask(conn, MAP_QUESTION, on_slots, server)) link_drop(&server->link, "out of memory");
}

/* A primary that has lost its replicas may be cut off, and believe in a map that is gone. */
static bool is_good_source(const node *server) {
  return server->member.is_primary && link_is_responsive(&server->link) &&
         !server->member.is_cut_off && !server->replicas.did_wait_fail;
}

static node *least_lately_asked(const redis_client *client, bool only_good) {
  node *chosen = NULL;
  LIST_FOR_EACH(entry, &client->nodes) {
    node *server = NODE_OF(entry);
    if (server->member.is_asked_for_map || (only_good && !is_good_source(server))) continue;
    if (chosen == NULL || server->member.map_asked_us < chosen->member.map_asked_us)
      chosen = server;
  }
  return chosen;
}

static void ask_for_map(cluster *self) {
  redis_client *client = self->client;
  node *source = least_lately_asked(client, true);
  if (source == NULL) {
    /* Every node may have a new address by now, which the URL's names would lead to. */
    const redis_url *url = &client->net.url;
    for (size_t i = 0; i < url->host_count; i++) slot_map_node_at(client, &url->hosts[i]);
    source = least_lately_asked(client, false);
  }
  if (source == NULL) return;
  source->member.map_asked_us = self->refreshed_us;
  source->member.is_asked_for_map = node_command(source, MAP_QUESTION, on_slots, source);
  link_hurry(&source->link);
}

node *cluster_follow(node *sender, const redisReply *redirect, uint16_t slot) {
  address peer;
  if (!reply_read_redirect(redirect, &sender->link.peer, &peer)) return NULL;
  redis_client *client = sender->client;
  node *target = slot_map_node_at(client, url_reachable_address(&client->net.url, &peer));
  if (target == NULL || refusal_of(redirect) != REFUSAL_MOVED) return target;
  client->map->owners[slot] = target;
  client->map->has_moved = target->member.is_primary = true;
  doubt(client->topology);
  return target;
}

/* ---- Votes ---- */

/* What a reply to CLUSTER NODES says of a primary, as replicas_count_vote() takes it. */
static int64_t count_down_replicas(bytes_view nodes, const char *id) {
  int64_t down_count = 0;
  bool is_primary = false;
  while (nodes.len > 0) {
    bytes_view line = view_split(&nodes, '\n');
    bool is_subject = view_equals(view_split(&line, ' '), id);
    view_split(&line, ' ');
    bytes_view flags = view_split(&line, ' ');
    bool is_down = view_contains(flags, ",fail");
    bool is_its_replica = view_equals(view_split(&line, ' '), id);
    if (is_its_replica && !is_down) return NOT_ALL_DOWN;
    down_count += is_its_replica;
    if (is_subject) is_primary = !is_down && view_contains(flags, "master");
    /* A primary that was replaced keeps its flag until it returns, but not its slots. */
    for (int field = 0; field < 4 && is_subject; field++) view_split(&line, ' ');
    if (is_subject && line.len == 0) return NOT_ALL_DOWN;
  }
  return is_primary ? down_count : NOT_ALL_DOWN;
}

static void on_nodes(const redisReply *reply, const store_result *failure, void *data) {
  node *voter = data;
  cluster *self = cluster_of(voter);
  const slot_map *map = self->client->map;
  bool is_current = voter->member.vote_asked_us == self->vote_us;
  voter->member.vote_asked_us = 0;
  if (failure != NULL || !is_current) return;
  if (reply_is_forbidden(reply)) {
    network_warn_once(&self->client->net, WARNING_VOTE_DENIED,
                      "Redis at %s refuses CLUSTER NODES, so a primary whose replicas are down "
                      "grants nothing until one returns: %s",
                      voter->link.peer.text, REPLY_ERROR_TEXT(reply));
  }
  for (size_t i = 0; i < map->primary_count; i++) {
    node *subject = map->primaries[i];
    if (!replicas_are_missing(subject)) continue;
    int64_t down_count = count_down_replicas(reply_text(reply), subject->member.id);
    replicas_count_vote(subject, down_count, map->primary_count, self->vote_us);
  }
}

static void begin_vote(cluster *self) {
  const slot_map *map = self->client->map;
  self->vote_us = self->refreshed_us;
  for (size_t i = 0; i < map->primary_count; i++) {
    node *voter = map->primaries[i];
    replicas_begin_vote(voter);
    if (voter->member.vote_asked_us == 0 && node_command(voter, NODES_QUESTION, on_nodes, voter)) {
      voter->member.vote_asked_us = self->vote_us;
    }
  }
}

/* ---- The timer ---- */

/* Lets go of the nodes without slots that nothing has used since the last sweep. */
static void sweep(cluster *self) {
  redis_client *client = self->client;
  self->swept_us = self->refreshed_us;
  for (list_node *entry = client->nodes.first, *next; entry != NULL; entry = next) {
    next = list_next(&client->nodes, entry);
    node *server = NODE_OF(entry);
    bool is_in_use = server->member.is_primary || server->was_used || node_has_waiting(server);
    server->was_used = false;
    if (is_in_use || client->map->has_moved) continue;
    node_rest(server, "it has no slots");
    if (!server->member.is_listed && !node_has_waiting(server)) node_close(server);
  }
}

static void on_timer(timer_watcher *watcher) {
  cluster *self = CONTAINER_OF(watcher, cluster, timer);
  const slot_map *map = self->client->map;
  self->refreshed_us = leasedog_now_us();
  if (self->refreshed_us - self->swept_us >= CALM_REFRESH_US) sweep(self);
  ask_for_map(self);
  bool is_any_unreachable = false;
  bool needs_vote = false;
  for (size_t i = 0; i < map->primary_count; i++) {
    node *server = map->primaries[i];
    seek_detour_if_silent(self, server);
    is_any_unreachable |= server->link.is_wanted && !link_is_responsive(&server->link);
    needs_vote |= replicas_are_missing(server);
  }
  if (needs_vote && self->refreshed_us - self->vote_us >= VOTE_ROUND_US) begin_vote(self);
  if (needs_vote) refresh_by(self, self->vote_us + VOTE_ROUND_US);
  refresh_by(self, self->refreshed_us + (is_any_unreachable ? URGENT_REFRESH_US : CALM_REFRESH_US));
}

static void stop(topology *base) {
  cluster *self = CONTAINER_OF(base, cluster, base);
  reactor_stop_timer(self->client->net.events, &self->timer);
}

static void destroy(topology *base) { free(CONTAINER_OF(base, cluster, base)); }

bool cluster_start(redis_client *client) {
  cluster *self = malloc(sizeof *self);
  if (self == NULL || !slot_map_open(client)) {
    free(self);
    return false;
  }
  *self = (cluster){
      .base = {doubt, NULL, NULL, stop, destroy}, .client = client, .timer.on_due = on_timer};
  client->topology = &self->base;
  client->net.is_cluster = true;
  client_use_slots(client);
  return true;
}
