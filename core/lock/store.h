/* What lock/ needs from Redis. redis/ provides it over sockets; the simulations provide it over a
 * fake network. A store batches, routes and reconnects, but never resends what may have run. */
#pragma once

#include <stdint.h>

#include "base/list.h"
#include "base/row.h"

/* A server-side script of scripts/redis; the build embeds each as `script_<name>`. */
typedef struct redis_script {
  const char *name;
  const char *source;
  const char *sha1;
  unsigned index;   /* below REDIS_SCRIPT_COUNT */
  bool uses_tokens; /* the last key is the token counter of the rows' slot */
} redis_script;

typedef enum store_code {
  /* A script's answers, numbered as in scripts/redis/lib/batch.lua. */
  STORE_OK,
  STORE_BUSY,     /* `number`: ms until the holder expires, or -1 */
  STORE_GONE,     /* our field is not there, and nor is the key */
  STORE_TAKEN,    /* our field is not there, but the key is */
  STORE_CONFLICT, /* `text` says what the key is */
  /* The store's own. `text` names the cause. */
  STORE_UNAVAILABLE, /* worth retrying: no link, no reply, BUSY, LOADING, OOM, CLUSTERDOWN... */
  STORE_UNCONFIRMED, /* the script answered OK, but no replica confirmed it */
  STORE_UNSUPPORTED, /* retrying is useless: the server is too old, or is not Redis */
  STORE_DENIED,      /* NOAUTH, WRONGPASS, NOPERM */
  STORE_INVALID,     /* this one row cannot run there: its keys span cluster slots */
} store_code;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): only ever on the stack, or short-lived
typedef struct store_result {
  store_code code;
  int64_t number, extra; /* as the script defines them */
  const char *text;      /* ends in NUL, and lives until `done` returns; never NULL */
  size_t text_len;
  bool may_have_run; /* false only if Redis certainly changed nothing for this row */
} store_result;

/* On a saturated link, renewals have a window of their own, and of the rest the lower goes first.
 */
typedef enum store_priority {
  STORE_PRIORITY_RENEW,
  STORE_PRIORITY_RELEASE,
  STORE_PRIORITY_ACQUIRE,
  STORE_PRIORITY_COUNT,
} store_priority;

/* One lock's row of a script call. The submitter owns it, and keeps it until `done` or a withdraw.
 */
typedef struct store_request {
  const redis_script *script;
  const char *key; /* picks the slot */
  size_t key_len;
  store_priority priority;
  bool needs_replica; /* withhold STORE_OK until a replica has confirmed the write */
  bool is_try;        /* nobody will send it again, so it fails while Redis is known to be down */
  /* After this long without a reply the submitter tries again, so by then the store should be
   * offering a fresh connection. The late reply is still wanted. The store lengthens that of a
   * renewal if the link is slower. */
  int64_t patience_us;
  int64_t lease_us; /* that it asks for or has to save; 0 if none */
  /* A renewal that is unsent by then is late, and no new lock is taken until it has gone. A request
   * that takes a lock fails if it is kept back in that way beyond this time. */
  int64_t due_us;
  union {
    int64_t deadline_us;   /* of a renewal: when the lock will be lost without it; else 0 */
    const int64_t *upkeep; /* of an acquire: that of all held locks; NULL for a fixed lease */
  };
  /* Called when the row is about to be sent, and again if it is redirected. */
  void (*write_row)(const struct store_request *request, row *out);
  /* Exactly once unless withdrawn, and never inside a call of the `store` table. It may submit and
   * withdraw. */
  void (*done)(struct store_request *request, const store_result *result);

  /* The store's. `sent_us` is no later than the moment that the answered call left this process. */
  int64_t sent_us;
  list_node link;
  void *queue;
  uint16_t slot;
  uint8_t redirects;
} store_request;

static inline bool store_takes_lock(const store_request *request) {
  return request->priority == STORE_PRIORITY_ACQUIRE && request->needs_replica;
}

/* What a row asks of the link and the server, in a unit that is roughly a byte. */
static inline int64_t store_row_weight(size_t key_len) { return (int64_t)key_len + 16; }

/* A lock's upkeep is the weight that it needs carried in this time, at one row for each lease. */
#define STORE_UPKEEP_PERIOD_MS 100000000U

static inline int64_t store_upkeep(size_t key_len, uint32_t lease_ms) {
  return store_row_weight(key_len) * (STORE_UPKEEP_PERIOD_MS / lease_ms);
}

typedef struct store_channel {
  const char *name;
  size_t name_len;
  /* The key whose scripts publish there, which picks the pub/sub family on a cluster. NULL for a
   * channel that is always published with classic PUBLISH. */
  const char *key;
  size_t key_len;
} store_channel;

typedef struct store {
  void *self;
  void (*submit)(void *self, store_request *request);
  /* True if the request had not been sent, and now never will be. */
  bool (*withdraw)(void *self, store_request *request);
  /* Not counted: the caller alternates them for each name. The store copies the name, keeps the
   * subscription up across reconnects, and reports each confirmation. Failure is silent. */
  void (*subscribe)(void *self, const store_channel *channel);
  void (*unsubscribe)(void *self, const store_channel *channel);
} store;

/* Tells which keys an event concerns. */
typedef struct key_filter {
  bool (*matches)(void *self, const char *key, size_t key_len); /* NULL: all of them */
  void *self;
} key_filter;
