/* Script calls: made from a node's backlog, and answered row by row. */
#pragma once

#include "redis/route/node.h"

typedef struct batch {
  awaited call;
  node *server;
  flight flight;
  bool is_asking, is_one_slot, needs_replica;
  bool is_withheld; /* so replicas.c ends its flight */
  size_t count;
  store_request *requests[];
} batch;

/* Sends from the backlog, by priority, until the windows are full. Takes no new lock while
 * renewals are late. */
void batches_send(node *server, connection *conn);

typedef enum flight_end { FLIGHT_ANSWERED, FLIGHT_UNCONFIRMED, FLIGHT_FAILED } flight_end;

/* Gives back a call's room in its window. */
void batch_end_flight(node *server, connection *conn, flight *ended, flight_end how);

/* Gives every request of the call the same result. */
void batch_fail(const batch *sent, store_code code, const char *cause, bool may_have_run);

/* Deals with an error reply to the whole call: redirects, splits or fails its requests. */
void batch_handle_refusal(const batch *sent, connection *conn, const redisReply *error);
