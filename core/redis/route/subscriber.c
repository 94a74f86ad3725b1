#include "redis/route/subscriber.h"

#include <stdlib.h>

#include "redis/route/router.h"
#include "redis/wire/text.h"

#define RETRY_PAUSE_US (500 * US_PER_MS)

/* One channel in one pub/sub family. */
typedef struct subscription {
  list_node link;
  subscriber *home; /* NULL: not subscribed */
  bytes_view name;
  bool is_sharded, is_confirmed;
  bool is_answer_due; /* to its latest subscribe */
} subscription;

typedef struct channel {
  table_node entry;
  subscription classic, sharded;
  uint16_t slot, key_slot;
  bool has_key;
  char name[];
} channel;

static channel *find(const table *channels, bytes_view name) {
  uint32_t hash = table_hash(channels, name.bytes, name.len);
  for (table_node *entry = table_find(channels, hash); entry; entry = table_find_next(entry)) {
    channel *found = CONTAINER_OF(entry, channel, entry);
    if (views_are_equal(found->classic.name, name)) return found;
  }
  return NULL;
}

/* NULL if the channel is not wanted. */
static subscription *channels_find(const table *channels, bytes_view name, bool is_sharded) {
  channel *found = find(channels, name);
  if (found == NULL) return NULL;
  return is_sharded ? &found->sharded : &found->classic;
}

/* ---- One node's subscriptions ---- */

static subscriber *subscriber_of(server_link *link) { return CONTAINER_OF(link, subscriber, link); }

static list *list_of(subscription *entry) {
  return entry->is_confirmed ? &entry->home->confirmed : &entry->home->unconfirmed;
}

static void set_confirmed(subscription *entry, bool is_confirmed) {
  list_remove(list_of(entry), &entry->link);
  entry->is_confirmed = is_confirmed;
  list_append(list_of(entry), &entry->link);
}

static void send_change(subscription *entry, const char *sharded_command) {
  connection *conn = entry->home->conn;
  entry->is_answer_due = true;
  const char *command = entry->is_sharded ? sharded_command : sharded_command + strlen("S");
  if (conn != NULL) connection_send(conn, VIEWS(WORD(command), entry->name));
}

/* Subscribes at `home`, or nowhere if that is NULL, and leaves the former home. */
static void subscription_move(subscription *moved, subscriber *home) {
  if (moved->home == home) return;
  if (moved->home != NULL) {
    list_remove(list_of(moved), &moved->link);
    send_change(moved, "SUNSUBSCRIBE");
    moved->home->leaving_count++;
  }
  moved->home = home;
  moved->is_confirmed = false;
  if (home == NULL) return;
  list_append(list_of(moved), &moved->link);
  send_change(moved, "SSUBSCRIBE");
  link_want(&home->link);
}

static void send_unconfirmed(subscriber *messages) {
  LIST_FOR_EACH(entry, &messages->unconfirmed) {
    send_change(CONTAINER_OF(entry, subscription, link), "SSUBSCRIBE");
  }
}

static void on_retry_timer(timer_watcher *watcher) {
  subscriber *messages = CONTAINER_OF(watcher, subscriber, retry_timer);
  if (messages->leaving_count == 0) return send_unconfirmed(messages);
  /* An error such as BUSY names no channel, so only a new connection is sure to be rid of it. */
  link_drop(&messages->link, "it refused an unsubscribe");
}

static void retry_soon(subscriber *messages) {
  router_doubt(messages->routes);
  if (reactor_timer_is_set(&messages->retry_timer)) return;
  reactor_set_timer(messages->link.net->events, &messages->retry_timer,
                    leasedog_now_us() + RETRY_PAUSE_US);
}

static void on_change(server_link *link, connection *conn) {
  subscriber *messages = subscriber_of(link);
  if (connection_is_suspect(conn)) {
    link_drop(link,
              "it has not spoken since the engine dozed"); /* a waiter may be counting on it */
  } else if (conn == messages->conn && conn->state == CONNECTION_CLOSED) {
    messages->conn = NULL;
    reactor_stop_timer(link->net->events, &messages->retry_timer);
    while (!list_is_empty(&messages->confirmed)) {
      set_confirmed(CONTAINER_OF(messages->confirmed.first, subscription, link), false);
    }
  } else if (messages->conn == NULL && conn->state == CONNECTION_READY) {
    messages->conn = conn;
    messages->leaving_count = 0;
    send_unconfirmed(messages);
  }
}

/* An error names no channel, but answers come in order. NULL if it has been given up since. */
static const subscription *take_refused(subscriber *messages) {
  LIST_FOR_EACH(waiting, &messages->unconfirmed) {
    subscription *entry = CONTAINER_OF(waiting, subscription, link);
    if (!entry->is_answer_due) continue;
    entry->is_answer_due = false;
    return entry;
  }
  return NULL;
}

static void on_error(subscriber *messages, const redisReply *error) {
  if (!reply_is_forbidden(error)) return retry_soon(messages);
  bytes_view text = reply_text(error);
  if (view_contains(text, "'ping'") || view_contains(text, "'PING'")) return;
  const subscription *refused = take_refused(messages);
  bool is_sharded = view_contains(text, "'ssubscribe'") || view_contains(text, "'SSUBSCRIBE'");
  if (is_sharded && !messages->routes->is_sharding_denied) {
    messages->routes->is_sharding_denied = true;
    channels_place_all(messages->routes);
  }
  /* No lock needs the fleet's channel, and a user may be kept off it on purpose. */
  if (refused != NULL && view_contains(refused->name, NAME_FLEET_CHANNEL)) return;
  network_warn_once(messages->link.net, WARNING_PUBSUB_DENIED,
                    "Redis at %s refused a subscription, so waiters may have to poll: %s",
                    messages->link.peer.text, REPLY_ERROR_TEXT(error));
}

