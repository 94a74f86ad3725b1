/* Running callbacks, on the caller's side. */
#include "runtime/engine.h"

static void run_job(leasedog_engine *engine) {
  job *work = CONTAINER_OF(list_shift(&engine->mail.delivered_jobs), job, link);
  mailbox_unlock(&engine->mail);
  work->run(engine, work);
  mailbox_lock(&engine->mail);
}

/* The handle stays first in the outbox while its callback runs, which keeps it alive. */
static void run_lock_event(mailbox *mail) {
  leasedog_lock *lock = mail->outbox.first;
  leasedog_event event = handle_take_event(lock);
  leasedog_event_fn *on_event = lock->on_event;
  shared_text *detail = lock->detail;
  if (detail != NULL) detail->user_count++;
  mailbox_unlock(mail);
  on_event(&event);
  mailbox_lock(mail);
  shared_text_drop(detail);
  if (handle_owes_event(lock)) return;
  mail->outbox.first = lock->next_in_outbox;
  if (mail->outbox.first == NULL) mail->outbox.end = &mail->outbox.first;
  lock->is_in_outbox = false;
  mailbox_free_if_unused(mail, lock);
}

size_t dispatch_callbacks(leasedog_engine *engine, size_t max_count) {
  mailbox *mail = &engine->mail;
  size_t count = 0;
  mailbox_lock(mail);
  if (!mail->is_dispatching) {
    mail->is_dispatching = true;
    mail->dispatcher = pthread_self();
    for (; count < max_count && mailbox_has_output(mail) && !mail->closes_after_callback; count++) {
      /* By turns, so that neither a long listing nor a flood of losses holds up the other. */
      bool is_jobs_turn = mail->outbox.first == NULL || count % 2 == 1;
      if (is_jobs_turn && !list_is_empty(&mail->delivered_jobs)) {
        run_job(engine);
      } else {
        run_lock_event(mail);
      }
    }
    mail->is_dispatching = false;
    /* The host may have read the descriptor itself. */
    if (mailbox_has_output(mail)) mail->is_fd_readable = false;
    mailbox_update_fd(mail);
    driver_wake_satisfied(engine);
  }
  mailbox_unlock(mail);
  return count;
}

size_t leasedog_dispatch(leasedog_engine *engine, size_t max_events) {
  if (engine_is_inherited(engine) || !engine->driver.has_thread) return 0;
  engine_visit(engine);
  size_t count = dispatch_callbacks(engine, max_events);
  engine_close_if_asked(engine);
  mailbox_lock(&engine->mail);
  engine->mail.visitor_count--;
  engine_unlock_or_free(engine);
  return count;
}

int leasedog_fd(leasedog_engine *engine) {
  if (engine_is_inherited(engine) || !engine->driver.has_thread) return -1;
  mailbox_lock(&engine->mail);
  engine->mail.is_fd_polled = true;
  mailbox_update_fd(&engine->mail);
  mailbox_unlock(&engine->mail);
  return engine->mail.event_fd;
}
