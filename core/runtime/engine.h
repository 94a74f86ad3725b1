/* The engine, as the files that implement its public calls see it.
 *
 * It has two sides. The *loop side* (locks, redis, policy) belongs to whichever thread is running
 * the reactor. The *caller's side* is any thread that makes a public call. They meet only in the
 * mailbox, or through engine_enter(). */
#pragma once

#include "lock/locks.h"
#include "policy/keeper.h"
#include "redis/client.h"
#include "runtime/driver.h"
#include "runtime/mailbox.h"

struct leasedog_engine {
  reactor events;
  locks locks;
  redis_client *redis;
  policy_keeper *policy;
  uint64_t reconnect_count;
  bool is_closing; /* loop side: retry nothing more, and answer CLOSED */

  mailbox mail;
  driver driver;
  bytes_view prefix; /* constant, so either side may read it */
};

/* Work that crosses the sides: embed one, and find the container with CONTAINER_OF. A job may go
 * back and forth any number of times, but is in one queue at a time. */
typedef struct job {
  list_node link;
  void (*run)(leasedog_engine *engine, struct job *work);
} job;

/* Caller's side: has `work` run on the loop side. OK, CLOSED, or INVALID after a fork. */
leasedog_outcome engine_post(leasedog_engine *engine, job *work);

/* Loop side: has `work` run where callbacks run, as one event of a dispatch. Always runs. */
void engine_deliver(leasedog_engine *engine, job *work);

/* Caller's side: waits for the current turn to end, and lends this thread the loop side until
 * engine_leave(). OK, CLOSED, or INVALID after a fork. */
leasedog_outcome engine_enter(leasedog_engine *engine);
void engine_leave(leasedog_engine *engine);

/* Either side. OK, or INVALID with a message that says what is accepted. */
leasedog_outcome engine_check_name(const char *name, size_t name_len);
