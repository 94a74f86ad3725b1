#include <stdio.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/memory.h"
#include "quorum/parts.h"

enum { SWAMPED_LATE_VOTES = 2048, RELIEVED_LATE_VOTES = 128 };

/* Besides its renewals, a lock needs repairs, and a restore whenever any server restarts. */
enum { UPKEEP_FACTOR = 2 };

/* ---- The servers ---- */

static void tell_holders(quorum *self) {
  if (self->locks != NULL) votes_on_reachable(self->locks, self->up & ~self->swamped);
}

/* Repairs would take the room that releases need, and each is a renewal on all the others. */
void voter_note_load(voter *server) {
  quorum *self = server->quorum;
  bool was_swamped = self->swamped & bit_of(server->index);
  bool is_swamped = server->late_count >= (was_swamped ? RELIEVED_LATE_VOTES : SWAMPED_LATE_VOTES);
  if (is_swamped == was_swamped || self->is_closed) return;
  self->swamped ^= bit_of(server->index);
  tell_holders(self);
}

void voter_submit(voter *server, store_request *request) {
  server->quorum->is_stirred = true;
  server->store.submit(server->store.self, request);
}

void voter_note_cause(voter *server, const char *cause) {
  *stpncpy(server->cause, cause, strnlen(cause, sizeof server->cause - 1)) = '\0';
}

void voter_set_misfit(voter *server, const char *reason) {
  quorum *self = server->quorum;
  snprintf(server->misfit, sizeof server->misfit, "%s", reason);
  server->is_stranger = false;
  self->misfits &= ~bit_of(server->index);
  if (reason[0] != '\0') self->misfits |= bit_of(server->index);
}

static store_result failure_with(store_code code, const char *text) {
  return (store_result){.code = code, .text = text, .text_len = strlen(text)};
}

/* The names come first, since the causes may not all fit. */
static buffer name_missing(const quorum *self, server_set missing) {
  buffer text = {.is_vital = true};
  buffer_printf(&text,
                "a quorum needs %u of its %u servers, and these are missing:", self->majority,
                self->count);
  const char *separator = " ";
  FOR_EACH_SERVER(i, missing) {
    buffer_printf(&text, "%s%s", separator, self->voters[i].name);
    separator = ", ";
  }
  return text;
}

static const char *keep_text(quorum *self, buffer *text) {
  bytes_view kept = text->failed ? VIEW_OF("a majority of the quorum's servers is missing")
                                 : (bytes_view){text->bytes, text->len};
  snprintf(self->text, sizeof self->text, "%.*s", (int)kept.len, kept.bytes);
  buffer_destroy(text);
  return self->text;
}

store_result quorum_blame(quorum *self, store_code code, server_set blamed) {
  if (blamed == 0) return failure_with(code, "the quorum did not answer in time");
  buffer text = name_missing(self, blamed);
  FOR_EACH_SERVER(i, blamed) {
    if (self->voters[i].cause[0] != '\0') buffer_printf(&text, "; %s", self->voters[i].cause);
  }
  return failure_with(code, keep_text(self, &text));
}

store_result quorum_find_trouble(quorum *self) {
  FOR_EACH_SERVER(i, self->misfits) return failure_with(STORE_INVALID, self->voters[i].misfit);
  if (!is_veto(self, self->down)) return failure_with(STORE_OK, "");
  server_set denying = 0;
  FOR_EACH_SERVER(i, self->down) denying |= self->voters[i].failure == STORE_DENIED ? bit_of(i) : 0;
  return quorum_blame(self, is_veto(self, denying) ? STORE_DENIED : STORE_UNAVAILABLE, self->down);
}

bool quorum_is_connected(const quorum *self) { return is_majority(self, self->up); }

/* One server that answered twice would be a majority by itself. */
static void look_for_twin(quorum *self, voter *server) {
  FOR_EACH_SERVER(i, self->up & ~bit_of(server->index)) {
    if (memcmp(self->voters[i].identity, server->identity, sizeof server->identity) != 0) continue;
    char reason[VOTER_CAUSE_BYTES];
    snprintf(reason, sizeof reason,
             "%s and %s are one server; a quorum needs servers that are independent",
             self->voters[i < server->index ? i : server->index].name,
             self->voters[i < server->index ? server->index : i].name);
    voter_set_misfit(server, reason);
  }
}

