#include <stdio.h>

#include "quorum/parts.h"

enum { LOOK_AGAIN_MS = 50, CROWD_OF_BALLOTS = 4, MOST_SHOWING_BALLOTS = 512 };
enum { STALE_LEASE_DIVISOR = 4 };

/* ---- What every rule needs ---- */

static bool may_linger(const ballot *self) {
  return (self->open & ~self->quorum->laggards) != 0 && !self->has_lingered;
}

/* The servers that have said OK, and whose word counts. */
static server_set confirming(const ballot *self) {
  server_set counted = 0;
  FOR_EACH_SERVER(i, self->with_code[STORE_OK]) {
    if (standing_covers(&self->quorum->voters[i], self->terms.lease_ms, self->votes[i].sent_us))
      counted |= bit_of(i);
  }
  return counted;
}

/* The lease runs from the earliest send among those that it rests on. */
static verdict confirm(ballot *self, server_set servers) {
  int64_t sent_us = NEVER_US;
  FOR_EACH_SERVER(i, servers) sent_us = min_i64(sent_us, self->votes[i].sent_us);
  self->asker->sent_us = sent_us;
  return VERDICT_FINAL;
}

/* For want of answers. `helping` are the servers that are not to blame. */
static verdict fall_short(ballot *self, server_set helping, store_result *out) {
  quorum *owner = self->quorum;
  server_set hopeful = helping | self->open;
  server_set settling = 0;
  FOR_EACH_SERVER(i, self->with_code[STORE_SHUT]) {
    if (self->votes[i].result.is_briefly_shut) settling |= bit_of(i);
  }
  store_code code =
      is_majority(owner, hopeful | self->with_code[STORE_SHUT]) ? STORE_SHUT : STORE_UNAVAILABLE;
  for (store_code final = STORE_UNSUPPORTED; final <= STORE_INVALID; final++) {
    if (is_veto(owner, self->with_code[final])) code = final;
  }
  FOR_EACH_SERVER(i, self->with_code[STORE_OK] & ~hopeful) {
    voter *server = &owner->voters[i];
    snprintf(server->cause, sizeof server->cause, "%s answered, but its vote was out of date",
             server->name);
  }
  *out = quorum_blame(owner, code, owner->everyone & ~hopeful);
  if (code == STORE_SHUT) out->is_briefly_shut = is_majority(owner, hopeful | settling);
  return VERDICT_FINAL;
}

static void take_first_result(const ballot *self, store_code code, store_result *out) {
  unsigned first = (unsigned)__builtin_ctz(self->with_code[code]);
  *out = self->votes[first].result;
  out->text = code == STORE_CONFLICT ? self->quorum->voters[first].cause : "";
  out->text_len = strlen(out->text);
}

/* It is worth asking again as soon as the obstacle has expired on any server. */
static void merge_refusals(const ballot *self, store_result *out) {
  *out = (store_result){.code = STORE_BUSY, .refusal.left_ms = -1};
  out->text = self->holder;
  out->text_len = self->holder_len;
  FOR_EACH_SERVER(i, self->with_code[STORE_BUSY]) {
    const store_result *refused = &self->votes[i].result;
    int64_t left_ms = refused->refusal.left_ms;
    if (out->refusal.left_ms < 0 || (left_ms >= 0 && left_ms < out->refusal.left_ms))
      out->refusal = refused->refusal;
  }
}

static verdict report_missing(const ballot *self, store_result *out) {
  out->code = self->with_code[STORE_TAKEN] != 0 ? STORE_TAKEN : STORE_GONE;
  return VERDICT_FINAL;
}

static bool is_before_missed_release(const ballot *self, unsigned index) {
  return self->number < self->quorum->voters[index].missed_number;
}

/* A request that makes the field may have run after the release that was to remove it, if its
 * connection failed or it had to be sent again. */
