/* The two halves of moving a lock between engines.
 *
 * A detach swaps the hold's field for a reservation, which has the hold's token. An adoption is an
 * ordinary wait, whose acquire swaps that reservation for a field of its own. If it is not granted
 * after all, its release swaps them back, so the ticket is spent only by a grant.
 *
 * A reservation also names the attempt that made it, and only the latest attempt gives a ticket.
 * That runs once at most on each server, so no late copy of anything can make a used ticket good
 * again. On a quorum an adopter needs a majority's reservations, and any two majorities overlap. */
#include "lock/detaching.h"

#include <stdio.h>

#include "base/duration.h"
#include "base/error.h"
#include "lock/group.h"
#include "lock/lifecycle.h"

/* A detach is retried for half a lease, within these bounds. That outlasts a failover, and leaves
 * time to use the tickets of those that were detached with it. */
#define LEAST_PATIENCE_US US_PER_S
#define MOST_PATIENCE_US (30 * US_PER_S)
#define MIN_TIMEOUT_US (100 * US_PER_MS)
#define ANY_TOKEN (UINT64_C(1) << 53)
enum { LEASE_DIVISOR = 4, LEAST_TIMEOUT_ROUND_TRIPS = 3 };

static uint32_t origin_of(const locks *all, const hold *lock) {
  return all->store.origin != NULL ? all->store.origin(all->store.self, hold_key(lock)) : 0;
}

/* ---- Detaching ---- */

static void conclude(locks *all, hold *lock, leasedog_outcome outcome, const char *detail,
                     const ticket *issued) {
  detachment *errand = lock->terms->detachment;
  lock->terms->detachment = NULL;
  if (lock->is_in_history) {
    history_record_end(all, lock, "detached", issued != NULL ? "" : "unconfirmed", lock->since_us);
  }
  errand->done(errand, outcome, detail, issued);
  finish(all, lock);
}

/* Whether Redis has the field or the reservation, the name stays taken until that runs out. */
void detaching_give_up(locks *all, hold *lock) {
  conclude(all, lock, LEASEDOG_UNAVAILABLE, all->last_failure, NULL);
}

static void on_failure(locks *all, hold *lock) {
  int64_t lease_us = lock->lease_ms * US_PER_MS;
  int64_t give_up_us =
      lock->since_us + min_i64(max_i64(lease_us / 2, LEAST_PATIENCE_US), MOST_PATIENCE_US);
  if (all->now_us >= give_up_us) return detaching_give_up(all, lock);
  int64_t pause_us = min_i64(back_off_us(all, lock, HOLD_DETACH_BACKOFF), lease_us / LEASE_DIVISOR);
  set_due(all, lock, min_i64(all->now_us + pause_us, give_up_us));
}

static void on_reserved(locks *all, const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  int64_t left_ms =
      result->reservation.left_ms > 0 ? result->reservation.left_ms : request->lease_ms;
  all->stats.detaches++;
  conclude(all, lock, LEASEDOG_OK, leasedog_outcome_text(LEASEDOG_OK),
           &(ticket){lock->token, result->reservation.clock_ms + left_ms, request->lease_ms,
                     origin_of(all, lock), request->attempt, lock->kind});
}

static void on_field_missing(locks *all, const lock_request *request, store_code code) {
  hold *lock = request->hold;
  bool is_in_time = all->now_us < lock->held_until_us;
  if (is_in_time && request->base.operation == OP_DETACH && gates_may_restore(all)) {
    lock->needs_restore = true; /* Redis may only have forgotten it */
    return detaching_send(all, lock);
  }
  leasedog_reason reason = !is_in_time          ? LEASEDOG_REASON_EXPIRED
                           : code == STORE_GONE ? LEASEDOG_REASON_DELETED
                                                : LEASEDOG_REASON_TAKEN;
  all->stats.losses[reason]++;
  if (lock->is_in_history)
    history_record_end(all, lock, "lost", leasedog_reason_name(reason), lock->since_us);
  conclude(all, lock, LEASEDOG_LOST, leasedog_reason_text(reason), NULL);
}

static void on_result(locks *all, const lock_request *request, const store_result *result) {
  hold *lock = request->hold;
  if (!is_detaching(lock)) return releasing_undo_late_restore(all, request, result);
  bool is_latest = request->base.operation == OP_DETACH &&
                   request->attempt == lock->terms->detachment->attempt_count;
  if (result->code == STORE_OK && is_latest && !is_from_before_forgetting(all, request)) {
    on_reserved(all, request, result);
  } else if (!request->was_current) {
    /* A later attempt will tell. */
  } else if (result->code == STORE_OK) {
    lock->needs_restore = false;
    detaching_send(all, lock);
  } else if (is_answer(result)) {
    on_field_missing(all, request, result->code);
  } else if (result->code == STORE_DENIED || result->code == STORE_INVALID) {
    conclude(all, lock, outcome_of_failure(result->code), result->text, NULL);
  } else {
    on_failure(all, lock);
  }
}

