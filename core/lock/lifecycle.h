/* How the stages of a hold's life reach one another. Private to lock/. */
#pragma once

#include "base/clock.h"
#include "lock/kinds.h"

/* ---- lifecycle.c: the state machine, and what its stages share ---- */

/* Gives a hold that has just been accepted its first state. */
void begin(locks *all, hold *lock, hold_state state);

/* The only way to change a hold's state. It also keeps all that follows from the state: the hold's
 * place in its name's queue, its role there, its standing with its owner, and the gauges. */
void enter(locks *all, hold *lock, hold_state state);

/* Each does what the hold's state calls for. */
void lifecycle_on_due(locks *all, hold *lock);
void lifecycle_on_wake(locks *all, hold *lock);

/* The engine is closing and can wait no longer: takes the hold one operation towards DONE. */
void lifecycle_abandon(locks *all, hold *lock);

/* Whether it is pausing after a failure, which a reconnect makes needless. */
bool is_backing_off(const hold *lock);

static inline void read_clock(locks *all) { all->now_us = all->host.now_us(all->host.self); }

static inline bool is_answer(const store_result *result) { return result->code <= STORE_CONFLICT; }

/* What a caller is told of a failure that is not retried. */
static inline leasedog_outcome outcome_of_failure(store_code code) {
  if (code == STORE_CONFLICT) return LEASEDOG_CONFLICT;
  if (code == STORE_DENIED) return LEASEDOG_DENIED;
  return code == STORE_INVALID ? LEASEDOG_INVALID : LEASEDOG_UNAVAILABLE;
}

static inline bool requests_is_current(const hold *lock, store_operation operation) {
  return lock->request != NULL && lock->request->base.operation == operation;
}

static inline void set_due(locks *all, hold *lock, int64_t due_us) {
  schedule_move(&all->schedule, lock, due_us);
}

static inline bytes_view name_of(const locks *all, const hold *lock) {
  return (bytes_view){lock->key + all->prefix_len, lock->key_len - all->prefix_len};
}

/* How far Redis's clock may gain on ours over one lease. */
static inline int64_t drift_margin_us(uint32_t lease_ms) {
  return lease_ms * US_PER_MS / 100 + 2 * US_PER_MS;
}

/* Counted from the send: Redis may have started the TTL long before we saw the reply. */
static inline int64_t deadline_confirmed_by(const lock_request *request) {
  return request->base.sent_us + request->lease_ms * US_PER_MS - drift_margin_us(request->lease_ms);
}

typedef struct advice {
  double values[POLICY_FIELD_COUNT];
  bool minds_waiters; /* see policy_situation */
} advice;

/* Asks the policy about `fields`, a set of POLICY_BITs. */
void consult(locks *all, const hold *lock, unsigned fields, advice *out);

static inline int64_t advised_us(const advice *given, policy_field field) {
  double duration_us = given->values[field] * US_PER_MS;
  return duration_us < (double)(NEVER_US / 2) ? (int64_t)duration_us : NEVER_US / 2;
}

/* The fixed lease, or else the advised one. A hold with a time limit takes no longer a lease than
 * that, so that a crash does not keep the name far past it. */
static inline uint32_t lease_to_ask_ms(const hold *lock, const advice *given) {
  enum { MIN_LIMITED_LEASE_MS = 1000 }; /* a shorter one would be lost to any hiccup */
  if (lock->has_fixed_lease) return lock->lease_ms;
  int64_t lease_ms = (int64_t)given->values[POLICY_LEASE];
  int64_t limit_ms = lock->terms != NULL ? lock->terms->limit_ms : 0;
  return (uint32_t)(limit_ms == 0 ? lease_ms
                                  : min_i64(lease_ms, max_i64(limit_ms, MIN_LIMITED_LEASE_MS)));
}

/* Starts the hold's time limit, if it has one. */
static inline void start_limit(const locks *all, hold *lock) {
  if (lock->terms != NULL && lock->terms->limit_ms != 0)
    lock->terms->limit_ends_us = after_ms(all->now_us, lock->terms->limit_ms);
}