static bool may_outlast_release(const ballot *self, unsigned index, const store_result *result) {
  if (result->code != STORE_OK) return !is_answer(result) && result->may_have_run;
  return is_before_missed_release(self, index);
}

static void undo_if_unwanted(const ballot *self, unsigned index) {
  if (!votes_on_stray(self->quorum->locks, self->key, self->terms.serial)) ballot_undo(self, index);
}

static void note_late_confirmation(const ballot *self, unsigned index, bool has_field) {
  if (!self->is_confirmed || has_field != (bool)(self->terms.lacking & bit_of(index))) return;
  bool is_grant = self->operation == OP_ACQUIRE;
  if (!has_field && !is_grant && self->is_abandoned) return;
  late_vote said = has_field ? LATE_HAS_FIELD : is_grant ? LATE_REFUSED : LATE_UNCONFIRMED;
  votes_on_late(self->quorum->locks, self->key, self->terms.serial, bit_of(index), said);
}

/* ---- Taking a lock ---- */

/* Number `rank` from the highest, counted from 1. */
static uint64_t ranked(uint64_t *values, unsigned count, unsigned rank) {
  for (unsigned place = 0; place < rank; place++) {
    for (unsigned i = place + 1; i < count; i++) {
      uint64_t higher = values[i] > values[place] ? values[i] : values[place];
      values[i] ^= values[place] ^ higher;
      values[place] = higher;
    }
  }
  return values[rank - 1];
}

/* Observers believe a token that a majority shows. So a leader takes such a one if there is one,
 * and otherwise has them all show the highest. */
static bool is_observed(const ballot *self) {
  unsigned kind = self->kind == KIND_ADOPTION ? self->terms.acquire.ticket.kind : self->kind;
  return kind == LEASEDOG_KIND_LEADER;
}

/* A majority of the servers that have said OK with one token; or none. */
static server_set find_same_token(const ballot *self, server_set servers) {
  FOR_EACH_SERVER(i, servers) {
    server_set agreeing = 0;
    FOR_EACH_SERVER(j, servers) {
      if (self->votes[j].result.grant.token == self->votes[i].result.grant.token)
        agreeing |= bit_of(j);
    }
    if (is_majority(self->quorum, agreeing)) return agreeing;
  }
  return 0;
}

/* Each earlier grant left a majority of the counters at or above its token. So of these k servers,
 * at least k + m - N have given a higher one. */
static void choose_token(ballot *self, server_set granting) {
  const quorum *owner = self->quorum;
  uint64_t tokens[QUORUM_MOST_SERVERS] = {0};
  unsigned count = 0;
  server_set same = is_observed(self) ? find_same_token(self, granting) : 0;
  if (same != 0) granting = same;
  FOR_EACH_SERVER(i, granting) tokens[count++] = self->votes[i].result.grant.token;
  self->token =
      ranked(tokens, count, is_observed(self) ? 1 : count + owner->majority - owner->count);
  FOR_EACH_SERVER(i, granting) {
    if (self->votes[i].result.grant.token == self->token) self->reach = self->votes[i].reach;
  }
}

/* A hand-over may spend only what a majority of the counters have passed. */
static uint8_t count_spare_tokens(const ballot *self, server_set standing) {
  uint64_t reaches[QUORUM_MOST_SERVERS] = {0};
  unsigned count = 0;
  FOR_EACH_SERVER(i, standing) reaches[count++] = self->votes[i].reach;
  uint64_t reach = ranked(reaches, count, self->quorum->majority);
  return (uint8_t)((reach < self->reach ? reach : self->reach) - self->token);
}

/* In a crowd of requests, raises would cost more time than the last server's answer does. And a
 * leader needs to know whether observers have seen a token already. */
static bool awaits_last_servers(ballot *self) {
  quorum *owner = self->quorum;
  if (self->raising != 0) return false;
  bool awaits = may_linger(self) &&
                (owner->undecided_count >= CROWD_OF_BALLOTS || is_observed(self)) &&
                !(owner->laggards & self->open);
  self->has_lingered = false;
  return awaits;
}

