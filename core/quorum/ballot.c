#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/reserve.h"
#include "quorum/parts.h"

#define LEAST_LINGERING_US (2 * US_PER_MS)
#define PAY_AGAIN_US (250 * US_PER_MS)
#define UNDO_TIMEOUT_US US_PER_S

/* A raise has its whole round trip before it. */
enum { RAISE_PATIENCE_FACTOR = 4 };

/* How far a server may fall behind the majority before it is passed over. */
enum { MOST_LATE_VOTES = 16384, MOST_LATE_VOTES_IN_RESERVE = 256 };

static unsigned index_of(const vote *cast) { return (unsigned)(cast - cast->ballot->votes); }

static bool is_far_behind(const ballot *self, const voter *server) {
  return server->late_count >= MOST_LATE_VOTES_IN_RESERVE &&
         (server->late_count >= MOST_LATE_VOTES || reserve_contains(self));
}

static void free_if_over(ballot *self) {
  if (self->asker != NULL || self->open != 0) return;
  strays_remove(self);
  FOR_EACH_SERVER(i, self->rule->keeps_texts ? self->quorum->everyone : 0) {
    buffer_destroy(&self->votes[i].text);
  }
  reserve_free(self);
}

/* ---- After the verdict ---- */

/* What was sent before this release, and is answered later, may have left the field there. */
static void note_missed(const ballot *release, unsigned index) {
  voter *server = &release->quorum->voters[index];
  if (release->number > server->missed_number) server->missed_number = release->number;
}

/* A field that stays on one server is as good as a failure of that server, for its name. */
static void owe(ballot *self, unsigned index) {
  voter *server = &self->quorum->voters[index];
  int64_t now_us = self->quorum->locks->now_us;
  if (self->quorum->is_closed || is_far_behind(self, server) || now_us >= self->due_us) return;
  if (list_is_empty(&server->owed)) server->pay_us = now_us + PAY_AGAIN_US;
  list_append(&server->owed, &self->votes[index].request.link);
  self->open |= bit_of(index);
  server->late_count++;
}

static void end_late_vote(ballot *self, unsigned index) {
  self->open &= ~bit_of(index);
  self->quorum->voters[index].late_count--;
  voter_note_load(&self->quorum->voters[index]);
}

static void pay(quorum *self, voter *server) {
  server->pay_us = self->locks->now_us + PAY_AGAIN_US;
  while (!list_is_empty(&server->owed)) {
    vote *owed = CONTAINER_OF(server->owed.first, vote, request.link);
    bool has_lapsed = self->is_closed || self->locks->now_us >= owed->ballot->due_us;
    if (!has_lapsed && !(self->up & bit_of(server->index))) return;
    list_shift(&server->owed);
    if (has_lapsed) {
      end_late_vote(owed->ballot, server->index);
      free_if_over(owed->ballot);
    } else {
      voter_submit(server, &owed->request);
    }
  }
}

static void on_late_vote(ballot *self, unsigned index, const store_result *result) {
  end_late_vote(self, index);
  if (self->rule->on_late != NULL && !self->quorum->is_closed)
    self->rule->on_late(self, index, result);
  if (self->rule->is_owed && result->code == STORE_UNAVAILABLE) owe(self, index);
  free_if_over(self);
}

/* ---- The verdict ---- */

static void withdraw_votes(ballot *self, server_set servers) {
  FOR_EACH_SERVER(i, self->open & servers) {
    const store *asked = &self->quorum->voters[i].store;
    if (!asked->withdraw(asked->self, &self->votes[i].request)) continue;
    self->open &= ~bit_of(i);
    self->is_cut_short |= self->raising & bit_of(i);
    if (!(self->raising & bit_of(i))) self->with_code[STORE_UNAVAILABLE] |= bit_of(i);
  }
}

static void leave_unsent(ballot *self) {
  if (!list_node_is_linked(&self->unsent)) return;
  list_remove(&self->quorum->unsent, &self->unsent);
  self->quorum->unsent_count--;
}

