#include "redis/client.h"

#include <stdio.h>
#include <stdlib.h>

#include "redis/net/stream.h"
#include "redis/topology/topology.h"

struct redis_client {
  router routes;
};

store redis_client_store(redis_client *client) { return router_store(&client->routes); }

bool redis_client_is_connected(const redis_client *client) {
  return router_is_connected(&client->routes);
}

size_t redis_client_primary_count(const redis_client *client) {
  return router_primary_count(&client->routes);
}

void redis_client_flush(redis_client *client) {
  for (list_node *busy; (busy = list_shift(&client->routes.busy_nodes)) != NULL;) {
    node_flush(CONTAINER_OF(busy, node, busy_link));
  }
  connections_flush(&client->routes.net);
}

void redis_client_refresh_credentials(redis_client *client) {
  login_refresh(&client->routes.net.data_login);
  login_refresh(&client->routes.net.sentinel_login);
}

const char *redis_client_address(const redis_client *client) {
  return client->routes.home->link.peer.text;
}

static node *primary_at(const redis_client *client, size_t primary) {
  const router *routes = &client->routes;
  bool is_mapped = routes->map != NULL && primary < routes->map->primary_count;
  return is_mapped ? routes->map->primaries[primary] : routes->home;
}

const char *redis_client_run_id(const redis_client *client, size_t primary) {
  return primary_at(client, primary)->link.run_id;
}

bool redis_client_command(redis_client *client, size_t primary, const bytes_view *arguments,
                          size_t argument_count, redis_reply_fn *done, void *data) {
  return node_command(primary_at(client, primary), arguments, argument_count, done, data);
}

static leasedog_outcome open_parts(redis_client *client, const leasedog_config *config) {
  router *routes = &client->routes;
  network *net = &routes->net;
  leasedog_outcome outcome = url_parse(config->url, &net->url);
  if (outcome == LEASEDOG_OK) outcome = url_add_environment(&net->url);
  if (outcome == LEASEDOG_OK) {
    outcome = login_open(&net->data_login, net, &net->url.data, config->credentials, config->data);
  }
  if (outcome == LEASEDOG_OK)
    outcome = login_open(&net->sentinel_login, net, &net->url.sentinels, NULL, NULL);
  if (outcome == LEASEDOG_OK && (net->url.uses_tls || net->url.sentinel_uses_tls)) {
    outcome = tls_context_open(&net->url, &net->tls);
  }
  if (outcome != LEASEDOG_OK) return outcome;
  buffer counter_key = {0};
  buffer_printf(&counter_key, "%s" TOKEN_COUNTER_KEY, config->prefix);
  routes->counters.base = net->counter_key = buffer_take_string(&counter_key);
  uint64_t seed = (uint64_t)leasedog_now_us() ^ (uintptr_t)client;
  if (net->counter_key == NULL || !table_init(&routes->channels, seed)) return fail_out_of_memory();
  routes->home = node_open(routes, &net->url.hosts[0]);
  if (routes->home == NULL) return fail_out_of_memory();
  link_want(&routes->home->link);
  return net->url.service == NULL || sentinel_start(routes) ? LEASEDOG_OK : fail_out_of_memory();
}

leasedog_outcome redis_client_open(const leasedog_config *config, reactor *events,
                                   const redis_listener *listener, redis_client **client) {
  redis_client *opened = calloc(1, sizeof *opened);
  *client = NULL;
  if (opened == NULL) return fail_out_of_memory();
  opened->routes.net = (network){.events = events, .listener = *listener};
  opened->routes.become_cluster = cluster_start;
  leasedog_outcome outcome = open_parts(opened, config);
  if (outcome == LEASEDOG_OK) *client = opened;
  if (outcome != LEASEDOG_OK) redis_client_close(opened);
  return outcome;
}

static bool fail_all_waiting(redis_client *client) {
  bool had_any = false;
  LIST_FOR_EACH(entry, &client->routes.nodes) {
    had_any |= node_fail_waiting(NODE_OF(entry), STORE_UNAVAILABLE, CLOSED_CAUSE);
  }
  return had_any;
}

void redis_client_close(redis_client *client) {
  router *routes = &client->routes;
  routes->net.is_closing = true;
  if (routes->topology != NULL) routes->topology->stop(routes->topology);
  LIST_FOR_EACH(entry, &routes->nodes) node_rest(NODE_OF(entry), CLOSED_CAUSE);
  while (fail_all_waiting(client)) continue;
  channels_destroy(&routes->channels);
  while (!list_is_empty(&routes->nodes)) node_close(NODE_OF(routes->nodes.first));
  connections_flush(&routes->net);
  if (routes->topology != NULL) routes->topology->destroy(routes->topology);
  login_close(&routes->net.data_login);
  login_close(&routes->net.sentinel_login);
  tls_context_close(routes->net.tls);
  url_destroy(&routes->net.url);
  counter_names_destroy(&routes->counters);
  call_encoder_destroy(&routes->encoder);
  free(routes->net.counter_key);
  free(client);
}
