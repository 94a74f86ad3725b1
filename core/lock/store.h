/* What lock/ needs from the place where locks are kept. redis/ provides it over sockets, and the
 * simulations over a fake network. A store batches, routes and reconnects, but never resends what
 * may have run: every retry is lock/'s decision. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/list.h"
#include "base/view.h"
#include "leasedog.h"

/* The kinds that follow the public ones. They take nothing. */
enum {
  KIND_WATCH_RELEASE = LEASEDOG_KIND_COUNT,
  KIND_WATCH_HOLDER,
  KIND_WATCH_LATCH,
  KIND_WATCH_MEMBERS, /* of a follower: see following.h */
  KIND_QUESTION,      /* of a query: see query.h */
  /* No hold has this kind, but the requests of one that is adopting a lock do. Its acquire takes
   * over the reservation: OK (grant), GONE (reservation). Its release puts that back. */
  KIND_ADOPTION,
  /* Nor this. Its release passes the lock to an asker, if any: OK (release; it woke 1 if so). */
  KIND_YIELD,
  KIND_COUNT,
};

/* What a kind stores at the lock's key. Kinds of one form exclude each other. */
typedef enum key_form {
  FORM_NONE,
  FORM_HASH,
  FORM_READ_WRITE,
  FORM_PERMITS,
  FORM_MEMBERS
} key_form;

/* Each is safe to run twice, or late. After the colon stand its answers, with the member of
 * store_result that each fills. Any may also be CONFLICT, or one of the store's own codes. */
typedef enum store_operation {
  /* On one hold. */
  OP_ACQUIRE,     /* takes the lock, or ends a watch: OK (grant), BUSY (refusal, text) */
  OP_RENEW,       /* never shortens a lease, and only checks if that is 0: OK, GONE, TAKEN */
  OP_RELEASE,     /* also gives up a place among the waiters: OK (release), GONE, TAKEN */
  OP_STORE_TOKEN, /* shows a hand-over's token, unless a higher one is there: OK, GONE, TAKEN */
  OP_RESTORE,     /* finds the field, or puts it back if the gate is shut: OK, GONE, TAKEN */
  OP_DETACH,      /* swaps the field for a reservation: OK (reservation), GONE, TAKEN */
  OP_RAISE_TOKEN, /* as OP_STORE_TOKEN, and later tokens go on above `reach` */
  /* On one name. */
  OP_LATCH,   /* OK, BUSY if it is counting, GONE, or TAKEN if the request is void (latch) */
  OP_INSPECT, /* OK (page, text); BUSY if it has to be asked again */
  OP_FORCE,   /* removes one holder: OK (forced), GONE; BUSY if it may be a new hold by now */
  OP_RECOUNT, /* changes a whole semaphore: OK (recount), GONE; BUSY if it is in use */
  OP_PROBE,   /* sends a wake-up, and looks at the clock and our rights: OK (probe, text) */
  /* Adds records, or shows a page of them: OK (last_id, text); BUSY if the server is full. */
  OP_HISTORY,
  OP_JOBS,    /* see job_action: OK (period, text) */
  OP_RELABEL, /* unless a later version is there: OK, GONE, TAKEN */
  /* The only one that must not run twice. OK (script, text); GONE or TAKEN (script), with nothing
   * run; CONFLICT, with the script's error as text. The text has each value as a mark, a number and
   * a newline: "_0" for nil, ":" and an integer, "*" and how many elements follow, or "$", "+" or
   * "-" and a length, which that many bytes and another newline follow. */
  OP_EVAL,
  /* On one primary. */
  OP_TELL_FORCED,   /* repeats the notice of a forced release: OK */
  OP_SCAN,          /* OK (scan) */
  OP_PING,          /* OK */
  OP_DESCRIBE,      /* OK, with "name:value" lines as text */
  OP_READ_SETTINGS, /* OK (settings) */
  OP_LOCATE,        /* OK if this primary serves the key; else GONE */
  /* OK (era); GONE if it has to be asked again, thoroughly; TAKEN if its keys hold other data;
   * INVALID while they move between servers. Its key is the era's. */
  OP_CHECK_ERA,
  OP_COUNT,
} store_operation;

