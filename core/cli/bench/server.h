/* The benchmark's own connection, for what the public calls do not offer: INFO, SCAN and UNLINK.
 * Each call blocks. */
#pragma once

#include "cli/bench/bench.h"
#include "redis/client.h"

typedef struct server_probe {
  reactor events;
  redis_client *redis;
  size_t awaited_replies;
  bool has_failed;
  size_t primary; /* the one being asked */
  server_usage usage;
  char cursor[DECIMAL_MAX_BYTES + 1];
} server_probe;

leasedog_outcome probe_open(server_probe *probe, const shared_options *shared);
void probe_close(server_probe *probe);

/* Opens a probe just for this. */
leasedog_outcome count_primaries(const shared_options *shared, int64_t *count);

server_usage probe_usage(server_probe *probe);

/* Removes every key that has `tag` in its name. False if the server refused or did not answer. */
bool probe_remove_keys(server_probe *probe, const char *tag);
