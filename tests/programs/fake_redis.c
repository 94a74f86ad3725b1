/* The simulation's fake Redis as a filter: EVAL commands on standard input, their replies on
 * standard output. Between commands, "+" moves its clock on by STEP_S. */
#include <stdio.h>

#include "../simulation/fake_redis/keyspace.h"
#include "../simulation/fake_redis/scripting.h"
#include "base/clock.h"

enum { STEP_S = 1000 };

static int64_t publish_to_nobody(bytes_view channel, bytes_view message) {
  (void)channel, (void)message;
  return 0;
}

int main(void) {
  buffer input = {0};
  buffer replies = {0};
  char piece[BUFSIZ];
  for (size_t len; (len = fread(piece, 1, sizeof piece, stdin)) > 0;)
    buffer_append(&input, piece, len);
  fake_redis.publish = publish_to_nobody;
  database.now_us = INT64_C(1800000000) * US_PER_S;
  for (const char *at = input.bytes; at != input.bytes + input.len;) {
    if (*at == '+') database.now_us += STEP_S * US_PER_S;
    at = *at == '+' ? at + 1 : fake_redis_evaluate(at, &replies);
  }
  fwrite(replies.bytes, 1, replies.len, stdout);
  buffer_destroy(&input);
  buffer_destroy(&replies);
  return 0;
}