/* A token is only as good as the votes that still stand. Where one that it was chosen from has
 * gone, a rival may have had the lock meanwhile, and only the later votes show that. */
static bool is_token_too_low(const ballot *self, server_set granting) {
  const quorum *owner = self->quorum;
  unsigned higher_count = 0;
  FOR_EACH_SERVER(i, granting) higher_count += self->votes[i].result.grant.token > self->token;
  /* No server is made to show a lower token than it gave, for a retry would believe that. */
  if (is_observed(self)) return higher_count > 0 && find_same_token(self, granting) == 0;
  return higher_count >= count_of(granting) + owner->majority - owner->count;
}

/* Otherwise the raises race the servers that have yet to answer, so neither is waited for. */
static verdict settle_token(ballot *self, server_set granting, store_result *out) {
  if (self->is_token_fixed && is_token_too_low(self, granting)) {
    /* Observers may see the token that is being raised, so that is the better one to have. */
    if (is_observed(self) && (self->open & granting) != 0 && may_linger(self))
      return VERDICT_LINGERING;
    self->is_token_fixed = false;
    self->outbid = self->open & granting;
  }
  if (!self->is_token_fixed) choose_token(self, granting);
  server_set standing = 0;
  server_set showing = 0;
  FOR_EACH_SERVER(i, granting) {
    if (self->votes[i].reach >= self->token) standing |= bit_of(i);
    if (self->votes[i].result.grant.token == self->token) showing |= bit_of(i);
  }
  if (is_observed(self)) standing = showing;
  if (is_majority(self->quorum, standing)) {
    out->grant.token = self->token;
    out->grant.spare_token_count = count_spare_tokens(self, standing);
    out->is_token_uneven = showing != self->quorum->everyone;
    return confirm(self, granting);
  }
  if (self->upkeep == 0 && self->asker->upkeep != NULL) {
    self->upkeep = store_upkeep(self->key.len, self->terms.lease_ms);
    self->quorum->settling_upkeep += self->upkeep;
  }
  if (awaits_last_servers(self)) return VERDICT_LINGERING;
  bool may_raise = !self->quorum->is_closed && !self->is_cut_short;
  FOR_EACH_SERVER(i, may_raise ? granting & ~standing & ~self->open : 0) {
    self->raising |= bit_of(i);
    /* A restore knows the forms in which readers, members and leaders have a token. */
    bool is_shared = self->kind == LEASEDOG_KIND_READ || self->kind == LEASEDOG_KIND_MEMBER;
    if (is_observed(self)) self->votes[i].request.kind = LEASEDOG_KIND_LEADER; /* if it adopts */
    ballot_send(self, i, is_shared || is_observed(self) ? OP_RESTORE : OP_RAISE_TOKEN);
  }
  /* With a refusal among the answers, one silent server could hold it up. */
  bool has_rival = self->with_code[STORE_BUSY] != 0;
  if (self->open != 0 && !(has_rival && self->has_lingered))
    return has_rival ? VERDICT_LINGERING : VERDICT_OPEN;
  if (!has_rival) return fall_short(self, standing, out);
  merge_refusals(self, out);
  return VERDICT_FINAL;
}

static verdict judge_refusals(ballot *self, server_set granting, store_result *out) {
  const quorum *owner = self->quorum;
  server_set refusing = self->with_code[STORE_BUSY] | self->with_code[STORE_CONFLICT];
  if (is_veto(owner, self->with_code[STORE_CONFLICT])) {
    take_first_result(self, STORE_CONFLICT, out);
    return VERDICT_FINAL;
  }
  server_set heard = refusing != 0 ? refusing | self->with_code[STORE_OK] : granting;
  if (!is_veto(owner, refusing) && !is_majority(owner, heard))
    return is_majority(owner, heard | self->open) ? VERDICT_OPEN : fall_short(self, heard, out);
  /* Tries that gave up without counting their votes could all be refused for one another's. */
  bool needs_all = self->asker->is_try || self->with_code[STORE_CONFLICT] != 0;
  if (may_linger(self) && (needs_all || is_majority(owner, granting | self->open)))
    return VERDICT_LINGERING;
  merge_refusals(self, out);
  return VERDICT_FINAL;
}

