#include <stdio.h>
#include <stdlib.h>

#include "redis/state.h"
#include "redis/tls.h"

static const char closed_cause[] = "the engine was closed";

static void submit(void *self, store_request *request) {
  redis_client *client = self;
  request->redirects = 0;
  request->slot = client->has_slots ? slot_of(request->key, request->key_len) : 0;
  node *server = client_node_of(client, request->slot);
  backlog_add(&server->requests, request, request->script->index);
  node_mark_busy(server);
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

void client_settle(redis_client *client) {
  if (client->is_settled) return;
  static const pubsub_family families[] = {[PUBSUB_MODE_AUTO] = PUBSUB_CLASSIC,
                                           [PUBSUB_MODE_CLASSIC] = PUBSUB_CLASSIC,
                                           [PUBSUB_MODE_SHARDED] = PUBSUB_SHARDED,
                                           [PUBSUB_MODE_BOTH] = PUBSUB_BOTH};
  client->is_settled = true;
  client->family = families[client->net.url.pubsub];
  channels_place_all(client);
}

void redis_client_flush(redis_client *client) {
  for (list_node *busy; (busy = list_shift(&client->busy_nodes)) != NULL;) {
    node_flush(CONTAINER_OF(busy, node, busy_link));
  }
  connections_flush(&client->net);
}

const char *redis_client_address(const redis_client *client) {
  return client->home->link.peer.text;
}

size_t redis_client_primary_count(const redis_client *client) { return client->is_settled; }

bool redis_client_command(redis_client *client, size_t primary, const bytes_view *arguments,
                          size_t argument_count, redis_reply_fn *done, void *data) {
  (void)primary;
  return node_command(client->home, arguments, argument_count, done, data);
}

static leasedog_outcome open_parts(redis_client *client, const leasedog_config *config) {
  network *net = &client->net;
  leasedog_outcome outcome = url_parse(config->url, &net->url);
  if (outcome == LEASEDOG_OK) outcome = url_add_environment(&net->url);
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
  return LEASEDOG_OK;
}

leasedog_outcome redis_client_open(const leasedog_config *config, reactor *events,
                                   const redis_listener *listener, redis_client **client) {
  redis_client *opened = calloc(1, sizeof *opened);
  *client = NULL;
  if (opened == NULL) return fail_out_of_memory();
  opened->net = (network){.events = events,
                          .listener = *listener,
                          .credentials = config->credentials,
                          .credentials_data = config->data};
  leasedog_outcome outcome = open_parts(opened, config);
  if (outcome == LEASEDOG_OK) *client = opened;
  if (outcome != LEASEDOG_OK) redis_client_close(opened);
  return outcome;
}

static bool fail_all_waiting(redis_client *client) {
  bool had_any = false;
  LIST_FOR_EACH(entry, &client->nodes) {
    had_any |= node_fail_waiting(NODE_OF(entry), STORE_UNAVAILABLE, closed_cause);
  }
  return had_any;
}

void redis_client_close(redis_client *client) {
  client->net.is_closing = true;
  LIST_FOR_EACH(entry, &client->nodes) {
    link_rest(&NODE_OF(entry)->messages.link, closed_cause);
    link_rest(&NODE_OF(entry)->link, closed_cause);
  }
  while (fail_all_waiting(client)) continue;
  channels_destroy(&client->channels);
  while (!list_is_empty(&client->nodes)) node_close(NODE_OF(client->nodes.first));
  connections_flush(&client->net);
  tls_context_close(client->net.tls);
  url_destroy(&client->net.url);
  counter_names_destroy(&client->counters);
  call_encoder_destroy(&client->encoder);
  free(client->net.counter_key);
  free(client);
}
