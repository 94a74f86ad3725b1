#include <stdio.h>
#include <stdlib.h>

#include "redis/route/state.h"
#include "redis/net/tls.h"

static void enqueue(store_request *request, void *client) {
  node *server = client_route(client, request);
  backlog_add(&server->requests, request, request->script->index);
  node_mark_busy(server);
}

static void submit(void *self, store_request *request) {
  request->redirects = 0;
  if (request->is_try && node_turn_away(client_route(self, request), request)) return;
  enqueue(request, self);
}

static bool withdraw(void *self, store_request *request) {
  (void)self;
  return backlog_remove(request);
}

static void subscribe(void *self, const store_channel *channel) { channels_add(self, channel); }

static void unsubscribe(void *self, const store_channel *channel) {
  channels_remove(self, channel);
}

store redis_client_store(redis_client *client) {
  return (store){client, submit, withdraw, subscribe, unsubscribe};
}

void client_place_all(redis_client *client) {
  LIST_FOR_EACH(entry, &client->nodes) backlog_drain(&NODE_OF(entry)->requests, enqueue, client);
  channels_place_all(client);
}

void client_use_slots(redis_client *client) {
  if (client->has_slots) return;
  client->has_slots = true;
  client_place_all(client);
}

static pubsub_family choose_family(const redis_client *client) {
  switch (client->net.url.pubsub) {
  case PUBSUB_MODE_AUTO:
    return client->map != NULL && !client->is_map_denied ? PUBSUB_SHARDED : PUBSUB_CLASSIC;
  case PUBSUB_MODE_SHARDED:
    return PUBSUB_SHARDED;
  case PUBSUB_MODE_BOTH:
    return PUBSUB_BOTH;
  default:
    return PUBSUB_CLASSIC;
  }
}

void client_settle(redis_client *client) {
  if (client->is_settled) return;
  client->is_settled = true;
  client->family = choose_family(client);
  channels_place_all(client);
  /* The commands for primary 0 have waited at the URL's host, which may be another node. */
  node *seed = NODE_OF(client->nodes.first);
  list commands = seed->commands;
  seed->commands = (list){0};
  client->home->commands = commands;
  LIST_FOR_EACH(entry, &client->nodes) node_mark_busy(NODE_OF(entry));
}

void client_doubt(redis_client *client) {
  if (client->topology != NULL && !client->net.is_closing)
    client->topology->doubt(client->topology);
}

void redis_client_flush(redis_client *client) {
  for (list_node *busy; (busy = list_shift(&client->busy_nodes)) != NULL;) {
    node_flush(CONTAINER_OF(busy, node, busy_link));
  }
  connections_flush(&client->net);
}

void redis_client_refresh_credentials(redis_client *client) {
  login_refresh(&client->net.data_login);
  login_refresh(&client->net.sentinel_login);
}

bool redis_client_is_connected(const redis_client *client) {
  LIST_FOR_EACH(entry, &client->nodes) {
    if (NODE_OF(entry)->link.is_up) return client->is_settled;
  }
  return false;
}

const char *redis_client_address(const redis_client *client) {
  return client->home->link.peer.text;
}

size_t redis_client_primary_count(const redis_client *client) {
  return client->is_settled && client->map != NULL ? client->map->primary_count
                                                   : client->is_settled;
}

static node *primary_at(const redis_client *client, size_t primary) {
  bool is_mapped = client->map != NULL && primary < client->map->primary_count;
  return is_mapped ? client->map->primaries[primary] : client->home;
}

const char *redis_client_run_id(const redis_client *client, size_t primary) {
  return primary_at(client, primary)->link.run_id;
}

bool redis_client_command(redis_client *client, size_t primary, const bytes_view *arguments,
                          size_t argument_count, redis_reply_fn *done, void *data) {
  return node_command(primary_at(client, primary), arguments, argument_count, done, data);
}

static leasedog_outcome open_parts(redis_client *client, const leasedog_config *config) {
  network *net = &client->net;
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
  client->counters.base = net->counter_key = buffer_take_string(&counter_key);
  uint64_t seed = (uint64_t)leasedog_now_us() ^ (uintptr_t)client;
  if (net->counter_key == NULL || !table_init(&client->channels, seed)) return fail_out_of_memory();
  client->home = node_open(client, &net->url.hosts[0]);
  if (client->home == NULL) return fail_out_of_memory();
  link_want(&client->home->link);
  return net->url.service == NULL || sentinel_start(client) ? LEASEDOG_OK : fail_out_of_memory();
}

leasedog_outcome redis_client_open(const leasedog_config *config, reactor *events,
                                   const redis_listener *listener, redis_client **client) {
  redis_client *opened = calloc(1, sizeof *opened);
  *client = NULL;
  if (opened == NULL) return fail_out_of_memory();
  opened->net = (network){.events = events, .listener = *listener};
  leasedog_outcome outcome = open_parts(opened, config);
  if (outcome == LEASEDOG_OK) *client = opened;
  if (outcome != LEASEDOG_OK) redis_client_close(opened);
  return outcome;
}

static bool fail_all_waiting(redis_client *client) {
  bool had_any = false;
  LIST_FOR_EACH(entry, &client->nodes) {
    had_any |= node_fail_waiting(NODE_OF(entry), STORE_UNAVAILABLE, CLOSED_CAUSE);
  }
  return had_any;
}

void redis_client_close(redis_client *client) {
  client->net.is_closing = true;
  if (client->topology != NULL) client->topology->stop(client->topology);
  LIST_FOR_EACH(entry, &client->nodes) node_rest(NODE_OF(entry), CLOSED_CAUSE);
  while (fail_all_waiting(client)) continue;
  channels_destroy(&client->channels);
  while (!list_is_empty(&client->nodes)) node_close(NODE_OF(client->nodes.first));
  connections_flush(&client->net);
  if (client->topology != NULL) client->topology->destroy(client->topology);
  free(client->map);
  login_close(&client->net.data_login);
  login_close(&client->net.sentinel_login);
  tls_context_close(client->net.tls);
  url_destroy(&client->net.url);
  counter_names_destroy(&client->counters);
  call_encoder_destroy(&client->encoder);
  free(client->net.counter_key);
  free(client);
}
