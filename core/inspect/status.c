/* leasedog_inspect() and leasedog_force_release(), which is an inspection and then a removal. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/unwind.h"
#include "base/user.h"
#include "inspect/merging.h"
#include "inspect/queries.h"
#include "inspect/reading.h"
#include "lock/kinds.h"
#include "runtime/engine.h"

/* An engine subscribes while it takes its first lock, so a very early notice can pass it by. */
#define SECOND_NOTICE_US (50 * US_PER_MS)
#define HOW_TO_RECOUNT "; to reset a semaphore, give its permits"

typedef struct inspection {
  reader reads;
  reading *found;
  inspection_order order;
  char user[USER_TEXT_BYTES]; /* who forces */
  int64_t removed_at_us;

  int64_t gate_wait_ends_us;
  bool has_missed; /* whoever was to be forced had left, and this is a second look */
  bool has_recounted, has_removed, is_telling_again;
  store_terms unheard; /* names a holder that was not listening, unless its serial is 0 */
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
  self->gate_wait_ends_us = asking->locks->now_us + asking->timeout_us + LONGEST_SETTLING_US;
  reading_start(&self->reads, self->found);
}

/* NULL if the key's primary has none. */
static const gate *gate_of_key(const inspection *self) {
  LIST_FOR_EACH(entry, &self->reads.asking.locks->gates.all) {
    if (gate_guards(GATE_OF(entry), reading_key(self->found))) return GATE_OF(entry);
  }
  return NULL;
}

static bool may_be_forgotten(const inspection *self) {
  if (quorum_size_of(&self->reads.asking) != 0) return reading_has_state(self->found, "recovering");
  const gate *door = gate_of_key(self);
  return reading_has_state(self->found, "free") && door != NULL && gate_is_recovering(door);
}

static void deliver(query *asking) {
  inspection *self = inspection_of(asking);
  ON_ANY_EXIT(free_inspection, self);
  /* The lock is gone, whatever became of the second notice. */
  if (self->is_telling_again) asking->outcome = LEASEDOG_OK;
  bool has_status = asking->outcome == LEASEDOG_OK || asking->outcome == LEASEDOG_BUSY;
  if (self->order.done) {
    self->order.done(asking->outcome, asking->detail, has_status ? &self->found->status : NULL,
                     self->order.data);
  }
}

static void on_told_again(query *asking, const store_result *result, void *context) {
  (void)result, (void)context;
  query_succeed(asking);
}

static void tell_again(query *asking) {
  inspection *self = inspection_of(asking);
  query_ask(asking, OP_TELL_FORCED, reading_key(self->found), &self->unheard, on_told_again, NULL);
}

static void conclude(inspection *self) {
  if (self->unheard.serial == 0) {
    query_succeed(&self->reads.asking);
    return;
  }
  self->is_telling_again = true;
  query_set_alarm(&self->reads.asking, SECOND_NOTICE_US);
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
  } else if (result->recount.used_count > 0 && self->found->stored_count == 0 &&
             !self->has_recounted) {
    /* The counter was missing, so the first look did not find the permits in use. */
    self->has_recounted = true;
    reading_start(&self->reads, self->found);
  } else {
    if (status->holder_count == 0) status->state = "free";
    status->kind = "permit";
    status->count = result->recount.free_count;
    conclude(self);
  }
}

static void recount(inspection *self) {
  store_terms terms = {.recount.permits = self->order.permits};
  query_ask(&self->reads.asking, OP_RECOUNT, reading_key(self->found), &terms, on_recounted, NULL);
}

