#include "runtime/query.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "redis/wire/reply.h"

/* It outlives its query if that ends while Redis has it. */
typedef struct question {
  query *owner; /* NULL once abandoned */
  list_node link;
  bool is_submitted, may_have_run, tells_of_repeat;
  void *context;

  query_result_fn *on_result; /* NULL for a plain command */
  store_request request;
  row content;

  query_reply_fn *on_reply;
  size_t primary, argument_count;
  bytes_view arguments[]; /* followed by their bytes; a script has one, its key */
} question;

static void set_timer(query *self) {
  int64_t due_us = min_i64(self->deadline_us, min_i64(self->retry_us, self->alarm_us));
  reactor_set_timer(&self->engine->events, &self->timer, due_us);
}

static void free_row(row *content) {
  buffer_destroy(&content->keys);
  buffer_destroy(&content->arguments);
}

static void free_question(question *asked) {
  free_row(&asked->content);
  free(asked);
}

static void abandon(query *self, question *asked) {
  store redis = redis_client_store(self->engine->redis);
  asked->owner = NULL;
  bool is_ours =
      !asked->is_submitted || (asked->on_result && redis.withdraw(redis.self, &asked->request));
  if (is_ours) free_question(asked);
}

static void deliver(leasedog_engine *engine, job *work) {
  (void)engine;
  query *self = CONTAINER_OF(work, query, work);
  self->type->deliver(self);
}

void query_finish(query *self, leasedog_outcome outcome, const char *format, ...) {
  if (self->is_finished) return;
  char detail[sizeof self->detail];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(detail, sizeof detail, format, arguments);
  va_end(arguments);
  memcpy(self->detail, detail, strlen(detail) + 1);
  self->outcome = outcome;
  self->is_finished = true;

  for (list_node *node; (node = list_shift(&self->questions)) != NULL;) {
    abandon(self, CONTAINER_OF(node, question, link));
  }
  reactor_stop_timer(&self->engine->events, &self->timer);
  list_remove(&self->engine->queries, &self->link);
  if (self->type->on_finish) self->type->on_finish(self);
}

/* The last step of every way into a query, because another thread may free it at once. */
static void hand_over_if_finished(query *self) {
  if (self == NULL || !self->is_finished) return;
  self->work.run = deliver;
  engine_deliver(self->engine, &self->work);
}

void query_deliver_again(query *self, leasedog_outcome outcome) {
  self->outcome = outcome;
  snprintf(self->detail, sizeof self->detail, "%s", leasedog_outcome_text(outcome));
  self->work.run = deliver;
  engine_deliver(self->engine, &self->work);
}

static void finish_plainly(query *self, leasedog_outcome outcome) {
  query_finish(self, outcome, "%s", leasedog_outcome_text(outcome));
}

void query_succeed(query *self) { finish_plainly(self, LEASEDOG_OK); }

void query_fail_out_of_memory(query *self) {
  query_finish(self, LEASEDOG_EXHAUSTED, "out of memory");
}

void query_fail(query *self, const store_result *failure) {
  leasedog_outcome outcome = failure->code == STORE_DENIED     ? LEASEDOG_DENIED
                             : failure->code == STORE_INVALID  ? LEASEDOG_INVALID
                             : failure->code == STORE_CONFLICT ? LEASEDOG_CONFLICT
                                                               : LEASEDOG_UNAVAILABLE;
  query_finish(self, outcome, "%s", failure->text);
}

/* `detail` keeps the cause, in case the retries run out. */
static void retry_later(query *self, const char *cause) {
  snprintf(self->detail, sizeof self->detail, "%s", cause);
  if (self->retry_us != NEVER_US) return;
  self->retry_us =
      leasedog_now_us() + connection_setting_us(self->engine, POLICY_BACKOFF, self->failure_count);
  self->failure_count++;
  set_timer(self);
}

