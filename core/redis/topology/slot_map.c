#include "redis/topology/slot_map.h"

#include <stdlib.h>

#include "redis/route/state.h"
#include "redis/wire/text.h"

enum { MOST_NODES = 4096 };
enum { RANGE_FIRST, RANGE_LAST, RANGE_PRIMARY, RANGE_REPLICAS };
enum { MEMBER_HOST, MEMBER_PORT, MEMBER_ID };

static void list_primaries(redis_client *client) {
  slot_map *map = client->map;
  LIST_FOR_EACH(entry, &client->nodes) NODE_OF(entry)->member.is_primary = false;
  map->primary_count = 0;
  for (size_t slot = 0; slot < SLOT_COUNT; slot++) {
    node *owner = map->owners[slot];
    if (!owner->member.is_primary) map->primaries[map->primary_count++] = owner;
    owner->member.is_primary = true;
  }
  client->home = map->primaries[0];
}

bool slot_map_open(redis_client *client) {
  client->map = calloc(1, sizeof *client->map);
  if (client->map == NULL) return false;
  for (size_t slot = 0; slot < SLOT_COUNT; slot++) client->map->owners[slot] = client->home;
  list_primaries(client);
  return true;
}

static node *find_node(const redis_client *client, const address *peer, size_t *passed_count) {
  LIST_FOR_EACH(entry, &client->nodes) {
    if (address_equals(&NODE_OF(entry)->member.announced, peer)) return NODE_OF(entry);
    ++*passed_count;
  }
  return NULL;
}

node *slot_map_node_at(redis_client *client, const address *peer) {
  size_t count = 0;
  node *found = find_node(client, peer, &count);
  return found == NULL && count < MOST_NODES ? node_open(client, peer) : found;
}

/* ---- Detours ---- */

/* Which of the URL's hosts the node with this id has answered at, or -1. */
static ssize_t url_host_of(const redis_client *client, bytes_view id) {
  for (size_t i = 0; i < client->net.url.host_count && id.len > 0; i++) {
    if (view_equals(id, client->map->url_hosts[i].id)) return (ssize_t)i;
  }
  return -1;
}

static void place_detour(node *server) {
  redis_client *client = server->client;
  slot_map *map = client->map;
  const address *way = &server->member.announced;
  ssize_t index = url_host_of(client, view_of_string(server->member.id));
  server->expected = (sighting){.running_at_us = NEVER_US};
  if (index >= 0 && !server->member.is_direct &&
      !address_equals(way, &client->net.url.hosts[index])) {
    const url_host *seen = &map->url_hosts[index];
    const address *detour = &client->net.url.hosts[index];
    map->has_other_names = true;
    if (map->takes_detours || seen->is_alone || address_equals(detour, &server->link.peer)) {
      way = detour;
    } else {
      memcpy(server->expected.run_id, seen->run_id, RUN_ID_BYTES);
    }
  }
  if (!address_equals(way, &server->link.peer)) {
    node_move(server, way, CAUSE("that node is reached at %s", way->text));
  }
}

void slot_map_place_detours(redis_client *client) {
  LIST_FOR_EACH(entry, &client->nodes) {
    if (NODE_OF(entry)->member.is_listed) place_detour(NODE_OF(entry));
  }
}

/* No balancer can mislead us about a cluster's only node, so it keeps the connection that it has.
 */
static void rename_if_alone(node *sender, bytes_view id, const address *announced) {
  const redis_client *client = sender->client;
  ssize_t index = url_host_of(client, id);
  if (index < 0 || !client->map->url_hosts[index].is_alone ||
      !address_equals(&sender->link.peer, &client->net.url.hosts[index]) ||
      find_node(client, announced, &(size_t){0}) != NULL) {
    return;
  }
  sender->member.announced = *announced;
  sender->member.is_direct = false;
}

/* ---- Reading a map ---- */

/* A node that does not know its own address leaves it out. */
static node *read_member(node *sender, const redisReply *member) {
  bytes_view host = reply_text(reply_at(member, MEMBER_HOST));
  if (host.len == 0) host = view_of_string(sender->link.peer.host);
  address peer;
  if (!address_of_host(&peer, host, reply_number(reply_at(member, MEMBER_PORT)))) return NULL;
  bytes_view id = reply_text(reply_at(member, MEMBER_ID));
  const address *reachable = url_reachable_address(&sender->client->net.url, &peer);
  rename_if_alone(sender, id, reachable);
  node *listed = slot_map_node_at(sender->client, reachable);
  if (listed == NULL) return NULL;
  listed->member.is_listed = true;
  copy_run_id(listed->member.id, id);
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
static void announce_deposed(redis_client *client, node *const *owners) {
  const redis_listener *listener = &client->net.listener;
  slot_map *map = client->map;
  for (size_t i = 0; i < map->primary_count; i++) map->primaries[i]->member.is_primary = false;
  for (size_t slot = 0; slot < SLOT_COUNT; slot++) owners[slot]->member.is_primary = true;
  for (size_t i = 0; i < map->primary_count && client->is_settled; i++) {
    node *former = map->primaries[i];
    if (former->member.is_primary || !former->link.is_up) continue;
    listener->on_link_down(listener->self, node_keys(former),
                           CAUSE("%s is no longer a primary", former->link.peer.text));
  }
}

static void change_owners(redis_client *client, node *const *owners) {
  slot_map *map = client->map;
  for (size_t slot = 0; slot < SLOT_COUNT; slot++) {
    const node *former = map->owners[slot];
    if (owners[slot] == former) continue;
    map->owners[slot] = owners[slot];
    map->has_moved = true;
    if (former->member.is_primary || !former->link.is_wanted || !client->is_settled) continue;
    owners[slot]->member.is_successor = true;
  }
  list_primaries(client);
}

static void announce_successors(redis_client *client) {
  const redis_listener *listener = &client->net.listener;
  LIST_FOR_EACH(entry, &client->nodes) {
    node *server = NODE_OF(entry);
    if (!server->member.is_successor) continue;
    server->member.is_successor = false;
    link_want(&server->link);
    link_hurry(&server->link);
    if (server->link.is_up) listener->on_link_up(listener->self, node_keys(server));
  }
}

void slot_map_read(node *sender, const redisReply *ranges) {
  redis_client *client = sender->client;
  slot_map *map = client->map;
  node **owners = map->next_owners;
  memcpy(owners, map->owners, sizeof map->owners);
  LIST_FOR_EACH(entry, &client->nodes) NODE_OF(entry)->member.is_listed = false;
  for (size_t i = 0; i < reply_count(ranges); i++) read_range(sender, reply_at(ranges, i), owners);
  announce_deposed(client, owners);
  change_owners(client, owners);
  slot_map_place_detours(client);
  if (map->has_moved) client_place_all(client);
  map->has_moved = false;
  announce_successors(client);
}
