#include "lock/stats.h"

#include <assert.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static size_t take_coldest_slot(hot_names *names, bytes_view name, uint64_t hash) {
  size_t slot = 0;
  for (size_t i = 1; i < HOT_NAME_SLOTS; i++) {
    if (names->weights[i] < names->weights[slot]) slot = i;
  }
  assert(name.len <= sizeof names->bytes[slot]);
  memcpy(names->bytes[slot], name.bytes, name.len);
  names->lengths[slot] = (uint16_t)name.len;
  names->hashes[slot] = hash;
  names->counts[slot] = 0;
  return slot;
}

void hot_names_record(hot_names *names, bytes_view name) {
  uint64_t hash = XXH3_64bits(name.bytes, name.len);
  size_t slot = 0;
  while (slot < HOT_NAME_SLOTS && names->hashes[slot] != hash) slot++;
  if (slot == HOT_NAME_SLOTS) slot = take_coldest_slot(names, name, hash);
  names->weights[slot]++;
  names->counts[slot]++;
}

static int compare_heat(const void *left, const void *right) {
  uint64_t a = ((const hot_name *)left)->count;
  uint64_t b = ((const hot_name *)right)->count;
  return (a < b) - (a > b);
}

size_t hot_names_rank(const hot_names *names, hot_name ranked[HOT_NAME_SLOTS]) {
  size_t count = 0;
  for (size_t i = 0; i < HOT_NAME_SLOTS; i++) {
    if (names->counts[i] == 0) continue;
    ranked[count++] = (hot_name){{names->bytes[i], names->lengths[i]}, names->counts[i]};
  }
  qsort(ranked, count, sizeof *ranked, compare_heat);
  return count;
}
