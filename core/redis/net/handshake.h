/* The first round trip of a connection: who we are, and what the server is. Whatever a restricted
 * host may forbid is optional. */
#pragma once

#include <hiredis/hiredis.h>

#include "base/row.h"
#include "leasedog.h"

struct connection;

enum { RUN_ID_BYTES = 41 };

/* How to learn about replicas, best first. */
typedef enum replica_probe { PROBE_INFO, PROBE_ROLE, PROBE_WAIT, PROBE_NONE } replica_probe;

typedef struct replica_counts {
  int64_t attached; /* online, or still synchronizing */
  int64_t online;
  int64_t acknowledging; /* online, and heard from in the last second or two */
} replica_counts;

typedef struct server_facts {
  bool is_standalone, is_cluster, is_replica; /* by its own account */
  /* It is proven to be one server, and not a proxy that picks one by a script's first key. Only
   * then may names share a call. */
  bool is_one_keyspace;
  bool forbids_evalsha;
  char missing_rights[80];   /* commands that holding a lock takes; "" if none is missing */
  char run_id[RUN_ID_BYTES]; /* "" if unknown */
  int64_t started_by_us;     /* it has been running since then, if not longer */
  replica_probe probe;
  replica_counts replicas;
} server_facts;

typedef struct handshake {
  size_t unanswered_count;
  bool has_looked_for_proxy, has_several_servers;
  char interpreter[40]; /* the one that ran the first of the scripts that look for a proxy */
  unsigned login_version, asked_version; /* of the credentials in use, and of the latest AUTH */
} handshake;

/* Ends by making `conn` ready or closing it. */
void handshake_start(struct connection *conn);

/* Whether the credentials have changed since `conn` logged in. */
bool handshake_has_old_login(const struct connection *conn);

/* Sends AUTH again if so, unless `conn` is subscribed and cannot. Each ping does this too. */
void handshake_renew_login(struct connection *conn);

void handshake_send_ping(struct connection *conn);

/* Brings `missing_rights` up to date. */
void handshake_check_rights(struct connection *conn);

void copy_run_id(char out[RUN_ID_BYTES], bytes_view id);

/* Takes in the reply to a ping. */
void facts_read_replication(server_facts *facts, const redisReply *reply);
