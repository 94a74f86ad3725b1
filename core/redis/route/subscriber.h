/* A node's connection for pub/sub, which opens at the first subscription.
 *
 * Replies are not matched to commands, since a server also unsubscribes on its own. A confirmation
 * names its channel, a spare one is harmless, and an error just leaves a subscription unconfirmed.
 */
#pragma once

#include "redis/net/link.h"

typedef struct subscriber {
  redis_client *client;
  server_link link;
  connection *conn; /* the one that has the subscriptions */
  list confirmed, unconfirmed;
  size_t leaving_count; /* unsubscribes sent on `conn` and not confirmed */
  timer_watcher retry_timer;
} subscriber;

/* One channel in one pub/sub family. */
typedef struct subscription {
  list_node link;
  subscriber *home; /* NULL: not subscribed */
  bytes_view name;
  bool is_sharded, is_confirmed;
} subscription;

void subscriber_init(subscriber *messages, redis_client *client, const address *peer);

/* Subscribes at `home`, or nowhere if that is NULL, and leaves the former home. */
void subscription_move(subscription *moved, subscriber *home);
