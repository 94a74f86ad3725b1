#include "redis/route/token_floor.h"

#include "redis/net/command.h"
#include "redis/route/state.h"

static void on_counter(const redisReply *reply, const store_result *failure, void *data) {
  redis_client *client = data;
  bool may_pass = reply_is_error(reply) && refusal_of(reply) == REFUSAL_NOT_NOW;
  client->floor.state = failure != NULL || may_pass ? FLOOR_UNKNOWN : FLOOR_KNOWN;
  client->floor.token = max_i64(reply_number(reply), 0);
  if (may_pass) link_drop(&client->home->link, REPLY_ERROR_TEXT(reply));
  LIST_FOR_EACH(entry, &client->nodes) node_mark_busy(NODE_OF(entry));
}

bool token_floor_is_known(redis_client *client, connection *conn) {
  if (client->floor.state == FLOOR_UNKNOWN &&
      command_ask(conn, VIEWS(WORD("GET"), WORD(client->counters.base)), on_counter, client)) {
    client->floor.state = FLOOR_ASKED;
  }
  return client->floor.state == FLOOR_KNOWN;
}

void token_floor_apply(const token_floor *floor, connection *conn, uint16_t slot,
                       bytes_view counter) {
  uint64_t *word = &conn->traffic.raised_counters[slot / 64];
  uint64_t bit = UINT64_C(1) << (slot % 64);
  if (floor->token == 0 || *word & bit) return;
  *word |= bit;
  char digits[DECIMAL_MAX_BYTES];
  connection_tell(conn, VIEWS(WORD("EVAL"), WORD(script_raise_counter.source), WORD("1"), counter,
                              decimal(digits, (uint64_t)floor->token)));
}