static store_request *part_from_asker(ballot *self) {
  quorum *owner = self->quorum;
  store_request *asker = self->asker;
  leave_unsent(self);
  if (list_node_is_linked(&self->link)) list_remove(&owner->impatient, &self->link);
  if (--owner->undecided_count == 0) owner->longest_undecided_ms = 0;
  owner->settling_upkeep -= self->upkeep;
  owner->showing_count -= self->shows_token;
  asker->queue = NULL;
  self->asker = NULL;
  return asker;
}

static void start_owing(ballot *self) {
  const locks *all = self->quorum->locks;
  self->due_us = all->now_us + max_i64(all->gates.trust_ms * US_PER_MS, 4 * PAY_AGAIN_US);
}

/* The servers' lines may differ, so whatever one of them shows is taken to be so. */
static void merge_lines(const ballot *self, line_report *merged) {
  *merged = (line_report){0};
  FOR_EACH_SERVER(i, ballot_answered(self)) {
    const line_report *each = &self->votes[i].result.line;
    if (each->rival_count > merged->rival_count) merged->rival_count = each->rival_count;
    merged->has_place |= each->has_place;
    merged->must_hear_all |= each->must_hear_all;
    merged->is_lacking |= each->is_lacking;
    merged->is_wanted |= each->is_wanted;
  }
}

static void conclude(ballot *self, store_result *result) {
  quorum *owner = self->quorum;
  server_set dropped = self->rule->is_withdrawn ? self->open : 0;
  FOR_EACH_SERVER(i, self->open) dropped |= is_far_behind(self, &owner->voters[i]) ? bit_of(i) : 0;
  withdraw_votes(self, dropped);
  FOR_EACH_SERVER(i, self->open) {
    owner->voters[i].late_count++;
    voter_note_load(&owner->voters[i]);
  }
  if (result->text == NULL) result->text = "";
  result->may_have_run = (self->open | self->uncertain | ballot_answered(self)) != 0;
  /* A server that has yet to answer stands as it did. */
  result->lacking =
      owner->everyone & ~self->with_code[STORE_OK] & (~self->open | self->terms.lacking);
  if (self->has_lingered && self->lingering_since_us != 0)
    result->lingered_us = owner->locks->now_us - self->lingering_since_us;
  result->agreeing = self->with_code[STORE_OK];
  self->is_confirmed = result->code == STORE_OK;
  self->is_partial = result->is_partial;
  if (!self->is_confirmed && self->open != 0) strays_add(self);
  store_request *asker = part_from_asker(self);
  if (self->rule->is_owed) {
    start_owing(self);
    FOR_EACH_SERVER(i, self->with_code[STORE_UNAVAILABLE]) owe(self, i);
    FOR_EACH_SERVER(i, self->with_code[STORE_UNAVAILABLE] & ~self->open) note_missed(self, i);
  }
  if (asker->sent_us == 0) asker->sent_us = self->began_us;
  char *holder = self->holder;
  free_if_over(self);
  asker->done(asker, result);
  free(holder);
}

static void set_due_by(ballot *self, int64_t due_us) {
  quorum *owner = self->quorum;
  if (list_node_is_linked(&self->link)) {
    due_us = min_i64(due_us, self->due_us);
  } else {
    list_append(&owner->impatient, &self->link);
  }
  self->due_us = due_us;
  owner->impatient_us = min_i64(owner->impatient_us, due_us);
}

