/* Behind a port forward or NAT, a node announces an address that does not lead to it from here. Its
 * links then take a *detour*: the host of the URL at which that node has answered. The announced
 * address is preferred, because a URL's host may be a balancer that picks another node each time.
 */
#include "redis/topology/cluster.h"
#include "redis/wire/text.h"

#define LEAST_DETOUR_DELAY_US (150 * US_PER_MS)

/* Which of the URL's hosts the node with this id has answered at, or -1. */
static ssize_t url_host_of(const router *routes, bytes_view id) {
  for (size_t i = 0; i < routes->net.url.host_count && id.len > 0; i++) {
    if (view_equals(id, cluster_of(routes)->url_hosts[i].id)) return (ssize_t)i;
  }
  return -1;
}

static void place_detour(node *server) {
  router *routes = server->routes;
  cluster *self = cluster_of(routes);
  const address *way = &server->role.announced;
  ssize_t index = url_host_of(routes, view_of_string(server->role.id));
  server->expected = (sighting){.running_at_us = NEVER_US};
  if (index >= 0 && !server->role.is_direct &&
      !address_equals(way, &routes->net.url.hosts[index])) {
    const url_host *seen = &self->url_hosts[index];
    const address *detour = &routes->net.url.hosts[index];
    self->has_other_names = true;
    if (self->takes_detours || seen->is_alone || address_equals(detour, &server->link.peer)) {
      way = detour;
    } else {
      memcpy(server->expected.run_id, seen->run_id, RUN_ID_BYTES);
    }
  }
  if (!address_equals(way, &server->link.peer)) {
    node_move(server, way, CAUSE("that node is reached at %s", way->text));
  }
}

void detours_place(router *routes) {
  LIST_FOR_EACH(entry, &routes->nodes) {
    if (NODE_OF(entry)->role.is_listed) place_detour(NODE_OF(entry));
  }
}

/* No balancer can mislead us about a cluster's only node, so it keeps the connection that it has.
 */
void detours_rename_if_alone(node *sender, bytes_view id, const address *announced) {
  const router *routes = sender->routes;
  ssize_t index = url_host_of(routes, id);
  if (index < 0 || !cluster_of(routes)->url_hosts[index].is_alone ||
      !address_equals(&sender->link.peer, &routes->net.url.hosts[index]) ||
      cluster_find_node(routes, announced, &(size_t){0}) != NULL) {
    return;
  }
  sender->role.announced = *announced;
  sender->role.is_direct = false;
}

/* A line of CLUSTER NODES begins: id, address, flags, the id of its primary. */
static void on_identity(const redisReply *reply, const store_result *failure, void *data) {
  node *sender = data;
  router *routes = sender->routes;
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
  for (size_t i = 0; i < routes->net.url.host_count; i++) {
    if (address_equals(&routes->net.url.hosts[i], &sender->link.peer))
      cluster_of(routes)->url_hosts[i] = seen;
  }
  /* A node with a new id behind an old forward has a new map, which places the detours. */
  bool is_new = sender->role.is_listed && strcmp(seen.id, sender->role.id) != 0;
  if (is_new) cluster_doubt(routes->topology);
  if (!is_new || !seen.is_alone) detours_place(routes);
}

/* Connecting has asked that host who it is. The nodes that waited for the answer try again. */
static void on_surveyed(const redisReply *reply, const store_result *failure, void *data) {
  (void)reply, (void)failure;
  cluster *self = data;
  if (--self->surveyed_count > 0) return;
  LIST_FOR_EACH(entry, &self->routes->nodes) {
    if (node_has_waiting(NODE_OF(entry))) link_hurry(&NODE_OF(entry)->link);
  }
}

static void survey_url_hosts(cluster *self) {
  router *routes = self->routes;
  for (size_t i = 0; i < routes->net.url.host_count; i++) {
    if (self->url_hosts[i].id[0] != '\0') continue;
    node *host = cluster_node_at(routes, &routes->net.url.hosts[i]);
    if (host == NULL || host->role.is_listed) continue;
    self->surveyed_count += node_command(host, VIEWS(WORD("PING")), on_surveyed, self);
  }
}

bool detours_seek(node *server) {
  cluster *self = cluster_of(server->routes);
  if (!server->role.is_listed || server->has_been_up || self->routes->net.is_closing ||
      url_names_host(&self->routes->net.url, &server->link.peer)) {
    return false;
  }
  if (!self->takes_detours) survey_url_hosts(self);
  self->takes_detours = true;
  detours_place(self->routes);
  return self->surveyed_count > 0 || !address_equals(&server->link.peer, &server->role.announced);
}

/* An address behind NAT often swallows a connect, and a request cannot wait for that to time out.
 */
void detours_seek_if_silent(cluster *self, node *server) {
  if (!self->has_other_names || list_is_empty(&server->link.connections)) return;
  int64_t silent_us = self->refreshed_us - CONNECTION_OF(server->link.connections.first)->opened_us;
  if (silent_us > LEAST_DETOUR_DELAY_US + 2 * self->connect_took_us) detours_seek(server);
}

/* The timer notices an announced address that stays silent. */
void detours_on_node_unreached(node *server) {
  if (cluster_of(server->routes)->has_other_names) router_doubt(server->routes);
}

void detours_on_node_up(node *server, connection *conn) {
  if (address_equals(&server->link.peer, &server->role.announced)) {
    server->role.is_direct = true;
    server->expected = (sighting){0};
  }
  if (url_names_host(&server->routes->net.url, &server->link.peer))
    command_ask(conn, NODES_QUESTION, on_identity, server);
}