/* Whether the reply is for the question's query to handle; if not, it has been dealt with. */
static bool accept_reply(question *asked, const store_result *failure) {
  query *self = asked->owner;
  asked->is_submitted = false;
  if (self == NULL) {
    free_question(asked);
    return false;
  }
  if (failure == NULL) {
    list_remove(&self->questions, &asked->link);
    self->deadline_us =
        query_has_open_questions(self) ? leasedog_now_us() + self->patience_us : NEVER_US;
    self->detail[0] = '\0';
    self->failure_count = 0;
    return true;
  }
  asked->may_have_run |= failure->may_have_run;
  if (failure->code == STORE_UNAVAILABLE) {
    retry_later(self, failure->text);
  } else {
    query_fail(self, failure);
  }
  return false;
}

static void on_script_done(store_request *request, const store_result *result) {
  question *asked = CONTAINER_OF(request, question, request);
  bool has_failed = result->code == STORE_UNAVAILABLE || result->code == STORE_UNSUPPORTED;
  query *self = asked->owner;
  if (accept_reply(asked, has_failed ? result : NULL)) {
    store_result shown = *result;
    shown.may_have_run = asked->may_have_run;
    asked->on_result(self, &shown, asked->context);
    free_question(asked);
  }
  hand_over_if_finished(self);
}

static bool is_passing_error(const redisReply *reply) {
  if (!reply_is_error(reply)) return false;
  return refusal_of(reply) == REFUSAL_NOT_NOW || refusal_of(reply) == REFUSAL_CLUSTERDOWN;
}

static void on_command_done(const redisReply *reply, const store_result *failure, void *data) {
  question *asked = data;
  store_result not_now = {.code = STORE_UNAVAILABLE, .text = REPLY_ERROR_TEXT(reply)};
  if (reply != NULL) failure = is_passing_error(reply) ? &not_now : NULL;
  query *self = asked->owner;
  if (accept_reply(asked, failure)) {
    asked->on_reply(self, reply, asked->context);
    free_question(asked);
  }
  hand_over_if_finished(self);
}

static void write_row(const store_request *request, row *out) {
  const question *asked = CONTAINER_OF(request, question, request);
  const row *content = &asked->content;
  buffer_append(&out->keys, content->keys.bytes, content->keys.len);
  buffer_append(&out->arguments, content->arguments.bytes, content->arguments.len);
  out->key_count += content->key_count;
  out->argument_count += content->argument_count;
  if (asked->tells_of_repeat) row_number(out, asked->may_have_run);
}

static void submit(query *self, question *asked) {
  redis_client *client = self->engine->redis;
  if (asked->on_result != NULL) {
    store redis = redis_client_store(client);
    asked->is_submitted = true;
    redis.submit(redis.self, &asked->request);
    return;
  }
  asked->is_submitted = redis_client_command(client, asked->primary, asked->arguments,
                                             asked->argument_count, on_command_done, asked);
  if (!asked->is_submitted) retry_later(self, "out of memory");
}

static void give_up(query *self) {
  if (self->detail[0] != '\0') {
    query_finish(self, LEASEDOG_UNAVAILABLE, "%s", self->detail);
    return;
  }
  query_finish(self, LEASEDOG_UNAVAILABLE, "no answer from Redis at %s in %lld ms",
               redis_client_address(self->engine->redis),
               (long long)(self->patience_us / US_PER_MS));
}

static void run_due(query *self, int64_t now_us) {
  if (now_us >= self->retry_us) {
    self->retry_us = NEVER_US;
    LIST_FOR_EACH(node, &self->questions) {
      question *asked = CONTAINER_OF(node, question, link);
      if (!asked->is_submitted) submit(self, asked);
    }
  }
  bool is_alarm_due = now_us >= self->alarm_us;
  if (is_alarm_due) self->alarm_us = NEVER_US;
  set_timer(self);
  if (is_alarm_due) self->type->on_alarm(self);
}

static void on_due(timer_watcher *timer) {
  query *self = CONTAINER_OF(timer, query, timer);
  int64_t now_us = leasedog_now_us();
  if (now_us >= self->deadline_us) {
    give_up(self);
  } else {
    run_due(self, now_us);
  }
  hand_over_if_finished(self);
}

void query_set_alarm(query *self, int64_t due_us) {
  if (self->is_finished) return;
  self->alarm_us = due_us;
  set_timer(self);
}

