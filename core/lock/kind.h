/* All that differs between kinds of lock: scripts, rows, a channel, and who may ask Redis. */
#pragma once

#include "lock/names.h"
#include "lock/requests.h"

/* What a kind stores at the lock's key. Kinds of one form exclude each other. */
typedef enum key_form { FORM_NONE, FORM_HASH, FORM_READ_WRITE, FORM_PERMITS } key_form;

/* The kinds that follow the public ones. */
enum {
  KIND_WATCH_RELEASE = LEASEDOG_KIND_COUNT,
  KIND_WATCH_HOLDER,
  KIND_WATCH_LATCH,
  KIND_COUNT,
};

/* An acquire script answers OK with the token and, as `extra`, the spare tokens it reserved (if the
 * kind hands over) or how many more it would let in; or BUSY, with a hint for write_channel as
 * `extra`; or CONFLICT. A renew script answers OK, GONE or TAKEN, never shortens a lease, and only
 * checks if the lease is 0. A release script answers OK with the number of listeners it woke, GONE
 * or TAKEN. Each is safe to run twice, or late. */
typedef struct kind_step {
  const redis_script *script;
  void (*write_row)(const lock_request *request, row *out);
} kind_step;

typedef struct lock_kind {
  const char *name;
  key_form form; /* FORM_NONE only waits: it takes nothing, and never queues */
  kind_step steps[STEP_COUNT];
  void (*write_channel)(const locks *all, const hold *lock, buffer *out);
  /* Whether the first in the local queue may ask Redis now. NULL: all ask, and none queues here. */
  bool (*admits)(const lock_name *name);
  bool is_exclusive;
  bool hands_over;
  bool leaves_trace;          /* a refused waiter has a place in Redis, which a release removes */
  bool needs_own_helper_keys; /* so "{a}" will not do as a name: it has those of "a" */
  int64_t check_interval_us; /* a holder goes to Redis at least this often; 0 if there is no need */
  /* A hold of this other kind, with the same owner, lets this one in. */
  const struct lock_kind *enters_via;
} lock_kind;

/* A waiter loses its place in Redis if it has not asked for this long, so it asks several times as
 * often. */
static inline uint32_t place_lease_ms(uint32_t lease_ms) {
  enum { MIN_PLACE_LEASE_MS = 1000, MAX_PLACE_LEASE_MS = 5000 };
  if (lease_ms < MIN_PLACE_LEASE_MS) return MIN_PLACE_LEASE_MS;
  return lease_ms < MAX_PLACE_LEASE_MS ? lease_ms : MAX_PLACE_LEASE_MS;
}

extern const lock_kind *const lock_kinds[KIND_COUNT];

static inline const lock_kind *kind_of(const hold *lock) { return lock_kinds[lock->kind]; }