/* The first two make the permits add up to a total, and only a resize creates the semaphore. */
typedef enum recount_action { RECOUNT_REPAIR, RECOUNT_RESIZE, RECOUNT_DELETE } recount_action;

/* Tells which keys an event concerns. */
typedef struct key_filter {
  bool (*matches)(void *self, const char *key, size_t key_len); /* NULL: all of them */
  void *self;
} key_filter;

static inline bool key_filter_passes(const key_filter *filter, bytes_view key) {
  return filter->matches == NULL || filter->matches(filter->self, key.bytes, key.len);
}

enum { GRACE_AUTO = -1 };

/* Where a gate stands, and on what terms. See gate.h. */
typedef struct gate_site {
  void *primary; /* the store's own handle */
  key_filter keys;
  const char *address;
  int64_t grace_ms; /* or GRACE_AUTO; 0 keeps no era, and only looks for evictions */
  bool accepts_eviction;
  const char *obstacle; /* why there can be no era here; or NULL */
} gate_site;

enum { QUORUM_LEAST_SERVERS = 3, QUORUM_MOST_SERVERS = 7 };

/* A bit for each server of a quorum. */
typedef uint8_t server_set;

/* Why a server of a quorum may have a vote again. See quorum/standing.c for all of these. */
typedef enum admission {
  ADMISSION_NONE,
  ADMISSION_CLEARED,  /* by enough others that remember */
  ADMISSION_FOUNDING, /* too few remember, so its own gate decides */
} admission;

/* What a check adds for a server of a quorum. */
typedef struct voter_terms {
  bytes_view servers; /* the names of them all */
  size_t server_count;
  uint64_t number;        /* rises from check to check */
  uint64_t settled_stamp; /* a majority has confirmed each lock since the engine saw this one */
  admission admission;
  uint64_t own_run;
  int64_t token_floor;
  uint64_t runs[QUORUM_MOST_SERVERS]; /* of the others that have no vote; else 0 */
} voter_terms;

typedef struct voter_report {
  bytes_view other_servers; /* if it belongs to another quorum, which is then all that it says */
  uint64_t run, stamp;
  bool has_vote;
  int64_t stamp_age_ms, token_counter;
  server_set founders; /* of the runs that it was asked about, those that began with its own */
  int64_t missing_count, waits_ms; /* for engines that have yet to settle its stamp */
  bytes_view missing;
} voter_report;

/* What an engine tells a primary at each check. */
typedef struct era_terms {
  const gate_site *site;
  bool is_thorough; /* the server may be another one by now */
  bool is_last;     /* the engine is closing, and will not ask again */
  bool is_holding, is_restoring;
  uint32_t trust_ms; /* how long it may trust a lock without Redis; 0 leaves the roster */
  int64_t java_left_ms;
  uint64_t era_id, joined_version, memory_version; /* from the latest report */
  uint64_t era_to_open;
  bytes_view memory;
  const voter_terms *voter; /* NULL unless it is a server of a quorum */
} era_terms;

typedef struct era_report {
  uint64_t era_id;
  uint64_t joined_version; /* of the roster, when this engine was entered; 0 if it is not there */
  uint64_t memory_version;
  bytes_view memory;   /* of the roster, to bring back after a forgetting; empty if unchanged */
  int64_t opens_in_ms; /* at the latest; 0 if the gate is open */
  bool is_brief;       /* it is about to open, and no holder is known */
  int64_t fleet_size;  /* how many engines hold locks; 1 stands for any small number */
  int64_t missing_count;
  bytes_view missing;   /* who they are, as text */
  int64_t java_left_ms; /* for how long nothing is restored, since an engine has met Java */
  bool may_evict, keeps_evicting;
  int64_t evicted_count;
  int64_t quiet_in_ms; /* until every holder has had time to hear of the latest eviction */
  voter_report voter;
  const char *misfit;         /* why it has no part in this engine's quorum; or NULL */
  const char *unheard_server; /* of its quorum, whose word it needs before it can vote; or NULL */
} era_report;

/* What names a reservation, besides its key. */
typedef struct ticket {
  uint64_t token;     /* of the hold that was detached */
  int64_t expires_ms; /* on Redis's clock */
  uint32_t lease_ms;
  uint32_t origin;  /* see store.origin */
  uint16_t attempt; /* of the detach that made it */
  uint8_t kind;
} ticket;

