/* Running callbacks, on the caller's side. A callback need not return: it may throw, call longjmp()
 * or end its thread. Its event then counts as delivered, and the others stay due. */
#include "base/unwind.h"
#include "runtime/engine.h"

typedef struct dispatch {
  leasedog_engine *engine;
  bool is_in_callback; /* and so without the mutex */
  leasedog_lock *lock; /* whose callback it is; NULL for a job's */
  shared_text *detail;
} dispatch;

static void begin_callback(dispatch *current) {
  current->is_in_callback = true;
  mailbox_unlock(&current->engine->mail);
}

static void end_callback(dispatch *current) {
  mailbox *mail = &current->engine->mail;
  mailbox_lock(mail);
  leasedog_lock *lock = current->lock;
  shared_text_drop(current->detail);
  *current = (dispatch){.engine = current->engine};
  if (lock == NULL || handle_owes_event(lock)) return;
  mail->outbox.first = lock->next_in_outbox;
  if (mail->outbox.first == NULL) mail->outbox.end = &mail->outbox.first;
  lock->is_in_outbox = false;
  mailbox_free_if_unused(mail, lock);
}

static void run_job(dispatch *current) {
  job *work = CONTAINER_OF(list_shift(&current->engine->mail.delivered_jobs), job, link);
  begin_callback(current);
  work->run(current->engine, work);
  end_callback(current);
}

/* The handle stays first in the outbox while its callback runs, which keeps it alive. */
static void run_lock_event(dispatch *current) {
  leasedog_lock *lock = current->engine->mail.outbox.first;
  leasedog_event event = handle_take_event(lock);
  leasedog_event_fn *on_event = lock->on_event;
  current->lock = lock;
  current->detail = lock->detail;
  if (lock->detail != NULL) lock->detail->user_count++;
  begin_callback(current);
  on_event(&event);
  end_callback(current);
}

static void end_dispatch(void *argument) {
  dispatch *current = argument;
  mailbox *mail = &current->engine->mail;
  bool was_interrupted = current->is_in_callback;
  if (was_interrupted) end_callback(current);
  mail->is_dispatching = false;
  /* The host may have read the descriptor itself. */
  if (mailbox_has_output(mail)) mail->is_fd_readable = false;
  mailbox_update_fd(mail);
  driver_wake_satisfied(current->engine);
  bool owes_close = was_interrupted && mail->phase == PHASE_CLOSE_ASKED;
  mailbox_unlock(mail);
  if (owes_close) engine_shut_down_if_asked(current->engine);
}

size_t dispatch_callbacks(leasedog_engine *engine, size_t max_count) {
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  if (mail->is_dispatching) {
    mailbox_unlock(mail);
    return 0;
  }
  mail->is_dispatching = true;
  mail->dispatcher = pthread_self();
  dispatch current = {.engine = engine};
  ON_ANY_EXIT(end_dispatch, &current);
  size_t count = 0;
  for (; count < max_count && mailbox_has_output(mail) && mail->phase != PHASE_CLOSE_ASKED;
       count++) {
    /* By turns, so that neither a long listing nor a flood of losses holds up the other. */
    bool is_jobs_turn = mail->outbox.first == NULL || count % 2 == 1;
    if (is_jobs_turn && !list_is_empty(&mail->delivered_jobs)) {
      run_job(&current);
    } else {
      run_lock_event(&current);
    }
  }
  return count;
}

size_t leasedog_dispatch(leasedog_engine *engine, size_t max_events) {
  if (engine_is_inherited(engine) || !engine->driver.has_thread) return 0;
  mailbox_lock(&engine->mail);
  engine->mail.visitor_count++;
  mailbox_unlock(&engine->mail);
  ON_ANY_EXIT(engine_end_visit, engine);
  size_t count = dispatch_callbacks(engine, max_events);
  engine_close_if_asked(engine);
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
