/* A public call that asks Redis some questions and then answers its caller exactly once. Failures
 * that may pass are retried at the policy's backoff until command_timeout goes by without an
 * answer; any other failure, or the engine's close, ends the query. */
#pragma once

#include "base/error.h"
#include "runtime/engine.h"

typedef struct query query;

typedef struct query_type {
  /* Loop side: asks the first question. */
  void (*start)(query *self);
  /* Where callbacks run: shows `outcome` and `detail` to the caller; then frees the query, or
   * posts it again. */
  void (*deliver)(query *self);
  /* Loop side; any may be NULL. */
  void (*on_finish)(query *self);
  void (*on_alarm)(query *self);
  /* A subscription is confirmed, or has a message. True if it is this query's. */
  bool (*on_channel)(query *self, bytes_view channel, bool is_message);
} query_type;

/* Embed one, and find the container with CONTAINER_OF. */
struct query {
  const query_type *type;
  leasedog_engine *engine;
  leasedog_outcome outcome;
  char detail[ERROR_MESSAGE_BYTES];

  job work;
  list_node link; /* in the engine's queries */
  list questions; /* unanswered */
  timer_watcher timer;
  int64_t patience_us, deadline_us, retry_us, alarm_us;
  unsigned failure_count;
  bool is_finished;
};

/* Caller's side. On anything but OK, nothing has started and the query is the caller's to free. */
leasedog_outcome query_post(leasedog_engine *engine, query *self, const query_type *type);

/* From `deliver`: has it run once more, with this outcome. */
void query_deliver_again(query *self, leasedog_outcome outcome);

/* The rest is for the loop side. Several questions may be open at once. Any call may finish the
 * query; it stays readable until the current callback returns, and further calls do nothing. */

/* Gets a script's own answers, and STORE_DENIED and STORE_INVALID, which query_fail() can handle.
 * `result->may_have_run` tells whether an earlier, unanswered try may have run. */
typedef void query_result_fn(query *self, const store_result *result, void *context);

/* Runs one row of `script`, which must be safe to resend. Takes the buffers of `content`. */
void query_run_script(query *self, const redis_script *script, bytes_view key, row *content,
                      query_result_fn *on_result, void *context);

/* The same for a script that must know of a resend. It gets one more argument: 1 if an earlier try
 * may have run, else 0. */
void query_run_wary_script(query *self, const redis_script *script, bytes_view key, row *content,
                           query_result_fn *on_result);

/* `reply` may be an error, unless it is one that passes, such as LOADING. */
typedef void query_reply_fn(query *self, const redisReply *reply, void *context);

/* Sends a plain command, which is copied, to one of redis_client_primary_count() primaries. */
void query_run_command(query *self, size_t primary, const bytes_view *arguments,
                       size_t argument_count, query_reply_fn *on_reply, void *context);

static inline bool query_has_open_questions(const query *self) {
  return !list_is_empty(&self->questions);
}

/* Has on_alarm called at `due_us`; NEVER_US cancels that. */
void query_set_alarm(query *self, int64_t due_us);

/* Each abandons the open questions and has `deliver` run. Only the first one counts. */
__attribute__((format(printf, 3, 4))) void query_finish(query *self, leasedog_outcome outcome,
                                                        const char *format, ...);
void query_succeed(query *self);
void query_fail(query *self, const store_result *failure);
void query_fail_out_of_memory(query *self);

/* For the engine. */
void queries_close(leasedog_engine *engine);
void queries_hear(leasedog_engine *engine, bytes_view channel, bool is_message);
