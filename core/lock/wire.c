#include "lock/wire.h"

#include <inttypes.h>
#include <stdio.h>

void wire_append_channel(buffer *out, bytes_view prefix, bytes_view key) {
  wire_tag tag = wire_tag_for(key);
  bytes_view parts[] = {prefix, tag.open, key, tag.close};
  for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++) {
    buffer_append(out, parts[i].bytes, parts[i].len);
  }
}

void wire_add_tagged_key(row *out, bytes_view prefix, bytes_view key, bytes_view suffix) {
  wire_tag tag = wire_tag_for(key);
  ROW_KEY(out, prefix, tag.open, key, tag.close, suffix);
}

/* The colon keeps the mark of "{a}" apart from that of "a". */
void wire_add_mark_key(row *out, bytes_view key) {
  bytes_view suffix = wire_tag_for(key).open.len == 0 ? VIEW_OF(":") : VIEW_OF("");
  wire_add_tagged_key(out, VIEW_OF("leasedog_count:"), key, suffix);
}

void wire_add_channel_ends(row *out, bytes_view prefix, bytes_view key) {
  wire_tag tag = wire_tag_for(key);
  ROW_ARGUMENT(out, prefix, tag.open);
  ROW_ARGUMENT(out, tag.close);
}

void wire_init_owner(locks *all, const char *host_name, int64_t pid) {
  snprintf(all->owner_head, sizeof all->owner_head, "ld:%016" PRIx64 ":", all->engine_id);
  snprintf(all->owner_tail, sizeof all->owner_tail, ":%" PRId64 ":%s", pid, host_name);
}

bytes_view wire_owner(char space[WIRE_OWNER_BYTES], const locks *all, uint64_t serial) {
  char *end = stpcpy(space, all->owner_head);
  for (int shift = (63 - __builtin_clzll(serial | 1)) & ~3; shift >= 0; shift -= 4) {
    *end++ = "0123456789abcdef"[(serial >> shift) & 15];
  }
  end = stpcpy(end, all->owner_tail);
  return (bytes_view){space, (size_t)(end - space)};
}

void wire_add_field(row *out, const locks *all, uint64_t serial) {
  char space[WIRE_OWNER_BYTES];
  ROW_ARGUMENT(out, wire_owner(space, all, serial));
}

void wire_add_label(row *out, const hold *lock) {
  bytes_view label = hold_label(lock);
  ROW_ARGUMENT(out, (bytes_view){":", label.len > 0 ? 1 : 0}, label);
}

void wire_write_latch(row *out, bytes_view key, const wire_latch_request *request) {
  char id[2 * 16 + 2];
  snprintf(id, sizeof id, "%016" PRIx64 "%" PRIx64 ":", request->engine_id, request->serial);
  ROW_KEY(out, key);
  wire_add_tagged_key(out, VIEW_OF(""), key, WIRE_PERMITS_SUFFIX);
  wire_add_tagged_key(out, VIEW_OF("leasedog_latch_requests:"), key, VIEW_OF(""));
  wire_add_mark_key(out, key);
  ROW_ARGUMENT(out, view_of_string(request->action));
  row_number(out, (uint64_t)request->count);
  ROW_ARGUMENT(out, view_of_string(id));
  row_number(out, (uint64_t)request->void_at_ms);
}
