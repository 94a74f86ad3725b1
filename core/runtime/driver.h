/* Who runs the reactor of an engine that has no host loop. Its own thread does, except that a
 * caller who blocks anyway borrows the job: that saves two thread switches, which cost more than
 * the round trip to Redis. The thread takes it back once no caller has wanted it for a moment. */
#pragma once

#include <pthread.h>

#include "base/reactor.h"

/* The mailbox's mutex guards all this. */
typedef struct driver {
  bool has_thread; /* constant */
  pthread_t thread;
  pthread_cond_t thread_signal;
  bool is_thread_asleep;
  enum { RUN_BY_NOBODY, RUN_BY_THREAD, RUN_BY_CALLER } runner;
  uint64_t borrow_count; /* while it keeps rising, the thread stands back */
  list sleepers;         /* blocked callers that do not have the reactor */
  size_t entrant_count;  /* sleepers that want the reactor to themselves, and so go first */
  /* Only whoever runs the reactor uses these. */
  timer_watcher borrower_timeout;
  int64_t polled_us; /* when the sockets were last looked at */
} driver;

leasedog_outcome driver_start(leasedog_engine *engine);

/* ---- With the mutex ---- */

typedef bool driver_condition(const leasedog_engine *engine, const void *subject);

/* Blocks until `is_met`, which is asked under the mutex, or until the deadline. Returns `is_met`.
 */
bool driver_await(leasedog_engine *engine, driver_condition *is_met, const void *subject,
                  int64_t deadline_us);

/* Waits until this thread has the reactor. False if a close got there first. */
bool driver_take_reactor(leasedog_engine *engine);

/* Waits for the engine's thread, if it has one, to notice PHASE_RELEASING and end. */
void driver_end_thread(leasedog_engine *engine);

/* Has a turn happen soon. */
void driver_wake(leasedog_engine *engine);

/* Wakes the blocked callers whose condition now holds. */
void driver_wake_satisfied(leasedog_engine *engine);
