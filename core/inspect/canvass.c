#include "inspect/canvass.h"

#include <stdio.h>

#include "base/clock.h"

server_set voters_in(const query *asking) {
  server_set voters = 0;
  for (unsigned i = 0; i < quorum_size_of(asking); i++)
    voters |= standing_in(asking, i).has_vote << i;
  return voters;
}

void name_servers(const query *asking, server_set servers, buffer *out) {
  const char *separator = "";
  for (unsigned i = 0; i < quorum_size_of(asking); i++) {
    if (!has_server(servers, i)) continue;
    buffer_printf(out, "%s%s", separator, standing_in(asking, i).name);
    separator = ", ";
  }
}

bool refuse_unfit_quorum(query *asking) {
  if (quorum_size_of(asking) == 0) return false;
  store_result trouble = quorum_find_trouble(asking->locks->store.self);
  if (trouble.code == STORE_INVALID) query_fail(asking, &trouble);
  return trouble.code == STORE_INVALID;
}

const char *canvass_cause_of_silence(const canvass *self, unsigned server) {
  quorum_standing standing = standing_in(self->asking, server);
  if (has_server(self->failed, server)) return "it refused the question";
  return standing.is_down ? standing.cause : "it did not answer as soon as the others";
}

void canvass_add_task(canvass *self, canvass_end_fn *on_end) {
  bool is_new = self->on_end == NULL;
  if (is_new) {
    self->on_end = on_end;
    self->began_us = self->asking->locks->now_us;
    self->heard = self->failed = 0;
  }
  for (unsigned i = 0; i < quorum_size_of(self->asking); i++)
    self->seats[i] = (canvass_seat){self, i, is_new ? 1 : self->seats[i].task_count + 1};
}

static void end_round(canvass *self) {
  canvass_end_fn *on_end = self->on_end;
  self->on_end = NULL;
  self->is_lingering = false;
  self->silent = all_servers_of(self->asking) & ~self->heard & ~self->failed;
  query_drop_questions(self->asking);
  on_end(self->asking, self->heard);
}

static void review(canvass *self) {
  query *asking = self->asking;
  if (asking->is_finished || !is_majority_in(asking, self->heard)) return;
  server_set awaited = all_servers_of(asking) & ~self->heard & ~self->failed & ~self->silent;
  for (unsigned i = 0; i < quorum_size_of(asking); i++)
    awaited &= ~(standing_in(asking, i).is_down << i);
  if (awaited == 0) return end_round(self);
  if (self->is_lingering) return;
  self->is_lingering = true;
  int64_t patience_us = max_i64(max_i64(self->patience_us, CANVASS_PATIENCE_US),
                                asking->locks->now_us - self->began_us);
  query_set_alarm(asking, min_i64(patience_us, asking->timeout_us / 2));
}

void canvass_note_done(canvass_seat *seat) {
  canvass *self = seat->whole;
  if (--seat->task_count > 0) return;
  self->heard |= 1U << seat->server;
  review(self);
}

void canvass_note_failure(canvass_seat *seat, const store_result *failure) {
  canvass *self = seat->whole;
  self->failed |= 1U << seat->server;
  if (!is_majority_in(self->asking, all_servers_of(self->asking) & ~self->failed))
    return query_fail(self->asking, failure);
  review(self);
}

static void on_pong(query *asking, const store_result *result, void *seat) {
  (void)asking, (void)result;
  canvass_note_done(seat);
}

void canvass_ping(canvass_seat *seat) {
  query_ask(seat->whole->asking, OP_PING, VIEW_OF(""), &(store_terms){.primary = seat->server},
            on_pong, seat);
}

bool canvass_take_alarm(canvass *self) {
  if (!self->is_lingering) return false;
  end_round(self);
  return true;
}

void canvass_explain(canvass *self) {
  query *asking = self->asking;
  if (self->on_end == NULL || asking->outcome != LEASEDOG_UNAVAILABLE) return;
  buffer names = {0};
  name_servers(asking, all_servers_of(asking) & ~self->heard, &names);
  if (names.len > 0 && !names.failed) {
    snprintf(asking->detail, sizeof asking->detail,
             "a quorum needs %zu of its %u servers, and these are missing: %.*s",
             quorum_majority(quorum_size_of(asking)), quorum_size_of(asking), (int)names.len,
             names.bytes);
  }
  buffer_destroy(&names);
}
