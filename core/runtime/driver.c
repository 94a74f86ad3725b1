#include "runtime/driver.h"

#include "base/clock.h"
#include "base/thread.h"
#include "base/unwind.h"
#include "runtime/engine.h"

/* How long the thread leaves the reactor to a caller who may come back. What is posted meanwhile
 * waits at most twice this. */
#define BORROWER_GRACE_US 500

/* A blocked caller that does not have the reactor. */
typedef struct sleeper {
  list_node link;
  pthread_cond_t signal;
  driver_condition *is_met;
  const void *subject;
} sleeper;

static void sleep_for(leasedog_engine *engine, pthread_cond_t *signal, int64_t duration_us) {
  DEFER_CANCELLATION();
  struct timespec until;
  clock_gettime(CLOCK_MONOTONIC, &until);
  int64_t until_us = until.tv_nsec / 1000 + min_i64(duration_us, INT32_MAX * US_PER_MS);
  until = (struct timespec){until.tv_sec + until_us / US_PER_S, until_us % US_PER_S * 1000};
  pthread_cond_clockwait(signal, &engine->mail.mutex, CLOCK_MONOTONIC, &until);
}

void driver_wake(leasedog_engine *engine) {
  if (!engine->driver.has_thread || engine->driver.runner != RUN_BY_NOBODY)
    reactor_wake(&engine->events);
}

void driver_wake_satisfied(leasedog_engine *engine) {
  LIST_FOR_EACH(node, &engine->driver.sleepers) {
    sleeper *caller = CONTAINER_OF(node, sleeper, link);
    if (caller->is_met(engine, caller->subject)) pthread_cond_signal(&caller->signal);
  }
}

/* If the reactor is free, someone has to take it up. */
static void pass_on(leasedog_engine *engine) {
  driver *self = &engine->driver;
  if (self->runner != RUN_BY_NOBODY) return;
  if (!list_is_empty(&self->sleepers)) {
    pthread_cond_signal(&CONTAINER_OF(self->sleepers.first, sleeper, link)->signal);
  }
  if (self->is_thread_asleep) pthread_cond_signal(&self->thread_signal);
}

static void give_back(leasedog_engine *engine) {
  engine->driver.runner = RUN_BY_NOBODY;
  driver_wake_satisfied(engine);
  pass_on(engine);
}

static void sleep_in_reactor(leasedog_engine *engine) {
  reactor_sleep(&engine->events);
  engine->driver.polled_us = leasedog_now_us();
}

/* Callers who keep borrowing the reactor keep the thread from it. If they never have to sleep in
 * it, nobody else would read Redis's replies, and every lease would run out. */
static void return_borrowed(leasedog_engine *engine) {
  if (leasedog_now_us() - engine->driver.polled_us > 2 * BORROWER_GRACE_US) {
    mailbox_unlock(&engine->mail);
    reactor_wake(&engine->events);
    sleep_in_reactor(engine);
    engine_turn(engine);
    mailbox_lock(&engine->mail);
  }
  give_back(engine);
}

/* Takes turns until `is_done`, sleeping in the reactor between them. */
static void run_until(leasedog_engine *engine, driver_condition *is_done, const void *subject) {
  mailbox_unlock(&engine->mail);
  for (;;) {
    engine_turn(engine);
    mailbox_lock(&engine->mail);
    if (is_done(engine, subject)) return;
    mailbox_unlock(&engine->mail);
    sleep_in_reactor(engine);
  }
}

static bool is_thread_displaced(const leasedog_engine *engine, const void *subject) {
  (void)subject;
  return engine->mail.phase >= PHASE_RELEASING || !list_is_empty(&engine->driver.sleepers);
}

static void *run_thread(void *argument) {
  leasedog_engine *engine = argument;
  driver *self = &engine->driver;
  mailbox_lock(&engine->mail);
  for (uint64_t seen_count = 0; engine->mail.phase < PHASE_RELEASING;) {
    if (seen_count != self->borrow_count) {
      seen_count = self->borrow_count;
      sleep_for(engine, &self->thread_signal, BORROWER_GRACE_US);
    } else if (self->runner != RUN_BY_NOBODY || !list_is_empty(&self->sleepers)) {
      self->is_thread_asleep = true;
      pthread_cond_wait(&self->thread_signal, &engine->mail.mutex);
      self->is_thread_asleep = false;
      seen_count = self->borrow_count - 1;
    } else {
      self->runner = RUN_BY_THREAD;
      run_until(engine, is_thread_displaced, NULL);
      give_back(engine);
    }
  }
  mailbox_unlock(&engine->mail);
  return NULL;
}