bool quorum_on_link_up(quorum *self, size_t index, bytes_view identity) {
  voter *server = &self->voters[index];
  bool was_connected = quorum_is_connected(self);
  memset(server->identity, 0, sizeof server->identity);
  memcpy(server->identity, identity.bytes,
         identity.len < IDENTITY_BYTES ? identity.len : IDENTITY_BYTES);
  self->up |= bit_of(server->index);
  self->down &= ~bit_of(server->index);
  server->pay_us = 0;
  server->cause[0] = '\0';
  voter_set_misfit(server, "");
  look_for_twin(self, server);
  tell_holders(self);
  return !was_connected && quorum_is_connected(self);
}

static void mark_down(quorum *self, voter *server, store_code code, const char *cause) {
  self->up &= ~bit_of(server->index);
  self->down |= bit_of(server->index);
  server->failure = code;
  voter_note_cause(server, cause);
  voter_set_misfit(server, code == STORE_INVALID ? cause : "");
  standing_forget(server);
  tell_holders(self);
}

bool quorum_on_link_down(quorum *self, size_t index, const char *cause) {
  bool was_connected = quorum_is_connected(self);
  mark_down(self, &self->voters[index], STORE_UNAVAILABLE, cause);
  return was_connected && !quorum_is_connected(self);
}

void quorum_on_connect_failed(quorum *self, size_t index, store_code code, const char *cause) {
  mark_down(self, &self->voters[index], code, cause);
}

bool quorum_on_message(quorum *self, size_t index, bytes_view channel_name) {
  return votes_completes_wake(self->locks, channel_name, bit_of((unsigned)index));
}

gate *quorum_find_gate(quorum *self, size_t index, const char *era_key) {
  return self->voters[index].gate = gate_find_on(self->locks, era_key, (unsigned)index);
}

quorum_standing quorum_standing_of(const quorum *self, size_t index) {
  const voter *server = &self->voters[index];
  quorum_standing shown = {server->name, self->up & bit_of(server->index),
                           self->down & bit_of(server->index), .gate = server->gate};
  if (server->misfit[0] != '\0') {
    shown.cause = server->misfit;
  } else if (!shown.is_up) {
    shown.cause = server->cause[0] != '\0' ? server->cause : "it has not answered yet";
  } else if (server->gate == NULL || server->gate->state == GATE_UNKNOWN) {
    shown.cause = "it has not answered the check of its gate";
  } else {
    shown.has_vote = server->gate->state >= GATE_OPEN;
    shown.cause = shown.has_vote ? "" : server->gate->cause;
  }
  return shown;
}

/* ---- The store ---- */

static void set_aside(list *requests, store_request *request) {
  request->queue = requests;
  list_append(requests, &request->link);
}

static store_request *take_first(list *requests) {
  store_request *request = CONTAINER_OF(list_shift(requests), store_request, link);
  request->queue = NULL;
  return request;
}

static voter *addressee_of(quorum *self, const store_request *question) {
  store_terms terms;
  question->describe(question, &terms);
  return &self->voters[terms.primary < self->count ? terms.primary : 0];
}

static bool is_barred(const quorum *self, const store_request *request) {
  return self->misfits != 0 && request->operation == OP_ACQUIRE;
}

/* A question that no rule has, and that is refused for no reason, is for one server. */
static bool is_for_one_server(const store_request *request) {
  return request->kind == KIND_QUESTION && rule_for(request) == NULL &&
         rule_refusal(request) == NULL;
}