static inline bool kind_has_tickets(unsigned kind) {
  return kind == LEASEDOG_KIND_EXCLUSIVE || kind == LEASEDOG_KIND_LEADER;
}

/* A hold, as a script checks it. */
typedef struct store_hold {
  bytes_view key;
  uint64_t serial, token;
} store_hold;

/* How a request stands to its name's line. See line.c. */
typedef enum line_use {
  LINE_IGNORED,
  LINE_RESPECTED, /* if there is a line, an acquire is BUSY with LEFT_HAS_LINE */
  LINE_ENTERED,
  LINE_DENIED, /* set by the store, which then ignores the line */
} line_use;

enum { LEFT_HAS_LINE = -2 };

typedef enum line_wish {
  WISH_LEAVE, /* a release: this engine wants the name no more */
  WISH_STAY,  /* it keeps its place or takes one; at a release, only if others wait */
  WISH_POLL,  /* an acquire: it cannot hear its turn, so it is on record but takes no turns */
  WISH_TRY,   /* an acquire that leaves no trace */
} line_wish;

typedef struct line_terms {
  line_wish wish;
  uint32_t claim_ms; /* how long the name is kept for this engine when its turn comes */
  uint32_t gap_ms;   /* how long a release may leave the name to those who stand in no line */
  uint32_t ask_id; /* unless 0, an acquire asks the holder, and a release ends an ask or a yield */
  bool is_proven;  /* a line has served this engine before, so it has the rights */
  int64_t waited_us;
} line_terms;

/* All zeroes if the request ignored the line. */
typedef struct line_report {
  uint16_t rival_count; /* of other engines in the line; after a grant, see in_line/wait.lua */
  bool has_place;       /* which a release has to give up */
  bool must_hear_all;   /* the next release may be announced only as TOPIC_RELEASES */
  bool is_lacking;      /* the line could not be used */
  bool is_wanted;       /* a renewal has found a line */
  uint32_t ask_id;      /* a renewal that is LINE_ENTERED has found an ask; `text` is its label */
} line_report;

/* A waiter's request that the hold with this key and serial yield. */
typedef struct ask_notice {
  bytes_view key, label;
  uint64_t serial;
  uint32_t id;
} ask_notice;

/* Where one server of a quorum may put a field back. It never turns another holder out. */
typedef enum restore_way {
  RESTORE_AS_ASKED, /* it is no server of a quorum */
  RESTORE_NOWHERE = 2,
  RESTORE_IF_RECOVERING,
  RESTORE_IF_FREE,
} restore_way;

/* On a quorum a renewal has these too, since some servers may be sent a restore in its place. */
typedef struct restore_terms {
  bytes_view label;
  uint64_t token;
  uint32_t permits;
  bool may_put_back;
  bool is_token_uneven;
  uint8_t way;            /* a restore_way */
  uint32_t left_ms;       /* the lease that reaches its deadline */
  uint64_t writer_serial; /* of the same owner's write hold, if a reader has one beside it */
  /* What a member says of itself, with each renewal too. Redis keeps the latest revision. */
  uint64_t revision;
  bytes_view partitions;
} restore_terms;

typedef struct stream_id {
  uint64_t ms, number;
} stream_id;

typedef enum job_action {
  JOB_CHECK,  /* when did its last successful run start? */
  JOB_MARK,   /* the run that started at `time_ms` has succeeded, so its period is done */
  JOB_NOTE,   /* a run that took `time_ms` has just succeeded */
  JOB_EXPECT, /* it has started, so a success is due within its period */
  JOB_RETIRE, /* it is no longer expected */
  JOB_LIST,   /* what has been noted of all jobs */
} job_action;

typedef struct job_terms {
  job_action action;
  bytes_view name;
  int64_t period_ms, time_ms;
} job_terms;