leasedog_outcome driver_start(leasedog_engine *engine) {
  driver *self = &engine->driver;
  *self = (driver){.has_thread = true, .thread_signal = PTHREAD_COND_INITIALIZER};
  int error = thread_start(&self->thread, "leasedog", run_thread, engine);
  if (error != 0) return fail(LEASEDOG_EXHAUSTED, "cannot start a thread: %s", strerror(error));
  return LEASEDOG_OK;
}

/* What a blocked caller is waiting for. */
typedef struct errand {
  driver_condition *is_met;
  const void *subject;
  int64_t deadline_us;
} errand;

static bool is_errand_over(const leasedog_engine *engine, const void *subject) {
  const errand *current = subject;
  bool has_timed_out =
      current->deadline_us != NEVER_US && !reactor_timer_is_set(&engine->driver.borrower_timeout);
  return has_timed_out || engine->driver.entrant_count > 0 ||
         current->is_met(engine, current->subject);
}

static void borrow(driver *self) {
  self->runner = RUN_BY_CALLER;
  self->borrow_count++;
}

static void run_errand(leasedog_engine *engine, const errand *current) {
  driver *self = &engine->driver;
  borrow(self);
  reactor_set_timer(&engine->events, &self->borrower_timeout, current->deadline_us);
  run_until(engine, is_errand_over, current);
  reactor_stop_timer(&engine->events, &self->borrower_timeout);
  return_borrowed(engine);
}

static void sleep_until_signalled(leasedog_engine *engine, const errand *current) {
  sleeper caller = {
      .signal = PTHREAD_COND_INITIALIZER, .is_met = current->is_met, .subject = current->subject};
  list_append(&engine->driver.sleepers, &caller.link);
  if (engine->driver.runner == RUN_BY_THREAD) reactor_wake(&engine->events);
  sleep_for(engine, &caller.signal, max_i64(current->deadline_us - leasedog_now_us(), 0));
  list_remove(&engine->driver.sleepers, &caller.link);
  pthread_cond_destroy(&caller.signal);
}

bool driver_await(leasedog_engine *engine, driver_condition *is_met, const void *subject,
                  int64_t deadline_us) {
  driver *self = &engine->driver;
  errand current = {is_met, subject, deadline_us};
  while (!is_met(engine, subject)) {
    if (self->runner == RUN_BY_NOBODY && self->entrant_count == 0) {
      run_errand(engine, &current);
    } else {
      sleep_until_signalled(engine, &current);
    }
    if (deadline_us != NEVER_US && leasedog_now_us() >= deadline_us) break;
  }
  pass_on(engine); /* it may have been woken to take the reactor up */
  return is_met(engine, subject);
}

static bool is_free_or_closed(const leasedog_engine *engine, const void *subject) {
  (void)subject;
  return engine->driver.runner == RUN_BY_NOBODY || engine->mail.phase >= PHASE_RELEASING;
}

bool driver_take_reactor(leasedog_engine *engine) {
  driver *self = &engine->driver;
  self->entrant_count++;
  while (!is_free_or_closed(engine, NULL)) {
    reactor_wake(&engine->events);
    sleep_until_signalled(engine, &(errand){is_free_or_closed, NULL, NEVER_US});
  }
  self->entrant_count--;
  if (engine->mail.phase >= PHASE_RELEASING) return false;
  borrow(self);
  return true;
}

void driver_end_thread(leasedog_engine *engine) {
  driver *self = &engine->driver;
  driver_wake_satisfied(engine);
  if (!self->has_thread) return;
  pthread_cond_signal(&self->thread_signal);
  mailbox_unlock(&engine->mail);
  pthread_join(self->thread, NULL);
  mailbox_lock(&engine->mail);
}

leasedog_outcome engine_enter(leasedog_engine *engine) {
  if (engine_is_inherited(engine)) return fail_after_fork();
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  mail->visitor_count++;
  bool has_entered =
      mail->phase == PHASE_OPEN && (!engine->driver.has_thread || driver_take_reactor(engine));
  mail->visitor_count--;
  engine_unlock_or_free(engine);
  return has_entered ? LEASEDOG_OK : fail_closed();
}

void engine_leave(leasedog_engine *engine) {
  mailbox_lock(&engine->mail);
  if (engine->driver.has_thread) return_borrowed(engine);
  driver_wake(engine);
  mailbox_unlock(&engine->mail);
}
