/* A few processes, each with the real lock logic, share partitions on one fake Redis. Faults come
 * first. When the shares have settled after those, members come and go one at a time. */
#pragma once

#include "../machine.h"
#include "lock/share.h"
#include "redis/wire/call.h"

enum { MAX_PROCESSES = 5, MAX_PARTITIONS = 13 };

#define GROUP "g"
#define EPOCH_US (INT64_C(1800000000) * US_PER_S)

/* Constant, text. */
#define HAPPENINGS(X)                                                                              \
  X(ASSIGNMENT, "assignments")                                                                     \
  X(REVOCATION, "revocations")                                                                     \
  X(LOSS, "partitions lost")                                                                       \
  X(STUCK, "partitions reported stuck")                                                            \
  X(REFUSAL, "joins refused")                                                                      \
  X(CALM_JOIN, "calm joins")                                                                       \
  X(CALM_LEAVE, "calm leaves")                                                                     \
  X(CALM_CRASH, "calm crashes")                                                                    \
  X(LOST_CALL, "fault: a request or a reply is lost")                                              \
  X(LATE_CALL, "fault: a request or a reply is late")                                              \
  X(LOST_MESSAGE, "fault: a message is lost")                                                      \
  X(NO_MEMORY, "fault: an allocation fails")                                                       \
  X(CUT, "fault: a link is cut")                                                                   \
  X(PAUSE, "fault: a process is paused")                                                           \
  X(STALL, "fault: a host stalls")                                                                 \
  X(CRASH, "fault: a process crashes")                                                             \
  X(CLOSE, "fault: an engine closes")                                                              \
  X(LEAVE, "fault: a member leaves and joins again")                                               \
  X(DELETION, "fault: the group's key is deleted")

typedef enum happening {
#define HAPPENING_CONSTANT(constant, text) SEEN_##constant,
  HAPPENINGS(HAPPENING_CONSTANT)
#undef HAPPENING_CONSTANT
      HAPPENING_COUNT
} happening;

extern uint64_t *seen;

/* What comes before each hold that the host sees. */
typedef struct handle {
  list_node link; /* in its process's, until it is retired */
  sim_process *process;
  hold *hold; /* NULL once it is retired */
  bool is_granted, is_over, is_given_back, is_released;
} handle;

/* One stay in the group. */
typedef struct sim_share {
  share part;
  sim_process *process;
  share_slot slots[MAX_PARTITIONS];
  uint8_t plan[MAX_PARTITIONS];
} sim_share;

struct sim_process {
  sim_machine machine;
  char label[8];
  unsigned slot;
  locks locks;
  identity sender;
  int64_t stalled_since_us, stalled_until_us;
  bool has_pubsub, is_cut, is_closing;
  list queue, calls, subscriptions, handles;

  handle *share;
  handle *partitions[MAX_PARTITIONS]; /* from the grant until it is given back */
  follower observer;
  roll *observed;
};

typedef struct sim_crew {
  sim_process *processes[MAX_PROCESSES]; /* NULL for an empty place */
  unsigned launch_count;
  uint32_t partition_count;
  int64_t lease_ms, retry_interval_ms, faults_end_us, calls_per_fault;
  unsigned faults; /* a bit for each that this seed turns on */
  bool all_have_pubsub;
  uint64_t tokens[MAX_PARTITIONS];
  unsigned assignment_count;
} sim_crew;

extern sim_crew crew;

#define FOR_EACH_PROCESS(process)                                                                  \
  for (unsigned at_##process = 0; at_##process < MAX_PROCESSES; at_##process++)                    \
    for (sim_process * (process) = crew.processes[at_##process]; (process); (process) = NULL)

static inline int64_t lease_us(void) { return crew.lease_ms * US_PER_MS; }
static inline bool is_calm(void) { return true_now_us >= crew.faults_end_us; }

/* ---- crew.c ---- */

/* Returns only if every check held. */
void crew_run(uint64_t seed);

/* Whether a fault of single calls strikes this one. */
bool fault_strikes(happening fault);

/* ---- member.c ---- */

void member_launch(unsigned slot);
void member_turn(sim_process *process);
void member_join(sim_process *process);
void member_leave(sim_process *process);
void member_close(sim_process *process);

/* Stops it where it is, and empties its place. */
void member_end(sim_process *process);

/* Whether it would say that it holds the partition, counted from 0. */
bool member_holds(const sim_process *process, uint32_t at);

/* ---- link.c ---- */

store link_open(sim_process *process);
void link_flush(sim_process *process);
void link_cut(sim_process *process, int64_t lasts_us);

/* Fails everything outstanding. What was sent may still land. */
void link_close(sim_process *process);
int64_t link_publish(bytes_view channel, bytes_view message);