/* All that an operation needs besides its key. Each reads only the members that name it. */
typedef struct store_terms {
  uint64_t serial;    /* with the engine's id, names a hold's field, a latch's change or a probe */
  uint32_t lease_ms;  /* ACQUIRE, RENEW, RESTORE */
  uint16_t take;      /* how many permits the hold stands for */
  server_set lacking; /* as in store_result, from the hold's latest confirmation */
  uint64_t
      heir_serial; /* ACQUIRE, RELEASE: a waiter whose place is renewed as this one leaves; or 0 */
  size_t primary;  /* for an operation on one primary, or any question to a quorum; 0 is valid */
  line_terms line; /* if it is LINE_ENTERED */
  union {
    struct {
      bytes_view label;
      uint32_t place_ms; /* how long a refused waiter keeps its place in Redis; 0 takes none */
      uint32_t spare_token_count; /* to reserve for hand-overs */
      uint32_t permits;           /* the semaphore's total, or 0; a member's partition count */
      uint64_t writer_serial;     /* of the same owner's write hold, which lets a reader in; or 0 */
      uint64_t known_token;       /* or version of a roll, that a watch has already seen */
      bool knows_label;           /* so has it seen `label` */
      ticket ticket;              /* of KIND_ADOPTION, whose release reads it too */
    } acquire;
    struct {
      uint32_t cooldown_ms;
      uint32_t place_ms; /* the heir's */
    } release;
    struct {
      uint64_t token, reach;
    } store_token;
    struct {
      uint64_t token;
      uint64_t top_token; /* a field that shows a higher one is not this hold's */
      uint16_t attempt;   /* takes over the reservation of an earlier one */
      bool may_shorten;   /* the key's life, which waiters then have to hear of */
    } detach;
    struct {
      unsigned kind;
      bytes_view label;
      uint64_t version;
    } relabel;
    struct {
      unsigned kind;
      const store_hold *holds; /* the first has the request's key */
      size_t hold_count;
      bytes_view script;
      const bytes_view *keys;
      size_t key_count;
      const bytes_view *arguments;
      size_t argument_count;
    } eval;
    restore_terms restore;
    era_terms check;
    job_terms job;
    struct {
      bytes_view records; /* to add; if there are none, it reads */
      int64_t now_us;     /* on the clock that they go by */
      stream_id before;   /* zeroes for the newest page */
      int64_t since_ms;   /* how far to look back; 0 for no limit */
    } history;
    struct {
      leasedog_latch_action action;
      int64_t count;
      int64_t void_at_ms; /* on Redis's clock: a copy that arrives later does nothing */
    } latch;
    struct {
      uint64_t cursor;    /* 0 for the first page */
      key_form only_form; /* unless FORM_NONE, a key that cannot have this form is passed over */
      bool is_bare;       /* look only at the lock's own key, and at none of its helper keys */
    } inspect;
    struct {
      bytes_view holder_id; /* as OP_INSPECT showed it, with its form and its token */
      key_form form;
      uint64_t token;
      bool is_token_named; /* so a holder that has another token by now is left alone */
      bool is_repeat;      /* an earlier try may have run */
      bool is_bare;
    } force;
    struct {
      recount_action action;
      uint32_t permits;
    } recount;
    struct {
      uint64_t engine_id;
    } tell_forced;
    struct {
      uint64_t cursor;
      key_form form; /* FORM_PERMITS for semaphores, else the others, whose keys match a glob */
    } scan;          /* the request's key is that glob */
  };
} store_terms;

typedef enum store_code {
  /* Redis's answers. */
  STORE_OK,
  STORE_BUSY,
  STORE_GONE,     /* our field is not there, and nor is the key */
  STORE_TAKEN,    /* our field is not there, but the key is */
  STORE_CONFLICT, /* `text` says what the key is */
  /* The store's own. `text` names the cause. */
  STORE_UNAVAILABLE, /* worth retrying: no link, no reply, BUSY, LOADING, OOM, CLUSTERDOWN... */
  STORE_UNCONFIRMED, /* Redis answered OK, but no replica confirmed it */
  STORE_UNSUPPORTED, /* retrying is useless: the server is too old, or is not Redis */
  STORE_DENIED,      /* NOAUTH, WRONGPASS, NOPERM */
  STORE_INVALID,     /* this one request cannot run there: its keys span cluster slots */
  STORE_SHUT,        /* the gate kept it back (is_briefly_shut) */
} store_code;

