/* Closing an engine: release what is held, within a bound; then tell everyone, and free. */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "runtime/query.h"

void engine_visit(leasedog_engine *engine) {
  mailbox_lock(&engine->mail);
  engine->mail.visitor_count++;
  mailbox_unlock(&engine->mail);
}

void engine_unlock_or_free(leasedog_engine *engine) {
  mailbox *mail = &engine->mail;
  bool is_unused =
      mail->phase == PHASE_CLOSED && mail->handle_count == 0 && mail->visitor_count == 0;
  mailbox_unlock(mail);
  if (!is_unused) return;
  mailbox_destroy(mail);
  free(engine);
}

static void close_connections(leasedog_engine *engine) {
  if (engine->redis != NULL) redis_client_close(engine->redis);
  if (engine->policy != NULL) policy_keeper_close(engine->policy);
  engine->redis = NULL;
  engine->policy = NULL;
}

/* With the mutex, which it lets go. */
static void free_rest(leasedog_engine *engine) {
  locks_destroy(&engine->locks);
  reactor_destroy(&engine->events);
  if (engine->mail.event_fd >= 0) close(engine->mail.event_fd);
  engine->mail.is_fd_polled = false;
  engine->mail.phase = PHASE_CLOSED;
  driver_wake_satisfied(engine);
  engine_unlock_or_free(engine);
}

void engine_discard(leasedog_engine *engine) {
  close_connections(engine);
  engine->log = NULL;
  dispatch_callbacks(engine, SIZE_MAX); /* frees the notices that a failed policy left */
  mailbox_lock(&engine->mail);
  free_rest(engine);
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

static bool is_dispatch_over(const leasedog_engine *engine, const void *subject) {
  (void)subject;
  return !engine->mail.is_dispatching;
}

/* Callbacks may give handles back, which makes for more callbacks. Returns with the mutex. */
static void run_last_callbacks(leasedog_engine *engine) {
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  mail->are_holds_over = true;
  mailbox_unlock(mail);
  for (;;) {
    mailbox_take_input(engine, SIZE_MAX);
    dispatch_callbacks(engine, SIZE_MAX);
    mailbox_lock(mail);
    driver_wake_satisfied(engine);
    if (mail->is_dispatching) driver_await(engine, is_dispatch_over, NULL, NEVER_US);
    if (!mailbox_has_input(mail) && !mailbox_has_output(mail)) return;
    mailbox_unlock(mail);
  }
}

static void close_now(leasedog_engine *engine) {
  if (engine->driver.has_thread) driver_stop(engine);
  /* Waiting on the host's loop would run the host's watchers inside this call. */
  reactor_leave_host_loop(&engine->events);
  engine->is_closing = true;
  locks_close(&engine->locks);
  queries_close(engine);
  mailbox_take_input(engine, SIZE_MAX);
  wait_for_releases(engine);
  locks_abandon(&engine->locks);
  close_connections(engine);
  run_last_callbacks(engine);
  free_rest(engine);
}

bool engine_close_if_asked(leasedog_engine *engine) {
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  bool is_asked = mail->closes_after_callback && !mail->is_dispatching;
  if (is_asked) mail->closes_after_callback = false;
  mailbox_unlock(mail);
  if (is_asked) close_now(engine);
  return is_asked;
}

void leasedog_close(leasedog_engine *engine) {
  if (engine == NULL || engine_is_inherited(engine)) return;
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  bool is_open = mail->phase == PHASE_OPEN;
  bool is_in_callback = mail->is_dispatching && pthread_equal(mail->dispatcher, pthread_self());
  if (is_open) {
    mail->phase = PHASE_CLOSING;
    mail->closes_after_callback = is_in_callback;
  }
  mailbox_unlock(mail);
  if (is_open && !is_in_callback) close_now(engine);
}
