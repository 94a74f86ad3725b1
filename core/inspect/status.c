/* leasedog_inspect() and leasedog_force_release(), which is an inspection and then a removal. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/unwind.h"
#include "inspect/reading.h"
#include "lock/wire.h"
#include "redis_scripts.h"

/* An engine subscribes while it takes its first lock, so a very early notice can pass it by. */
#define SECOND_NOTICE_US (50 * US_PER_MS)
#define HOW_TO_RECOUNT "; to reset a semaphore, give its permits"

typedef struct inspection {
  reader reads;
  reading *found;
  leasedog_status_fn *done;
  void *data;

  uint64_t token;   /* whom to force; 0 for everyone */
  bool has_missed;  /* whoever was to be forced had left, and this is a second look */
  uint32_t permits; /* the total to count a semaphore up to afterwards; 0 for no recount */
  bool has_recounted;
  bool has_removed, is_telling_again;
  char unheard[OWNER_HEAD_BYTES + 16]; /* "<engine>:<serial>" of a holder that was not listening */
} inspection;

static inspection *inspection_of(query *asking) {
  return CONTAINER_OF(asking, inspection, reads.asking);
}

static void free_inspection(void *subject) {
  inspection *self = subject;
  reading_free(self->found);
  free(self);
}

static void start(query *asking) {
  inspection *self = inspection_of(asking);
  reading_start(&self->reads, self->found);
}

static void deliver(query *asking) {
  inspection *self = inspection_of(asking);
  ON_ANY_EXIT(free_inspection, self);
  /* The lock is gone, whatever became of the second notice. */
  if (self->is_telling_again) asking->outcome = LEASEDOG_OK;
  bool has_status = asking->outcome == LEASEDOG_OK || asking->outcome == LEASEDOG_BUSY;
  if (self->done) {
    self->done(asking->outcome, asking->detail, has_status ? &self->found->status : NULL,
               self->data);
  }
}

static void on_told_again(query *asking, const redisReply *reply, void *context) {
  (void)reply, (void)context;
  query_succeed(asking);
}

static void tell_again(query *asking) {
  inspection *self = inspection_of(asking);
  int engine_len = (int)strcspn(self->unheard, ":");
  bytes_view key = reading_key(self->found);
  char channel[sizeof WIRE_ENGINE_CHANNEL + sizeof self->unheard];
  snprintf(channel, sizeof channel, WIRE_ENGINE_CHANNEL "%.*s", engine_len, self->unheard);
  buffer notice = {0};
  buffer_printf(&notice, "%s:", self->unheard + engine_len + 1);
  buffer_append(&notice, key.bytes, key.len);
  if (notice.failed) {
    query_succeed(asking);
  } else {
    query_run_command(
        asking, 0,
        VIEWS(VIEW_OF("PUBLISH"), view_of_string(channel), (bytes_view){notice.bytes, notice.len}),
        on_told_again, NULL);
  }
  buffer_destroy(&notice);
}

static leasedog_outcome post(leasedog_engine *engine, bytes_view name, const inspection *wanted) {
  static const query_type type = {.start = start, .deliver = deliver, .on_alarm = tell_again};
  /* Java's names have none of our limits, and whatever is listed can be looked at. */
  if (name.bytes == NULL || name.len == 0) return engine_check_name(name.bytes, name.len);
  inspection *self = malloc(sizeof *self);
  if (self == NULL) return fail_out_of_memory();
  *self = *wanted;
  self->found = reading_create(engine->prefix, name);
  if (self->found == NULL) {
    free(self);
    return fail_out_of_memory();
  }
  leasedog_outcome outcome = query_post(engine, &self->reads.asking, &type);
  if (outcome != LEASEDOG_OK) free_inspection(self);
  return outcome;
}

static void report(reader *reads, reading *found) {
  (void)found;
  query_succeed(&reads->asking);
}

leasedog_outcome leasedog_inspect(leasedog_engine *engine, const char *name, size_t name_len,
                                  leasedog_status_fn *done, void *data) {
  return post(engine, (bytes_view){name, name_len},
              &(inspection){.reads.on_read = report, .done = done, .data = data});
}

static void conclude(inspection *self) {
  if (self->unheard[0] == '\0') {
    query_succeed(&self->reads.asking);
    return;
  }
  self->is_telling_again = true;
  query_set_alarm(&self->reads.asking, leasedog_now_us() + SECOND_NOTICE_US);
}

static void on_recounted(query *asking, const store_result *result, void *context) {
  (void)context;
  inspection *self = inspection_of(asking);
  leasedog_status *status = &self->found->status;
  if (result->code == STORE_GONE) {
    query_finish(asking, LEASEDOG_NOT_HELD, "there is no semaphore \"%s\"",
                 PRINTABLE(status->name, status->name_len));
  } else if (result->code != STORE_OK) {
    query_fail(asking, result);
  } else if (result->extra > 0 && self->found->stored_count == 0 && !self->has_recounted) {
    /* The counter was missing, so the first look did not find the permits in use. */
    self->has_recounted = true;
    reading_start(&self->reads, self->found);
  } else {
    if (status->holder_count == 0) status->state = "free";
    status->kind = "permit";
    status->count = result->number;
    conclude(self);
  }
}

