/* leasedog_list(): SCAN, then read what it found. Each page is one query, and the next is posted
 * only when the caller has seen it, so a slow reader holds up nothing but its own listing. */
#include <stdlib.h>

#include "base/unwind.h"
#include "inspect/reading.h"
#include "lock/wire.h"
#include "policy/compile/glob.h"
#include "redis/wire/reply.h"

/* A lock is a hash. A semaphore's key is a plain counter, so it is found by its set of permits. */
typedef enum scan_pass { PASS_HASHES, PASS_PERMITS, PASS_COUNT } scan_pass;

#define PERMITS_SUFFIX ":timeout"

/* After this many scans without a lock the caller gets an empty page, and so a chance to stop. */
enum { MAX_EMPTY_SCANS = 32 };

typedef struct listing {
  reader reads;
  leasedog_list_fn *on_page;
  void *data;

  buffer pattern; /* the escaped prefix, then the glob */
  size_t primary;
  scan_pass pass;
  char cursor[DECIMAL_MAX_BYTES + 1];
  char run_id[RUN_ID_BYTES]; /* of the server that gave the cursor */
  bool is_complete, wants_more;
  unsigned empty_scan_count;

  list readings;
  leasedog_status *page;
  size_t page_count;
} listing;

static listing *listing_of(query *asking) { return CONTAINER_OF(asking, listing, reads.asking); }

static void clear_page(listing *self) {
  for (list_node *node; (node = list_shift(&self->readings)) != NULL;) {
    reading_free(CONTAINER_OF(node, reading, link));
  }
  free(self->page);
  self->page = NULL;
  self->page_count = 0;
}

static void free_listing(listing *self) {
  clear_page(self);
  buffer_destroy(&self->pattern);
  free(self);
}

static void scan(query *asking);

static void end_scan(listing *self) {
  if (self->page_count > 0 || self->is_complete || ++self->empty_scan_count == MAX_EMPTY_SCANS) {
    self->empty_scan_count = 0;
    query_succeed(&self->reads.asking);
    return;
  }
  clear_page(self);
  scan(&self->reads.asking);
}

static void on_read(reader *reads, reading *found) {
  listing *self = listing_of(&reads->asking);
  bool is_lock = reading_has_state(found, "held") || reading_has_state(found, "cooldown");
  if (is_lock) self->page[self->page_count++] = found->status;
  if (!query_has_open_questions(&reads->asking)) end_scan(self);
}

static void read_key(listing *self, bytes_view key, const char *type) {
  bytes_view prefix = self->reads.asking.engine->prefix;
  if (key.len <= prefix.len) return;
  if (!glob_matches(self->pattern.bytes, self->pattern.len, key.bytes, key.len)) return;
  reading *found =
      reading_create(prefix, (bytes_view){key.bytes + prefix.len, key.len - prefix.len});
  if (found == NULL) {
    query_fail_out_of_memory(&self->reads.asking);
    return;
  }
  list_append(&self->readings, &found->link);
  found->only_type = type;
  reading_start(&self->reads, found);
}

/* "{a}:timeout" may belong to "a" or to "{a}". */
static void read_semaphores(listing *self, bytes_view permits) {
  if (permits.len < sizeof PERMITS_SUFFIX + 1) return;
  bytes_view tagged = {permits.bytes, permits.len - strlen(PERMITS_SUFFIX)};
  bytes_view inside = {tagged.bytes + 1, tagged.len - 2};
  if (wire_tag_for(tagged).open.len == 0) read_key(self, tagged, "string");
  bool is_wrapped = tagged.bytes[0] == '{' && tagged.bytes[tagged.len - 1] == '}';
  if (is_wrapped && wire_tag_for(inside).open.len > 0) read_key(self, inside, "string");
}

/* A cursor means nothing to a server that took over from the one that gave it. */
static void advance(listing *self, const char *cursor) {
  const char *run_id = redis_client_run_id(self->reads.asking.engine->redis, self->primary);
  bool starts_over = strcmp(self->cursor, "0") != 0 && strcmp(self->run_id, run_id) != 0;
  copy_run_id(self->run_id, view_of_string(run_id));
  if (starts_over) {
    memcpy(self->cursor, "0", sizeof "0");
    return;
  }
  memcpy(self->cursor, cursor, strlen(cursor) + 1);
  if (strcmp(cursor, "0") != 0) return;
  if (++self->primary < redis_client_primary_count(self->reads.asking.engine->redis)) return;
  self->primary = 0;
  self->is_complete = ++self->pass == PASS_COUNT;
}