static void record_removal(const inspection *self) {
  const leasedog_status *status = &self->found->status;
  const leasedog_holder *first = status->holder_count > 0 ? &status->holders[0] : NULL;
  buffer detail = {0};
  if (first == NULL) {
    buffer_printf(&detail, "the name was %s",
                  strcmp(status->state, "cooldown") == 0 ? "in a cooldown" : status->state);
  } else if (first->pid != 0) {
    buffer_printf(&detail, "from %s pid %" PRId64, first->host, first->pid);
  } else {
    buffer_printf(&detail, "from %s %s", first->client, first->id);
  }
  if (status->holder_count > 1) buffer_printf(&detail, " and %zu more", status->holder_count - 1);
  history_record(self->reads.asking.locks,
                 &(history_entry){.event = "forced",
                                  .name = {status->name, status->name_len},
                                  .label = view_of_string(self->user),
                                  .detail = {detail.bytes, detail.len},
                                  .token = first != NULL ? first->token : 0,
                                  .at_us = self->removed_at_us});
  buffer_destroy(&detail);
}

static void after_removal(inspection *self) {
  if (self->order.permits != 0) {
    recount(self);
  } else if (self->has_removed) {
    conclude(self);
  } else {
    self->has_missed = true;
    reading_start(&self->reads, self->found);
  }
}

/* A holder that still has a majority with the silent servers' help could spread again. */
static bool is_surely_removed(const inspection *self, const char *id, server_set heard) {
  const query *asking = &self->reads.asking;
  server_set cleared = 0;
  for (unsigned i = 0; i < quorum_size_of(asking); i++)
    cleared |= (merged_holder_on(self->found, i, id) != NULL) << i;
  return heard == all_servers_of(asking) || is_majority_in(asking, cleared & heard);
}

static void on_removed_from_quorum(query *asking, server_set heard) {
  inspection *self = inspection_of(asking);
  for (size_t i = 0; self->has_removed && i < self->found->stored_count; i++) {
    if (is_surely_removed(self, self->found->holders[i].id, heard)) continue;
    buffer names = {0};
    name_servers(asking, all_servers_of(asking) & ~heard, &names);
    query_finish(asking, LEASEDOG_UNAVAILABLE,
                 "\"%s\" was removed from less than a majority, so a holder that still runs may "
                 "keep it; look again when these answer: %.*s",
                 PRINTABLE(self->found->status.name, self->found->status.name_len), (int)names.len,
                 names.len > 0 ? names.bytes : "");
    return buffer_destroy(&names);
  }
  after_removal(self);
}

/* `context` is the server's seat on a quorum, and else NULL. */
static void on_removed(query *asking, const store_result *result, void *context) {
  canvass_seat *seat = context;
  inspection *self = inspection_of(asking);
  if (result->code == STORE_BUSY) {
    query_finish(asking, LEASEDOG_UNAVAILABLE,
                 "Redis's answer was lost, and what holds \"%s\" now may be a new hold, so it was "
                 "left alone; look again",
                 PRINTABLE(self->found->status.name, self->found->status.name_len));
    return;
  }
  if (result->code != STORE_OK && result->code != STORE_GONE)
    return seat != NULL ? canvass_note_failure(seat, result) : query_fail(asking, result);
  self->has_removed |= result->code == STORE_OK || result->may_have_run;
  if (result->forced.serial != 0) {
    self->unheard =
        (store_terms){result->forced.serial, .tell_forced.engine_id = result->forced.engine_id};
    self->unheard.primary = seat != NULL ? seat->server : 0;
  }
  if (seat != NULL) return canvass_note_done(seat);
  if (!query_has_open_questions(asking)) after_removal(self);
}

static key_form form_of(const char *kind_name) {
  for (unsigned kind = 0; kind < LEASEDOG_KIND_COUNT; kind++) {
    if (strcmp(lock_kinds[kind].name, kind_name) == 0) return lock_kinds[kind].form;
  }
  return FORM_HASH;
}

/* Also from the servers that did not show the holder, since it may be spreading there. */
static void remove_from_quorum(inspection *self, store_terms terms) {
  query *asking = &self->reads.asking;
  const reading *found = self->found;
  canvass_add_task(&self->reads.round, on_removed_from_quorum);
  for (unsigned i = 0; i < quorum_size_of(asking); i++) {
    const leasedog_holder *shown = merged_holder_on(found, i, terms.force.holder_id.bytes);
    terms.primary = i;
    terms.force.token = shown != NULL ? shown->token : self->order.token;
    terms.force.is_bare = found->copies[i]->is_bare;
    query_ask(asking, OP_FORCE, reading_key(found), &terms, on_removed,
              &self->reads.round.seats[i]);
  }
}

