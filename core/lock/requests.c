#include "lock/requests.h"

#include <stdio.h>

#include "base/reserve.h"
#include "lock/lifecycle.h"

#define OUT_OF_MEMORY_PAUSE_US (10 * US_PER_MS)
#define UNDO_PATIENCE_US US_PER_S

enum { ROUND_TRIP_SMOOTHING = 8 };

static const store_priority priorities[STEP_COUNT] = {[STEP_ACQUIRE] = STORE_PRIORITY_ACQUIRE,
                                                      [STEP_RENEW] = STORE_PRIORITY_RENEW,
                                                      [STEP_RELEASE] = STORE_PRIORITY_RELEASE};

void requests_note_failure(locks *all, const char *cause) {
  all->last_failure_us = all->now_us;
  *stpncpy(all->last_failure, cause, strnlen(cause, sizeof all->last_failure - 1)) = '\0';
}

void requests_note_silence(locks *all, const hold *lock) {
  bool was_sent = lock->request == NULL || lock->request->base.sent_us != 0;
  /* If it never left, the failure that kept it back is the better explanation. */
  if (!was_sent && all->last_failure_us > all->last_answer_us) return;
  requests_note_failure(all, "Redis did not answer in time");
}

static void note_answer(locks *all, const lock_request *request) {
  int64_t round_trip_us = all->now_us - request->base.sent_us;
  int64_t change_us = round_trip_us - all->round_trip_us;
  all->round_trip_us += all->round_trip_us == 0 ? change_us : change_us / ROUND_TRIP_SMOOTHING;
  all->last_answer_us = all->now_us;
  histogram_record(&all->stats.round_trip, round_trip_us);
}

static void free_request(locks *all, lock_request *request) {
  request->hold->unanswered_count--;
  all->unanswered_count--;
  if (request->step == STEP_RENEW) all->stats.pending_renewal_count--;
  reserve_free(request);
}

static void on_done(store_request *base, const store_result *result) {
  lock_request *request = CONTAINER_OF(base, lock_request, base);
  locks *all = request->locks;
  hold *lock = request->hold;
  read_clock(all);
  if (is_script_answer(result)) {
    note_answer(all, request);
  } else {
    requests_note_failure(all, result->text);
  }
  request->was_current = lock->request == request;
  if (request->was_current) lock->request = NULL;
  if (request->on_result != NULL) request->on_result(all, request, result);
  free_request(all, request);
  retire_if_unused(all, lock);
}

static void write_row(const store_request *base, row *out) {
  const lock_request *request = CONTAINER_OF(base, lock_request, base);
  kind_of(request->hold)->steps[request->step].write_row(request, out);
}

static lock_request *new_request(locks *all, hold *lock, lock_step step, int64_t patience_us) {
  if (lock->unanswered_count == UINT16_MAX) return NULL;
  lock_request *request =
      reserve_allocate(is_waiting(lock) && step != STEP_RELEASE ? RESERVE_ACQUIRES : RESERVE_UPKEEP,
                       sizeof *request);
  if (request == NULL) return NULL;
  const lock_kind *kind = kind_of(lock);
  *request =
      (lock_request){.base = {.script = kind->steps[step].script,
                              .key = lock->key,
                              .key_len = lock->key_len,
                              .priority = priorities[step],
                              .needs_replica = step != STEP_RELEASE && kind->form != FORM_NONE,
                              .is_try = step == STEP_ACQUIRE && lock->is_try,
                              .patience_us = patience_us,
                              .due_us = all->now_us + patience_us / 2,
                              .write_row = write_row,
                              .done = on_done},
                     .locks = all,
                     .hold = lock,
                     .serial = lock->serial,
                     .wake_count = all->wake_count,
                     .submitted_us = all->now_us,
                     .step = step};
  lock->unanswered_count++;
  all->unanswered_count++;
  if (step == STEP_RENEW) all->stats.pending_renewal_count++;
  return request;
}

/* A policy may renew so often that the link is never free. Such a renewal is not late until a third
 * of the lease has gone. */
static void time_renewal(const locks *all, const hold *lock, store_request *renewal) {
  renewal->lease_us = lock->lease_ms * US_PER_MS;
  renewal->deadline_us = lock->deadline_us;
  int64_t planned_us = min_i64(schedule_due_us(&all->schedule, lock), all->now_us);
  renewal->due_us = max_i64(planned_us, renewal->deadline_us - renewal->lease_us * 2 / 3);
}

int64_t requests_send(locks *all, hold *lock, lock_step step, uint32_t lease_ms,
                      int64_t patience_us, request_result_fn *on_result) {
  lock_request *request = new_request(all, lock, step, patience_us);
  if (request == NULL) {
    requests_note_failure(all, "out of memory");
    return all->now_us + min_i64(patience_us, OUT_OF_MEMORY_PAUSE_US);
  }
  request->lease_ms = lease_ms;
  request->base.lease_us = lease_ms * US_PER_MS;
  if (step == STEP_ACQUIRE && !lock->has_fixed_lease) request->base.upkeep = &all->upkeep;
  if (step == STEP_RENEW && is_holding(lock)) time_renewal(all, lock, &request->base);
  request->on_result = on_result;
  lock->request = request;
  if (step == STEP_RELEASE) reentry_note_release(all, lock, lock->serial);
  all->store.submit(all->store.self, &request->base);
  return all->now_us + patience_us;
}

void requests_undo(locks *all, hold *lock, uint64_t serial) {
  lock_request *request = new_request(all, lock, STEP_RELEASE, UNDO_PATIENCE_US);
  if (request == NULL) return;
  request->serial = serial;
  reentry_note_release(all, lock, serial);
  all->store.submit(all->store.self, &request->base);
}

int64_t requests_overdue_us(const locks *all, const hold *lock) {
  const lock_request *request = lock->request;
  int64_t start_us = request->base.sent_us;
  if (start_us == 0) start_us = max_i64(request->submitted_us, all->last_answer_us);
  return start_us + request->base.patience_us;
}

bool requests_abandon(locks *all, hold *lock) {
  lock_request *request = lock->request;
  if (request == NULL) return false;
  lock->request = NULL;
  if (!all->store.withdraw(all->store.self, &request->base)) return true;
  free_request(all, request);
  return false;
}

unsigned requests_spare_tokens_wanted(const lock_request *request) {
  const hold *lock = request->hold;
  if (lock->name == NULL || lock->has_fixed_lease) return 0;
  return lock->name->queued_count < UINT8_MAX ? lock->name->queued_count : UINT8_MAX;
}
