/* The engine, as the files that implement its public calls see it.
 *
 * It has two sides. The *loop side* (locks, redis, policy) belongs to whichever thread is running
 * the reactor. The *caller's side* is any thread that makes a public call. They meet only in the
 * mailbox, or through engine_enter(). */
#pragma once

#include "lock/query.h"
#include "policy/live/keeper.h"
#include "redis/client.h"
#include "runtime/driver.h"
#include "runtime/mailbox.h"

struct leasedog_engine {
  reactor events;
  locks locks;
  redis_client *redis;
  policy_keeper *policy;
  timer_watcher schedule_timer;
  uint64_t dropped_link_count, reconnect_count;

  mailbox mail;
  driver driver;
  _Atomic int64_t last_progress_us;

  /* Constant, so either side may read them. */
  uint64_t id;
  bytes_view prefix;
  char first_address[ERROR_MESSAGE_BYTES / 2]; /* a failover changes the client's own */
  unsigned fork_count;
  int64_t close_timeout_ms;
  leasedog_log_fn *log;
  void *log_data;
};

/* A job crosses the sides: embed one, and find the container with CONTAINER_OF. It may go back and
 * forth any number of times. */

/* Caller's side: has `work` run on the loop side. OK, CLOSED, or INVALID after a fork. */
leasedog_outcome engine_post(leasedog_engine *engine, job *work);

/* Loop side: has `work` run where callbacks run, as one event of a dispatch. Always runs. */
void engine_deliver(leasedog_engine *engine, job *work);

/* Caller's side: has a query that has its type start on the loop side, and be delivered where
 * callbacks run. On anything but OK, nothing has started and the query is the caller's to free. */
leasedog_outcome engine_post_query(leasedog_engine *engine, query *posted);

/* Has a finished query delivered. `self` is the engine. Its `deliver` may call this again. */
void engine_deliver_query(void *self, query *done);

static inline leasedog_engine *engine_of(const query *started) {
  return CONTAINER_OF(started->locks, leasedog_engine, locks);
}

/* Caller's side: waits for the current turn to end, and lends this thread the loop side until
 * engine_leave(). OK, CLOSED, or INVALID after a fork. */
leasedog_outcome engine_enter(leasedog_engine *engine);
void engine_leave(leasedog_engine *engine);

/* Either side. OK, or INVALID with a message that says what is accepted. */
leasedog_outcome engine_check_name(const char *name, size_t name_len);

/* ---- Between the runtime's own files ---- */

/* How many forks lie between the first engine's process and this one. Cheaper than getpid(). */
extern _Atomic unsigned fork_count;

static inline bool engine_is_inherited(const leasedog_engine *engine) {
  return engine->fork_count != fork_count;
}

leasedog_outcome fail_after_fork(void);
leasedog_outcome fail_closed(void);

/* Loop side: does what is due and what was posted, and sends the result. */
void engine_turn(leasedog_engine *engine);

void listeners_on_notice(void *self, leasedog_notice_type type, const char *message);
redis_listener listeners_for_redis(leasedog_engine *engine);
policy_listener listeners_for_policy(leasedog_engine *engine);

/* With the mutex: the caller is done with this handle. */
void engine_give_back(leasedog_lock *lock);

/* Follows that, and lets the mutex go. After a close no dispatch is coming, so this runs the
 * handle's last callbacks, and may free the engine. */
void engine_unlock_after_give_back(leasedog_engine *engine);

/* Ends a visit, which kept a close from freeing the engine under this thread. */
void engine_end_visit(void *engine);

/* Lets the mutex go, and frees a closed engine that nothing needs any more. */
void engine_unlock_or_free(leasedog_engine *engine);

/* After a dispatch: carries out a close that a callback asked for, and says whether it did. */
bool engine_close_if_asked(leasedog_engine *engine);

/* The part of such a close that runs no callback, for when the callback did not return. */
void engine_shut_down_if_asked(leasedog_engine *engine);

/* Frees an engine that failed to open. */
void engine_discard(leasedog_engine *engine);

/* `given`, which may be NULL, with each default filled in. */
leasedog_config config_with_defaults(const leasedog_config *given);