static void note_partial(const ballot *self, store_result *out) {
  out->is_partial = out->code != STORE_OK && (self->with_code[STORE_OK] | self->uncertain) != 0;
  server_set answered = ballot_answered(self);
  out->has_first_vote = self->with_code[STORE_OK] & answered & -answered;
}

/* Votes that have waited long for the other links. A lock that rested on them would start with too
 * little of its lease to be renewed. */
static server_set stale(const ballot *self) {
  int64_t fresh_us = self->asker->sent_us - self->terms.lease_ms * US_PER_MS / STALE_LEASE_DIVISOR;
  server_set servers = 0;
  FOR_EACH_SERVER(i, self->with_code[STORE_OK]) {
    if (self->votes[i].sent_us < fresh_us) servers |= bit_of(i);
  }
  return servers;
}

static verdict judge_acquire(ballot *self, store_result *out) {
  server_set granting = confirming(self) & ~stale(self);
  verdict found = is_majority(self->quorum, granting) ? settle_token(self, granting, out)
                                                      : judge_refusals(self, granting, out);
  note_partial(self, out);
  return found;
}

static void amend_acquire(ballot *self, unsigned index, store_terms *terms) {
  if (!(self->raising & bit_of(index))) return;
  self->is_token_fixed = true;
  if (self->votes[index].request.operation == OP_RAISE_TOKEN) {
    terms->store_token.token = self->token;
    terms->store_token.reach = self->reach;
  } else {
    terms->restore =
        (restore_terms){self->terms.acquire.label, self->token, .way = RESTORE_NOWHERE};
  }
}

/* A refused reader or writer takes a place, and that keeps the other side out of this server. */
static bool has_left_place(const ballot *self, unsigned index) {
  return lock_kinds[self->kind].leaves_trace && self->terms.acquire.place_ms != 0 &&
         is_before_missed_release(self, index) &&
         !votes_is_release_to_come(self->quorum->locks, self->key, self->terms.serial);
}

static void on_late_grant(ballot *self, unsigned index, const store_result *result) {
  if (self->raising & bit_of(index)) return;
  if (result->code == STORE_BUSY && has_left_place(self, index)) ballot_undo(self, index);
  note_late_confirmation(self, index, result->code == STORE_OK);
  bool is_release_coming = self->is_confirmed || self->is_partial;
  if (may_outlast_release(self, index, result) || (result->code == STORE_OK && !is_release_coming))
    undo_if_unwanted(self, index);
}

static bytes_view *label_to_acquire(store_terms *terms) { return &terms->acquire.label; }

static const ballot_rule acquiring = {.judge = judge_acquire,
                                      .amend = amend_acquire,
                                      .texts_of = {label_to_acquire},
                                      .on_late = on_late_grant,
                                      .makes_field = true,
                                      .is_withdrawn = true};

/* ---- Keeping it ---- */

/* Only where a majority of the others have confirmed the field, or where it has been forgotten.
 * Anywhere else it may have been released by force. */
static restore_way way_back(const ballot *self, unsigned index) {
  if (self->terms.lacking & bit_of(index)) return RESTORE_IF_FREE;
  return self->operation == OP_RESTORE && self->terms.restore.may_put_back ? RESTORE_IF_RECOVERING
                                                                           : RESTORE_NOWHERE;
}

/* A restore costs several renewals, and the links have made no room for that when they granted. So
 * in a crowd, a token waits for a later renewal. */