static void on_scanned(query *asking, const redisReply *reply, void *context) {
  (void)context;
  listing *self = listing_of(asking);
  bytes_view cursor = reply_text(reply_at(reply, 0));
  if (cursor.len == 0 || cursor.len > DECIMAL_MAX_BYTES) {
    query_finish(asking, reply_is_forbidden(reply) ? LEASEDOG_DENIED : LEASEDOG_UNAVAILABLE,
                 "listing needs SCAN, and Redis answered: %s", REPLY_ERROR_TEXT(reply));
    return;
  }
  const redisReply *keys = reply_at(reply, 1);
  self->page = calloc(2 * reply_count(keys) + 1, sizeof *self->page);
  if (self->page == NULL) query_fail_out_of_memory(asking);
  for (size_t i = 0; i < reply_count(keys); i++) {
    bytes_view key = reply_text(reply_at(keys, i));
    if (self->pass == PASS_HASHES) {
      read_key(self, key, "hash");
    } else {
      read_semaphores(self, key);
    }
  }
  advance(self, cursor.bytes);
  if (!query_has_open_questions(asking)) end_scan(self);
}

static void scan(query *asking) {
  listing *self = listing_of(asking);
  bool is_hashes = self->pass == PASS_HASHES;
  bytes_view pattern = {self->pattern.bytes, self->pattern.len};
  query_run_command(asking, self->primary,
                    VIEWS(VIEW_OF("SCAN"), view_of_string(self->cursor), VIEW_OF("MATCH"),
                          is_hashes ? pattern : VIEW_OF("*" PERMITS_SUFFIX), VIEW_OF("COUNT"),
                          VIEW_OF("1000"), VIEW_OF("TYPE"),
                          view_of_string(is_hashes ? "hash" : "zset")),
                    on_scanned, NULL);
}

static void after_page(void *argument) {
  query *asking = argument;
  listing *self = listing_of(asking);
  clear_page(self);
  if (asking->outcome != LEASEDOG_OK || self->is_complete) {
    free_listing(self);
    return;
  }
  leasedog_outcome outcome = LEASEDOG_OK;
  if (self->wants_more) {
    outcome = query_post(asking->engine, asking, asking->type);
    if (outcome == LEASEDOG_OK) return;
  }
  self->is_complete = true;
  query_deliver_again(asking, outcome);
}

static void deliver(query *asking) {
  listing *self = listing_of(asking);
  leasedog_outcome outcome = asking->outcome;
  bool is_last = outcome != LEASEDOG_OK || self->is_complete;
  size_t count = outcome == LEASEDOG_OK ? self->page_count : 0;
  self->wants_more = false; /* in case the callback does not return */
  ON_ANY_EXIT(after_page, asking);
  self->wants_more = self->on_page(outcome, asking->detail, self->page, count, is_last, self->data);
}

static void append_literal(buffer *pattern, bytes_view text) {
  for (size_t i = 0; i < text.len; i++) {
    if (strchr("*?[]\\", text.bytes[i]) != NULL) buffer_append_string(pattern, "\\");
    buffer_append(pattern, &text.bytes[i], 1);
  }
}

leasedog_outcome leasedog_list(leasedog_engine *engine, const char *glob, size_t glob_len,
                               leasedog_list_fn *on_page, void *data) {
  static const query_type type = {.start = scan, .deliver = deliver};
  if (on_page == NULL) return fail(LEASEDOG_INVALID, "a listing needs a callback");
  bytes_view wanted = glob ? (bytes_view){glob, glob_len} : VIEW_OF("*");
  if (wanted.len == 0 || wanted.len > LEASEDOG_MAX_NAME_BYTES) {
    return fail(LEASEDOG_INVALID, "the glob has %zu bytes; it must have 1 to %d", wanted.len,
                LEASEDOG_MAX_NAME_BYTES);
  }
  const char *problem = glob_problem(wanted.bytes, wanted.len);
  if (problem != NULL) {
    return fail(LEASEDOG_INVALID, "cannot use the glob \"%s\": %s",
                PRINTABLE(wanted.bytes, wanted.len), problem);
  }
  listing *self = malloc(sizeof *self);
  if (self == NULL) return fail_out_of_memory();
  *self = (listing){.reads.on_read = on_read, .on_page = on_page, .data = data, .cursor = "0"};
  append_literal(&self->pattern, engine->prefix);
  buffer_append(&self->pattern, wanted.bytes, wanted.len);
  leasedog_outcome outcome =
      self->pattern.failed ? fail_out_of_memory() : query_post(engine, &self->reads.asking, &type);
  if (outcome != LEASEDOG_OK) free_listing(self);
  return outcome;
}
