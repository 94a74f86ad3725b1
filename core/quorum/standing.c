/* Each check of a server's gate also keeps its record of the quorum: see lib/voter.lua.
 *
 * A server that has forgotten begins a new *run*, without a vote. Engines tell the other servers of
 * that run, and each of those changes its *stamp*. An engine that sees a new stamp drops the votes
 * that it has collected, has a majority confirm each of its locks, and then says so. Once every
 * engine on a server's record has done that, or its leases have passed, that server *clears* the
 * run. With N - m + 1 such servers, one belongs to any majority that the old run was part of. */
#include <stdio.h>

#include "base/error.h"
#include "base/reserve.h"
#include "quorum/parts.h"

/* A record keeps an engine a second longer than this, beyond its trust. */
#define ENROLMENT_US (10 * US_PER_S)
#define ASK_AGAIN_US (200 * US_PER_MS)
/* A new quorum waits this long for a server that has not answered, since it may be unfit. */
#define FOUNDING_PATIENCE_US US_PER_S
/* A holder tries this long to reach a server that may have restarted, before it reports. */
#define PUTTING_BACK_PATIENCE_US US_PER_S
#define BRIEF_WAIT_US (2 * US_PER_S)
#define LEAST_FAREWELL_US (20 * US_PER_MS)
enum { LEAST_SHUT_MS = 250 };

typedef struct voter_check {
  store_request request;
  voter *voter;
  store_request *asker; /* NULL if it has been answered already */
  era_terms era;
  voter_terms terms;
  int64_t made_us;
  list_node farewell;
} voter_check;

static bool is_awake(const voter *server) {
  return server->gate != NULL && server->gate->site.primary != NULL &&
         server->gate->state != GATE_OFF;
}

static server_set others_than(const voter *server) {
  return server->quorum->everyone & ~bit_of(server->index);
}

/* ---- Being on a server's record ---- */

void standing_enrol(quorum *self, server_set servers, uint32_t lease_ms) {
  if (lease_ms > self->longest_undecided_ms) self->longest_undecided_ms = lease_ms;
  gates_expect_lease(self->locks, lease_ms);
  FOR_EACH_SERVER(i, servers) {
    voter *server = &self->voters[i];
    bool is_stale = self->locks->now_us - server->asked.since_us > ENROLMENT_US / 2;
    if ((is_stale || lease_ms > server->asked.trust_ms) && is_awake(server) &&
        !self->locks->is_closing)
      gate_check_now(server->gate);
  }
}

bool standing_covers(const voter *server, uint32_t lease_ms, int64_t sent_us) {
  if (server->misfit[0] != '\0') return false;
  if (lease_ms <= server->enrolled.trust_ms && sent_us <= server->enrolled.since_us + ENROLMENT_US)
    return true;
  /* A closing engine trusts no lease, and a user that may not keep an era goes without one. */
  return lease_ms == 0 || server->quorum->locks->is_closing ||
         (server->gate != NULL && server->gate->state == GATE_OFF);
}

static void ask_to_enrol(voter *server, const voter_check *check) {
  uint32_t trust_ms = check->era.trust_ms;
  if (trust_ms < server->asked.trust_ms) server->lowered_number = check->terms.number;
  if (trust_ms < server->enrolled.trust_ms) server->enrolled.trust_ms = trust_ms;
  server->asked = (enrolment){trust_ms, check->made_us};
}

void standing_forget(voter *server) {
  server->run = 0;
  server->missing_count = 0;
  memset(server->of, 0, sizeof server->of);
}

/* ---- Getting a vote back ---- */

static uint64_t run_without_vote(const voter *server) {
  return server->has_vote || !is_awake(server) ? 0 : server->run;
}

static admission find_admission(const voter *server) {
  const quorum *self = server->quorum;
  server_set voting = 0;
  server_set forgetful = 0;
  bool is_founder = false;
  bool has_heard_all = true;
  if (run_without_vote(server) == 0 || self->misfits != 0) return ADMISSION_NONE;
  FOR_EACH_SERVER(i, others_than(server)) {
    const voter *other = &self->voters[i];
    if (other->of[server->index].cleared_run == server->run) {
      *(other->has_vote ? &voting : &forgetful) |= bit_of(i);
      is_founder |= other->founders & bit_of(server->index);
    } else if (is_awake(other)) {
      has_heard_all = false;
    } else if (!(self->down & bit_of(i))) {
      has_heard_all &= self->locks->now_us - server->run_seen_us >= FOUNDING_PATIENCE_US;
    }
  }
  if (is_veto(self, voting)) return ADMISSION_CLEARED;
  bool do_too_few_remember = is_founder || is_veto(self, forgetful | bit_of(server->index));
  return do_too_few_remember && has_heard_all &&
                 is_majority(self, voting | forgetful | bit_of(server->index))
             ? ADMISSION_FOUNDING
             : ADMISSION_NONE;
}

/* A holder can see a stamp before it has reached the new run. Its report would then let that run
 * vote without its locks, and one more failure would cost them. */
