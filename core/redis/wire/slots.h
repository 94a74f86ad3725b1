/* Cluster hash slots, and a token counter for each. No I/O here. */
#pragma once

#include "base/row.h"

enum { SLOT_COUNT = 16384 };

uint16_t slot_of(const char *key, size_t len);

/* All zeroes but for `base` is a fresh one. */
typedef struct counter_names {
  const char *base; /* the counter of a server without slots */
  uint32_t *tags;   /* by slot; 0 until found */
  uint32_t tried_count;
  buffer name;
} counter_names;

/* The counter that lives in `slot`: the same name for every client, valid until the next call.
 * Empty if memory ran out. */
bytes_view counter_name(counter_names *names, uint16_t slot);

void counter_names_destroy(counter_names *names);
