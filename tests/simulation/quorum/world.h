/* A few processes, each with the real lock logic over a real quorum, contend for a few names on
 * several fake servers, which run the real scripts. */
#pragma once

#include "../coverage.h"
#include "../fake_redis/keyspace.h"
#include "../fake_redis/scripting.h"
#include "../machine.h"
#include "quorum/quorum.h"
#include "redis/wire/rows.h"

enum { MAX_SERVERS = 5, MAX_PROCESSES = 3, MAX_NAMES = 2, MAX_REQUESTS = 32, LABEL_BYTES = 8 };

/* Without faults, a message takes at most this long. */
#define MAX_LATENCY_US 600
#define EPOCH_US (INT64_C(1800000000) * US_PER_S)
#define COUNTER_KEY "leasedog:tokens"
#define ERA_KEY COUNTER_KEY NAME_ERA_SUFFIX

typedef struct sim_server {
  char label[LABEL_BYTES];
  keyspace keys;
  fake_redis_settings settings;
  int64_t clock_offset_us;
  int64_t down_until_us, frozen_until_us;
  bool is_faulty; /* faults may strike it, and the links to it */
  bool has_vote;  /* by its own record, since it last forgot */
} sim_server;

typedef struct sim_link sim_link;

typedef struct sim_connection {
  sim_link *link;
  unsigned run_id;
  int64_t last_arrival_us, last_reply_us;
  bool drops_requests, drops_replies;
} sim_connection;

/* One process's way to one server. */
struct sim_link {
  sim_process *process;
  sim_server *server;
  list queues[STORE_PRIORITY_COUNT];
  list checks;             /* of its gate, made but not sent */
  list calls;              /* unanswered, on any connection */
  sim_connection *current; /* NULL while it connects */
  list subscriptions;
  gate *gate; /* only while it is up */
  bool is_up;
  unsigned run_id; /* of the server that it last reached */
  int64_t cut_off_until_us, full_until_us;
};

struct sim_process {
  sim_machine machine;
  char label[LABEL_BYTES];
  locks locks;
  quorum *quorum;
  identity sender;
  sim_link links[MAX_SERVERS];
  unsigned slot;
  double policy[POLICY_FIELD_COUNT];
  bool is_closing;
};

typedef struct sim_name {
  char key[LABEL_BYTES];
  bool is_read_write;
  int64_t taken_until_us; /* the latest time for which a holder or a cooldown may keep it */
} sim_name;

typedef enum request_stage { STAGE_WAITING, STAGE_HOLDING, STAGE_OVER } request_stage;

typedef struct sim_part {
  sim_name *name;
  uint64_t serial, token; /* these two from the grant */
} sim_part;

/* One request, as its caller sees it. Only a group has several parts. */
typedef struct sim_request {
  char label[LABEL_BYTES];
  sim_process *process;
  hold_order order;
  hold *hold; /* NULL once it is retired */
  sim_part parts[MAX_NAMES];
  size_t part_count;
  request_stage stage;
  bool was_asked, is_given_back, is_released;
  int64_t started_us, granted_us, deadline_us;
  int64_t forced_us; /* when its field was taken from every server; else 0 */
} sim_request;

typedef struct sim_world {
  sim_server *servers;
  unsigned server_count, majority;
  sim_process *processes[MAX_PROCESSES];
  unsigned process_count, launch_count, call_count, run_count;
  sim_name names[MAX_NAMES];
  unsigned name_count;
  sim_request requests[MAX_REQUESTS];
  unsigned request_count;

  /* Faults keep to one minority of the servers, so they must cost no lock and no time. Otherwise
   * any link and any process may fail, and only a minority at a time has forgotten. */
  bool spares_majority;
  int64_t lease_ms; /* the scale of this run's times */
  int64_t faults_begin_us, faults_end_us;
  unsigned faults; /* a bit for each that this seed turns on */
  int64_t calls_per_fault, requests_per_owner, requests_per_group, usual_hold_us;
  list stragglers; /* lost calls that may yet land */
  bool has_lines, has_asks;
  bool has_changed_keys, is_over;
} sim_world;

extern sim_world world;

#define FOR_EACH_IN(item, items, count)                                                            \
  for (__auto_type(item) = &(items)[0]; (item) < (items) + (count); (item)++)
#define FOR_EACH_REQUEST(request) FOR_EACH_IN(request, world.requests, world.request_count)
#define FOR_EACH_PART(part, request) FOR_EACH_IN(part, (request)->parts, (request)->part_count)
#define FOR_EACH_NAME(name) FOR_EACH_IN(name, world.names, world.name_count)
#define FOR_EACH_SERVER(server) FOR_EACH_IN(server, world.servers, world.server_count)
#define FOR_EACH_LINK(link, process) FOR_EACH_IN(link, (process)->links, world.server_count)

#define SEE(what) (seen.on_quorum[ON_QUORUM_##what]++)

static inline int64_t latency_us(void) { return chance_between(20, MAX_LATENCY_US); }
static inline int64_t scale_us(void) { return world.lease_ms * US_PER_MS; }
static inline size_t server_index(const sim_server *server) {
  return (size_t)(server - world.servers);
}

static inline sim_process *any_process(void) {
  return world.processes[chance_below(world.process_count)];
}

static inline bool takes_name(const sim_request *request) {
  return request->order.kind < LEASEDOG_KIND_COUNT;
}

/* ---- world.c ---- */

void process_close(sim_process *process);

/* Stops it where it is, and launches another in its place. */
void process_end(sim_process *process);

/* ---- callers.c ---- */

void callers_plan(void);
void callers_on_event(void *self, hold *held, const hold_event *event);
void callers_on_retired(void *self, hold *held);
void callers_give_all_back(const sim_process *process);

/* ---- network.c ---- */

store network_open(sim_link *link);
void network_flush(sim_link *link);

/* The process finds its connection closed. What it had sent may still land. */
void network_cut(void *subject);

/* Fails everything outstanding, as closing the client does. */
void network_close(sim_link *link);
int64_t network_publish(sim_server *server, bytes_view channel, bytes_view message);

/* ---- servers.c ---- */

void servers_start(void);

/* Appends the reply. */
void server_evaluate(sim_server *server, const char *command, buffer *reply);

/* Until when the server keeps that field; 0 if it does not have it. */
int64_t server_keeps_until_us(const sim_server *server, const sim_request *request,
                              const sim_part *part);

/* The token that it shows for that field, or 0. */
uint64_t server_shown_token(const sim_server *server, const sim_request *request,
                            const sim_part *part);
void server_delete_lock(sim_server *server, const sim_name *name);

/* Its keys as they are now, for server_forget(). */
const keyspace *server_take_snapshot(const sim_server *server);

/* `snapshot` may be NULL. A restart begins a new process; otherwise it is a flush. */
void server_forget(sim_server *server, const keyspace *snapshot, bool is_restart);

/* ---- faults.c ---- */

void faults_choose(void);
void faults_plan(void);

/* Whether a fault of single calls strikes this one. */
bool fault_strikes(fault kind, const sim_server *server);

/* Faults do the most harm while a call is on its way, during an acquire, or just after a grant. */
void faults_follow_call(sim_link *link);
void faults_follow_acquire(sim_link *link);
void faults_follow_grant(sim_request *request);

/* ---- checks.c ---- */

/* Also moves the request to its next stage. */
void check_event(sim_request *request, const hold_event *event);
void check_before_step(void);
void check_after_step(void);
void check_at_rest(const sim_process *process);
