#include "redis/route/channels.h"

#include <stdlib.h>

#include "redis/route/state.h"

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

subscription *channels_find(const table *channels, bytes_view name, bool is_sharded) {
  channel *found = find(channels, name);
  if (found == NULL) return NULL;
  return is_sharded ? &found->sharded : &found->classic;
}

/* A script whose SPUBLISH is refused falls back to PUBLISH, as it may if braces put the channel in
 * another slot than the key. A classic subscription is made at the key's node, because that is the
 * one whose PUBLISH counts it. */
static void place(redis_client *client, channel *placed) {
  if (!client->is_settled) return;
  bool hears_sharded = placed->has_key && client->family != PUBSUB_CLASSIC;
  bool hears_classic = !hears_sharded || client->family == PUBSUB_BOTH ||
                       placed->slot != placed->key_slot || client->is_sharding_denied;
  subscription_move(&placed->sharded,
                    hears_sharded ? &client_node_of(client, placed->slot)->messages : NULL);
  subscription_move(&placed->classic,
                    hears_classic ? &client_node_of(client, placed->key_slot)->messages : NULL);
}

void channels_add(redis_client *client, const store_channel *wanted) {
  if (find(&client->channels, (bytes_view){wanted->name, wanted->name_len}) != NULL) return;
  channel *added = malloc(sizeof *added + wanted->name_len);
  if (added == NULL) return;
  bytes_view name = {added->name, wanted->name_len};
  *added = (channel){.classic.name = name,
                     .sharded = {.name = name, .is_sharded = true},
                     .slot = slot_of(wanted->name, wanted->name_len),
                     .has_key = wanted->key != NULL};
  added->key_slot = added->has_key ? slot_of(wanted->key, wanted->key_len) : added->slot;
  memcpy(added->name, wanted->name, name.len);
  table_insert(&client->channels, &added->entry,
               table_hash(&client->channels, name.bytes, name.len));
  place(client, added);
}

static void forget(table *channels, channel *unwanted) {
  subscription_move(&unwanted->classic, NULL);
  subscription_move(&unwanted->sharded, NULL);
  table_remove(channels, &unwanted->entry);
  free(unwanted);
}

void channels_remove(redis_client *client, const store_channel *unwanted) {
  channel *found = find(&client->channels, (bytes_view){unwanted->name, unwanted->name_len});
  if (found != NULL) forget(&client->channels, found);
}

void channels_place_all(redis_client *client) {
  for (table_node *entry = NULL; (entry = table_walk(&client->channels, entry)) != NULL;) {
    place(client, CONTAINER_OF(entry, channel, entry));
  }
}

void channels_destroy(table *channels) {
  for (table_node *entry = table_walk(channels, NULL), *next; entry != NULL; entry = next) {
    next = table_walk(channels, entry);
    forget(channels, CONTAINER_OF(entry, channel, entry));
  }
  table_destroy(channels);
}