static store_operation choose_renewal(ballot *self, unsigned index) {
  quorum *owner = self->quorum;
  if (self->terms.restore.is_token_uneven && !self->shows_token &&
      (owner->showing_count < MOST_SHOWING_BALLOTS || is_observed(self))) {
    self->shows_token = true;
    owner->showing_count++;
  }
  bool does_more = self->shows_token || way_back(self, index) != RESTORE_NOWHERE;
  return does_more ? OP_RESTORE : self->operation;
}

static void amend_renewal(ballot *self, unsigned index, store_terms *terms) {
  if (self->votes[index].request.operation != OP_RESTORE) return;
  terms->restore.way = way_back(self, index);
  if (terms->lease_ms == 0) terms->lease_ms = terms->restore.left_ms;
}

/* That the field is missing proves nothing where it is yet to be put back. */
static server_set excused(const ballot *self) {
  server_set servers = self->terms.lacking;
  FOR_EACH_SERVER(i, self->operation == OP_RESTORE ? self->quorum->everyone : 0) {
    const gate *door = self->quorum->voters[i].gate;
    if (way_back(self, i) == RESTORE_IF_RECOVERING && door != NULL && gate_is_recovering(door))
      servers |= bit_of(i);
  }
  return servers;
}

/* What was in the way is mostly a rival's vote, which is soon given back. */
static verdict put_back_again(ballot *self) {
  server_set blocked = self->terms.lacking & self->with_code[STORE_TAKEN];
  bool puts_back = self->operation == OP_RENEW || self->operation == OP_RESTORE;
  if (blocked == 0 || self->is_abandoned || !puts_back) return VERDICT_OPEN;
  if (!self->has_lingered) return VERDICT_LINGERING;
  self->has_lingered = false;
  self->with_code[STORE_TAKEN] &= ~blocked;
  FOR_EACH_SERVER(i, self->quorum->is_closed ? 0 : blocked) ballot_send(self, i, OP_RESTORE);
  return VERDICT_OPEN;
}

static verdict judge_renewal(ballot *self, store_result *out) {
  const quorum *owner = self->quorum;
  server_set agreeing = confirming(self);
  out->is_token_uneven = self->operation == OP_RENEW && !self->shows_token;
  if (is_majority(owner, agreeing)) return confirm(self, agreeing);
  server_set missing =
      self->with_code[STORE_GONE] | self->with_code[STORE_TAKEN] | self->with_code[STORE_CONFLICT];
  server_set denying = missing != 0 ? missing & ~excused(self) : 0;
  if (is_veto(owner, denying)) {
    if (self->operation == OP_RESTORE && may_linger(self)) return VERDICT_LINGERING;
    out->is_unproven = self->with_code[STORE_SHUT] != 0;
    return report_missing(self, out);
  }
  if (is_majority(owner, agreeing | self->open)) return put_back_again(self);
  if (denying != 0 && is_veto(owner, denying | self->open)) return VERDICT_OPEN;
  FOR_EACH_SERVER(i, missing) {
    voter *server = &self->quorum->voters[i];
    snprintf(server->cause, sizeof server->cause, "%s does not have the lock", server->name);
  }
  return fall_short(self, agreeing, out);
}

static void on_late_renewal(ballot *self, unsigned index, const store_result *result) {
  note_late_confirmation(self, index, result->code == STORE_OK);
  bool may_be_back = way_back(self, index) != RESTORE_NOWHERE;
  if (may_be_back && may_outlast_release(self, index, result)) undo_if_unwanted(self, index);
}

static bytes_view *label_to_restore(store_terms *terms) { return &terms->restore.label; }

static bytes_view *partitions_to_report(store_terms *terms) { return &terms->restore.partitions; }

static const ballot_rule renewing = {.judge = judge_renewal,
                                     .choose = choose_renewal,
                                     .amend = amend_renewal,
                                     .texts_of = {label_to_restore, partitions_to_report},
                                     .on_late = on_late_renewal};

