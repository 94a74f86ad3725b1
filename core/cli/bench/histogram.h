/* Latencies in microseconds: exact below 128, and within 2% above. All zeroes is an empty one. */
#pragma once

#include <stdint.h>

enum { LATENCY_STEP_BITS = 6, LATENCY_BUCKET_COUNT = 64 << LATENCY_STEP_BITS };

typedef struct latencies {
  int64_t counts[LATENCY_BUCKET_COUNT];
  int64_t total;
} latencies;

static inline void latencies_add(latencies *into, int64_t latency_us) {
  int shift = 63 - LATENCY_STEP_BITS - __builtin_clzll(latency_us | 1 << LATENCY_STEP_BITS);
  into->counts[(shift << LATENCY_STEP_BITS) + (latency_us >> shift)]++;
  into->total++;
}

void latencies_merge(latencies *into, const latencies *from);

/* The latency that this fraction of the samples does not exceed; 0 if there are none. */
int64_t latencies_quantile_us(const latencies *samples, double fraction);