/* What it points to lives until `done` returns. */
typedef struct store_result {
  store_code code;
  line_report line;
  const char *text; /* ends in NUL; never NULL */
  size_t text_len;
  bool may_have_run; /* false only if Redis certainly changed nothing for this request */
  /* Only a quorum sets these. */
  server_set lacking;   /* with OK: those that may lack the field, where it may be put back */
  server_set agreeing;  /* with OK: those that have said so */
  bool is_token_uneven; /* some servers show a token of their own for this grant */
  bool is_unproven;     /* with GONE or TAKEN: a server that has not said so may have had it */
  bool is_partial;      /* this acquire has failed, but some servers may have granted it */
  bool has_first_vote;  /* among them the first that answered, in the order that all engines use */
  int64_t lingered_us;  /* spent waiting in vain for a minority, so no part of a round trip */
  union {
    struct {
      uint64_t token;            /* for a watch of the holder, the holder's, or 0 */
      uint8_t spare_token_count; /* reserved after it, for hand-overs */
      uint16_t free_count;       /* how many more a semaphore would let in */
      uint32_t permits;          /* the semaphore's total, which a renewal tells too */
    } grant;
    struct {
      int64_t left_ms;    /* until the obstacle expires; -1 if it does not */
      bool is_read_write; /* a watch has found such a lock, which has a channel of its own */
      bool is_by_java;
      int64_t
          joined_us; /* Redis's time, if a fair waiter or a reader has taken a new place; or 0 */
    } refusal;
    struct {            /* a watch of the members has ended; `text` is as in roll.h. A quorum may
 also answer GONE, to be asked again without a known version. */
      uint64_t version; /* the same for the same text; 0 if there is none */
      int64_t left_ms;  /* until a member may lapse; -1 if there is none */
    } members;
    struct {
      int64_t woken_count;
    } release;
    struct {
      int64_t count, clock_ms;
    } latch;
    struct {
      int64_t lease_left_ms;
      uint64_t cursor; /* 0 after the last page */
    } page;
    struct {
      uint64_t engine_id, serial; /* of a holder that did not hear the notice; else serial is 0 */
    } forced;
    struct {
      int64_t free_count, used_count;
    } recount;
    struct {
      int64_t clock_us; /* 0 if Redis's clock is denied to us */
      int64_t token_counter;
    } probe;
    struct {
      int64_t clock_ms; /* Redis's */
      int64_t left_ms;  /* 0 if it has the whole lease */
    } reservation;
    struct {
      size_t value_count; /* of the reply */
      size_t hold_index;  /* of the one that is missing */
    } script;
    struct {
      int64_t last_start_ms, clock_ms;
    } period;
    stream_id last_id; /* zeroes after the last page */
    bool is_briefly_shut;
    bool is_full; /* with an acquire's CONFLICT: the group has no room for another member */
    const era_report *era;
    const struct scan_page *scan;
    const struct disk_settings *settings;
  };
} store_result;

typedef struct scan_page {
  const bytes_view *keys; /* that may be locks */
  size_t key_count;
  uint64_t cursor;       /* 0 after the last page */
  const char *server_id; /* a cursor means nothing to another; "" if unknown */
} scan_page;

/* How the server writes to disk; "" where it does not say. */
typedef struct disk_settings {
  char appendfsync[24], no_appendfsync_on_rewrite[24];
} disk_settings;

/* On a saturated link, renewals have a window of their own, and releases go before acquires. */
typedef enum store_priority {
  STORE_PRIORITY_RENEW,
  STORE_PRIORITY_RELEASE,
  STORE_PRIORITY_ACQUIRE,
  STORE_PRIORITY_COUNT,
} store_priority;