static void on_state_reply(subscriber *messages, bytes_view type, bytes_view name) {
  const redis_listener *listener = &messages->link.net->listener;
  bool is_sharded = !view_equals(type, "subscribe");
  subscription *entry = channels_find(&messages->routes->channels, name, is_sharded);
  if (entry == NULL || entry->home != messages) return;
  if (!view_equals(type, "sunsubscribe")) {
    set_confirmed(entry, true);
    listener->on_subscribed(listener->self, name);
  } else if (entry->is_confirmed) {
    /* Its slot has moved, or this answers an unsubscribe that a subscribe has since undone. */
    set_confirmed(entry, false);
    retry_soon(messages);
  }
}

static void on_push(server_link *link, const redisReply *reply) {
  const redis_listener *listener = &link->net->listener;
  bytes_view type = reply_text(reply_at(reply, 0));
  bytes_view name = reply_text(reply_at(reply, 1));
  subscriber *messages = subscriber_of(link);
  if (view_contains(type, "unsubscribe") && messages->leaving_count > 0) messages->leaving_count--;
  if (view_equals(type, "message") || view_equals(type, "smessage")) {
    bytes_view key;
    uint64_t serial = 0;
    if (forced_notice_read(&messages->routes->encoder.sender, name, reply_text(reply_at(reply, 2)),
                           &key, &serial))
      return listener->on_forced(listener->self, key, serial);
    if (view_equals(name, NAME_ROSTER_CHANNEL))
      return router_hear_era_notice(messages->routes, reply_text(reply_at(reply, 2)));
    listener->on_message(listener->self, name, reply_text(reply_at(reply, 2)));
  } else if (view_equals(type, "subscribe") || view_equals(type, "ssubscribe") ||
             view_equals(type, "sunsubscribe")) {
    on_state_reply(messages, type, name);
  } else if (reply_is_error(reply)) {
    on_error(messages, reply);
  }
}

void subscriber_init(subscriber *messages, router *routes, const address *peer) {
  static const link_handler handler = {.on_change = on_change, .on_push = on_push};
  *messages = (subscriber){.routes = routes, .retry_timer.on_due = on_retry_timer};
  link_init(&messages->link, &routes->net, peer, FOR_MESSAGES, &handler);
}

/* ---- Placing channels ---- */

/* A script whose SPUBLISH is refused falls back to PUBLISH, as it may if braces put the channel in
 * another slot than the key. A classic subscription is made at the key's node, because that is the
 * one whose PUBLISH counts it. */
static void place(router *routes, channel *placed) {
  if (!routes->is_settled) return;
  bool hears_sharded = placed->has_key && routes->family != PUBSUB_CLASSIC;
  bool hears_classic = !hears_sharded || routes->family == PUBSUB_BOTH ||
                       placed->slot != placed->key_slot || routes->is_sharding_denied;
  subscription_move(&placed->sharded,
                    hears_sharded ? &router_node_of(routes, placed->slot)->messages : NULL);
  subscription_move(&placed->classic,
                    hears_classic ? &router_node_of(routes, placed->key_slot)->messages : NULL);
}

void channels_add(router *routes, const store_channel *wanted) {
  if (find(&routes->channels, wanted->name) != NULL) return;
  channel *added = malloc(sizeof *added + wanted->name.len);
  if (added == NULL) return;
  bytes_view name = {added->name, wanted->name.len};
  *added = (channel){.classic.name = name,
                     .sharded = {.name = name, .is_sharded = true},
                     .slot = slot_of(wanted->name.bytes, wanted->name.len),
                     .has_key = wanted->key.bytes != NULL};
  added->key_slot = added->has_key ? slot_of(wanted->key.bytes, wanted->key.len) : added->slot;
  memcpy(added->name, wanted->name.bytes, name.len);
  table_insert(&routes->channels, &added->entry,
               table_hash(&routes->channels, name.bytes, name.len));
  place(routes, added);
}

static void forget(table *channels, channel *unwanted) {
  subscription_move(&unwanted->classic, NULL);
  subscription_move(&unwanted->sharded, NULL);
  table_remove(channels, &unwanted->entry);
  free(unwanted);
}

void channels_remove(router *routes, const store_channel *unwanted) {
  channel *found = find(&routes->channels, unwanted->name);
  if (found != NULL) forget(&routes->channels, found);
}

bool channels_is_heard(const router *routes, bytes_view name) {
  const subscription *entry = channels_find(&routes->channels, name, false);
  return entry != NULL && entry->is_confirmed;
}

void channels_place_all(router *routes) {
  for (table_node *entry = NULL; (entry = table_walk(&routes->channels, entry)) != NULL;) {
    place(routes, CONTAINER_OF(entry, channel, entry));
  }
}

void channels_destroy(table *channels) {
  for (table_node *entry = table_walk(channels, NULL), *next; entry != NULL; entry = next) {
    next = table_walk(channels, entry);
    forget(channels, CONTAINER_OF(entry, channel, entry));
  }
  table_destroy(channels);
}