/* NULL if the query is finished, now or earlier. */
static question *add_question(query *self, const bytes_view *arguments, size_t count) {
  if (self->is_finished) return NULL;
  size_t size = sizeof(question) + count * sizeof *arguments;
  for (size_t i = 0; i < count; i++) size += arguments[i].len;
  question *asked = allocate_zeroed(size);
  if (asked == NULL) {
    query_fail_out_of_memory(self);
    return NULL;
  }
  char *bytes = (char *)&asked->arguments[count];
  for (size_t i = 0; i < count; i++) {
    asked->arguments[i] = (bytes_view){bytes, arguments[i].len};
    bytes = mempcpy(bytes, arguments[i].bytes, arguments[i].len);
  }
  asked->owner = self;
  asked->argument_count = count;
  if (!query_has_open_questions(self)) {
    self->deadline_us = leasedog_now_us() + self->patience_us;
    set_timer(self);
  }
  list_append(&self->questions, &asked->link);
  return asked;
}

/* NULL if the query is finished. */
static question *add_script(query *self, const redis_script *script, bytes_view key, row *content,
                            query_result_fn *on_result) {
  if (content->keys.failed || content->arguments.failed) query_fail_out_of_memory(self);
  question *asked = add_question(self, &key, 1);
  if (asked == NULL) {
    free_row(content);
    return NULL;
  }
  asked->content = *content;
  asked->on_result = on_result;
  asked->request = (store_request){.script = script,
                                   .key = asked->arguments[0].bytes,
                                   .key_len = key.len,
                                   .priority = STORE_PRIORITY_ACQUIRE,
                                   .patience_us = self->patience_us,
                                   .write_row = write_row,
                                   .done = on_script_done};
  return asked;
}

void query_run_script(query *self, const redis_script *script, bytes_view key, row *content,
                      query_result_fn *on_result, void *context) {
  question *asked = add_script(self, script, key, content, on_result);
  if (asked == NULL) return;
  asked->context = context;
  submit(self, asked);
}

void query_run_wary_script(query *self, const redis_script *script, bytes_view key, row *content,
                           query_result_fn *on_result) {
  question *asked = add_script(self, script, key, content, on_result);
  if (asked == NULL) return;
  asked->tells_of_repeat = true;
  submit(self, asked);
}

void query_run_command(query *self, size_t primary, const bytes_view *arguments,
                       size_t argument_count, query_reply_fn *on_reply, void *context) {
  question *asked = add_question(self, arguments, argument_count);
  if (asked == NULL) return;
  asked->primary = primary;
  asked->on_reply = on_reply;
  asked->context = context;
  submit(self, asked);
}

static void start(leasedog_engine *engine, job *work) {
  query *self = CONTAINER_OF(work, query, work);
  list_append(&engine->queries, &self->link);
  if (engine->locks.is_closing) {
    finish_plainly(self, LEASEDOG_CLOSED);
  } else {
    self->patience_us = connection_setting_us(engine, POLICY_COMMAND_TIMEOUT, 0);
    self->type->start(self);
  }
  hand_over_if_finished(self);
}

leasedog_outcome query_post(leasedog_engine *engine, query *self, const query_type *type) {
  *self = (query){.type = type,
                  .engine = engine,
                  .work.run = start,
                  .timer.on_due = on_due,
                  .deadline_us = NEVER_US,
                  .retry_us = NEVER_US,
                  .alarm_us = NEVER_US};
  return engine_post(engine, &self->work);
}

void queries_close(leasedog_engine *engine) {
  while (!list_is_empty(&engine->queries)) {
    query *self = CONTAINER_OF(engine->queries.first, query, link);
    finish_plainly(self, LEASEDOG_CLOSED);
    hand_over_if_finished(self);
  }
}

void queries_hear(leasedog_engine *engine, bytes_view channel, bool is_message) {
  LIST_FOR_EACH(node, &engine->queries) {
    query *self = CONTAINER_OF(node, query, link);
    if (!self->type->on_channel || !self->type->on_channel(self, channel, is_message)) continue;
    hand_over_if_finished(self);
    return;
  }
}
