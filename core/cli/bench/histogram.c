#include "cli/bench/histogram.h"

void latencies_merge(latencies *into, const latencies *from) {
  for (int i = 0; i < LATENCY_BUCKET_COUNT; i++) into->counts[i] += from->counts[i];
  into->total += from->total;
}

static int64_t bucket_top_us(int bucket) {
  int shift = (bucket >> LATENCY_STEP_BITS) - 1;
  if (shift <= 0) return bucket;
  return ((int64_t)(bucket - (shift << LATENCY_STEP_BITS) + 1) << shift) - 1;
}

int64_t latencies_quantile_us(const latencies *samples, double fraction) {
  int64_t seen = 0;
  for (int i = 0; i < LATENCY_BUCKET_COUNT; i++) {
    seen += samples->counts[i];
    if ((double)seen >= fraction * (double)samples->total) return bucket_top_us(i);
  }
  return 0;
}
