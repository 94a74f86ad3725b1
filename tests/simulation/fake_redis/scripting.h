/* EVAL for the fake Redis: a command's bytes in, its reply's bytes out. */
#pragma once

#include "base/view.h"

typedef struct fake_redis_settings {
  int64_t (*publish)(bytes_view channel, bytes_view message); /* returns how many listen */
  bool denies_time;
  /* What INFO shows. The ids are 40 digits there, and 0 is none. */
  unsigned run_id, replication_id, earlier_replication_id, flush_count;
  int64_t started_us;
} fake_redis_settings;

extern fake_redis_settings fake_redis;

/* Runs the EVAL, or the EVALSHA of an embedded script, that starts at `command`, and appends its
 * reply. Returns where the command ends. */
const char *fake_redis_evaluate(const char *command, buffer *reply);