static void recount(inspection *self) {
  bytes_view key = reading_key(self->found);
  row content = {0};
  ROW_KEY(&content, key);
  wire_add_tagged_key(&content, VIEW_OF(""), key, WIRE_PERMITS_SUFFIX);
  wire_add_mark_key(&content, key);
  row_number(&content, self->permits);
  query_run_script(&self->reads.asking, &script_recount_permits, key, &content, on_recounted, NULL);
}

static void on_removed(query *asking, const store_result *result, void *context) {
  (void)context;
  inspection *self = inspection_of(asking);
  if (result->code == STORE_BUSY) {
    query_finish(asking, LEASEDOG_UNAVAILABLE,
                 "Redis's answer was lost, and what holds \"%s\" now may be a new hold, so it was "
                 "left alone; look again",
                 PRINTABLE(self->found->status.name, self->found->status.name_len));
    return;
  }
  if (result->code != STORE_OK && result->code != STORE_GONE) {
    query_fail(asking, result);
    return;
  }
  self->has_removed |= result->code == STORE_OK || result->may_have_run;
  if (strchr(result->text, ':') != NULL && result->text_len < sizeof self->unheard) {
    memcpy(self->unheard, result->text, result->text_len + 1);
  }
  if (query_has_open_questions(asking)) return;
  if (self->permits != 0) {
    recount(self);
  } else if (self->has_removed) {
    conclude(self);
  } else {
    self->has_missed = true;
    reading_start(&self->reads, self->found);
  }
}

static void remove_holders(inspection *self) {
  const reading *found = self->found;
  for (size_t i = 0; i < found->stored_count; i++) {
    row content = reading_row(found);
    ROW_ARGUMENT(&content, view_of_string(found->status.kind));
    ROW_ARGUMENT(&content, view_of_string(found->holders[i].id));
    row_number(&content, found->holders[i].token);
    row_number(&content, self->token != 0);
    query_run_wary_script(&self->reads.asking, &script_force, reading_key(found), &content,
                          on_removed);
  }
}

/* Leaves only the holders of `token` in the status. False, with nothing changed, if there is none.
 */
static bool narrow_to_token(reading *found, uint64_t token) {
  size_t count = 0;
  for (size_t i = 0; i < found->status.holder_count; i++) {
    if (found->holders[i].token == token) found->holders[count++] = found->holders[i];
  }
  if (count > 0) found->stored_count = found->status.holder_count = count;
  return count > 0;
}

static void force(reader *reads, reading *found) {
  query *asking = &reads->asking;
  inspection *self = inspection_of(asking);
  const char *name = PRINTABLE(found->status.name, found->status.name_len);
  bool is_data = reading_has_state(found, "data") || reading_has_state(found, "foreign");
  bool may_end_cooldown = self->token == 0 && !self->has_missed;
  bool has_permits_in_use = strcmp(found->status.kind, "permit") == 0 && found->stored_count > 0;
  if (self->permits != 0) {
    if (has_permits_in_use) {
      remove_holders(self);
    } else {
      recount(self);
    }
  } else if (reading_has_state(found, "free") || (!is_data && found->stored_count == 0) ||
             (reading_has_state(found, "cooldown") && !may_end_cooldown)) {
    query_finish(asking, LEASEDOG_NOT_HELD, "nobody holds \"%s\"%s", name,
                 strcmp(found->status.kind, "permit") == 0 ? HOW_TO_RECOUNT : "");
  } else if (is_data) {
    query_finish(asking, LEASEDOG_CONFLICT,
                 "\"%s\" is not a lock of leasedog's or Redisson's, so it was left alone%s", name,
                 reading_has_state(found, "data") ? HOW_TO_RECOUNT : "");
  } else if (self->has_missed) {
    query_finish(asking, LEASEDOG_BUSY, "\"%s\" has just passed to another holder", name);
  } else if (self->token != 0 && !narrow_to_token(found, self->token)) {
    query_finish(asking, LEASEDOG_BUSY, "no holder of \"%s\" has the token %" PRIu64, name,
                 self->token);
  } else {
    remove_holders(self);
  }
}

leasedog_outcome leasedog_force_release(leasedog_engine *engine, const char *name, size_t name_len,
                                        uint64_t token, leasedog_status_fn *done, void *data) {
  return post(engine, (bytes_view){name, name_len},
              &(inspection){.reads.on_read = force, .done = done, .data = data, .token = token});
}

leasedog_outcome leasedog_force_release_permits(leasedog_engine *engine, const char *name,
                                                size_t name_len, uint32_t permits,
                                                leasedog_status_fn *done, void *data) {
  if (permits < 1 || permits > INT32_MAX) {
    return fail(LEASEDOG_INVALID, "permits is %u; a semaphore has from 1 to %d", permits,
                INT32_MAX);
  }
  return post(
      engine, (bytes_view){name, name_len},
      &(inspection){.reads.on_read = force, .done = done, .data = data, .permits = permits});
}
