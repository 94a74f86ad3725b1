/* A preload library that adds to the wall clock the seconds stored in the file $SHIFTED_CLOCK.
 * libfaketime cannot serve, because it recurses into the allocator of Debian's Redis. */
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *shift_s;

__attribute__((constructor)) static void map_shift(void) {
  const char *path = getenv("SHIFTED_CLOCK");
  int fd = path != NULL ? open(path, O_RDONLY | O_CLOEXEC) : -1;
  void *mapped = mmap(NULL, sizeof *shift_s, PROT_READ, MAP_SHARED, fd, 0);
  if (mapped == MAP_FAILED) abort();
  shift_s = mapped;
  close(fd);
}

int clock_gettime(clockid_t clock_id, struct timespec *tp) {
  int status = (int)syscall(SYS_clock_gettime, clock_id, tp);
  bool is_wall_clock = clock_id == CLOCK_REALTIME || clock_id == CLOCK_REALTIME_COARSE;
  if (status == 0 && is_wall_clock && shift_s != NULL) tp->tv_sec += *shift_s;
  return status;
}

static struct timespec wall_clock(void) {
  struct timespec now = {0};
  clock_gettime(CLOCK_REALTIME, &now);
  return now;
}

int gettimeofday(struct timeval *restrict tv, void *restrict tz) {
  (void)tz;
  struct timespec now = wall_clock();
  TIMESPEC_TO_TIMEVAL(tv, &now);
  return 0;
}

time_t time(time_t *timer) {
  time_t now = wall_clock().tv_sec;
  if (timer != NULL) *timer = now;
  return now;
}
