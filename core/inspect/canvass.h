/* Putting a query's questions to all the servers of a quorum. It ends when a majority has answered
 * all of theirs, and the others have too, or have had a moment more to. */
#pragma once

#include "lock/query.h"
#include "quorum/quorum.h"

typedef struct canvass canvass;

/* The questions that were still open have been dropped, and another round may begin. */
typedef void canvass_end_fn(query *asking, server_set heard);

/* One server's part in it. */
typedef struct canvass_seat {
  canvass *whole;
  unsigned server;
  size_t task_count; /* that it has yet to finish */
} canvass_seat;

/* All zeroes, but for `asking`, before the first round. */
struct canvass {
  query *asking;
  canvass_end_fn *on_end; /* NULL between rounds */
  int64_t patience_us;    /* with those that are slower than the majority; 0 for the usual */
  int64_t began_us;
  server_set heard, failed;
  server_set silent; /* in an earlier round, so nobody waits for them in this one */
  bool is_lingering;
  canvass_seat seats[QUORUM_MOST_SERVERS];
};

#define CANVASS_PATIENCE_US (100 * US_PER_MS)

/* Gives each server one more task, in a new round if none is under way. A task is any number of
 * questions, and ends with one of the next two calls. */
void canvass_add_task(canvass *self, canvass_end_fn *on_end);
void canvass_note_done(canvass_seat *seat);

/* The query fails if that leaves no majority. */
void canvass_note_failure(canvass_seat *seat, const store_result *failure);

/* A task that only shows whether the server answers. */
void canvass_ping(canvass_seat *seat);

/* For the query's on_alarm. False if the alarm is not the canvass's. */
bool canvass_take_alarm(canvass *self);

/* For the query's on_finish: if it has timed out, names the servers that it waited for. */
void canvass_explain(canvass *self);

/* 0 unless the query's store is a quorum. */
static inline unsigned quorum_size_of(const query *asking) {
  return asking->locks->store.quorum_size;
}

static inline quorum_standing standing_in(const query *asking, unsigned server) {
  return quorum_standing_of(quorum_of(&asking->locks->store), server);
}

static inline bool has_server(server_set servers, unsigned server) { return servers >> server & 1; }
static inline unsigned server_count_of(unsigned set) { return (unsigned)__builtin_popcount(set); }

static inline server_set all_servers_of(const query *asking) {
  return (server_set)((1U << quorum_size_of(asking)) - 1);
}

static inline bool is_majority_in(const query *asking, unsigned servers) {
  return server_count_of(servers) >= quorum_majority(quorum_size_of(asking));
}

/* Those that have a vote on new grants, and so know of every lock that relies on them. */
server_set voters_in(const query *asking);

/* Ends the query as INVALID if the servers are not fit to be a quorum, and says whether it did.
 * Their gates would pass for recovering or unreachable, and the operator would be told to wait. */
bool refuse_unfit_quorum(query *asking);

/* Why a server was not heard. The text lasts until the next turn. */
const char *canvass_cause_of_silence(const canvass *self, unsigned server);

/* Appends their names, with commas. */
void name_servers(const query *asking, server_set servers, buffer *out);