static void remove_holders(inspection *self) {
  self->removed_at_us = self->reads.asking.locks->now_us;
  const reading *found = self->found;
  store_terms terms = {.force = {.form = form_of(found->status.kind),
                                 .is_token_named = self->order.token != 0,
                                 .is_bare = found->is_bare}};
  for (size_t i = 0; i < found->stored_count; i++) {
    terms.force.holder_id = view_of_string(found->holders[i].id);
    terms.force.token = found->holders[i].token;
    if (quorum_size_of(&self->reads.asking) != 0) {
      remove_from_quorum(self, terms);
    } else {
      query_ask(&self->reads.asking, OP_FORCE, reading_key(found), &terms, on_removed, NULL);
    }
  }
}

/* Leaves only the holders of `token` in the status. False, with nothing changed, if there is none.
 */
static bool narrow_to_token(reading *found, uint64_t token) {
  size_t count = 0;
  for (size_t i = 0; i < found->status.holder_count; i++) {
    if (merged_holder_may_have(found, &found->holders[i], token))
      found->holders[count++] = found->holders[i];
  }
  if (count > 0) found->stored_count = found->status.holder_count = count;
  return count > 0;
}

static void force(reader *reads, reading *found) {
  query *asking = &reads->asking;
  inspection *self = inspection_of(asking);
  if (found->stored_count == 0 && refuse_unfit_quorum(asking)) return;
  const char *name = PRINTABLE(found->status.name, found->status.name_len);
  bool is_data = reading_has_state(found, "data") || reading_has_state(found, "foreign");
  bool may_end_cooldown = self->order.token == 0 && !self->has_missed;
  bool has_permits_in_use = strcmp(found->status.kind, "permit") == 0 && found->stored_count > 0;
  if (self->order.permits != 0) {
    if (has_permits_in_use) {
      remove_holders(self);
    } else {
      recount(self);
    }
  } else if (may_be_forgotten(self)) {
    query_finish(
        asking, LEASEDOG_NOT_HELD,
        "Redis knows no holder of \"%s\", but it is recovering, and one may yet put it back", name);
  } else if (reading_has_state(found, "free") || (!is_data && found->stored_count == 0) ||
             (reading_is_kept_back(found) && !may_end_cooldown)) {
    query_finish(asking, LEASEDOG_NOT_HELD, "nobody holds \"%s\"%s", name,
                 strcmp(found->status.kind, "permit") == 0 ? HOW_TO_RECOUNT : "");
  } else if (is_data) {
    query_finish(asking, LEASEDOG_CONFLICT,
                 "\"%s\" is not a lock of leasedog's or Redisson's, so it was left alone%s", name,
                 reading_has_state(found, "data") ? HOW_TO_RECOUNT : "");
  } else if (self->has_missed) {
    query_finish(asking, LEASEDOG_BUSY, "\"%s\" has just passed to another holder", name);
  } else if (self->order.token != 0 && !narrow_to_token(found, self->order.token)) {
    query_finish(asking, LEASEDOG_BUSY, "no holder of \"%s\" has the token %" PRIu64, name,
                 self->order.token);
  } else {
    remove_holders(self);
  }
}

static bool is_about_to_open(const gate *door) {
  if (door == NULL || door->site.primary == NULL) return false;
  bool is_being_checked = door->state == GATE_UNKNOWN && door->check_code != STORE_UNAVAILABLE;
  return is_being_checked || (door->state == GATE_SETTLING && !door->is_evicting);
}