static bool may_settle(const voter *server) {
  const locks *all = server->quorum->locks;
  if (all->gates.forgotten_count > 0) return false;
  if (all->stats.held_count == 0 || all->now_us - server->stamp_seen_us >= PUTTING_BACK_PATIENCE_US)
    return true;
  FOR_EACH_SERVER(i, others_than(server)) {
    if (server->quorum->voters[i].checked_us < server->stamp_seen_us) return false;
  }
  return true;
}

static void write_terms(voter *server, voter_terms *terms) {
  const quorum *self = server->quorum;
  if (may_settle(server)) server->settled_stamp = server->stamp;
  *terms = (voter_terms){.servers = view_of_string(self->names),
                         .server_count = self->count,
                         .number = ++server->check_count,
                         .settled_stamp = server->settled_stamp,
                         .admission = find_admission(server),
                         .own_run = server->run};
  FOR_EACH_SERVER(i, others_than(server)) {
    const voter *other = &self->voters[i];
    server->of[i].asked_run = terms->runs[i] = self->misfits == 0 ? run_without_vote(other) : 0;
    terms->token_floor = max_i64(terms->token_floor, other->token_counter);
  }
}

/* A vote that was asked for before now may be from a run that the server knows to be over. */
static void note_stamp(voter *server, const voter_report *report) {
  quorum *self = server->quorum;
  int64_t age_us = self->locks->now_us - self->first_check_us;
  bool predates_engine = server->stamp == 0 && report->stamp_age_ms / 2 > age_us / US_PER_MS;
  bool is_news = report->stamp != server->stamp;
  server->stamp = report->stamp;
  if (!is_news || predates_engine) return;
  server->stamp_seen_us = self->locks->now_us;
  gate_confirm_all(server->gate);
}

static void hurry_reports(const voter *server) {
  quorum *self = server->quorum;
  FOR_EACH_SERVER(i, others_than(server)) {
    const voter *other = &self->voters[i];
    bool is_awaited = self->locks->stats.held_count > 0 && server->stamp != server->settled_stamp &&
                      other->asked.since_us < server->stamp_seen_us;
    bool is_ready = other->stamp != other->settled_stamp && may_settle(other);
    if (is_awake(other) && (is_awaited || is_ready)) gate_hurry(other->gate);
  }
}

static void note_testimony(voter *server, const voter_terms *asked, const voter_report *report) {
  quorum *self = server->quorum;
  admission before[QUORUM_MOST_SERVERS] = {0};
  FOR_EACH_SERVER(i, others_than(server)) before[i] = find_admission(&self->voters[i]);
  if (report->run != server->run) server->run_seen_us = self->locks->now_us;
  server->run = report->run;
  server->has_vote = report->has_vote;
  server->founders = report->founders;
  server->token_counter = max_i64(server->token_counter, report->token_counter);
  server->missing_count = report->missing_count;
  server->waits_until_us = after_ms(self->locks->now_us, report->waits_ms);
  printable(server->missing, sizeof server->missing, report->missing.bytes, report->missing.len);
  FOR_EACH_SERVER(i, others_than(server)) {
    server->of[i].cleared_run = report->missing_count == 0 ? asked->runs[i] : 0;
    if (find_admission(&self->voters[i]) != before[i]) gate_hurry(self->voters[i].gate);
  }
}

/* Has the others asked about its run, and makes its gate say what it waits for. */
static void seek_vote(voter *server, const voter_terms *asked, era_report *report) {
  quorum *self = server->quorum;
  int64_t now_us = self->locks->now_us;
  report->opens_in_ms = max_i64(report->opens_in_ms, LEAST_SHUT_MS);
  report->is_brief &= now_us - server->run_seen_us < BRIEF_WAIT_US;
  if (find_admission(server) != asked->admission) gate_hurry(server->gate);
  server_set silent = 0;
  FOR_EACH_SERVER(i, others_than(server)) {
    voter *other = &self->voters[i];
    if (!is_awake(other)) silent |= bit_of(i);
    if (!is_awake(other) || other->of[server->index].cleared_run == server->run) continue;
    bool is_unasked = self->misfits == 0 && other->of[server->index].asked_run != server->run;
    if (is_unasked || now_us - other->asked.since_us >= ASK_AGAIN_US) gate_hurry(other->gate);
    if (other->missing_count == 0) continue;
    report->opens_in_ms =
        max_i64(report->opens_in_ms, (other->waits_until_us - now_us) / US_PER_MS);
    report->missing_count = other->missing_count;
    report->missing = view_of_string(other->missing);
  }
  if (is_majority(self, silent | bit_of(server->index)) && find_admission(server) == ADMISSION_NONE)
    report->unheard_server = self->voters[__builtin_ctz(silent)].name;
}