static void start(quorum *self, store_request *request) {
  const ballot_rule *rule = rule_for(request);
  if (self->is_closed || is_barred(self, request)) return set_aside(&self->refused, request);
  if (rule != NULL) {
    bool is_upkeep = request->priority != STORE_PRIORITY_ACQUIRE;
    if ((is_upkeep && !list_is_empty(&self->starved)) || !ballot_begin(self, request, rule))
      set_aside(is_upkeep ? &self->starved : &self->refused, request);
  } else if (request->operation == OP_CHECK_ERA) {
    if (!standing_check(self, request)) set_aside(&self->refused, request);
  } else if (is_for_one_server(request)) {
    voter_submit(addressee_of(self, request), request);
  } else {
    set_aside(&self->refused, request);
  }
}

static bool may_start_attempt(const quorum *self) {
  return self->unsent_count < self->most_unsent_count || self->is_closed;
}

static void submit(void *context, store_request *request) {
  quorum *self = context;
  bool must_wait = !may_start_attempt(self) || !list_is_empty(&self->paced);
  if (must_wait && store_takes_lock(request)) return set_aside(&self->paced, request);
  start(self, request);
}

static bool is_set_aside(const quorum *self, const store_request *request) {
  return request->queue == &self->refused || request->queue == &self->starved ||
         request->queue == &self->paced;
}

static bool withdraw(void *context, store_request *request) {
  quorum *self = context;
  if (is_set_aside(self, request)) {
    list_remove(request->queue, &request->link);
    return true;
  }
  if (!is_for_one_server(request)) return request->queue != NULL && ballot_withdraw(request->queue);
  const store *asked = &addressee_of(self, request)->store;
  return asked->withdraw(asked->self, request);
}

static const char *explain_silence(void *context, const store_request *request) {
  quorum *self = context;
  if (request->queue == &self->paced && !list_is_empty(&self->unsent))
    request = CONTAINER_OF(self->unsent.first, ballot, unsent)->asker;
  if (is_set_aside(self, request) || is_for_one_server(request) || request->queue == NULL)
    return "Redis did not answer in time";
  const ballot *asked = request->queue;
  server_set missing = (self->everyone & ~ballot_answered(asked)) | asked->open;
  buffer text = name_missing(self, missing);
  FOR_EACH_SERVER(i, missing) {
    const voter *server = &self->voters[i];
    if (asked->open & ~self->down & bit_of(i)) {
      buffer_printf(&text, "; %s did not answer in time", server->name);
    } else {
      buffer_printf(&text, "; %s", server->cause);
    }
  }
  return keep_text(self, &text);
}

static void name_channel(void *context, const store_topic *topic, buffer *name) {
  const store *any = &((quorum *)context)->voters[0].store;
  any->name_channel(any->self, topic, name);
}

