/* An engine's metrics as one list, and the ways to write it. */
#pragma once

#include "lock/stats.h"

typedef enum metric_type {
  METRIC_COUNTER,
  METRIC_GAUGE,
  METRIC_RATIO,    /* a gauge, in millionths */
  METRIC_DURATION, /* a gauge, in microseconds */
  METRIC_HISTOGRAM,
} metric_type;

enum { MILLIONTHS = 1000000, METRIC_UNKNOWN = -1 };

typedef struct metric_part {
  bytes_view label;
  uint64_t value;
} metric_part;

/* It has one of: a value; parts, told apart by a label; or a histogram. */
typedef struct metric {
  const char *name; /* without prefix or unit */
  metric_type type;
  const char *help;
  int64_t value;
  const char *label_name;
  const metric_part *parts;
  size_t part_count;
  const histogram *durations;
} metric;

void metrics_write_table(buffer *out, const metric *metrics, size_t count);
void metrics_write_json(buffer *out, const metric *metrics, size_t count);
void metrics_write_prometheus(buffer *out, const metric *metrics, size_t count);

/* One block for free(), or NULL if memory ran out. */
leasedog_sample *metrics_as_samples(const metric *metrics, size_t count, size_t *sample_count);
