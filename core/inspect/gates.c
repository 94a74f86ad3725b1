/* leasedog_inspect_gates() and leasedog_force_open_gates(). A primary has a gate only while it is
 * connected, so these reach each one first, and then have its gate checked afresh. Of a quorum's
 * servers, they go on with those that answer. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/unwind.h"
#include "inspect/canvass.h"
#include "inspect/queries.h"
#include "runtime/engine.h"

enum { ADDRESS_TEXT_BYTES = 320 };

/* For a server that is further away than the others, and has yet to be connected to. */
#define SURVEY_PATIENCE_US (3 * CANVASS_PATIENCE_US)

typedef struct gate_texts {
  char address[ADDRESS_TEXT_BYTES], detail[GATE_TEXT_BYTES], missing[GATE_MISSING_BYTES];
} gate_texts;

typedef struct gate_query {
  query base;
  bool forces, has_forced;
  leasedog_gates_fn *done;
  void *data;
  size_t reached_count;
  canvass round;
  int64_t asked_us;
  leasedog_gate *shown;
  gate_texts *texts;
  size_t count;
  size_t key_len; /* 0 for every gate */
  char key[];
} gate_query;

static gate_query *gate_query_of(query *base) { return CONTAINER_OF(base, gate_query, base); }

static bool is_passed_over(const gate_query *self, const gate *door) {
  return quorum_size_of(&self->base) != 0 && !has_server(self->round.heard, door->server);
}

static bool is_wanted(const gate_query *self, const gate *door) {
  if (is_passed_over(self, door)) return false;
  return self->key_len == 0 ? door->site.primary != NULL
                            : gate_guards(door, (bytes_view){self->key, self->key_len});
}

static const char *advice_for_off(const gate *door) {
  if (door->site.obstacle != NULL) return "Connect to Redis itself, and not through the proxy.";
  if (door->check_code == STORE_DENIED)
    return "Allow +info +time +hgetall +hrandfield, and the keys leasedog:tokens* after any "
           "prefix.";
  if (door->check_code == STORE_TAKEN) return "Rename that key, or use another prefix.";
  return "Ask again when the cluster has finished moving slots.";
}

static leasedog_gate show(const gate *door, int64_t asked_us, gate_texts *texts) {
  leasedog_gate shown = {.address = texts->address,
                         .state = "open",
                         .detail = texts->detail,
                         .advice = "",
                         .missing = texts->missing,
                         .eviction = door->site.accepts_eviction ? "accept"
                                     : door->state == GATE_OFF   ? "unchecked"
                                                                 : "refuse"};
  const char *detail = door->cause;
  if (door->state == GATE_OFF) {
    shown.state = "off";
    shown.advice = advice_for_off(door);
  } else if (door->answered_us < asked_us || door->state <= GATE_FAILING) {
    shown.state = "unknown";
    shown.advice = "Ask again when Redis accepts writes.";
    bool has_cause = door->state <= GATE_FAILING && door->check_code == STORE_UNAVAILABLE;
    if (!has_cause) detail = "Redis has not answered the check of its gate";
  } else if (gate_is_recovering(door)) {
    shown.state = "recovering";
    shown.advice = door->missing_count == 0
                       ? "Wait: it opens by itself."
                       : "Wait; or, if you know that those processes have stopped, run `leasedog "
                         "gate --open --force`.";
    shown.missing_count = door->missing_count;
    snprintf(texts->missing, sizeof texts->missing, "%s", door->missing);
  } else if (gate_is_shut(door)) {
    shown.state = "evicting";
  } else if (door->site.grace_ms == 0) {
    shown.state = "off";
    shown.advice = "Remove restart_grace=0 from the URL, unless this is a test server.";
    detail = "the URL has restart_grace=0";
  } else {
    detail = "";
  }
  if (gate_is_shut(door))
    shown.opens_in_ms = max_i64((door->opens_us - door->locks->now_us) / US_PER_MS, 1);
  snprintf(texts->address, sizeof texts->address, "%s", door->site.address);
  snprintf(texts->detail, sizeof texts->detail, "%s", detail);
  return shown;
}