static inline int64_t limit_due_us(const hold *lock) {
  int64_t ends_us = lock->terms != NULL ? lock->terms->limit_ends_us : 0;
  return ends_us != 0 ? ends_us : NEVER_US;
}

/* True if the time limit has passed, after which no other thread can move it. */
static inline bool reach_limit(const locks *all, hold *lock) {
  int64_t ends_us = limit_due_us(lock);
  return ends_us <= all->now_us &&
         atomic_compare_exchange_strong(&lock->terms->limit_ends_us, &ends_us, 0);
}

/* Counts a failed attempt, enters `backoff`, and returns the pause before the next attempt. */
int64_t back_off_us(locks *all, hold *lock, hold_state backoff);

/* Uniform in [0, bound), for a positive bound. */
int64_t random_below(locks *all, int64_t bound);

void notify(locks *all, hold *lock, hold_event event);

/* Takes the hold off its name and the schedule. It may be freed before this returns. */
void finish(locks *all, hold *lock);
void retire_if_unused(locks *all, hold *lock);

/* ---- waiting.c ---- */

void waiting_start(locks *all, hold *lock);

/* Lets the front of the queue ask Redis, as far as its kind allows. NULL has no queue. */
void waiting_admit(locks *all, lock_name *name);

/* Asks Redis now, ahead of any queue. */
void waiting_ask(locks *all, hold *lock);
void waiting_check_answer(locks *all, hold *lock);
void waiting_on_wake(locks *all, hold *lock);

/* Refuses it if its time is up or the engine is closing, and says whether it did. */
bool waiting_end_if_over(locks *all, hold *lock);
void waiting_abandon(locks *all, hold *lock);

/* The wait is over, with a grant or not: stops asking and listening. */
void waiting_end(locks *all, hold *lock);
void waiting_refuse(locks *all, hold *lock, leasedog_outcome outcome, const char *detail);

/* ---- obstacle.c ---- */

void obstacle_note(hold *lock, const store_result *refusal);
void obstacle_forget(hold *lock);

/* Each is waiting_refuse(), with a detail that names the holder if that is known. */
void obstacle_refuse_try(locks *all, hold *lock, const store_result *refusal);
void obstacle_refuse(locks *all, hold *lock, leasedog_outcome outcome);

/* ---- holding.c ---- */

typedef struct grant {
  uint64_t token;
  uint32_t lease_ms;
  uint8_t spare_tokens;
  bool is_in_line;
  bool is_token_unstored, is_token_uneven;
  server_set lacking;
  bool is_outdated; /* see is_outdated() */
  int64_t deadline_us;
  int64_t confirmed_us;
  int64_t lease_start_us; /* what the first renewal is timed from */
} grant;

void holding_start(locks *all, hold *lock, const grant *given);

/* What another hold inherits if it takes over, or shares, this one's field. */
grant holding_grant_of(hold *lock, int64_t deadline_us);

/* Ends it if its deadline or its limit has passed or the engine is closing, and says whether it
 * did. */
bool holding_end_if_over(locks *all, hold *lock);
void holding_renew(locks *all, hold *lock);

/* Whether it is being renewed, though the policy would have that stop. */
bool holding_is_newly_over_limit(locks *all, const hold *lock);

void holding_check_answer(locks *all, hold *lock);
void holding_abandon(locks *all, hold *lock);

/* Renews a fixed lease this once, if no request is under way. */
void holding_restart_lease(locks *all, hold *lock, int64_t timeout_us);

/* Its present lease becomes its last. */
void holding_stop_renewing(locks *all, hold *lock);
void holding_mark_at_risk(locks *all, hold *lock, leasedog_reason reason);

/* A new era has begun, so its next request puts it back. Leaves the schedule alone. */
void holding_note_forgotten(locks *all, hold *lock);

/* Its field was found missing. Whether that is a loss is for a restore to tell. */
void holding_seek_field(locks *all, hold *lock);

/* The deadline; or 0 after it has reported the loss, if that has passed. */
int64_t holding_check_deadline(locks *all, hold *lock);

/* OK if this hold or group is held; else LOST or NOT_HELD, with a static `detail`. */
leasedog_outcome holding_standing(locks *all, hold *lock, const char **detail);