/* A renewal waits behind it, and stores the token anyway. */
static verdict judge_token(ballot *self, store_result *out) {
  verdict found = judge_renewal(self, out);
  if (found == VERDICT_FINAL || !is_majority(self->quorum, ballot_answered(self))) return found;
  return may_linger(self) ? VERDICT_LINGERING : fall_short(self, self->with_code[STORE_OK], out);
}

static const ballot_rule storing_token = {.judge = judge_token};

/* ---- Letting it go ---- */

/* A majority is then free of it, whether or not each of them had it. */
static verdict judge_release(ballot *self, store_result *out) {
  server_set answered = ballot_answered(self);
  if (!is_majority(self->quorum, answered)) {
    return is_majority(self->quorum, answered | self->open) ? VERDICT_OPEN
                                                            : fall_short(self, answered, out);
  }
  FOR_EACH_SERVER(i, self->with_code[STORE_OK]) {
    if (self->votes[i].result.release.woken_count >= out->release.woken_count)
      out->release = self->votes[i].result.release;
  }
  if (self->with_code[STORE_OK] != 0) return VERDICT_FINAL;
  out->is_unproven = answered != self->quorum->everyone;
  return may_linger(self) ? VERDICT_LINGERING : report_missing(self, out);
}

static const ballot_rule releasing = {.judge = judge_release, .is_owed = true};
static const ballot_rule yielding = {.judge = judge_release};

/* ---- Moving it, and changing its label ---- */

/* Nobody trusts a reservation as a holder trusts its lease, so any server's word will do. */
static verdict judge_detach(ballot *self, store_result *out) {
  if (!is_majority(self->quorum, self->with_code[STORE_OK])) return judge_renewal(self, out);
  take_first_result(self, STORE_OK, out);
  return confirm(self, self->with_code[STORE_OK]);
}

/* A server that has no reservation never counts for an adopter, even if the name is free there:
 * that may be where an earlier adopter has been and gone. */
static verdict judge_adoption(ballot *self, store_result *out) {
  const quorum *owner = self->quorum;
  server_set granting = confirming(self);
  server_set denying = self->with_code[STORE_GONE];
  verdict found = VERDICT_FINAL;
  if (is_majority(owner, granting)) {
    found = settle_token(self, granting, out);
  } else if (is_veto(owner, denying) && may_linger(self)) {
    found = VERDICT_LINGERING; /* one reservation would show that rivals may have split them */
  } else if (is_veto(owner, denying)) {
    take_first_result(self, STORE_GONE, out);
  } else if (is_majority(owner, granting | self->open) ||
             (denying != 0 && is_veto(owner, denying | self->open))) {
    found = VERDICT_OPEN;
  } else {
    FOR_EACH_SERVER(i, denying) voter_note_cause(&self->quorum->voters[i], "one lacks the ticket");
    fall_short(self, granting, out);
  }
  note_partial(self, out);
  return found;
}

static bytes_view *label_to_show(store_terms *terms) { return &terms->relabel.label; }

static const ballot_rule detaching = {.judge = judge_detach};
static const ballot_rule adopting = {.judge = judge_adoption,
                                     .amend = amend_acquire,
                                     .texts_of = {label_to_acquire},
                                     .on_late = on_late_grant,
                                     .is_withdrawn = true};
static const ballot_rule relabelling = {.judge = judge_renewal, .texts_of = {label_to_show}};

/* ---- Watching ---- */

/* Where the servers differ, too few may announce the change: one that has changed has spoken
 * already. A leader may also choose the token of such a server, and that is not announced. */
static verdict judge_watch_refusals(ballot *self, server_set changed, store_result *out) {
  bool is_refused = is_majority(self->quorum, self->with_code[STORE_BUSY]);
  if (is_refused && may_linger(self)) return VERDICT_LINGERING;
  verdict found = judge_refusals(self, changed, out);
  if (out->code == STORE_BUSY && (changed != 0 || !is_refused))
    out->refusal.left_ms = LOOK_AGAIN_MS;
  return found;
}