static leasedog_gate show_server(const gate_query *self, unsigned server, gate_texts *texts) {
  quorum_standing standing = standing_in(&self->base, server);
  bool is_reached = standing.gate != NULL && is_wanted(self, standing.gate);
  leasedog_gate shown = {.address = texts->address,
                         .state = "unreachable",
                         .detail = texts->detail,
                         .advice = "Bring it back, or replace it.",
                         .missing = "",
                         .eviction = "unchecked"};
  if (is_reached) {
    shown = show(standing.gate, self->asked_us, texts);
  } else {
    snprintf(texts->detail, sizeof texts->detail, "%s",
             canvass_cause_of_silence(&self->round, server));
  }
  snprintf(texts->address, sizeof texts->address, "%s", standing.name);
  return shown;
}

static void take_snapshot(gate_query *self) {
  const list *doors = &self->base.locks->gates.all;
  size_t most = 1 + quorum_size_of(&self->base);
  LIST_FOR_EACH(entry, doors) most++;
  self->shown = calloc(most, sizeof *self->shown);
  self->texts = calloc(most, sizeof *self->texts);
  if (self->shown == NULL || self->texts == NULL) return query_fail_out_of_memory(&self->base);
  for (; self->count < quorum_size_of(&self->base); self->count++)
    self->shown[self->count] = show_server(self, (unsigned)self->count, &self->texts[self->count]);
  if (self->count > 0) return;
  LIST_FOR_EACH(entry, doors) {
    if (!is_wanted(self, GATE_OF(entry))) continue;
    self->shown[self->count] = show(GATE_OF(entry), self->asked_us, &self->texts[self->count]);
    self->count++;
  }
}

static bool has_patience(const gate_query *self) {
  return self->base.locks->now_us - self->asked_us < self->base.timeout_us + LONGEST_SETTLING_US;
}

static void await_opening(gate_query *self) {
  query *base = &self->base;
  LIST_FOR_EACH(entry, &base->locks->gates.all) {
    const gate *door = GATE_OF(entry);
    if (is_passed_over(self, door)) continue;
    if (door->state == GATE_OFF && door->check_code == STORE_DENIED)
      return query_finish(base, LEASEDOG_DENIED, "%s", door->cause);
    /* A primary that we have just lost may not have heard us. */
    if (door->state >= GATE_OPEN || (door->site.primary == NULL && door->era_to_open == 0))
      continue;
    if (gate_is_recovering(door) && door->era_to_open != door->era_id) {
      return query_finish(base, LEASEDOG_UNAVAILABLE,
                          "Redis at %s has only just forgotten its locks, so its gate was left "
                          "shut; look again",
                          door->site.address);
    }
    if (door->state == GATE_SHUT && door->is_evicting)
      return query_finish(base, LEASEDOG_UNAVAILABLE, "%s", door->cause);
    if (has_patience(self)) return query_set_alarm(base, GATE_POLL_US);
    return query_finish(base, LEASEDOG_UNAVAILABLE,
                        "Redis has not confirmed that its gate is open; look again");
  }
  query_succeed(base);
}

static void look(query *base) {
  gate_query *self = gate_query_of(base);
  if (canvass_take_alarm(&self->round) || refuse_unfit_quorum(base)) return;
  if (self->has_forced) return await_opening(self);
  bool sits_out = !self->forces && !is_majority_in(base, voters_in(base) & self->round.heard);
  LIST_FOR_EACH(entry, &base->locks->gates.all) {
    const gate *door = GATE_OF(entry);
    bool is_awaited = (door->state != GATE_OFF && door->checked_us < self->asked_us) ||
                      (door->state == GATE_SETTLING && sits_out);
    if (is_wanted(self, door) && is_awaited && has_patience(self))
      return query_set_alarm(base, GATE_POLL_US);
  }
  take_snapshot(self);
  if (!self->forces || base->is_finished) return query_succeed(base);
  LIST_FOR_EACH(entry, &base->locks->gates.all) {
    if (gate_is_shut(GATE_OF(entry)) && !is_passed_over(self, GATE_OF(entry)))
      gate_force_open(GATE_OF(entry));
  }
  self->has_forced = true;
  self->asked_us = base->locks->now_us;
  await_opening(self);
}