/* `latest` is the vote that has just come, if any. Its text is still there to be read. */
static void consider(ballot *self, const store_result *latest) {
  store_result result = {0};
  verdict found = self->is_superseded ? VERDICT_OPEN : self->rule->judge(self, &result);
  assert(found == VERDICT_FINAL || self->open != 0 || self->is_superseded);
  /* A close has no use for its verdict, and those that are left may be the silent ones. */
  bool is_dispensable = self->is_abandoned || (self->operation == OP_RENEW &&
                                               is_majority(self->quorum, ballot_answered(self)));
  bool is_in_the_way = is_dispensable && self->quorum->locks->is_closing;
  if (found != VERDICT_FINAL && (self->is_cut_short || self->is_superseded || is_in_the_way)) {
    result = quorum_blame(self->quorum, STORE_UNAVAILABLE, self->open);
    result.is_partial = self->raising != 0 ||
                        (self->is_superseded && (self->with_code[STORE_OK] | self->uncertain) != 0);
    found = VERDICT_FINAL;
  }
  if (found == VERDICT_FINAL) merge_lines(self, &result.line);
  if (latest != NULL && latest->line.ask_id != 0 && result.code == STORE_OK) {
    result.line.ask_id = latest->line.ask_id;
    result.text = latest->text;
    result.text_len = latest->text_len;
  }
  if (found == VERDICT_FINAL) return conclude(self, &result);
  if (is_dispensable) set_due_by(self, NEVER_US); /* so that a close finds it */
  if (found != VERDICT_LINGERING) return;
  read_clock(self->quorum->locks);
  int64_t now_us = self->quorum->locks->now_us;
  self->lingering_since_us = now_us;
  /* It goes by the first answers, or a late one from a faulty server would buy that one more. */
  if (self->patience_us == 0) {
    self->patience_us = max_i64(now_us - self->began_us,
                                max_i64(LEAST_LINGERING_US, self->rule->least_lingering_us));
  }
  set_due_by(self, now_us + (self->raising != 0 ? RAISE_PATIENCE_FACTOR : 1) * self->patience_us);
}

/* The server may have the field, but that does not count. */
static void discount(ballot *self, unsigned index, store_code code) {
  self->with_code[STORE_OK] &= ~bit_of(index);
  self->uncertain |= bit_of(index);
  self->votes[index].result = (store_result){.code = code};
  self->with_code[code] |= bit_of(index);
}

/* The answer to a raise stands for the grant before it. A field that has gone is a refusal. */
static void note_raise(ballot *self, unsigned index, const store_result *result) {
  vote *cast = &self->votes[index];
  bool is_outbid = self->outbid & bit_of(index);
  self->outbid &= ~bit_of(index);
  if (result->code == STORE_OK) {
    if (is_outbid) return;
    cast->result.grant.token = self->token;
    cast->reach = self->reach;
    return;
  }
  discount(self, index, is_answer(result) ? STORE_BUSY : STORE_UNAVAILABLE);
}

/* Without the memory for that, the refusal names nobody. */
static void keep_holder(ballot *self, const store_result *refusal) {
  char *copy = realloc(self->holder, refusal->text_len + 1);
  if (copy == NULL) return;
  self->holder = memcpy(copy, refusal->text, refusal->text_len + 1);
  self->holder_len = refusal->text_len;
}

static void on_vote(store_request *request, const store_result *result) {
  vote *cast = CONTAINER_OF(request, vote, request);
  ballot *self = cast->ballot;
  unsigned index = index_of(cast);
  voter *server = &self->quorum->voters[index];
  if (result->code >= STORE_CONFLICT) voter_note_cause(server, result->text);
  if (request->operation == OP_RELEASE && result->code != STORE_OK) note_missed(self, index);
  if (!is_answer(result) && result->may_have_run) strays_note_failure(self, index);
  if (self->asker == NULL) return on_late_vote(self, index, result);
  self->open &= ~bit_of(index);
  if (is_answer(result)) self->quorum->laggards &= ~bit_of(index);
  if (self->raising & bit_of(index)) {
    note_raise(self, index, result);
  } else if (result->code == STORE_OK && strays_may_land(self, index)) {
    discount(self, index, STORE_BUSY);
  } else {
    cast->result = *result;
    if (result->code == STORE_BUSY && result->text_len > 0) keep_holder(self, result);
    cast->sent_us = request->sent_us;
    if (self->rule->keeps_texts && result->code == STORE_OK)
      buffer_append(&cast->text, result->text, result->text_len);
    cast->reach = result->grant.token + result->grant.spare_token_count;
    self->with_code[result->code] |= bit_of(index);
    if (!is_answer(result) && result->may_have_run) self->uncertain |= bit_of(index);
  }
  consider(self, result);
}

void ballot_supersede(ballot *self) {
  self->is_superseded = true;
  set_due_by(self, 0);
}

