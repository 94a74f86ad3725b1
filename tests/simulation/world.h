/* A few processes, each with the real lock logic, contend for a few names on one fake Redis. */
#pragma once

#include "coverage.h"
#include "machine.h"
#include "redis/wire/rows.h"

enum { MAX_PROCESSES = 4, MAX_NAMES = 3, MAX_REQUESTS = 40, MAX_CLAIMS = 96, LABEL_BYTES = 8 };

enum { TRACKED_SERIALS = 256, LONGEST_LEASE_SCALES = 4 };

/* Without faults, a message takes at most this long. */
#define MAX_LATENCY_US 600
/* What a process that is further from Redis may add to that, each way. */
#define MAX_DISTANCE_US 2000
/* Ample time for a healthy process to ask Redis something and act on the answer. */
#define SETTLE_US (25 * US_PER_MS)

typedef struct sim_call sim_call;
typedef struct sim_link sim_link;
typedef struct sim_query sim_query;

/* A field in Redis belongs to one engine and serial. Both are 0 for what is not ours. */
typedef struct field_id {
  uint64_t engine_id, serial;
} field_id;

static inline bool same_field(field_id a, field_id b) {
  return a.engine_id == b.engine_id && a.serial == b.serial;
}

/* What keeps a name taken in Redis, for one holder. */
typedef struct claim {
  field_id field;
  uint64_t token,
      reserved_for; /* the second is a reservation's: a ticket's token, or an ask's id */
  int64_t made_us, ends_us;
  const sim_call *writer; /* the call that made it, or the latest acquire that prolonged it */
  int64_t wanted_us;      /* when a request last stood behind it */
  uint32_t further_count; /* of permits, beyond the first */
  bool was_granted, is_reader, is_reservation;
  bool is_protected; /* among the robbed: Redis forgot it, and a gate stands in for it */
} claim;

typedef struct claim_set {
  size_t count;
  claim claims[MAX_CLAIMS];
} claim_set;

#define FOR_EACH_CLAIM(held, set)                                                                  \
  for (__auto_type(held) = (set)->claims; (held) < (set)->claims + (set)->count; (held)++)

/* Every field that a name has had, the latest first. */
typedef struct past_field {
  const struct past_field *earlier;
  field_id field;
} past_field;

typedef enum name_family {
  FAMILY_EXCLUSIVE,
  FAMILY_FENCED,
  FAMILY_FAIR,
  FAMILY_READ_WRITE,
  FAMILY_PERMIT,
  FAMILY_LATCH,
  FAMILY_COUNT,
} name_family;

/* The changes that Redis remembers having made to a latch, the latest first. */
typedef struct past_change {
  const struct past_change *earlier;
  const sim_query *asker;
} past_change;

typedef struct sim_latch {
  int64_t count;
  const past_change *changes;
} sim_latch;

typedef struct sim_name {
  char key[LABEL_BYTES];
  name_family family;
  bool is_mixed; /* now and then it is asked for as an exclusive lock */
  bool had_cooldown;
  const past_field *past;
  claim_set live;
  claim_set robbed;               /* taken away by a fault outside G1's conditions */
  uint64_t issued_token;          /* the highest that Redis has stored */
  const struct sim_request *heir; /* of a yield, until the next grant */
  sim_latch latch;
  uint32_t permits;      /* a semaphore's total */
  long least_free_count; /* below 0 only after a resize, and never lowered by a grant */
  /* The latest moment at which: */
  int64_t taken_us;         /* Redis or a holder had it taken */
  int64_t written_us;       /* the same, for a reader */
  int64_t free_us;          /* Redis had it free */
  int64_t silent_change_us; /* a key went away without a message */
  int64_t forced_us;        /* a holder was forced out */
  int64_t yielded_us;       /* a holder yielded it */
  int64_t data_us;          /* its key was somebody's data */
  int64_t foreign_us;       /* it got a key that is not ours */
} sim_name;

