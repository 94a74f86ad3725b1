/* One connection to one server, from the dial to the close: commands out, replies matched to them
 * in order, timed pings, and a watch for silence. */
#pragma once

#include "redis/net/dialer.h"
#include "redis/net/handshake.h"
#include "redis/wire/reply.h"
#include "redis/wire/reply_reader.h"
#include "redis/wire/slots.h"
#include "redis/net/stream.h"

typedef struct connection connection;

typedef enum connection_purpose { FOR_LOCKS, FOR_MESSAGES, FOR_SENTINEL } connection_purpose;

typedef enum connection_state {
  CONNECTION_DIALING,
  CONNECTION_GREETING,
  CONNECTION_READY,
  CONNECTION_CLOSED,
} connection_state;

/* A command that has gone out. */
typedef struct awaited {
  list_node link;
  int64_t sent_us;
  int64_t patience_us; /* silence this long makes the connection suspect; 0: the command timeout */
  int64_t timeout_us;  /* silence this long closes it, or the command timeout if that is longer */
  bool is_blocking;    /* so its reply says nothing about the round trip */
  /* Exactly once. `reply` is NULL if the connection closed; its `cause` then says why. */
  void (*on_reply)(struct awaited *command, connection *from, const redisReply *reply);
} awaited;

typedef struct connection_handler {
  /* It became ready, fell silent, spoke again, answered a ping or closed. */
  void (*on_change)(void *owner, connection *changed);
  /* FOR_MESSAGES only: takes every reply after the handshake. */
  void (*on_push)(void *owner, const redisReply *reply);
} connection_handler;

/* What a node has under way on a connection. */
typedef struct traffic {
  uint64_t loaded_scripts;  /* by index */
  size_t rows;              /* sent and not answered */
  size_t bytes;             /* of calls that are unanswered or unconfirmed */
  size_t renewal_bytes;     /* of those */
  size_t waited_bytes;      /* `bytes` as of the latest call, which is what a WAIT covers */
  list unconfirmed;         /* answers that are withheld until a WAIT returns */
  int64_t wait_patience_us; /* the most of the rows that are owed a WAIT; 0 if none is */
  bool is_in_wait, has_waited;
  uint64_t raised_counters[SLOT_COUNT / 64]; /* see token_floor.h */
} traffic;

struct connection {
  network *net;
  address peer;
  connection_purpose purpose;
  const connection_handler *handler;
  void *owner;
  list_node owner_link;

  connection_state state;
  bool is_adopted; /* by its owner, after the handshake */
  bool is_silent;
  server_facts facts;
  traffic traffic;
  store_code failure; /* once closed */
  char cause[CAUSE_BYTES];

  dialer dialer;
  handshake greeting;
  stream wire;
  reply_reader reader;
  io_watcher watcher;
  list awaited;
  list_node network_link;

  timer_watcher timer;
  awaited ping;
  int64_t opened_us, heard_us;
  int64_t round_trips_us[2]; /* the latest */
  bool was_excused;          /* the previous check came too late to judge anything */
};

/* The shorter of the latest two, so that one hiccup does not count. */
static inline int64_t connection_round_trip_us(const connection *conn) {
  return min_i64(conn->round_trips_us[0], conn->round_trips_us[1]);
}

/* NULL if memory ran out. Calls the handler only later. */
connection *connection_open(network *net, const address *peer, connection_purpose purpose,
                            const connection_handler *handler, void *owner, unsigned rotation);

/* Tells the handler, then fails what is awaited. The memory lasts until the next flush. */
void connection_close(connection *conn, store_code failure, const char *reason);

void append_command(buffer *out, const bytes_view *arguments, size_t count);

/* Appends a command whose reply the caller awaits next, or that a subscriber does not await. */
void connection_send(connection *conn, const bytes_view *arguments, size_t count);

/* Awaits the reply to the command that was last appended to `wire.output`. */
void connection_await(connection *conn, awaited *command);

/* Sends a command whose reply does not matter. */
void connection_tell(connection *conn, const bytes_view *arguments, size_t count);

/* Reads and writes what the socket allows right now. */
void connection_poll(connection *conn);

/* Writes the output of every connection, and frees the closed ones. Calls no callback. */
void connections_flush(network *net);

#define WORD(text) view_of_string(text)