/* The hold is over, for whatever reason: clears the deadline. */
void holding_end(locks *all, hold *lock, leasedog_reason reason);
void holding_lose(locks *all, hold *lock, leasedog_reason reason);

/* ---- releasing.c ---- */

/* The holder is done with it. */
void releasing_start(locks *all, hold *lock);

/* Clears what an ended hold may have left in Redis, starting at `start_us`. */
void releasing_clean_up(locks *all, hold *lock, int64_t start_us);

/* A restore may have run after the release that was to end the hold. */
void releasing_undo_late_restore(locks *all, const lock_request *request,
                                 const store_result *result);
void releasing_try_again(locks *all, hold *lock);
void releasing_check_answer(locks *all, hold *lock);
void releasing_on_wake(locks *all, hold *lock);
void releasing_give_place_up(locks *all, hold *lock);
void releasing_give_up(locks *all, hold *lock);

/* ---- detaching.c ---- */

void detaching_send(locks *all, hold *lock);
void detaching_describe(const lock_request *request, store_terms *terms);
void detaching_check_answer(locks *all, hold *lock);
void detaching_give_up(locks *all, hold *lock);

/* Redis has no reservation for its ticket. */
void adopting_refuse(locks *all, hold *lock, const store_result *result);

/* ---- reentry.c ---- */

/* Files a hold that has an owner under its present field. Every change of serial needs this. */
void reentry_set_standing(locks *all, hold *lock, owner_standing standing);

/* Deals with a waiter whose owner already holds the name. False if it has no such owner. */
bool reentry_try(locks *all, hold *lock);

/* Lets in the waiters of a new holder's owner, and refuses those that would wait for it. */
void reentry_admit_waiters(locks *all, hold *holder);

/* Another hold that depends on the field `serial`, which must then stay in Redis; or NULL. */
hold *reentry_find_sharer(const locks *all, const hold *lock, uint64_t serial);

static inline bool reentry_is_shared(const locks *all, const hold *lock, uint64_t serial) {
  return reentry_find_sharer(all, lock, serial) != NULL;
}

/* A release of `serial` is on its way, so the other holds of that field may find it gone. */
void reentry_note_release(const locks *all, const hold *lock, uint64_t serial);

/* Whether the field that it is re-entering may have run out meanwhile. A late copy of the holder's
 * acquire could then have put it back, after others had the name and higher tokens. */
bool reentry_may_have_lapsed(const locks *all, const hold *lock);

/* Another holder of the same field, or NULL. */
hold *reentry_find_sibling(const locks *all, const hold *lock);

/* ---- votes.c: only a quorum gives cause for these ---- */

/* Releases a waiter's field, which too few servers have granted, and gives it a new one. */
void votes_give_back(locks *all, hold *lock);

/* Before a waiter asks again, after a grant that it cannot use. */
void votes_discard_grant(locks *all, hold *lock);

/* After BUSY. True if the votes were split, so that it asks again after a pause. */
bool votes_retry_refusal(locks *all, hold *lock, const store_result *refusal);

/* Some server may have this field from an attempt that is over. The second is false if no hold
 * will see to it. */
void votes_on_stray_of(locks *all, hold *waiter);
bool votes_on_stray(locks *all, bytes_view key, uint64_t serial);

/* Whether some hold has yet to release this field, and with it any place among the waiters. */
bool votes_is_release_to_come(locks *all, bytes_view key, uint64_t serial);

/* Whether this server's message on that channel is the one that wakes its listeners. */
bool votes_completes_wake(locks *all, bytes_view name, server_set server);

/* When a holder should renew early, for the sake of some server; or NEVER_US. */
int64_t votes_repair_due_us(locks *all, const hold *lock);
void votes_note_confirmed(const lock_request *request, const store_result *result);

/* With each answer to a release, or to the restore before one. */
void votes_note_leaving(const locks *all, const lock_request *request, const store_result *result);

typedef enum late_vote { LATE_HAS_FIELD, LATE_REFUSED, LATE_UNCONFIRMED } late_vote;

/* One server has answered after a majority had confirmed the field. */
void votes_on_late(locks *all, bytes_view key, uint64_t serial, server_set server, late_vote said);
void votes_on_reachable(locks *all, server_set servers);

