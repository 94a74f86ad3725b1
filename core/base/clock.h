/* Arithmetic on times and durations, which are int64_t microseconds inside the library. */
#pragma once

#include <stdint.h>

#define US_PER_MS INT64_C(1000)
#define US_PER_S INT64_C(1000000)
#define NEVER_US INT64_MAX

static inline int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }

/* `duration_ms` after `start_us`, saturating at NEVER_US. Neither is negative. */
static inline int64_t after_ms(int64_t start_us, int64_t duration_ms) {
  return duration_ms >= (NEVER_US - start_us) / US_PER_MS ? NEVER_US
                                                          : start_us + duration_ms * US_PER_MS;
}