void detaching_send(locks *all, hold *lock) {
  advice given;
  consult(all, lock, POLICY_BIT(POLICY_COMMAND_TIMEOUT), &given);
  int64_t cap_us = max_i64(lock->lease_ms * US_PER_MS / LEASE_DIVISOR, MIN_TIMEOUT_US);
  int64_t timeout_us = min_i64(advised_us(&given, POLICY_COMMAND_TIMEOUT), cap_us);
  timeout_us = max_i64(timeout_us, LEAST_TIMEOUT_ROUND_TRIPS * all->round_trip_us);
  bool restores = lock->needs_restore && all->now_us < lock->held_until_us;
  /* A cooldown that another hold of its owner has left is kept. */
  uint32_t lease_ms = restores ? lease_left_ms(all, lock->held_until_us)
                               : (uint32_t)max_i64(lock->lease_ms, lock->cooldown_ms);
  set_due(
      all, lock,
      requests_send(all, lock, restores ? OP_RESTORE : OP_DETACH, lease_ms, timeout_us, on_result));
  enter(all, lock, lock->request != NULL ? HOLD_DETACHING : HOLD_DETACH_BACKOFF);
}

void detaching_describe(const lock_request *request, store_terms *terms) {
  const hold *lock = request->hold;
  terms->lacking = lock->lacking;
  terms->detach.token = lock->token;
  terms->detach.top_token = lock->is_token_uneven ? ANY_TOKEN : lock->token;
  terms->detach.may_shorten = hold_has_owner(lock) || lock->has_lengthened ||
                              lock->held_until_us - lock->since_us > request->lease_ms * US_PER_MS;
  terms->detach.attempt = request->attempt;
}

void detaching_check_answer(locks *all, hold *lock) {
  int64_t overdue_us = requests_overdue_us(all, lock);
  if (overdue_us > all->now_us) return set_due(all, lock, overdue_us);
  requests_note_silence(all, lock);
  requests_abandon(all, lock);
  on_failure(all, lock);
}

const char *detaching_obstacle(const hold *lock) {
  if (is_group(lock)) return "names that were taken together cannot be detached; take them singly";
  if (lock->terms != NULL && lock->terms->partition_index != 0)
    return "a partition cannot be detached, since its group decides who has it";
  return kind_has_tickets(lock->kind) ? NULL : "only exclusive and leader locks can be detached";
}

void locks_detach(locks *all, hold *lock, detachment *errand) {
  read_clock(all);
  const char *detail = detaching_obstacle(lock);
  if (detail != NULL) return errand->done(errand, LEASEDOG_INVALID, detail, NULL);
  leasedog_outcome outcome = holding_standing(all, lock, &detail);
  if (outcome != LEASEDOG_OK) return errand->done(errand, outcome, detail, NULL);
  if (reentry_is_shared(all, lock, lock->serial)) {
    return errand->done(errand, LEASEDOG_INVALID,
                        "other requests of its owner share the lock, and would lose it; release "
                        "those first",
                        NULL);
  }
  if (hold_need_terms(lock) == NULL)
    return errand->done(errand, LEASEDOG_EXHAUSTED, "out of memory", NULL);
  int64_t deadline_us = lock->deadline_us;
  errand->on_hold_ending(errand);
  lock->terms->detachment = errand;
  holding_end(all, lock, LEASEDOG_REASON_NONE);
  lock->held_until_us = deadline_us;
  lock->since_us = all->now_us;
  /* The ticket has to outlast one more failure, so a server that lacks the field gets it first. */
  lock->needs_restore = lock->lacking & all->reachable_servers;
  detaching_send(all, lock);
  waiting_admit(all, lock->name);
}

/* ---- Adopting ---- */

void adopting_refuse(locks *all, hold *lock, const store_result *result) {
  /* Adopters that have split a quorum's reservations all put theirs back, so the ticket is good. */
  if (votes_retry_refusal(all, lock, result)) return;
  const ticket *shown = lock->terms->ticket;
  int64_t late_ms = result->reservation.clock_ms - shown->expires_ms;
  char why[FAILURE_TEXT_BYTES];
  if (shown->origin != origin_of(all, lock)) {
    snprintf(why, sizeof why,
             "the ticket is from another deployment than the one at %s, or else that has restarted "
             "or failed over since, and no longer has its reservation",
             all->store.address(all->store.self));
  } else if (late_ms >= 0) {
    snprintf(why, sizeof why,
             "the ticket expired %s ago; a detached name is reserved for one lease",
             DURATION_TEXT((double)late_ms));
  } else {
    snprintf(
        why, sizeof why,
        "the ticket has been used already, or its reservation was removed; a ticket works once");
  }
  waiting_refuse(all, lock, LEASEDOG_LOST, why);
}
