/* The names that are most often found taken, in fixed memory. This is the Space-Saving algorithm: a
 * name with more than 1/HOT_NAME_SLOTS of all contention is certain to be among them. */
#pragma once

#include "base/row.h"
#include "leasedog.h"

enum { HOT_NAME_SLOTS = 32 };

/* All zeroes is empty. */
typedef struct hot_names {
  uint64_t hashes[HOT_NAME_SLOTS];
  uint64_t weights[HOT_NAME_SLOTS]; /* a newcomer inherits the weight of the name it evicts */
  uint64_t counts[HOT_NAME_SLOTS];  /* since the name took its slot, so never too high */
  uint16_t lengths[HOT_NAME_SLOTS];
  char bytes[HOT_NAME_SLOTS][LEASEDOG_MAX_NAME_BYTES];
} hot_names;

typedef struct hot_name {
  bytes_view name;
  uint64_t count;
} hot_name;

void hot_names_record(hot_names *names, bytes_view name);

/* Fills `ranked`, hottest first, with views into `names`. Returns how many there are. */
size_t hot_names_rank(const hot_names *names, hot_name ranked[HOT_NAME_SLOTS]);
