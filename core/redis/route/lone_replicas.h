/* What has become of a lone server's replicas. No sentinel or cluster can vote on that, and the
 * server's own word is worthless, since a deposed primary also shows no replica. So the engine
 * knocks at each replica's address: it connects, and hangs up without sending anything. */
#pragma once

#include "redis/net/connection.h"

enum { REMEMBERED_RUN_COUNT = 4 };

struct node;

/* All zeroes is empty. */
typedef struct replica_history {
  char run_id[RUN_ID_BYTES]; /* the run of the server that all this is about */
  /* Earlier runs that had replicas, latest first, in case the address leads back to one. */
  char former_run_ids[REMEMBERED_RUN_COUNT][RUN_ID_BYTES];
  list known;
  int64_t unnamed_seen_us; /* when there last was a replica without a usable address, or 0 */
  int64_t rival_seen_us;   /* when one that had left last answered, or 0 */
  int64_t redialed_us;
} replica_history;

/* Starts afresh if `conn` leads to another run. Comes before its facts are taken in. */
void lone_replicas_note_run(struct node *server, const connection *conn);

/* Knocks and redials as needed, and waives the need for a replica while all of them are down. */
void lone_replicas_note_facts(struct node *server, const connection *conn);

/* For how much longer a replica that ran on after it left may have holders of its own. */
int64_t lone_replicas_rival_lease_left_us(const struct node *server, int64_t lease_us);

/* Says why the replicas do not count as down, and returns the cure. */
const char *lone_replicas_explain(const struct node *server, char cause[CAUSE_BYTES]);

/* Whether some replica could never count as down, and if so why. */
bool lone_replicas_find_blind_spot(const struct node *server, char cause[CAUSE_BYTES]);

void lone_replicas_forget(struct node *server);
