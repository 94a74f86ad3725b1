/* One script call for many locks: its bytes going out, and its reply split up coming back. There is
 * no socket here, so the simulation uses it too. scripts/redis/lib/batch.lua is the other side.
 *
 *   KEYS   each row's keys, then the token counter if the script uses one
 *   ARGV   pub/sub family, client's time in us, then runs: row count, those rows' arguments
 *   reply  number, extra, then {row, code, number, extra, text} for each row that is not plain OK
 *
 * A lock's own key is the first of its row, because proxies route a call by its first key. */
#pragma once

#include <hiredis/hiredis.h>

#include "lock/store.h"

enum { CALL_MAX_ROWS = 128 };

typedef enum pubsub_family { PUBSUB_CLASSIC, PUBSUB_SHARDED, PUBSUB_BOTH } pubsub_family;

typedef struct call_header {
  bool send_source;       /* EVAL, which also loads the script, in place of EVALSHA */
  bytes_view counter_key; /* read if the script uses tokens */
  pubsub_family family;
  int64_t wall_clock_us; /* serves if the server denies TIME */
} call_header;

/* Scratch space that is kept between calls. All zeroes is a fresh one. */
typedef struct call_encoder {
  row current;
  buffer shared, runs;
} call_encoder;

void call_encoder_destroy(call_encoder *encoder);

/* Appends the command for `requests`, which share one script. If memory runs out it returns false
 * and leaves `out` as it was. */
bool call_encode(call_encoder *encoder, const call_header *header, store_request *const *requests,
                 size_t count, buffer *out);

/* Fills `results`, whose texts point into `reply`. False if it is not a reply of our scripts. */
bool call_decode(const redisReply *reply, store_result *results, size_t count);
