/* When the processes that work under a lock get TERM and KILL. `leasedog run` and console scripts
 * both keep one, in memory that they share with the process that enforces it. */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "leasedog.h"

#define MAX_GRACE_US (5 * US_PER_S)

/* Times are on leasedog_now_us()'s clock, and NEVER_US while no lock is held. */
typedef struct timetable {
  _Atomic int64_t term_at_us, kill_at_us, grace_us;
  atomic_bool was_term_sent; /* or a command was not started, because TERM was due */
} timetable;

/* The time between TERM and KILL. */
static inline int64_t grace_us_of(int64_t lease_ms) {
  return min_i64(MAX_GRACE_US, lease_ms * US_PER_MS / 4);
}

/* TERM comes one grace before the deadline. A policy may renew later than that, which is no reason
 * to end anything, so a lock that is being renewed is trusted until `trusted_until_us`. */
static inline int64_t term_time_us(int64_t deadline_us, int64_t grace_us,
                                   int64_t trusted_until_us) {
  return min_i64(max_i64(deadline_us - grace_us, trusted_until_us), deadline_us);
}

/* Brings TERM forward to now, and KILL to one grace later. False if TERM was due already. */
static inline bool timetable_end_now(timetable *times) {
  int64_t now_us = leasedog_now_us();
  if (times->term_at_us <= now_us) return false;
  times->kill_at_us = min_i64(times->kill_at_us, now_us + times->grace_us);
  times->term_at_us = now_us;
  return true;
}