#define TELL_EACH(context, call, ...)                                                              \
  FOR_EACH_SERVER(i, ((quorum *)(context))->is_closed ? 0 : ((quorum *)(context))->everyone) {     \
    const store *each = &((quorum *)(context))->voters[i].store;                                   \
    ((quorum *)(context))->is_stirred = true;                                                      \
    each->call(each->self, ##__VA_ARGS__);                                                         \
  }

static void subscribe(void *context, const store_channel *channel) {
  TELL_EACH(context, subscribe, channel)
}

static void unsubscribe(void *context, const store_channel *channel) {
  TELL_EACH(context, unsubscribe, channel)
}

static void hear_forced_releases(void *context) { TELL_EACH(context, hear_forced_releases) }
static size_t count_servers(void *context) { return ((quorum *)context)->count; }
static const char *name_servers(void *context) { return ((quorum *)context)->names; }

static uint32_t origin_of(void *context, bytes_view key) {
  (void)key;
  return checksum_add(CHECKSUM_START, view_of_string(name_servers(context)));
}

store quorum_store(quorum *self) {
  return (store){.self = self,
                 .read_ask = self->voters[0].store.read_ask,
                 .has_lines = self->voters[0].store.has_lines,
                 .submit = submit,
                 .withdraw = withdraw,
                 .name_channel = name_channel,
                 .subscribe = subscribe,
                 .unsubscribe = unsubscribe,
                 .hear_forced_releases = hear_forced_releases,
                 .primary_count = count_servers,
                 .address = name_servers,
                 .origin = origin_of,
                 .name_holder = self->voters[0].store.name_holder,
                 .quorum_size = self->count,
                 .explain_silence = explain_silence};
}

const quorum *quorum_of(const store *kept) { return kept->quorum_size != 0 ? kept->self : NULL; }

/* ---- Its life ---- */

static store_result refusal_for(quorum *self, const store_request *request) {
  const char *reason = rule_refusal(request);
  if (reason != NULL) return failure_with(STORE_INVALID, reason);
  if (is_barred(self, request)) return quorum_find_trouble(self);
  return failure_with(STORE_UNAVAILABLE,
                      self->is_closed ? "the engine was closed" : "out of memory");
}

/* Those that are refused meanwhile wait for the next call. */
static void fail_refused(quorum *self) {
  size_t count = 0;
  LIST_FOR_EACH(entry, &self->refused) count++;
  for (; count > 0 && !list_is_empty(&self->refused); count--) {
    store_request *request = take_first(&self->refused);
    store_result failure = refusal_for(self, request);
    request->done(request, &failure);
  }
}

static void feed_starved(quorum *self) {
  while (!list_is_empty(&self->starved)) {
    store_request *request = take_first(&self->starved);
    if (ballot_begin(self, request, rule_for(request))) continue;
    request->queue = &self->starved;
    return list_prepend(&self->starved, &request->link);
  }
}

static bool may_feed_paced(const quorum *self) {
  return !list_is_empty(&self->paced) && may_start_attempt(self);
}

static void feed_paced(quorum *self) {
  while (may_feed_paced(self)) start(self, take_first(&self->paced));
}

int64_t quorum_next_due_us(const quorum *self) {
  if (!list_is_empty(&self->refused) || may_feed_paced(self)) return 0;
  int64_t due_us = min_i64(ballots_next_due_us(self), self->farewell_us);
  /* Memory may also come back without any answer from Redis. */
  return list_is_empty(&self->starved) ? due_us
                                       : min_i64(due_us, self->locks->now_us + 10 * US_PER_MS);
}

bool quorum_flush(quorum *self) {
  if (quorum_next_due_us(self) != NEVER_US) {
    read_clock(self->locks);
    fail_refused(self);
    ballots_run_due(self);
    standing_run_due(self);
    feed_starved(self);
    feed_paced(self);
  }
  if (self->locks != NULL)
    self->upkeep = UPKEEP_FACTOR * (self->locks->upkeep + self->settling_upkeep);
  bool is_stirred = self->is_stirred;
  self->is_stirred = false;
  return is_stirred;
}

quorum *quorum_create(locks *all, const quorum_server *servers, size_t count,
                      size_t most_unsent_count) {
  quorum *self = allocate_zeroed(sizeof *self + count * sizeof(voter));
  if (self == NULL || !table_init(&self->strays, (uintptr_t)self)) {
    free(self);
    return NULL;
  }
  self->locks = all;
  self->count = (unsigned)count;
  self->most_unsent_count = most_unsent_count;
  self->majority = (unsigned)quorum_majority(count);
  self->everyone = (server_set)((1U << count) - 1);
  self->impatient_us = self->farewell_us = NEVER_US;
  FOR_EACH_SERVER(i, self->everyone) {
    self->voters[i] = (voter){self, servers[i].store, servers[i].name, .index = i};
    size_t len = strlen(self->names);
    snprintf(self->names + len, sizeof self->names - len, "%s%s", i > 0 ? "," : "",
             servers[i].name);
  }
  return self;
}

void quorum_close(quorum *self) { self->is_closed = true; }

void quorum_destroy(quorum *self) {
  if (self == NULL) return;
  self->is_closed = true;
  while (!list_is_empty(&self->starved)) set_aside(&self->refused, take_first(&self->starved));
  do {
    ballots_run_due(self);
    feed_paced(self);
    fail_refused(self);
  } while (!list_is_empty(&self->refused) || !list_is_empty(&self->impatient) ||
           !list_is_empty(&self->paced));
  buffer_destroy(&self->merged);
  table_destroy(&self->strays);
  free(self);
}