static bool is_gate_awaited(const inspection *self) {
  const query *asking = &self->reads.asking;
  if (asking->locks->now_us >= self->gate_wait_ends_us) return false;
  if (quorum_size_of(asking) == 0) return is_about_to_open(gate_of_key(self));
  server_set voters = voters_in(asking) & self->found->heard;
  server_set hopeful = voters;
  for (unsigned i = 0; i < quorum_size_of(asking); i++)
    hopeful |= is_about_to_open(standing_in(asking, i).gate) << i;
  return !is_majority_in(asking, voters) && is_majority_in(asking, hopeful & self->found->heard);
}

/* The absence of a key proves nothing while its holder may be about to put it back. */
static void report(reader *reads, reading *found) {
  inspection *self = inspection_of(&reads->asking);
  bool is_absent = reading_has_state(found, "free") || reading_has_state(found, "recovering");
  if (is_absent && refuse_unfit_quorum(&reads->asking)) return;
  if ((is_absent || reading_has_state(found, "disputed")) && is_gate_awaited(self))
    return query_set_alarm(&reads->asking, GATE_POLL_US);
  if (may_be_forgotten(self)) found->status.state = "recovering";
  query_succeed(&reads->asking);
}

static void on_alarm(query *asking) {
  inspection *self = inspection_of(asking);
  if (canvass_take_alarm(&self->reads.round)) return;
  if (self->is_telling_again) {
    tell_again(asking);
  } else if (is_gate_awaited(self)) {
    query_set_alarm(asking, GATE_POLL_US);
  } else {
    reading_start(&self->reads, self->found);
  }
}

/* Whatever the outcome, since a removal that failed on some servers may have ended the hold. */
static void on_finish(query *asking) {
  inspection *self = inspection_of(asking);
  canvass_explain(&self->reads.round);
  if (self->has_removed) record_removal(self);
}

query *inspection_create(bytes_view prefix, bytes_view name, const inspection_order *order) {
  static const query_type type = {
      .start = start, .deliver = deliver, .on_finish = on_finish, .on_alarm = on_alarm};
  inspection *self = malloc(sizeof *self);
  if (self == NULL) return NULL;
  *self = (inspection){.reads = {.asking.type = &type, .on_read = order->forces ? force : report},
                       .found = reading_create(prefix, name),
                       .order = *order};
  if (order->forces) describe_user(self->user);
  if (self->found != NULL) return &self->reads.asking;
  free(self);
  return NULL;
}

static leasedog_outcome post(leasedog_engine *engine, bytes_view name,
                             const inspection_order *order) {
  /* Java's names have none of our limits, and whatever is listed can be looked at. */
  if (name.bytes == NULL || name.len == 0) return engine_check_name(name.bytes, name.len);
  query *created = inspection_create(engine->prefix, name, order);
  if (created == NULL) return fail_out_of_memory();
  leasedog_outcome outcome = engine_post_query(engine, created);
  if (outcome != LEASEDOG_OK) free_inspection(inspection_of(created));
  return outcome;
}

leasedog_outcome leasedog_inspect(leasedog_engine *engine, const char *name, size_t name_len,
                                  leasedog_status_fn *done, void *data) {
  return post(engine, (bytes_view){name, name_len},
              &(inspection_order){.done = done, .data = data});
}

leasedog_outcome leasedog_force_release(leasedog_engine *engine, const char *name, size_t name_len,
                                        uint64_t token, leasedog_status_fn *done, void *data) {
  return post(engine, (bytes_view){name, name_len},
              &(inspection_order){.forces = true, .done = done, .data = data, .token = token});
}

leasedog_outcome leasedog_force_release_permits(leasedog_engine *engine, const char *name,
                                                size_t name_len, uint32_t permits,
                                                leasedog_status_fn *done, void *data) {
  leasedog_outcome outcome = semaphore_check_total(permits);
  if (outcome != LEASEDOG_OK) return outcome;
  return post(engine, (bytes_view){name, name_len},
              &(inspection_order){.forces = true, .done = done, .data = data, .permits = permits});
}
