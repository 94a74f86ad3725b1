#include "policy/stopwatch.h"

#include <time.h>

#include "base/clock.h"
#include "leasedog.h"

enum { SLOW_US = 100, QUICK_CALLS_TO_RELAX = 8 };

static int64_t thread_cpu_us(void) {
  struct timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return used.tv_sec * US_PER_S + used.tv_nsec / 1000;
}

void stopwatch_start(stopwatch *watch, int64_t limit_us) {
  int64_t now_us = leasedog_now_us();
  watch->limit_us = limit_us;
  watch->started_us = watch->is_exact ? thread_cpu_us() : now_us;
  watch->look_at_us = now_us + (watch->is_exact ? limit_us : SLOW_US);
}

bool stopwatch_is_over_limit(stopwatch *watch) {
  int64_t now_us = leasedog_now_us();
  if (now_us < watch->look_at_us) return false;
  int64_t cpu_us = thread_cpu_us();
  if (!watch->is_exact) watch->started_us = cpu_us - SLOW_US;
  watch->is_exact = true;
  int64_t left_us = watch->limit_us - (cpu_us - watch->started_us);
  watch->look_at_us = now_us + left_us;
  return left_us <= 0;
}

int64_t stopwatch_stop(stopwatch *watch) {
  int64_t used_us = (watch->is_exact ? thread_cpu_us() : leasedog_now_us()) - watch->started_us;
  if (used_us < SLOW_US) {
    if (watch->is_exact) watch->is_exact = ++watch->quick_count < QUICK_CALLS_TO_RELAX;
    return used_us;
  }
  if (!watch->is_exact) used_us = SLOW_US;
  watch->is_exact = true;
  watch->quick_count = 0;
  return used_us;
}
