/* When the job gets TERM and KILL. It lies in memory that the wrapper and the guardian share, and
 * both enforce it, so either is enough. Times are on leasedog_now_us()'s clock. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "cli/run/kin.h"

typedef struct timetable {
  _Atomic int64_t term_at_us, kill_at_us, grace_us;
  atomic_bool was_term_sent, was_kill_sent;
} timetable;

/* With nothing due. NULL with errno set. It lasts as long as the process. */
timetable *timetable_create(void);

/* Follows a held lock's deadline, until TERM has been sent. `is_renewing` says that the watchdog
 * expects to move that deadline. Returns when to call again. */
int64_t timetable_follow(timetable *times, int64_t deadline_us, int64_t lease_ms, bool is_renewing);

/* Brings TERM forward to now, and KILL to one grace later. */
void timetable_end_now(timetable *times);

/* Sends what is due, and returns when the next signal is. */
int64_t timetable_enforce(timetable *times, kin *family);

/* Sleeps until one of two descriptors (-1: none) is readable or `until_us` has come, counting time
 * in system suspend as the lease does. `timer_fd` is from create_wake_timer(). */
void sleep_until(int timer_fd, int64_t until_us, int first_fd, int second_fd);
int create_wake_timer(void);