/* The terms of a renewal or a restore. */
void votes_describe(const locks *all, const hold *lock, store_terms *terms);

/* ---- gate.c ---- */

/* Whether a field that is missing might be one that Redis has forgotten. */
bool gates_may_restore(const locks *all);

/* A lease of this length has begun (+1) or ended (-1). */
void gates_count_lease(locks *all, uint32_t lease_ms, int change);

/* One is being asked for, which the next check of each gate will tell. */
void gates_expect_lease(locks *all, uint32_t lease_ms);

/* A forgotten lock is back, or is no longer held. */
void gates_note_restored(locks *all);
void gates_note_java(locks *all);
void gates_run_due(locks *all);
void gates_destroy(locks *all);

/* How long a hold pauses when a gate keeps it back. A change of the gate ends the pause sooner. */
#define GATE_PAUSE_US (250 * US_PER_MS)

/* Whether the answer may speak of an era that has since ended. */
static inline bool is_from_before_forgetting(const locks *all, const lock_request *request) {
  return request->base.sent_us < all->gates.forgot_us;
}

/* Whether a lease that was asked for then has to be renewed at once: the policy has changed since,
 * or its key may have been evicted. */
static inline bool is_outdated(const locks *all, int64_t asked_us) {
  return asked_us <= max_i64(all->policy_changed_us, all->gates.evicted_us);
}

/* The lease that has the field outlast `deadline_us` by the usual margin. The hold's own lease is
 * no guide, for a policy may have shortened that since the deadline was set. */
static inline uint32_t lease_left_ms(const locks *all, int64_t deadline_us) {
  int64_t left_us = (max_i64(deadline_us - all->now_us, 0) + drift_margin_us(0)) * 100 / 99;
  return (uint32_t)(left_us / US_PER_MS + 1);
}

/* ---- scouts.c ---- */

/* Says whether the waiter may rest until it is woken, since a scout asks for it. `joined_us` is the
 * refusal's. */
bool scouts_note_refusal(locks *all, const lock_request *request, int64_t joined_us);

/* If the request is a scout's, has the others ask too, for its answer concerns them all. */
void scouts_rouse(locks *all, const lock_request *request);

/* After BUSY, while has_failed still tells of the attempt before. */
void scouts_note_answer(locks *all, const lock_request *request);

/* It no longer waits under its present field. */
void scouts_leave(locks *all, hold *lock);

/* Its scout, which may be the hold itself; or NULL. */
hold *scouts_find(const hold *lock);

/* The serial of the waiter whose place this operation keeps alive; or 0. */
uint64_t scouts_heir(const hold *lock, store_operation operation);

/* ---- channels.c ---- */

/* Has the hold woken by its kind's channel. Without memory or pub/sub, it just polls. */
void channels_listen(locks *all, hold *lock);

/* As channels_listen(), after a refusal that may point to another channel. */
void channels_listen_after_refusal(locks *all, hold *lock, bool is_read_write);
void channels_stop_listening(locks *all, hold *lock);

/* The hold's channel if this engine is subscribed to it, else NULL. */
struct channel *channels_find_confirmed(locks *all, const hold *lock);

/* Whether `channel`, which may be NULL, has spoken since the request was submitted. */
bool channels_spoke_since(const struct channel *channel, const lock_request *request);
void channels_on_wake(locks *all, bytes_view name, bytes_view message);

/* Unsubscribes from channels that have been idle until `now_us`. */
void channels_drop_idle(locks *all, int64_t now_us);
int64_t channels_next_due_us(const locks *all);

/* ---- asking.c ---- */

void asking_on_notice(locks *all, const ask_notice *notice);

/* Returns whether to renew again at once, to fetch an ask whose notice it may have missed. */
bool asking_note_renewal(locks *all, hold *lock, const store_result *result);

/* Whether it asks, and no other request of this engine is doing so. */
bool asking_may_pass_queue(const hold *lock);

/* ---- line.c ---- */

bool line_is_open_to(const locks *all, const hold *lock);

line_use line_use_for(const locks *all, const hold *lock, store_operation operation);
line_terms line_describe(const lock_request *request);
void line_note_answer(locks *all, const lock_request *request, const store_result *result);