static void note_other_servers(voter *server, bytes_view others) {
  char reason[VOTER_CAUSE_BYTES];
  char names[VOTER_CAUSE_BYTES / 2];
  snprintf(
      reason, sizeof reason,
      "the engines disagree about the quorum: Redis at %.100s belongs to %s; give all the same "
      "servers, spelled the same way",
      server->name, printable(names, sizeof names, others.bytes, others.len));
  voter_set_misfit(server, reason);
  server->is_stranger = true;
}

static void note_report(const voter_check *check, era_report *report) {
  voter *server = check->voter;
  if (report->voter.other_servers.len > 0) {
    note_other_servers(server, report->voter.other_servers);
    report->misfit = server->misfit;
    report->opens_in_ms = max_i64(report->opens_in_ms, LEAST_SHUT_MS);
    return standing_forget(server);
  }
  if (server->is_stranger) voter_set_misfit(server, "");
  /* An answer that has been overtaken says nothing about the present. */
  if (check->terms.number > server->answered_number) {
    server->answered_number = check->terms.number;
    if (check->terms.number >= server->lowered_number)
      server->enrolled = (enrolment){check->era.trust_ms, check->made_us};
    server->checked_us = check->made_us;
    note_stamp(server, &report->voter);
    hurry_reports(server);
    note_testimony(server, &check->terms, &report->voter);
  }
  if (!report->voter.has_vote) seek_vote(server, &check->terms, report);
}

/* ---- The checks ---- */

static void answer(voter_check *check, const store_result *result) {
  store_request *asker = check->asker;
  check->asker = NULL;
  if (asker != NULL) asker->done(asker, result);
}

static bool awaits_only_minority(const quorum *self) {
  server_set awaited = 0;
  LIST_FOR_EACH(entry, &self->farewells) {
    awaited |= bit_of(CONTAINER_OF(entry, voter_check, farewell)->voter->index);
  }
  return !is_veto(self, awaited);
}

/* A closing engine takes its leave of every server, but waits little for a minority, and that
 * cannot put off the end. */
static void plan_farewell(quorum *self) {
  const locks *all = self->locks;
  if (!awaits_only_minority(self)) self->farewell_us = NEVER_US;
  if (!awaits_only_minority(self) || self->farewell_us != NEVER_US) return;
  self->farewell_us = all->now_us + LEAST_FAREWELL_US + 2 * all->round_trip_us;
}

void standing_run_due(quorum *self) {
  if (self->farewell_us > self->locks->now_us) return;
  self->farewell_us = NEVER_US;
  for (list_node *first; (first = list_shift(&self->farewells)) != NULL;) {
    answer(CONTAINER_OF(first, voter_check, farewell),
           &(store_result){.code = STORE_UNAVAILABLE, .text = ""});
  }
}

static void warn_of_no_era(const voter *server, const store_result *failure) {
  const lock_host *host = &server->quorum->locks->host;
  char message[GATE_TEXT_BYTES];
  snprintf(message, sizeof message,
           "locks are not protected against a restart of %.100s, for want of rights: %.300s",
           server->name, failure->text);
  host->on_notice(host->self, LEASEDOG_NOTICE_WARNING, message);
}

static void on_checked(store_request *request, const store_result *result) {
  voter_check *check = CONTAINER_OF(request, voter_check, request);
  voter *server = check->voter;
  quorum *self = server->quorum;
  if (check->asker == NULL) return reserve_free(check);
  read_clock(self->locks);
  store_result shown = *result;
  era_report report;
  if (result->code == STORE_OK) {
    report = *result->era;
    shown.era = &report;
    note_report(check, &report);
  } else if (check->terms.number == server->check_count) {
    server->asked.since_us = server->enrolled.since_us;
    if (result->code == STORE_DENIED && is_awake(server)) warn_of_no_era(server, result);
  }
  if (check->era.is_last) list_remove(&self->farewells, &check->farewell);
  answer(check, &shown);
  if (check->era.is_last) plan_farewell(self);
  reserve_free(check);
}

static void describe(const store_request *request, store_terms *terms) {
  *terms = (store_terms){.check = CONTAINER_OF(request, voter_check, request)->era};
}

bool standing_check(quorum *self, store_request *asker) {
  voter_check *check = reserve_allocate(RESERVE_LINK, sizeof *check);
  if (check == NULL) return false;
  if (self->first_check_us == 0) self->first_check_us = self->locks->now_us;
  if (!self->locks->is_closing) gates_expect_lease(self->locks, self->longest_undecided_ms);
  store_terms terms;
  asker->describe(asker, &terms);
  voter *server = &self->voters[CONTAINER_OF(terms.check.site, gate, site)->server];
  *check = (voter_check){*asker, server, asker, terms.check, .made_us = self->locks->now_us};
  check->request.describe = describe;
  check->request.done = on_checked;
  check->era.voter = &check->terms;
  write_terms(server, &check->terms);
  ask_to_enrol(server, check);
  if (check->era.is_last) list_append(&self->farewells, &check->farewell);
  if (check->era.is_last) plan_farewell(self);
  voter_submit(server, &check->request);
  return true;
}
