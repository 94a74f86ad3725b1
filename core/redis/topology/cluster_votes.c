/* Polling a cluster's primaries on whether one's missing replicas are really down. */
#include "redis/route/batch.h"
#include "redis/topology/cluster.h"
#include "redis/wire/text.h"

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
  cluster *self = cluster_of(voter->routes);
  const slot_map *map = self->routes->map;
  bool is_current = voter->role.vote_asked_us == self->vote_us;
  voter->role.vote_asked_us = 0;
  if (failure != NULL || !is_current) return;
  if (reply_is_forbidden(reply)) {
    network_warn_once(&self->routes->net, WARNING_VOTE_DENIED,
                      "Redis at %s refuses CLUSTER NODES, so a primary whose replicas are down "
                      "grants nothing until one returns: %s",
                      voter->link.peer.text, REPLY_ERROR_TEXT(reply));
  }
  for (size_t i = 0; i < map->primary_count; i++) {
    node *subject = map->primaries[i];
    if (!replicas_are_missing(subject)) continue;
    int64_t down_count = count_down_replicas(reply_text(reply), subject->role.id);
    replicas_count_vote(subject, down_count, map->primary_count, self->vote_us);
  }
}

void cluster_begin_vote(cluster *self) {
  const slot_map *map = self->routes->map;
  self->vote_us = self->refreshed_us;
  for (size_t i = 0; i < map->primary_count; i++) {
    node *voter = map->primaries[i];
    replicas_begin_vote(voter);
    if (voter->role.vote_asked_us == 0 && node_command(voter, NODES_QUESTION, on_nodes, voter)) {
      voter->role.vote_asked_us = self->vote_us;
    }
  }
}
