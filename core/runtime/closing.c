/* Closing an engine, in the order of engine_phase. First the loop side shuts down: it releases what
 * is held, within a bound, and runs none of the host's code. Then the last callbacks run. */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/unwind.h"
#include "runtime/engine.h"

void engine_unlock_or_free(leasedog_engine *engine) {
  mailbox *mail = &engine->mail;
  bool is_unused =
      mail->phase == PHASE_CLOSED && mail->handle_count == 0 && mail->visitor_count == 0;
  mailbox_unlock(mail);
  if (!is_unused) return;
  mailbox_destroy(mail);
  free(engine);
}

void engine_end_visit(void *engine) {
  mailbox *mail = &((leasedog_engine *)engine)->mail;
  mailbox_lock(mail);
  mail->visitor_count--;
  engine_unlock_or_free(engine);
}

void engine_unlock_after_give_back(leasedog_engine *engine) {
  mailbox *mail = &engine->mail;
  bool is_dispatch_coming = mail->phase != PHASE_CLOSED && mail->phase != PHASE_CALLBACKS_LEFT;
  if (!is_dispatch_coming) mail->visitor_count++;
  mailbox_unlock(mail);
  if (is_dispatch_coming) return;
  ON_ANY_EXIT(engine_end_visit, engine);
  dispatch_callbacks(engine, SIZE_MAX);
}

/* Whether this thread was the one to move the close on from `from`. */
static bool advance(leasedog_engine *engine, engine_phase from, engine_phase to) {
  mailbox_lock(&engine->mail);
  bool is_ours = engine->mail.phase == from;
  if (is_ours) engine->mail.phase = to;
  mailbox_unlock(&engine->mail);
  return is_ours;
}

static void wait_for_releases(leasedog_engine *engine) {
  timer_watcher timeout = {0};
  reactor_set_timer(&engine->events, &timeout,
                    after_ms(leasedog_now_us(), engine->close_timeout_ms));
  for (engine_turn(engine); !locks_is_idle(&engine->locks) && reactor_timer_is_set(&timeout);) {
    reactor_sleep(&engine->events);
    engine_turn(engine);
  }
  reactor_stop_timer(&engine->events, &timeout);
}

static void free_loop_side(leasedog_engine *engine, engine_phase next) {
  if (engine->redis != NULL) redis_client_close(engine->redis);
  policy_keeper_close(engine->policy);
  engine->redis = NULL;
  engine->policy = NULL;
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  /* Other threads may be giving handles back, up to the moment that the phase changes. */
  while (mailbox_has_input(mail)) {
    mailbox_unlock(mail);
    mailbox_take_input(engine, SIZE_MAX);
    mailbox_lock(mail);
  }
  locks_destroy(&engine->locks);
  reactor_destroy(&engine->events);
  mail->phase = next;
  mailbox_update_fd(mail);
  driver_wake_satisfied(engine);
  mailbox_unlock(mail);
}

/* From PHASE_STOPPING to `next`. */
static void shut_down(leasedog_engine *engine, engine_phase next) {
  DEFER_CANCELLATION();
  mailbox_lock(&engine->mail);
  driver_take_reactor(engine);
  engine->mail.phase = PHASE_RELEASING;
  driver_end_thread(engine);
  mailbox_unlock(&engine->mail);
  /* Waiting on the host's loop would run the host's watchers inside this call. */
  reactor_leave_host_loop(&engine->events);
  locks_close(&engine->locks);
  mailbox_take_input(engine, SIZE_MAX);
  wait_for_releases(engine);
  locks_abandon(&engine->locks);
  free_loop_side(engine, next);
}

static bool is_dispatch_over(const leasedog_engine *engine, const void *subject) {
  (void)subject;
  return !engine->mail.is_dispatching;
}

/* If a callback does not return, the others stay due until the host calls close again. */
static void give_up_last_callbacks(void *engine) {
  advance(engine, PHASE_LAST_CALLBACKS, PHASE_CALLBACKS_LEFT);
  engine_end_visit(engine);
}

/* From PHASE_LAST_CALLBACKS to the end. Callbacks may give handles back, which makes for more. */
static void run_last_callbacks(leasedog_engine *engine) {
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  mail->visitor_count++;
  ON_ANY_EXIT(give_up_last_callbacks, engine);
  while (mail->is_dispatching || mailbox_has_output(mail)) {
    driver_await(engine, is_dispatch_over, NULL, NEVER_US);
    mailbox_unlock(mail);
    dispatch_callbacks(engine, SIZE_MAX);
    mailbox_lock(mail);
  }
  DEFER_CANCELLATION();
  if (mail->event_fd >= 0) close(mail->event_fd);
  mail->is_fd_polled = false;
  mail->phase = PHASE_CLOSED;
  mailbox_unlock(mail);
}

void engine_discard(leasedog_engine *engine) {
  engine->log = NULL; /* so the notices that a failed policy left are only freed */
  free_loop_side(engine, PHASE_LAST_CALLBACKS);
  run_last_callbacks(engine);
}

void engine_shut_down_if_asked(leasedog_engine *engine) {
  if (advance(engine, PHASE_CLOSE_ASKED, PHASE_STOPPING)) shut_down(engine, PHASE_CALLBACKS_LEFT);
}

bool engine_close_if_asked(leasedog_engine *engine) {
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  bool is_asked = mail->phase == PHASE_CLOSE_ASKED && !mail->is_dispatching;
  if (is_asked) mail->phase = PHASE_STOPPING;
  mailbox_unlock(mail);
  if (!is_asked) return false;
  shut_down(engine, PHASE_LAST_CALLBACKS);
  run_last_callbacks(engine);
  return true;
}

void leasedog_close(leasedog_engine *engine) {
  if (engine == NULL || engine_is_inherited(engine)) return;
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  bool is_in_callback = mail->is_dispatching && pthread_equal(mail->dispatcher, pthread_self());
  engine_phase found = mail->phase;
  if (found == PHASE_OPEN) mail->phase = is_in_callback ? PHASE_CLOSE_ASKED : PHASE_STOPPING;
  if (found == PHASE_CALLBACKS_LEFT && !is_in_callback) mail->phase = PHASE_LAST_CALLBACKS;
  mailbox_unlock(mail);
  if (is_in_callback || (found != PHASE_OPEN && found != PHASE_CALLBACKS_LEFT)) return;
  if (found == PHASE_OPEN) shut_down(engine, PHASE_LAST_CALLBACKS);
  run_last_callbacks(engine);
}
