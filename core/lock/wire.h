/* How keys, channels and owners are spelled in Redis. The first two are Redisson's. */
#pragma once

#include "lock/locks.h"

#define WIRE_LOCK_CHANNEL VIEW_OF("redisson_lock__channel:")
#define WIRE_PERMITS_SUFFIX VIEW_OF(":timeout")

/* Followed by an engine's id. A forced release publishes "<serial>:<key>" there. */
#define WIRE_ENGINE_CHANNEL "leasedog:engine:"

/* The braces that go round a key in the names derived from it: none if it has one already. */
typedef struct wire_tag {
  bytes_view open, close;
} wire_tag;

static inline wire_tag wire_tag_for(bytes_view key) {
  size_t len = memchr(key.bytes, '{', key.len) == NULL ? 1 : 0;
  return (wire_tag){{"{", len}, {"}", len}};
}

/* `prefix`, then the tagged key. */
void wire_append_channel(buffer *out, bytes_view prefix, bytes_view key);

/* A key that lives beside `key`: `prefix`, the tagged key, `suffix`. */
void wire_add_tagged_key(row *out, bytes_view prefix, bytes_view key, bytes_view suffix);

/* The key that marks the counter at `key` as a semaphore or a latch of ours. */
void wire_add_mark_key(row *out, bytes_view key);

/* Two arguments: what goes before and after the key in that name. Unlike the whole name, they are
 * the same from row to row. */
void wire_add_channel_ends(row *out, bytes_view prefix, bytes_view key);

/* An owner is "ld:<engine id>:<serial>:<pid>:<host>", with the id and the serial in hex. */
void wire_init_owner(locks *all, const char *host_name, int64_t pid);

enum { WIRE_OWNER_BYTES = OWNER_HEAD_BYTES + 16 + OWNER_TAIL_BYTES };
bytes_view wire_owner(char space[WIRE_OWNER_BYTES], const locks *all, uint64_t serial);
void wire_add_field(row *out, const locks *all, uint64_t serial);

/* What follows "t<token>" in the field's value: nothing, or ":<label>". */
void wire_add_label(row *out, const hold *lock);

typedef struct wire_latch_request {
  const char *action;
  int64_t count;
  uint64_t serial; /* with the engine's id, tells a copy from a new request */
  uint64_t engine_id;
  int64_t void_at_ms; /* on Redis's clock */
} wire_latch_request;

/* A row of latch.lua. */
void wire_write_latch(row *out, bytes_view key, const wire_latch_request *request);
