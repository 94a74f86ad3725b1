#include "base/clock.h"

#include <time.h>

#include "leasedog.h"

/* Unlike CLOCK_MONOTONIC, this clock runs on through a suspend, as the lease in Redis does. */
int64_t leasedog_now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec * US_PER_S + now.tv_nsec / 1000;
}
