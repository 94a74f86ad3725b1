/* What the kinds' descriptors share. */
#pragma once

#include "lock/kind.h"
#include "lock/wire.h"
#include "redis_scripts.h"

extern const lock_kind exclusive_kind, leader_kind, fenced_kind, fair_kind, read_kind, write_kind,
    permit_kind, watch_release_kind, watch_holder_kind, watch_latch_kind;

#define READ_WRITE_CHANNEL VIEW_OF("redisson_rwlock:")

/* One at a time: nobody else in this engine asks for the name, holds it or has just let it go. */
bool admits_head(const lock_name *name);

void write_lock_channel(const locks *all, const hold *lock, buffer *out);

/* The row of renew.lua, and the start of several others: the key, the field and the lease. */
void write_renew(const lock_request *request, row *out);

static inline void add_lock_key(const lock_request *request, row *out) {
  ROW_KEY(out, hold_key(request->hold));
}

/* `prefix`, then the tagged key. */
static inline void add_helper_key(const lock_request *request, row *out, const char *prefix) {
  wire_add_tagged_key(out, view_of_string(prefix), hold_key(request->hold), VIEW_OF(""));
}

/* How long a refused request keeps its place in Redis: not at all if it only tries. */
static inline void add_place_ms(const lock_request *request, row *out) {
  row_number(out, request->hold->is_try ? 0 : place_lease_ms(request->lease_ms));
}

static inline uint64_t parameter_of(const hold *lock) {
  return lock->terms != NULL ? lock->terms->parameter : 0;
}
