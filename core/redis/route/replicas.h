/* Withholding a grant or a renewal until a replica has it.
 *
 * WAIT covers all that its connection has written, and blocks that connection. So a node has one
 * WAIT out at a time, and meanwhile its calls take a second connection, which waits next. */
#pragma once

#include "redis/net/connection.h"

struct batch;
struct node;

typedef struct replica_need {
  /* Never unset: a deposed primary also shows no replica, and goes on accepting writes. */
  bool has_had_replica;
  bool has_looked, shows_none, did_wait_fail;
  bool has_unlisted_replica; /* the sentinels count one that they say nothing about */
  int64_t attached_count;    /* by the primary's own account */
  int64_t waived_until_us;
  size_t yes_count, no_count; /* in the current round of voting */
} replica_need;

/* How many replicas must confirm a write right now. */
int64_t replicas_needed(const struct node *server);

void replicas_note_facts(struct node *server, const connection *conn);

/* So that the WAIT goes out with the call, and not a round trip later. */
void replicas_note_sent(const struct batch *sent, connection *conn);

/* Answers the rows of a call, now or once they are confirmed. */
void replicas_answer(struct batch *sent, connection *conn, const store_result *results);

/* Sends a WAIT if one is owed and none is out. */
void replicas_flush(struct node *server);

/* Fails what a closed connection had withheld. */
void replicas_abandon(connection *conn);

/* ---- Dropping the need ---- */

/* Whether the replicas that this node needs seem to be gone, so that a vote is called for. */
bool replicas_are_missing(const struct node *server);

void replicas_begin_vote(struct node *server);

enum { NOT_ALL_DOWN = -1 };

/* One voter's answer in the round begun at `asked_us`. If it says that this node is the primary and
 * that all its replicas are down, `down_count` is how many it knows; otherwise NOT_ALL_DOWN. */
void replicas_count_vote(struct node *server, int64_t down_count, size_t voter_count,
                         int64_t asked_us);
