/* Times policy code. The wall clock is cheap, but would blame a good script for a thread that was
 * preempted; so after a slow moment, the thread's CPU clock is used until calls are quick again. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct stopwatch {
  bool is_exact;   /* on the CPU clock */
  int quick_count; /* of the latest timings, in a row */
  int64_t limit_us;
  int64_t started_us; /* on the clock in use */
  int64_t look_at_us; /* on the wall clock: the limit cannot have been reached before */
} stopwatch;

void stopwatch_start(stopwatch *watch, int64_t limit_us);
bool stopwatch_is_over_limit(stopwatch *watch);

/* The time used since the start. */
int64_t stopwatch_stop(stopwatch *watch);
