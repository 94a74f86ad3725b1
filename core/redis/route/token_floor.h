/* Keeping tokens rising when a server that had one token counter begins to need one for each slot:
 * the old counter is read once, and each new one is raised to it before its first use. */
#pragma once

#include "redis/net/connection.h"

typedef struct token_floor {
  enum { FLOOR_KNOWN, FLOOR_UNKNOWN, FLOOR_ASKED } state;
  int64_t token; /* 0 if there is no floor */
} token_floor;

/* Whether calls may go. If not, asks for the floor, and has the client's home flushed later. */
bool token_floor_is_known(redis_client *client, connection *conn);

/* Goes before a call that uses `counter`, the counter of `slot`. */
void token_floor_apply(const token_floor *floor, connection *conn, uint16_t slot,
                       bytes_view counter);