bool ballot_withdraw(ballot *self) {
  withdraw_votes(self, self->open);
  if ((self->open | self->uncertain | ballot_answered(self)) != 0) {
    self->is_abandoned = true;
    strays_add(self);
    set_due_by(self, 0);
    return false;
  }
  part_from_asker(self);
  free_if_over(self);
  return true;
}

/* ---- Asking ---- */

#define FOR_EACH_TEXT(at, rule)                                                                    \
  for (unsigned(at) = 0; (at) < BALLOT_MOST_TEXTS && (rule)->texts_of[at] != NULL; (at)++)

/* Its texts stay those that it copied at first. */
static void refresh_terms(ballot *self) {
  store_terms terms = {0};
  self->asker->describe(self->asker, &terms);
  FOR_EACH_TEXT(at, self->rule) {
    *self->rule->texts_of[at](&terms) = *self->rule->texts_of[at](&self->terms);
  }
  self->terms = terms;
}

static void note_sent(ballot *self, unsigned index) {
  store_request *asker = self->asker;
  const store_request *sent = &self->votes[index].request;
  if (self->sent == 0) refresh_terms(self);
  self->sent |= bit_of(index);
  /* The asker's patience begins when enough have been asked. */
  if (asker->sent_us != 0 || !is_majority(self->quorum, self->sent)) return;
  leave_unsent(self);
  asker->sent_us = sent->sent_us;
  asker->timeout_us = max_i64(asker->timeout_us, sent->timeout_us);
}

static void describe(const store_request *request, store_terms *terms) {
  const vote *cast = CONTAINER_OF(request, vote, request);
  ballot *self = cast->ballot;
  if (self->asker != NULL) note_sent(self, index_of(cast));
  *terms = self->terms;
  if (self->rule->amend != NULL) self->rule->amend(self, index_of(cast), terms);
}

void ballot_send(ballot *self, unsigned index, store_operation operation) {
  store_request *request = &self->votes[index].request;
  request->operation = (uint8_t)operation;
  if (operation != self->operation) request->line_use = LINE_IGNORED;
  if (self->raising & bit_of(index)) {
    request->priority = STORE_PRIORITY_RELEASE;
    request->is_try = false;
    request->deadline_us = 0;
    if (list_node_is_linked(&self->link)) list_remove(&self->quorum->impatient, &self->link);
  }
  self->open |= bit_of(index);
  voter_submit(&self->quorum->voters[index], request);
}

/* NULL if memory ran out. */
static ballot *create(quorum *owner, const store_request *model, const ballot_rule *rule,
                      store_terms *terms) {
  size_t text_bytes = 0;
  FOR_EACH_TEXT(at, rule) text_bytes += rule->texts_of[at](terms)->len + 1;
  size_t size = sizeof(ballot) + owner->count * sizeof(vote);
  ballot *self = reserve_allocate(model->priority == STORE_PRIORITY_ACQUIRE ? RESERVE_ACQUIRES
                                                                            : RESERVE_BALLOTS,
                                  size + model->key_len + 1 + text_bytes);
  if (self == NULL) return NULL;
  char *key = (char *)self + size;
  char *end = mempcpy(key, model->key, model->key_len);
  *end++ = '\0';
  FOR_EACH_TEXT(at, rule) {
    bytes_view *text = rule->texts_of[at](terms);
    if (text->len > 0) memcpy(end, text->bytes, text->len);
    text->bytes = end;
    end += text->len;
    *end++ = '\0';
  }
  *self = (ballot){.quorum = owner,
                   .rule = rule,
                   .key = {key, model->key_len},
                   .number = ++owner->ballot_count,
                   .began_us = owner->locks->now_us,
                   .operation = model->operation,
                   .kind = model->kind};
  self->terms = *terms;
  FOR_EACH_SERVER(i, owner->everyone) {
    vote *cast = &self->votes[i];
    cast->ballot = self;
    cast->text = (buffer){0};
    cast->request = *model;
    cast->request.key = key;
    cast->request.describe = describe;
    cast->request.done = on_vote;
    if (store_takes_lock(model) && model->upkeep != NULL) cast->request.upkeep = &owner->upkeep;
  }
  return self;
}

