#include "inspect/jobs.h"

#include <semaphore.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/counted.h"
#include "base/unwind.h"
#include "base/user.h"
#include "inspect/canvass.h"
#include "lock/history.h"
#include "redis_scripts.h"
#include "runtime/engine.h"

typedef struct job_query {
  query base;
  canvass round;
  job_terms terms;
  int64_t last_start_ms;
  bool is_disputed;                       /* the servers have different records */
  int64_t clocks_ms[QUORUM_MOST_SERVERS]; /* in rising order */
  size_t clock_count;
  job_answer_fn *done;
  void *data;
  char name[];
} job_query;

typedef struct name_luggage {
  query_luggage base;
  char name[];
} name_luggage;

static job_query *job_query_of(query *base) { return CONTAINER_OF(base, job_query, base); }

static void ask(query *asking, bytes_view prefix, const store_terms *terms,
                query_result_fn *on_answer, void *context) {
  bool is_of_period = terms->job.action == JOB_CHECK || terms->job.action == JOB_MARK;
  buffer key = {0};
  buffer_append(&key, prefix.bytes, prefix.len);
  buffer_append_string(&key, is_of_period ? NAME_PERIOD : NAME_JOBS);
  if (is_of_period) buffer_append(&key, terms->job.name.bytes, terms->job.name.len);
  if (key.failed) query_fail_out_of_memory(asking);
  query_ask(asking, OP_JOBS, (bytes_view){key.bytes, key.len}, terms, on_answer, context);
  buffer_destroy(&key);
}

void jobs_ask_successes(query *asking, bytes_view prefix, size_t server, query_result_fn *on_answer,
                        void *context) {
  store_terms terms = {.primary = server, .job = {.action = JOB_LIST, .name = VIEW_OF("")}};
  ask(asking, prefix, &terms, on_answer, context);
}

bool job_success_read(bytes_view *text, job_success *out) {
  bytes_view values[4];
  if (!counted_take(text, values, 4)) return false;
  *out =
      (job_success){values[0], count_of_digits(values[1], INT64_MAX),
                    count_of_digits(values[2], INT64_MAX), count_of_digits(values[3], INT64_MAX)};
  return true;
}

/* `seat` is NULL unless it is a quorum, where any two majorities have a server in common. */
static void on_answer(query *base, const store_result *result, void *seat) {
  job_query *self = job_query_of(base);
  if (result->code != STORE_OK)
    return seat != NULL ? canvass_note_failure(seat, result) : query_fail(base, result);
  self->is_disputed |= self->clock_count > 0 && self->last_start_ms != result->period.last_start_ms;
  self->last_start_ms = max_i64(self->last_start_ms, result->period.last_start_ms);
  size_t at = self->clock_count++;
  for (; at > 0 && self->clocks_ms[at - 1] > result->period.clock_ms; at--)
    self->clocks_ms[at] = self->clocks_ms[at - 1];
  self->clocks_ms[at] = result->period.clock_ms;
  seat != NULL ? canvass_note_done(seat) : query_succeed(base);
}

static void ask_every_server(job_query *self, query_result_fn *on_each, canvass_end_fn *on_end) {
  query *base = &self->base;
  canvass_add_task(&self->round, on_end);
  store_terms terms = {.job = self->terms};
  for (; terms.primary < quorum_size_of(base) && !base->is_finished; terms.primary++)
    ask(base, engine_of(base)->prefix, &terms, on_each, &self->round.seats[terms.primary]);
}

/* A refusal changes nothing about what the check has found. */
static void on_copied(query *base, const store_result *result, void *seat) {
  (void)base, (void)result;
  canvass_note_done(seat);
}

/* No holder puts a period's record back on a server that has restarted, so a check does. */
static void on_heard(query *base, server_set heard) {
  (void)heard;
  job_query *self = job_query_of(base);
  if (self->terms.action != JOB_CHECK || !self->is_disputed) return query_succeed(base);
  self->terms.action = JOB_MARK;
  self->terms.time_ms = self->last_start_ms;
  ask_every_server(self, on_copied, on_heard);
}

static void start(query *base) {
  job_query *self = job_query_of(base);
  name_luggage *luggage = malloc(sizeof *luggage + self->terms.name.len);
  if (luggage == NULL) return query_fail_out_of_memory(base);
  query_take_luggage(base, &luggage->base);
  self->terms.name.bytes = memcpy(luggage->name, self->name, self->terms.name.len);
  if (quorum_size_of(base) != 0) return ask_every_server(self, on_answer, on_heard);
  ask(base, engine_of(base)->prefix, &(store_terms){.job = self->terms}, on_answer, NULL);
}

static void on_alarm(query *base) { canvass_take_alarm(&job_query_of(base)->round); }
static void on_finish(query *base) { canvass_explain(&job_query_of(base)->round); }

static void deliver(query *base) {
  job_query *self = job_query_of(base);
  ON_ANY_EXIT(free, self);
  int64_t median_ms = self->clocks_ms[self->clock_count / 2];
  self->done(base->outcome, base->detail, self->last_start_ms, median_ms, self->data);
}

static leasedog_outcome post(leasedog_engine *engine, const job_query *model, job_query **posted) {
  bytes_view name = model->terms.name;
  leasedog_outcome outcome = engine_check_name(name.bytes, name.len);
  if (outcome != LEASEDOG_OK) return outcome;
  job_query *self = malloc(sizeof *self + name.len);
  if (self == NULL) return fail_out_of_memory();
  *self = *model;
  self->round.asking = &self->base;
  memcpy(self->name, name.bytes, name.len);
  outcome = engine_post_query(engine, &self->base);
  if (outcome != LEASEDOG_OK) free(self);
  if (outcome == LEASEDOG_OK && posted != NULL) *posted = self;
  return outcome;
}

leasedog_outcome jobs_post(leasedog_engine *engine, const job_terms *terms, job_answer_fn *done,
                           void *data) {
  static const query_type type = {
      .start = start, .deliver = deliver, .on_finish = on_finish, .on_alarm = on_alarm};
  return post(engine, &(job_query){.base.type = &type, .terms = *terms, .done = done, .data = data},
              NULL);
}

static void end_retiring(query *base) {
  job_query *self = job_query_of(base);
  char user[USER_TEXT_BYTES];
  if (base->outcome == LEASEDOG_OK && self->last_start_ms != 0) {
    history_record(base->locks, &(history_entry){.event = "retired",
                                                 .name = {self->name, self->terms.name.len},
                                                 .label = view_of_string(describe_user(user)),
                                                 .detail = VIEW_OF("")});
  }
  sem_post(self->data);
}

leasedog_outcome jobs_retire(leasedog_engine *engine, bytes_view name) {
  static const query_type type = {
      .start = start, .on_finish = on_finish, .on_alarm = on_alarm, .hand_over = end_retiring};
  sem_t done;
  sem_init(&done, 0, 0);
  job_query *self = NULL;
  leasedog_outcome outcome =
      post(engine,
           &(job_query){
               .base.type = &type, .terms = {.action = JOB_RETIRE, .name = name}, .data = &done},
           &self);
  while (self != NULL && sem_wait(&done) != 0) continue;
  sem_destroy(&done);
  if (self == NULL) return outcome;
  if (self->base.outcome != LEASEDOG_OK) {
    outcome = fail(self->base.outcome, "%s", self->base.detail);
  } else if (self->last_start_ms == 0) {
    outcome =
        fail(LEASEDOG_NOT_HELD, "`metrics` has no job \"%s\"", PRINTABLE(name.bytes, name.len));
  }
  free(self);
  return outcome;
}