static verdict judge_watch(ballot *self, store_result *out) {
  server_set free_servers = self->with_code[STORE_OK];
  if (is_majority(self->quorum, free_servers)) return confirm(self, free_servers);
  return judge_watch_refusals(self, free_servers, out);
}

static verdict judge_holder_watch(ballot *self, store_result *out) {
  server_set changed = self->with_code[STORE_OK];
  server_set same = find_same_token(self, changed);
  if (same != 0) {
    out->grant.token = self->votes[__builtin_ctz(same)].result.grant.token;
    return confirm(self, same);
  }
  return judge_watch_refusals(self, changed, out);
}

static verdict judge_members_watch(ballot *self, store_result *out) {
  verdict found = VERDICT_OPEN;
  if (rolls_judge(self, out, &found)) return found;
  if (!is_majority(self->quorum, self->with_code[STORE_BUSY]))
    return judge_refusals(self, self->with_code[STORE_OK], out);
  merge_refusals(self, out);
  return VERDICT_FINAL;
}

/* Without the last lists, one that is behind brings back members that have left, and partitions
 * move for them. */
static const ballot_rule watching_members = {.judge = judge_members_watch,
                                             .least_lingering_us = 100 * US_PER_MS,
                                             .is_withdrawn = true,
                                             .keeps_texts = true};
static const ballot_rule watching = {.judge = judge_watch, .is_withdrawn = true};
static const ballot_rule watching_holder = {
    .judge = judge_holder_watch, .texts_of = {label_to_acquire}, .is_withdrawn = true};

/* ---- Which rule serves what ---- */

#define KINDS_OF_A_QUORUM "; a quorum has exclusive, leader, read and write locks"

const char *rule_refusal(const store_request *request) {
  if (request->kind == LEASEDOG_KIND_FAIR)
    return "a fair lock needs one queue, and each server would have its own" KINDS_OF_A_QUORUM;
  if (request->kind == LEASEDOG_KIND_FENCED) {
    return "a fenced lock takes its tokens from Redisson's counter on one server" KINDS_OF_A_QUORUM
           ", which all have tokens";
  }
  if (request->kind == LEASEDOG_KIND_PERMIT || request->operation == OP_RECOUNT)
    return "majorities could let more holders into a semaphore than it has "
           "permits" KINDS_OF_A_QUORUM;
  if (request->kind == KIND_WATCH_LATCH || request->operation == OP_LATCH)
    return "a latch needs one count, and each server would have its own" KINDS_OF_A_QUORUM;
  if (request->operation == OP_EVAL)
    return "a script would run on each server of a quorum apart, and not in one atomic step";
  return request->kind == KIND_QUESTION || rule_for(request) != NULL ? NULL
                                                                     : "a quorum cannot do that";
}

const ballot_rule *rule_for(const store_request *request) {
  static const ballot_rule *const of_locks[OP_COUNT] = {
      [OP_ACQUIRE] = &acquiring,         [OP_RENEW] = &renewing,   [OP_RELEASE] = &releasing,
      [OP_STORE_TOKEN] = &storing_token, [OP_RESTORE] = &renewing, [OP_DETACH] = &detaching};
  switch (request->kind) {
  case LEASEDOG_KIND_EXCLUSIVE:
  case LEASEDOG_KIND_LEADER:
  case LEASEDOG_KIND_READ:
  case LEASEDOG_KIND_WRITE:
  case LEASEDOG_KIND_MEMBER:
    return of_locks[request->operation];
  case KIND_ADOPTION:
    return request->operation == OP_ACQUIRE ? &adopting : &releasing;
  case KIND_QUESTION:
    return request->operation == OP_RELABEL ? &relabelling : NULL;
  case KIND_YIELD:
    return &yielding;
  case KIND_WATCH_RELEASE:
    return &watching;
  case KIND_WATCH_MEMBERS:
    return &watching_members;
  case KIND_WATCH_HOLDER:
    return &watching_holder;
  default:
    return NULL;
  }
}
