/* The versions of a pushed policy, and which engines are to run which. It is kept in Redis as one
 * string, so what is read is other people's text. */
#pragma once

#include "base/view.h"
#include "policy/compile/source.h"

enum {
  LEDGER_MAX_VERSIONS = 20,
  LEDGER_MAX_TEXT_BYTES = 4 * LEASEDOG_MAX_POLICY_BYTES,
  LEDGER_MAX_NAME_BYTES = 64,
  LEDGER_MAX_NUMBER = 1000000000,
};

#define LEDGER_MAX_STAMP ((INT64_C(1) << 53) - 1) /* scripts compare it as a double */
#define USUAL_FLEET_NAME "default"

/* Its views belong to whoever made the ledger. */
typedef struct pushed_version {
  int64_t number;
  int64_t previous; /* the number that a rollback returns to */
  int64_t stamp;    /* of the change that added it; unlike a number, it outlasts a forgetting */
  bytes_view author, label, text;
} pushed_version;

typedef struct ledger {
  int64_t stamp; /* microseconds since 1970, and higher at each change; 0 before the first */
  int64_t last_number;
  int64_t stable; /* 0 for the default policy */
  int64_t canary; /* 0 if there is none */
  /* The canary is for the hosts that fit a glob, or else for the engines up to a rank. */
  bytes_view canary_hosts;
  int64_t canary_percent, canary_top_rank;
  pushed_version versions[LEDGER_MAX_VERSIONS + 1]; /* oldest first */
  size_t count;
} ledger;

#define TOP_RANK ((INT64_C(1) << 53) - 1)
static inline int64_t rank_of(uint64_t engine_id) { return (int64_t)(engine_id >> 11); }

/* Of a ledger, or of its first field alone. 0 for no bytes, and -1 for other data. */
int64_t ledger_stamp_of(bytes_view bytes);

/* No bytes make an empty ledger. False if they are other data. */
bool ledger_read(bytes_view bytes, ledger *into);
void ledger_write(buffer *out, const ledger *self, bool only_in_force);

/* NULL if it is not there, as 0 never is. */
pushed_version *ledger_find(ledger *self, int64_t number);

/* Numbers it, and makes room by dropping the oldest of those that are not in force. */
int64_t ledger_add(ledger *self, pushed_version added);

bool ledger_fits_canary(const ledger *self, uint64_t engine_id, const char *host);

/* The number of the version that an engine is to run. */
int64_t ledger_choose(const ledger *self, uint64_t engine_id, const char *host);

/* The NAME of "fleet:NAME", which may not be valid; NULL if `policy` means no pushed policy. */
const char *fleet_name_in(const char *policy);

/* OK or INVALID. */
leasedog_outcome fleet_check_name(const char *name);

/* `version` is NULL for the default policy. Returns as source_of_text() does. */
leasedog_outcome source_of_version(const char *name, const pushed_version *version,
                                   policy_source *source);