/* The submitter owns it, and keeps it until `done` or a withdraw. */
typedef struct store_request {
  uint8_t operation;  /* a store_operation */
  uint8_t kind;       /* of the hold */
  bool needs_replica; /* withhold STORE_OK until a replica has confirmed the write */
  bool is_try;        /* nobody will send it again, so it fails while Redis is known to be down */
  uint8_t line_use;   /* a line_use */
  store_priority priority;
  const char *key;
  size_t key_len;
  /* After this long without a reply the submitter tries again, so by then the store should be
   * offering a fresh connection. The late reply is still wanted. The store lengthens that of a
   * renewal if the link is slower. */
  int64_t timeout_us;
  int64_t lease_us; /* that it asks for or has to save; 0 if none */
  /* A renewal that is unsent by then is late, and no new lock is taken until it has gone. A request
   * that takes a lock fails if it is kept back in that way beyond this time. */
  int64_t due_us;
  union {
    int64_t deadline_us;   /* of a renewal: when the lock will be lost without it; else 0 */
    const int64_t *upkeep; /* of an acquire: that of all held locks; NULL for a fixed lease */
  };
  /* Gives the terms as they stand when the request is sent, and again if it is redirected. */
  void (*describe)(const struct store_request *request, store_terms *terms);
  /* Exactly once unless withdrawn, and never inside a call of the `store` table. It may submit and
   * withdraw. */
  void (*done)(struct store_request *request, const store_result *result);

  /* The store's. `sent_us` is no later than the moment that the answered call left this process. */
  int64_t sent_us;
  list_node link;
  void *queue;
  uint16_t slot;
  uint8_t redirects;
} store_request;

static inline bool store_takes_lock(const store_request *request) {
  return request->priority == STORE_PRIORITY_ACQUIRE && request->needs_replica;
}

/* What a request asks of the link and the server, in a unit that is roughly a byte. */
static inline int64_t store_row_weight(size_t key_len) { return (int64_t)key_len + 16; }

/* A lock's upkeep is the weight that it needs carried in this time, at one row for each lease. */
#define STORE_UPKEEP_PERIOD_MS 100000000U

static inline int64_t store_upkeep(size_t key_len, uint32_t lease_ms) {
  return store_row_weight(key_len) * (STORE_UPKEEP_PERIOD_MS / lease_ms);
}

/* Something to be told of. */
typedef struct store_topic {
  enum {
    TOPIC_RELEASES, /* that may let the hold `serial` of this kind have `key` */
    TOPIC_TURN,     /* this engine's in the line of `key`; its messages say in how many ms to ask */
    TOPIC_PROBE,    /* the wake-up of the OP_PROBE with this key and serial */
  } type;
  unsigned kind;
  bytes_view key;
  uint64_t serial;
  bool is_read_write; /* from the hold's latest refusal */
} store_topic;

typedef struct store_channel {
  bytes_view name; /* from name_channel(); it means nothing to the caller */
  bytes_view key;  /* the topic's, whose `bytes` is NULL if it has none */
} store_channel;

typedef struct store {
  void *self;
  void (*submit)(void *self, store_request *request);
  /* True if the request had not been sent, and now never will be. */
  bool (*withdraw)(void *self, store_request *request);
  /* Appends the name of the channel that carries `topic`. Several topics may share one. */
  void (*name_channel)(void *self, const store_topic *topic, buffer *name);
  /* Not counted: the caller alternates them for each name. The store copies the name, keeps the
   * subscription up across reconnects, and reports each confirmation. Failure is silent. */
  void (*subscribe)(void *self, const store_channel *channel);
  void (*unsubscribe)(void *self, const store_channel *channel);
  /* From now on, reports the forced releases of this engine's holds, and passes the news of each
   * era to its gate. Called once. */
  void (*hear_forced_releases)(void *self);
  /* Only queries use these two. There are no primaries before the first connection. */
  size_t (*primary_count)(void *self);
  const char *(*address)(void *self);
  /* Tells the place that has this key from those of other deployments, as well as it can. It only
   * chooses the words for a ticket that has failed. May be NULL. */
  uint32_t (*origin)(void *self, bytes_view key);
  /* Puts the text of a refused acquire, unless that is empty, into a few words. May be NULL. */
  void (*name_holder)(bytes_view refusal_text, char *out, size_t out_size);
  /* False unless the message is an ask. What it gives points into the message. May be NULL. */
  bool (*read_ask)(bytes_view message, ask_notice *notice);
  bool has_lines;
  unsigned quorum_size; /* 0 unless it is a quorum */
  /* Optional: why a request that it still has is overdue. The text lasts until its next call. */
  const char *(*explain_silence)(void *self, const store_request *request);
} store;
