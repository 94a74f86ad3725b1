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

typedef struct server_facts {
  bool is_cluster, is_replica;
  /* It is proven to be one server, and not a proxy that picks one by a script's first key. Only
   * then may names share a call. */
  bool is_one_keyspace;
  bool forbids_evalsha;
  char missing_rights[80];   /* commands that holding a lock takes; "" if none is missing */
  char run_id[RUN_ID_BYTES]; /* "" if unknown */
  replica_probe probe;
  int64_t online_replica_count;
} server_facts;

typedef struct handshake {
  size_t unanswered_count;
  bool is_described, has_several_servers;
  char interpreter[40]; /* the one that ran the first of the scripts that look for a proxy */
  char *password;       /* until AUTH is answered, to keep it out of the message */
} handshake;

/* Ends by making `conn` ready or closing it. `credentials`, unless NULL, replace the URL's. */
void handshake_start(struct connection *conn, const leasedog_credentials *credentials);

void handshake_send_ping(struct connection *conn);

/* Brings `missing_rights` up to date. */
void handshake_check_rights(struct connection *conn);

void copy_run_id(char out[RUN_ID_BYTES], bytes_view id);

/* Takes in the reply to a ping. */
void facts_read_replication(server_facts *facts, const redisReply *reply);
