#include "cli/run/timetable.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "leasedog.h"

#define MAX_GRACE_US (5 * US_PER_S)

timetable *timetable_create(void) {
  timetable *times =
      mmap(NULL, sizeof *times, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (times == MAP_FAILED) return NULL;
  times->term_at_us = times->kill_at_us = NEVER_US;
  return times;
}

int64_t timetable_follow(timetable *times, int64_t deadline_us, int64_t lease_ms,
                         bool is_renewing) {
  if (times->was_term_sent) return NEVER_US;
  int64_t now_us = leasedog_now_us();
  int64_t grace_us = min_i64(MAX_GRACE_US, lease_ms * US_PER_MS / 4);
  int64_t term_at_us = deadline_us - grace_us;
  /* A policy may renew in the last quarter of the lease. That is no reason to end the job, for as
   * long as the wrapper keeps saying that all is well. */
  if (is_renewing) term_at_us = min_i64(max_i64(term_at_us, now_us + grace_us / 2), deadline_us);
  times->grace_us = grace_us;
  times->kill_at_us = deadline_us;
  times->term_at_us = term_at_us;
  return now_us + max_i64(min_i64(grace_us, deadline_us - now_us) / 4, US_PER_MS);
}

void timetable_end_now(timetable *times) {
  int64_t now_us = leasedog_now_us();
  times->kill_at_us = min_i64(times->kill_at_us, now_us + times->grace_us);
  times->term_at_us = min_i64(times->term_at_us, now_us);
}

int64_t timetable_enforce(timetable *times, kin *family) {
  int64_t now_us = leasedog_now_us();
  if (now_us >= times->term_at_us && !atomic_exchange(&times->was_term_sent, true)) {
    kin_signal(family, SIGTERM);
  }
  if (now_us >= times->kill_at_us) {
    times->was_kill_sent = true;
    kin_signal(family, SIGKILL);
    return NEVER_US;
  }
  return times->was_term_sent ? times->kill_at_us : times->term_at_us;
}

int create_wake_timer(void) { return timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC); }

void sleep_until(int timer_fd, int64_t until_us, int first_fd, int second_fd) {
  struct itimerspec due = {.it_value = {until_us / US_PER_S, until_us % US_PER_S * 1000}};
  timerfd_settime(timer_fd, TFD_TIMER_ABSTIME, &due, NULL);
  poll((struct pollfd[]){{timer_fd, POLLIN, 0}, {first_fd, POLLIN, 0}, {second_fd, POLLIN, 0}}, 3,
       -1);
}