static void reach_primary(query *base);

static void check_afresh(query *base, server_set heard) {
  (void)heard;
  gate_query *self = gate_query_of(base);
  self->asked_us = base->locks->now_us;
  LIST_FOR_EACH(entry, &base->locks->gates.all) {
    if (is_wanted(self, GATE_OF(entry))) gate_hurry(GATE_OF(entry));
  }
  look(base);
}

static void on_reached(query *base, const store_result *result, void *context) {
  (void)result, (void)context;
  gate_query *self = gate_query_of(base);
  if (self->key_len == 0 && ++self->reached_count < query_primary_count(base))
    return reach_primary(base);
  check_afresh(base, 0);
}

static void reach_quorum(gate_query *self) {
  self->round.asking = &self->base;
  self->round.patience_us = self->key_len == 0 ? SURVEY_PATIENCE_US : 0;
  canvass_add_task(&self->round, check_afresh);
  for (unsigned i = 0; i < quorum_size_of(&self->base); i++) canvass_ping(&self->round.seats[i]);
}

static void on_finish(query *base) { canvass_explain(&gate_query_of(base)->round); }

/* A look at the key finds its own primary, whatever the state of the others. */
static void reach_primary(query *base) {
  gate_query *self = gate_query_of(base);
  bytes_view key = {self->key, self->key_len};
  if (quorum_size_of(base) != 0) {
    reach_quorum(self);
  } else if (key.len > 0) {
    query_ask(base, OP_INSPECT, key, &(store_terms){.inspect.is_bare = true}, on_reached, NULL);
  } else {
    query_ask(base, OP_PING, key, &(store_terms){.primary = self->reached_count}, on_reached, NULL);
  }
}

static void free_gate_query(void *subject) {
  gate_query *self = subject;
  free(self->shown);
  free(self->texts);
  free(self);
}

static void deliver(query *base) {
  gate_query *self = gate_query_of(base);
  ON_ANY_EXIT(free_gate_query, self);
  bool is_ok = base->outcome == LEASEDOG_OK;
  if (self->done == NULL) return;
  self->done(base->outcome, base->detail, is_ok ? self->shown : NULL, is_ok ? self->count : 0,
             self->data);
}

static leasedog_outcome post(leasedog_engine *engine, bytes_view name, bool forces,
                             leasedog_gates_fn *done, void *data) {
  static const query_type type = {
      .start = reach_primary, .deliver = deliver, .on_finish = on_finish, .on_alarm = look};
  size_t key_len = name.len > 0 ? engine->prefix.len + name.len : 0;
  gate_query *self = malloc(sizeof *self + key_len);
  if (self == NULL) return fail_out_of_memory();
  *self = (gate_query){
      .base.type = &type, .forces = forces, .done = done, .data = data, .key_len = key_len};
  if (key_len > name.len) memcpy(self->key, engine->prefix.bytes, engine->prefix.len);
  if (key_len > 0) memcpy(self->key + engine->prefix.len, name.bytes, name.len);
  leasedog_outcome outcome = engine_post_query(engine, &self->base);
  if (outcome != LEASEDOG_OK) free(self);
  return outcome;
}

leasedog_outcome leasedog_inspect_gates(leasedog_engine *engine, const char *name, size_t name_len,
                                        leasedog_gates_fn *done, void *data) {
  if ((name == NULL) != (name_len == 0)) return engine_check_name(name, name_len);
  return post(engine, (bytes_view){name, name_len}, false, done, data);
}

leasedog_outcome leasedog_force_open_gates(leasedog_engine *engine, leasedog_gates_fn *done,
                                           void *data) {
  return post(engine, (bytes_view){0}, true, done, data);
}
