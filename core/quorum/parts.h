/* How the files of a quorum reach one another. Private to quorum/. */
#pragma once

#include "lock/lifecycle.h"
#include "quorum/quorum.h"

enum { VOTER_CAUSE_BYTES = 384, IDENTITY_BYTES = 48 };

/* For how long, and since when, a server's record vouches for this engine's leases. */
typedef struct enrolment {
  uint32_t trust_ms;
  int64_t since_us;
} enrolment;

/* What a server has said of another's new run. */
typedef struct testimony {
  uint64_t asked_run;
  uint64_t cleared_run; /* nobody relies on the runs before this one; or 0 */
} testimony;

/* One server. */
typedef struct voter {
  quorum *quorum;
  store store;
  const char *name;
  unsigned index;
  gate *gate;
  char identity[IDENTITY_BYTES];
  store_code failure; /* of the latest attempt to connect */
  char cause[VOTER_CAUSE_BYTES];
  char misfit[VOTER_CAUSE_BYTES]; /* why it may not be part of this quorum; or "" */
  bool is_stranger;               /* that reason is that it belongs to another */

  /* Its votes on ballots that were decided without them. */
  size_t late_count;
  list owed; /* releases that it has yet to be sent */
  int64_t pay_us;
  uint64_t missed_number; /* of the latest release that did not find its field, or was left out */

  /* From its checks. */
  uint64_t check_count, answered_number, lowered_number;
  enrolment asked, enrolled;
  uint64_t run; /* 0 if unknown */
  int64_t run_seen_us, token_counter;
  bool has_vote;
  uint64_t stamp, settled_stamp;
  int64_t stamp_seen_us;
  int64_t checked_us; /* when the latest check that it has answered was made */
  server_set founders;
  testimony of[QUORUM_MOST_SERVERS];
  int64_t missing_count, waits_until_us; /* for engines that may rely on a superseded run */
  char missing[GATE_MISSING_BYTES];
} voter;

struct quorum {
  locks *locks;
  unsigned count, majority;
  server_set everyone, up, down, misfits; /* one that has yet to be tried is neither up nor down */
  server_set laggards; /* a ballot has lingered for them in vain, and they have been late since */
  server_set swamped;  /* so many of their votes are late that holders do not add repairs */
  bool is_stirred, is_closed;
  uint64_t ballot_count;
  size_t undecided_count;
  size_t showing_count;          /* of those, the renewals that have the servers show a token */
  uint32_t longest_undecided_ms; /* of the leases that have been asked for since that was 0 */
  int64_t first_check_us;
  /* A link counts the locks that it is asking for, and the engine those that it holds. Between the
   * two are those whose token is being settled. `upkeep` is theirs and the engine's. */
  int64_t settling_upkeep, upkeep;

  /* Each link takes locks at its own pace. One that ran far ahead of the majority would collect
   * votes that grow old, and that have to be given back if the others never follow. */
  list unsent; /* attempts that a majority has yet to be sent */
  size_t unsent_count, most_unsent_count;
  list paced; /* requests for locks that wait for those */

  list refused;   /* requests that the next flush fails */
  list starved;   /* renewals and releases that wait for memory */
  list impatient; /* ballots that are decided at their due_us, whoever has answered by then */
  list farewells; /* the last checks of a closing engine */
  int64_t impatient_us, farewell_us;
  table strays; /* attempts that were given up with votes out, and those that repeat them */

  char names[QUORUM_MOST_SERVERS * 272];
  char text[FAILURE_TEXT_BYTES];
  buffer merged; /* the latest roll */
  voter voters[];
};

static inline server_set bit_of(unsigned index) { return (server_set)(1U << index); }
static inline unsigned count_of(unsigned servers) { return (unsigned)__builtin_popcount(servers); }

static inline bool is_majority(const quorum *self, unsigned servers) {
  return count_of(servers) >= self->majority;
}

/* Whether the others are too few to be a majority. */
static inline bool is_veto(const quorum *self, unsigned servers) {
  return count_of(servers) > self->count - self->majority;
}

