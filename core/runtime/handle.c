#include "runtime/handle.h"

#include <stdlib.h>

void shared_text_drop(shared_text *shared) {
  if (shared != NULL && --shared->user_count == 0) free(shared);
}

/* NULL if memory ran out, in which case the outcome's own text serves. */
static shared_text *share(shared_text **latest, const char *text) {
  if (*latest == NULL || strcmp((*latest)->text, text) != 0) {
    size_t size = strlen(text) + 1;
    shared_text *fresh = malloc(sizeof *fresh + size);
    if (fresh == NULL) return NULL;
    fresh->user_count = 1;
    memcpy(fresh->text, text, size);
    shared_text_drop(*latest);
    *latest = fresh;
  }
  (*latest)->user_count++;
  return *latest;
}

void handle_record(leasedog_lock *lock, const hold_event *event, shared_text **latest_detail) {
  if (event->detail != NULL && event->detail[0] != '\0') {
    shared_text_drop(lock->detail);
    lock->detail = share(latest_detail, event->detail);
  }
  switch (event->type) {
  case LEASEDOG_EVENT_ACQUIRED:
    lock->has_waited = hold_of(lock)->has_waited;
    /* fall through */
  case LEASEDOG_EVENT_REFUSED:
    lock->outcome = event->outcome;
    lock->is_decided = lock->owes_outcome = true;
    break;
  case LEASEDOG_EVENT_AT_RISK:
    lock->lapse_reason = hold_of(lock)->has_fixed_lease ? LEASEDOG_REASON_EXPIRED : event->reason;
    /* fall through */
  case LEASEDOG_EVENT_RECOVERED:
    /* Three unheard changes come to the same as one. */
    lock->owed_risk_changes = lock->owed_risk_changes == 2 ? 1 : lock->owed_risk_changes + 1;
    break;
  case LEASEDOG_EVENT_LOST:
    lock->loss_reason = event->reason;
    lock->owes_loss = true;
    break;
  case LEASEDOG_EVENT_RELEASED:
    lock->release_outcome = event->outcome;
    if (event->outcome == LEASEDOG_LOST) lock->loss_reason = event->reason;
    lock->is_released = lock->owes_release = true;
    break;
  }
}

static leasedog_event describe(leasedog_lock *lock, leasedog_event_type type,
                               leasedog_outcome outcome, leasedog_reason reason) {
  bool has_own_detail = type == LEASEDOG_EVENT_REFUSED || reason == LEASEDOG_REASON_UNREACHABLE ||
                        outcome == LEASEDOG_UNAVAILABLE || outcome == LEASEDOG_DENIED;
  const char *detail = reason != LEASEDOG_REASON_NONE ? leasedog_reason_text(reason)
                                                      : leasedog_outcome_text(outcome);
  if (has_own_detail && lock->detail != NULL) detail = lock->detail->text;
  return (leasedog_event){type, outcome, reason, detail, lock, lock->data};
}

leasedog_event handle_outcome(leasedog_lock *lock) {
  return describe(lock,
                  lock->outcome == LEASEDOG_OK ? LEASEDOG_EVENT_ACQUIRED : LEASEDOG_EVENT_REFUSED,
                  lock->outcome, LEASEDOG_REASON_NONE);
}

leasedog_event handle_release_outcome(leasedog_lock *lock) {
  return describe(lock, LEASEDOG_EVENT_RELEASED, lock->release_outcome, lock->loss_reason);
}

leasedog_event handle_take_event(leasedog_lock *lock) {
  if (lock->owes_outcome) {
    lock->owes_outcome = false;
    return handle_outcome(lock);
  }
  if (lock->owed_risk_changes > 0) {
    lock->owed_risk_changes--;
    lock->was_shown_at_risk = !lock->was_shown_at_risk;
    return lock->was_shown_at_risk
               ? describe(lock, LEASEDOG_EVENT_AT_RISK, LEASEDOG_OK, handle_risk_reason(lock))
               : describe(lock, LEASEDOG_EVENT_RECOVERED, LEASEDOG_OK, LEASEDOG_REASON_NONE);
  }
  if (lock->owes_loss) {
    lock->owes_loss = false;
    return describe(lock, LEASEDOG_EVENT_LOST, LEASEDOG_LOST, lock->loss_reason);
  }
  lock->owes_release = false;
  return handle_release_outcome(lock);
}

void handle_destroy(leasedog_lock *lock) {
  shared_text_drop(lock->detail);
  hold_destroy(hold_of(lock), sizeof *lock);
}