/* Without a majority all are asked, so that each store tries to get its server back in time. */
static server_set choose_servers(const ballot *self) {
  quorum *owner = self->quorum;
  server_set behind = 0;
  FOR_EACH_SERVER(i, owner->everyone & ~owner->down) {
    if (is_far_behind(self, &owner->voters[i])) behind |= bit_of(i);
  }
  server_set chosen = owner->everyone & ~owner->down & ~behind;
  if (!is_majority(owner, chosen)) return owner->everyone;
  FOR_EACH_SERVER(i, behind) {
    voter *server = &owner->voters[i];
    if (server->cause[0] == '\0')
      snprintf(server->cause, sizeof server->cause, "%s has fallen behind", server->name);
  }
  return chosen;
}

bool ballot_begin(quorum *owner, store_request *asker, const ballot_rule *rule) {
  store_terms terms = {0};
  asker->describe(asker, &terms);
  ballot *self = create(owner, asker, rule, &terms);
  if (self == NULL) return false;
  self->asker = asker;
  asker->queue = self;
  owner->undecided_count++;
  if (store_takes_lock(asker)) {
    list_append(&owner->unsent, &self->unsent);
    owner->unsent_count++;
  }
  strays_supersede(self);
  server_set chosen = choose_servers(self);
  self->with_code[STORE_UNAVAILABLE] = owner->everyone & ~chosen;
  if (asker->needs_replica && terms.lease_ms != 0) standing_enrol(owner, chosen, terms.lease_ms);
  FOR_EACH_SERVER(i, chosen) {
    ballot_send(self, i, rule->choose != NULL ? rule->choose(self, i) : asker->operation);
  }
  return true;
}

void ballot_undo(const ballot *made, unsigned index) {
  quorum *owner = made->quorum;
  store_request model = {.operation = OP_RELEASE,
                         /* Only its hold knows that an adoption will never be granted. */
                         .kind = made->kind == KIND_ADOPTION ? LEASEDOG_KIND_EXCLUSIVE : made->kind,
                         .priority = STORE_PRIORITY_RELEASE,
                         .key = made->key.bytes,
                         .key_len = made->key.len,
                         .timeout_us = UNDO_TIMEOUT_US};
  ballot *self =
      create(owner, &model, rule_for(&model), &(store_terms){.serial = made->terms.serial});
  if (self == NULL) return;
  start_owing(self);
  if (!(owner->up & bit_of(index))) {
    owe(self, index);
  } else { /* it takes the place of the late vote, so it needs no room */
    owner->voters[index].late_count++;
    ballot_send(self, index, OP_RELEASE);
  }
  free_if_over(self);
}

/* ---- Timers ---- */

static void end_lingering(quorum *self) {
  size_t count = 0;
  LIST_FOR_EACH(entry, &self->impatient) count++;
  self->impatient_us = NEVER_US;
  /* A verdict may add and remove others. */
  for (; count > 0 && !list_is_empty(&self->impatient); count--) {
    ballot *first = CONTAINER_OF(list_shift(&self->impatient), ballot, link);
    if (first->due_us > self->locks->now_us && !self->locks->is_closing) {
      set_due_by(first, first->due_us);
    } else {
      if (first->due_us != 0) self->laggards |= first->open;
      first->has_lingered |= first->due_us != 0 || self->locks->is_closing;
      consider(first, NULL);
    }
  }
}

void ballots_run_due(quorum *self) {
  if (self->locks == NULL) return;
  if (self->impatient_us <= self->locks->now_us || self->locks->is_closing) end_lingering(self);
  FOR_EACH_SERVER(i, self->everyone) {
    if (self->voters[i].pay_us <= self->locks->now_us || self->is_closed)
      pay(self, &self->voters[i]);
  }
}

int64_t ballots_next_due_us(const quorum *self) {
  int64_t due_us = NEVER_US;
  if (!list_is_empty(&self->impatient)) due_us = self->locks->is_closing ? 0 : self->impatient_us;
  FOR_EACH_SERVER(i, self->everyone) {
    if (!list_is_empty(&self->voters[i].owed)) due_us = min_i64(due_us, self->voters[i].pay_us);
  }
  return due_us;
}
