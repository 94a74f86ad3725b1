/* The channels that the engine wants, and at which node and in which family each is heard. */
#pragma once

#include "base/table.h"
#include "redis/route/subscriber.h"

void channels_add(redis_client *client, const store_channel *wanted);
void channels_remove(redis_client *client, const store_channel *unwanted);

/* Moves each subscription to where it belongs now. */
void channels_place_all(redis_client *client);

/* NULL if the channel is not wanted. */
subscription *channels_find(const table *channels, bytes_view name, bool is_sharded);

void channels_destroy(table *channels);