#define FOR_EACH_SERVER(index, servers)                                                            \
  for (unsigned rest_##index = (servers), (index);                                                 \
       rest_##index != 0 && ((index) = (unsigned)__builtin_ctz(rest_##index), true);               \
       rest_##index &= rest_##index - 1)

/* ---- quorum.c ---- */

void voter_submit(voter *server, store_request *request);

/* Call it when its late_count has changed. */
void voter_note_load(voter *server);
void voter_note_cause(voter *server, const char *cause);

/* Nothing is granted while any server has such a reason. "" takes it back. */
void voter_set_misfit(voter *server, const char *reason);

/* A failure that names these servers, each with its latest cause. */
store_result quorum_blame(quorum *self, store_code code, server_set blamed);

/* ---- ballot.c ---- */

typedef struct ballot ballot;

typedef struct vote {
  store_request request;
  ballot *ballot;
  store_result result; /* without its text */
  int64_t sent_us;     /* of the request that gave the result */
  uint64_t reach;      /* of a grant: the server's counter is known to stand at least here */
  buffer text;         /* of an OK, if the rule keeps that */
} vote;

typedef enum verdict {
  VERDICT_OPEN,
  VERDICT_LINGERING, /* more answers could change it, but are not worth much of a wait */
  VERDICT_FINAL,
} verdict;

enum { BALLOT_MOST_TEXTS = 2 };

/* All that differs between operations. */
typedef struct ballot_rule {
  /* After each answer. It is FINAL, with `out`, if no vote is open, and does not linger once
   * `has_lingered`. */
  verdict (*judge)(ballot *self, store_result *out);
  /* The rest may be NULL. The operation that each server is sent, if not the request's own. */
  store_operation (*choose)(ballot *self, unsigned server);
  /* The terms for one server, where they are not the request's own. */
  void (*amend)(ballot *self, unsigned server, store_terms *terms);
  /* The texts among its terms, which are copied, since a vote may outlive the request. */
  bytes_view *(*texts_of[BALLOT_MOST_TEXTS])(store_terms *terms);
  /* An answer that came after the verdict. */
  void (*on_late)(ballot *self, unsigned server, const store_result *result);
  int64_t least_lingering_us; /* if the last answers are worth more of a wait than is usual */
  bool makes_field;
  bool is_withdrawn; /* from the servers that it has not been sent to by its verdict */
  bool is_owed;      /* to a server that cannot be reached, until it can */
  bool keeps_texts;  /* of the answers */
} ballot_rule;

/* One request, put to every server. */
struct ballot {
  quorum *quorum;
  const ballot_rule *rule;
  store_request *asker; /* NULL once it has its verdict */
  store_terms terms;
  bytes_view key;
  uint64_t number;
  list_node link; /* among the impatient */
  list_node unsent;
  table_node stray;
  int64_t began_us, due_us, lingering_since_us, patience_us;
  uint8_t operation, kind;
  server_set open, sent;
  server_set with_code[STORE_SHUT + 1]; /* a server that was passed over is UNAVAILABLE */
  server_set uncertain;                 /* it has failed there, but may have run */
  bool has_lingered;
  bool shows_token;
  bool is_among_strays, is_superseded;
  bool is_abandoned, is_cut_short; /* by its asker; and a raise was withdrawn then */
  bool is_confirmed, is_partial;   /* its verdict */

  char *holder; /* the text of the latest refusal; or NULL */
  size_t holder_len;

  /* Of a grant. */
  uint64_t token, reach;
  int64_t upkeep; /* its part of settling_upkeep */
  server_set raising;
  server_set outbid; /* the raise that is on its way there is to a token that has been given up */
  bool is_token_fixed;
  vote votes[];
};

/* False if memory ran out. */
bool ballot_begin(quorum *owner, store_request *asker, const ballot_rule *rule);
bool ballot_withdraw(ballot *self);

/* It fails at the next flush, whatever it could yet have come to. */
void ballot_supersede(ballot *self);

/* Sends a further request to a server that has answered. */
void ballot_send(ballot *self, unsigned index, store_operation operation);

/* Releases the ballot's field on one server. */
void ballot_undo(const ballot *made, unsigned index);

void ballots_run_due(quorum *self);
int64_t ballots_next_due_us(const quorum *self);

static inline server_set ballot_answered(const ballot *self) {
  server_set answered = 0;
  for (store_code code = STORE_OK; code <= STORE_CONFLICT; code++)
    answered |= self->with_code[code];
  return answered;
}

/* ---- rules.c ---- */

/* NULL if majorities cannot do that. */
const ballot_rule *rule_for(const store_request *request);

/* Why not. */
const char *rule_refusal(const store_request *request);

/* ---- strays.c ---- */

/* Call it once the asker no longer counts on the ballot. */
void strays_add(ballot *self);
void strays_remove(ballot *self);

/* Ends the earlier attempts with this ballot's field, so that none is granted while it is out. */
void strays_supersede(ballot *self);

/* Its vote there has failed, but may have run, or may yet. */
void strays_note_failure(const ballot *self, unsigned index);

/* Whether an earlier attempt with this ballot's field may yet run on that server. */
bool strays_may_land(const ballot *self, unsigned index);

/* ---- rolls.c ---- */

/* Judges a watch of the members. False if too few have a new list for that, and then it is judged
 * as any other watch that they refuse. */
bool rolls_judge(ballot *self, store_result *out, verdict *found);

/* ---- standing.c ---- */

/* Takes a gate's OP_CHECK_ERA. False if memory ran out. */
bool standing_check(quorum *self, store_request *asker);

/* Has every server that is about to be asked for this lease learn of it first. */
void standing_enrol(quorum *self, server_set servers, uint32_t lease_ms);

/* Whether the server may be counted on for a lease that was sent then. */
bool standing_covers(const voter *server, uint32_t lease_ms, int64_t sent_us);

/* It may be another server when it is next reached. */
void standing_forget(voter *server);
void standing_run_due(quorum *self);
