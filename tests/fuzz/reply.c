/* A server's bytes give the replies that hiredis reads, however they are split up, and any reply is
 * safe in each function that reads one. `make fuzz` also limits the size of an allocation. */
#include "redis/wire/reply.h"

#include "fuzz.h"
#include "redis/net/connection.h"
#include "redis/wire/call.h"
#include "redis/wire/era.h"

enum { ROW_COUNT = 3 };

static void decode_call(const redisReply *reply) {
  row_answer results[ROW_COUNT];
  if (!call_decode(reply, results, ROW_COUNT)) return;
  for (const row_answer *result = results; result < results + ROW_COUNT; result++) {
    HOLDS(result->code <= STORE_CONFLICT && result->text[result->text_len] == '\0');
    for (store_operation operation = 0; operation < OP_TELL_FORCED; operation++)
      HOLDS(row_read(operation, LEASEDOG_KIND_PERMIT, result).code == result->code);
  }
}

static void read_era_report(const redisReply *reply) {
  era_report report;
  if (reply_is_error(reply) || era_read_report(reply, &report) != STORE_OK) return;
  HOLDS(report.opens_in_ms >= 0 && report.quiet_in_ms >= 0 && report.java_left_ms >= 0);
  HOLDS(report.missing_count >= 0 && report.evicted_count >= 0);
}

static void read_every_way(const redisReply *reply) {
  decode_call(reply);
  read_era_report(reply);
  reply_number(reply_field(reply, "port"));
  reply_number(reply_at(reply, 1));
  reply_is_forbidden(reply);
  server_facts facts = {.probe = reply_count(reply) > 0 ? PROBE_ROLE : PROBE_INFO};
  facts_read_replication(&facts, reply);
  copy_run_id(facts.run_id, info_field(reply, "run_id"));
  HOLDS(strlen(facts.run_id) < RUN_ID_BYTES);
  if (!reply_is_error(reply)) return;
  refusal_of(reply);
  address sender;
  address target;
  address_of_host(&sender, VIEW_OF("localhost"), 1);
  HOLDS(!reply_read_redirect(reply, &sender, &target) ||
        (target.port != 0 && is_one_printable_line(target.text)));
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than REPLY_MAX_DEPTH
static bool is_same(const redisReply *ours, const redisReply *theirs) {
  if (theirs == NULL || ours->type != theirs->type || ours->integer != theirs->integer ||
      ours->elements != theirs->elements ||
      !views_are_equal(reply_text(ours), reply_text(theirs))) {
    return false;
  }
  for (size_t i = 0; i < ours->elements; i++) {
    if (!is_same(ours->element[i], theirs->element[i])) return false;
  }
  return true;
}

/* Twice the number of replies, and one more if a fault followed. */
static size_t read_in_pieces(const char *bytes, size_t len, size_t piece_len) {
  reply_reader reader;
  reply_reader_init(&reader);
  redisReader *peer = redisReaderCreate();
  redisReaderFeed(peer, bytes, len);
  size_t count = 0;
  for (size_t at = 0; at < len && reader.fault == NULL; at += piece_len) {
    bytes_view unread = {bytes + at, len - at < piece_len ? len - at : piece_len};
    for (const redisReply *reply; (reply = reply_reader_next(&reader, &unread)) != NULL; count++) {
      redisReply *expected = NULL;
      /* hiredis is stricter about numbers, such as 007. */
      if (redisReaderGetReply(peer, (void **)&expected) == REDIS_OK)
        HOLDS(is_same(reply, expected));
      freeReplyObject(expected);
      read_every_way(reply);
    }
  }
  size_t summary = 2 * count + (reader.fault != NULL);
  reply_reader_destroy(&reader);
  redisReaderFree(peer);
  return summary;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const char *bytes = (const char *)data;
  HOLDS(read_in_pieces(bytes, size, size) == read_in_pieces(bytes, size, 1 + size % 7));
  return 0;
}