typedef struct sim_policy {
  int64_t lease_ms, retry_interval_ms, backoff_ms, command_timeout_ms;
  double renew_ratio, max_hold_ms, stall_limit_ms;
} sim_policy;

struct sim_process {
  sim_machine machine;
  char label[LABEL_BYTES];
  locks locks;
  identity sender;
  sim_link *link;
  unsigned slot;
  int64_t distance_us;
  int64_t stalled_since_us, stalled_until_us;
  bool is_closing, was_told_shut;
  sim_query *queries[MAX_NAMES]; /* the open one on each name */
  bool spent_serials[MAX_NAMES][TRACKED_SERIALS];

  sim_policy policy;
  int64_t policy_changed_us, longest_retry_us, longest_backoff_us;
  int64_t longest_round_trip_us;
  bool has_had_limits; /* a max_hold or a stall_limit */

  int64_t troubled_until_us; /* a fault may delay its calls until then */
  int64_t kept_back_us;      /* the latest moment at which a gate was in its way */
  int64_t deaf_until_us;     /* the latest moment at which it may have missed a message */
};

typedef enum request_stage { STAGE_WAITING, STAGE_HOLDING, STAGE_OVER } request_stage;

/* One name of a request. Only a group has several. */
typedef struct sim_part {
  sim_name *name;
  field_id field; /* these two from the grant */
  uint64_t token;
} sim_part;

/* One request, as its caller sees it. */
typedef struct sim_request {
  char label[LABEL_BYTES];
  sim_process *process;
  hold_order order;
  hold *hold; /* NULL once it is retired */
  sim_part parts[MAX_NAMES];
  size_t part_count;
  request_stage stage;
  bool is_group, was_asked, is_at_risk, was_cancelled, was_lost, is_given_back, is_released;
  int64_t started_us, joined_us, granted_us, refused_us, given_back_us; /* 0 until then */
  int64_t in_line_us; /* 0 before Redis has it in line, and NEVER_US after its grant there */
  uint8_t turns_seen[MAX_PROCESSES];
  uint32_t ask_id;
  int64_t ask_us, told_us; /* since when Redis has its own ask, and one for it to hear; or 0 */
  int64_t deadline_us;     /* the last one that was read */
  int64_t limit_us;        /* when its release_after ends, on its own clock */

  /* What the roster and the engines know of it, with the lease that it had at `reported_us`. */
  uint32_t reported_lease_ms;
  int64_t reported_us;
  uint64_t known_by; /* a bit for each engine */
  bool is_listed;    /* its engine has reported since the latest forgetting */
  bool is_awaited;   /* so has one that knew of it */
} sim_request;

typedef struct sim_world {
  sim_process *processes[MAX_PROCESSES];
  unsigned process_count, launch_count, call_count, query_count;
  sim_name names[MAX_NAMES];
  unsigned name_count;
  sim_request requests[MAX_REQUESTS];
  unsigned request_count;

  int64_t lease_ms;      /* the scale of this run's times */
  int64_t faults_end_us; /* no fault begins after this */
  unsigned faults;       /* a bit for each that this seed turns on */
  int64_t calls_per_fault, requests_per_owner, requests_per_group, usual_hold_us;
  uint32_t permits;   /* of each semaphore */
  bool has_resizes;   /* then `permits` is only the highest total, and requests leave it out */
  uint32_t most_take; /* of them, by one request */
  list stragglers;    /* lost calls that may yet land */
  int64_t calls_per_straggler;
  int64_t redis_down_until_us;
  int64_t troubled_until_us; /* the latest of any process, dead or alive */
  unsigned forgetting_count;
  int64_t forgot_us; /* the latest time */
  bool has_asks, is_over;

  bool has_gates, is_recovering;
  int64_t era_id, old_era_id;    /* the latest so far, and that at the latest forgetting */
  int64_t era_began_us, shut_us; /* the second is when a check last found it shut */
} sim_world;

extern sim_world world;