/* Before a hold asks. Puts it in line if this engine has just left one, and returns when to ask. */
int64_t line_rejoin(locks *all, hold *lock);

typedef struct line_advice {
  int64_t ask_by_us;
  bool must_hear_all; /* by channels_listen() */
} line_advice;

/* For a hold that goes on waiting. */
line_advice line_after_refusal(locks *all, const lock_request *request, const store_result *result);

/* Whether it has been refused, and Redis does not yet know that it waits. */
bool line_is_entering(const hold *lock);
void line_on_message(locks *all, struct channel *turn, int64_t ask_in_ms);
void line_step_out(locks *all, hold *lock);

/* In one turn at a semaphore, an engine takes its share of the free permits, for as many of its
 * waiters as that serves. They ask outside the line, and so together. */
void line_begin_turn(locks *all, const lock_request *granted, const store_result *result);
bool line_has_share_for(const hold *lock);
void line_end_turn(hold *granted);

/* Until when the hold has to keep a place for the next waiter; 0 if it has none to keep. */
int64_t line_after_release(locks *all, const lock_request *request, const store_result *result);

/* Whether nobody has taken that place up, so that Redis has to be told. */
bool line_drop_kept_place(locks *all, const hold *lock);

/* ---- group.c ---- */

void group_start(locks *all, hold *whole);
void group_refuse(locks *all, hold *whole, leasedog_outcome outcome);

/* False if it has been lost, and is now done. */
bool group_release(locks *all, hold *whole, int64_t cooldown_ms);

/* Ends it if its limit has passed or the engine is closing, and says whether it did. */
bool group_end_if_over(locks *all, hold *whole);
void group_gather(locks *all, hold *whole);
void group_follow_members(locks *all, hold *whole);
void group_report_release(locks *all, hold *whole);
void group_abandon(locks *all, hold *whole);
void group_on_member_event(locks *all, hold *member, const hold_event *event);
void group_on_member_renewed(locks *all, hold *member);
void group_retire_member(hold *member);

/* ---- following.c ---- */

struct follower;

void following_start(locks *all, hold *whole);
void following_cancel(locks *all, hold *whole);
void following_release(locks *all, hold *whole);
void following_describe(const hold *whole, store_terms *terms);
void following_on_due(locks *all, hold *whole);
void following_on_wake(locks *all, hold *whole);
bool following_end_if_over(locks *all, hold *whole);
void following_abandon(locks *all, hold *whole);

/* Reads now, in place of any read that is under way, and goes on following until it is paused. */
void following_read(locks *all, struct follower *self);
void following_pause(locks *all, struct follower *self);

/* After a change of either of its times. */
void following_set_due(locks *all, const struct follower *self);

/* The follower may be freed before this returns. */
void following_end(locks *all, hold *whole, hold_event last);

/* ---- share.c ---- */

struct share;
struct roll;

void share_start(locks *all, struct share *self);
void share_work(locks *all, struct share *self);
void share_cancel(locks *all, struct share *self);
void share_leave(locks *all, struct share *self);
void share_abandon(locks *all, struct share *self);

/* Takes over `members`, which is NULL if the roll has not changed. */
void share_on_roll(locks *all, struct share *self, struct roll *members);
void share_on_failure(locks *all, struct share *self, leasedog_outcome outcome, const char *detail);
void share_on_event(locks *all, hold *lock, const hold_event *event);

/* What a renewal or a restore reports, for any hold of the kind MEMBER. */
void share_describe_membership(const hold *membership, store_terms *terms);

/* ---- query.c ---- */

static inline bool is_question(const hold *lock) { return lock->kind == KIND_QUESTION; }

void question_describe(const hold *asking, store_terms *terms);
void question_send(locks *all, hold *asking);
void question_go_on_waiting(locks *all, hold *asking);
void question_ring(locks *all, hold *alarm);

/* Ends its query if that has gone unanswered for too long, and says whether it did. */
bool question_end_if_over(locks *all, hold *asking);
void question_abandon(locks *all, hold *asking);
void question_retire(hold *asking);

void queries_close(locks *all);
void queries_hear(locks *all, bytes_view channel, bool is_message);
