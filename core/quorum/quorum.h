/* A store that is made of 3 to 7 others, and goes by what a majority of them say. It has no clock
 * or socket of its own, so the simulation runs it unchanged. docs/quorum.md gives the rules.
 *
 *   quorum.c    the store's calls, and which servers can be reached
 *   ballot.c    putting one request to every server, and seeing to those that answer late
 *   rules.c     what the answers amount to, for each operation
 *   strays.c    votes on a waiter's earlier attempts that are still out
 *   standing.c  whose answers count, and how a server that has forgotten gets its vote back
 *
 * A question is not put to the vote. It goes to server number `terms.primary`, whatever its
 * operation, so a query asks each of the primary_count() servers and compares the answers. */
#pragma once

#include "lock/locks.h"

typedef struct quorum quorum;

typedef struct quorum_server {
  store store;
  const char *name; /* its address, as every engine spells it; kept until quorum_destroy() */
} quorum_server;

/* How many requests for locks one link may be ahead of the majority. */
enum { QUORUM_MOST_UNSENT_ATTEMPTS = 2048 };

/* Every engine must give the servers in the same order. `all` need not be set up yet, and is NULL
 * if no request will be submitted. Returns NULL if memory ran out. */
quorum *quorum_create(locks *all, const quorum_server *servers, size_t count,
                      size_t most_unsent_count);

/* From now on nothing is sent. Close the servers' stores next, and then destroy it. */
void quorum_close(quorum *self);
void quorum_destroy(quorum *self);

store quorum_store(quorum *self);

/* Does what is due. True if the servers' stores have been given something since the last call, so
 * call it until it is false, and flush them all after each call. */
bool quorum_flush(quorum *self);

/* When quorum_flush() next has work; NEVER_US if never. */
int64_t quorum_next_due_us(const quorum *self);

/* ---- What the servers' connections report ---- */

/* True if that makes a majority. `identity` differs between any two servers. */
bool quorum_on_link_up(quorum *self, size_t index, bytes_view identity);

/* True if that leaves no majority, where there was one. */
bool quorum_on_link_down(quorum *self, size_t index, const char *cause);

/* With INVALID, what answers there may not be part of a quorum. */
void quorum_on_connect_failed(quorum *self, size_t index, store_code code, const char *cause);

/* True if it is to be passed on. */
bool quorum_on_message(quorum *self, size_t index, bytes_view channel_name);

/* As gate_find(). */
gate *quorum_find_gate(quorum *self, size_t index, const char *era_key);

/* ---- What is known ---- */

bool quorum_is_connected(const quorum *self);

/* Why locks cannot be taken at present: INVALID if the servers are not fit to be a quorum, DENIED
 * or UNAVAILABLE if too many cannot be reached. OK otherwise, and while some have yet to be tried.
 * Its text lasts until the next call of any of these functions. */
store_result quorum_find_trouble(quorum *self);

/* For operators. The texts last until the next turn. */
typedef struct quorum_standing {
  const char *name;
  bool is_up;
  bool is_down;      /* one that has yet to be tried is neither */
  bool has_vote;     /* on new grants */
  const char *cause; /* why it has none */
  const gate *gate;  /* NULL until it has been reached */
} quorum_standing;

/* NULL if the store is no quorum. */
const quorum *quorum_of(const store *kept);
quorum_standing quorum_standing_of(const quorum *self, size_t index);

static inline size_t quorum_majority(size_t server_count) { return server_count / 2 + 1; }