#define FOR_EACH_REQUEST(request)                                                                  \
  for (sim_request * (request) = world.requests; (request) < world.requests + world.request_count; \
       (request)++)

#define FOR_EACH_PART(part, request)                                                               \
  for (__auto_type(part) = (request)->parts; (part) < (request)->parts + (request)->part_count;    \
       (part)++)

#define FOR_EACH_NAME(name)                                                                        \
  for (sim_name * (name) = world.names; (name) < world.names + world.name_count; (name)++)

static inline bool is_counter(const sim_name *name) { return name->family >= FAMILY_PERMIT; }

static inline sim_name *name_of_key(const char *key) { return &world.names[key[0] - 'a']; }

static inline const sim_part *part_on(const sim_request *request, const sim_name *name) {
  FOR_EACH_PART(part, request) {
    if (part->name == name) return part;
  }
  return NULL;
}

static inline bool takes_name(const sim_request *request) {
  return request->order.kind < LEASEDOG_KIND_COUNT;
}

static inline bool has_watchdog(const sim_request *request) {
  return request->order.lease_ms == LEASEDOG_WATCHDOG;
}

static inline sim_process *any_process(void) {
  return world.processes[chance_below(world.process_count)];
}

static inline sim_name *any_name(void) { return &world.names[chance_below(world.name_count)]; }

/* ---- world.c ---- */

/* Returns only if every check held. */
void world_run(uint64_t seed);

/* What tells make to run this world, and not that of quorum/. */
extern const char world_arguments[];

/* ---- process.c ---- */

void process_launch(unsigned slot);

/* The lease that the watchdog should give this name of the request. */
int64_t process_lease_ms(const sim_request *request, const sim_name *name);
void process_reload_policy(sim_process *process);
void process_turn(sim_process *process);
void process_close(sim_process *process);

/* Stops it where it is, and launches another in its place. */
void process_end(sim_process *process);

static inline void process_trouble(sim_process *process, int64_t until_us) {
  process->troubled_until_us = max_i64(process->troubled_until_us, until_us);
  world.troubled_until_us = max_i64(world.troubled_until_us, until_us);
}

/* When the last fault stopped bearing on it; in the future if one still does. */
int64_t process_reach_us(const sim_process *process);

/* The same, for a fault or a shut gate. */
int64_t process_calm_us(const sim_process *process);

/* ---- callers.c ---- */

/* For a group's member, the group's request, or NULL once the group has dropped it. */
sim_request *request_of(const hold *held);

/* The hold that asks for or holds this name; NULL if a group has none for it at present. */
const hold *hold_of_part(const sim_request *request, const sim_part *part);

void callers_plan(void);
void callers_adopt(sim_process *process, sim_name *name, const ticket *shown);
void callers_on_event(void *self, hold *held, const hold_event *event);
void callers_on_retired(void *self, hold *held);
void callers_give_all_back(const sim_process *process);

/* ---- queries.c ---- */

void queries_plan(void);
void queries_force(void *subject);      /* a name */
void queries_count_down(void *subject); /* a latch's name, until it opens */
void queries_on_done(void *process, struct query *done);
const char *query_label(const sim_query *asked);

/* ---- forgetting.c ---- */

void forget_by_restart(void *unused);
void forget_by_flush(void *unused);
void forget_by_snapshot(void *unused);
void forget_by_promotion(void *unused);

/* ---- faults.c ---- */

void faults_choose(void);
void faults_plan(void);
int64_t faults_long_while_us(void);
void faults_delete_data(void *name);

/* Now and then, has Redis forget again soon after it is back. */
void faults_follow_forgetting(void);

/* Now and then, has Redis forget a lock that has just been granted. */
void faults_follow_grant(sim_process *holder);

/* A fault does the most harm while a call is on its way, so now and then one comes with a call. */
void faults_follow_call(void);

/* Questions are few, and only a cut link makes an engine repeat one that has run. */
void faults_follow_question(sim_process *process);

/* Whether a fault of single calls strikes this one. */
bool fault_strikes(fault kind);
