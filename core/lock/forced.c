/* The engine's own channel, where a forced release tells the holder at once. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "lock/lifecycle.h"
#include "lock/wire.h"

enum { CHANNEL_BYTES = sizeof WIRE_ENGINE_CHANNEL + 16, SERIAL_MAX_DIGITS = 16 };

static bytes_view own_channel(const locks *all, char space[CHANNEL_BYTES]) {
  snprintf(space, CHANNEL_BYTES, WIRE_ENGINE_CHANNEL "%016" PRIx64, all->engine_id);
  return view_of_string(space);
}

void forced_subscribe(locks *all) {
  char space[CHANNEL_BYTES];
  bytes_view name = own_channel(all, space);
  all->hears_forced_releases = true;
  all->store.subscribe(all->store.self, &(store_channel){.name = name.bytes, .name_len = name.len});
}

bool forced_on_message(locks *all, bytes_view channel, bytes_view payload) {
  char space[CHANNEL_BYTES];
  if (channel.len != CHANNEL_BYTES - 1 || !views_are_equal(channel, own_channel(all, space)))
    return false;
  const char *colon = payload.len > 0 ? memchr(payload.bytes, ':', payload.len) : NULL;
  if (colon == NULL || colon - payload.bytes > SERIAL_MAX_DIGITS) return true;
  uint64_t serial = strtoull(payload.bytes, NULL, 16); /* stops at the colon */
  bytes_view key = {colon + 1, payload.len - (size_t)(colon + 1 - payload.bytes)};
  hold *lock = names_find_holder(all, key, serial);
  if (lock != NULL) holding_lose(all, lock, LEASEDOG_REASON_FORCED);
  return true;
}
