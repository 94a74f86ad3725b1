/* Redis as the rest of the library sees it: one server, a Sentinel service or a cluster.
 * Every call is made by the thread that is running the reactor. */
#pragma once

#include <hiredis/hiredis.h>

#include "base/reactor.h"
#include "lock/store.h"

/* After the key prefix. On a cluster, ":{tag}" follows, with a tag that hashes to the slot. */
#define TOKEN_COUNTER_KEY "leasedog:tokens"

typedef struct redis_client redis_client;

/* Called from the reactor's callbacks and from redis_client_flush(), never from another call. Each
 * may submit, withdraw, subscribe and unsubscribe. */
typedef struct redis_listener {
  void *self;
  /* Commands for these keys can flow, for the first time or again. */
  void (*on_link_up)(void *self, key_filter keys);
  /* A working link dropped, or these keys now have another primary: holds need confirming. */
  void (*on_link_down)(void *self, key_filter keys, const char *cause);
  /* An attempt to reach Redis failed with UNAVAILABLE or DENIED. */
  void (*on_connect_failed)(void *self, leasedog_outcome outcome, const char *cause);
  void (*on_subscribed)(void *self, bytes_view channel);
  void (*on_message)(void *self, bytes_view channel, bytes_view payload);
  void (*on_notice)(void *self, leasedog_notice_type type, const char *message);
  /* The policy's backoff before connect attempt `attempt` + 1, and its command_timeout. */
  int64_t (*backoff_us)(void *self, unsigned attempt);
  int64_t (*command_timeout_us)(void *self);
} redis_listener;

/* Reads url, prefix, credentials and data from `config`, whose url and prefix are not NULL. Starts
 * to connect at the first flush. OK, INVALID or EXHAUSTED. */
leasedog_outcome redis_client_open(const leasedog_config *config, reactor *events,
                                   const redis_listener *listener, redis_client **client);

/* Fails every outstanding request and command, and any that their callbacks add, with
 * STORE_UNAVAILABLE; then frees all. Never blocks, and calls no listener. */
void redis_client_close(redis_client *client);

store redis_client_store(redis_client *client);

/* Sends what this turn has submitted, as far as each link's window allows. Runs once a turn, so it
 * is cheap when there is nothing to do. */
void redis_client_flush(redis_client *client);

/* As leasedog_refresh_credentials(). */
void redis_client_refresh_credentials(redis_client *client);

/* On a cluster, whether any node is. */
bool redis_client_is_connected(const redis_client *client);

/* The server's address, for a message. Has no password. */
const char *redis_client_address(const redis_client *client);

/* ---- Plain commands, for listing and diagnosis ---- */

/* Changes when another server process becomes that primary. Empty if Redis hides it. */
const char *redis_client_run_id(const redis_client *client, size_t primary);

/* How many primaries are known; 0 before the first connection. */
size_t redis_client_primary_count(const redis_client *client);

/* `reply` may be an error reply. If it is NULL, `failure` says why there is none. */
typedef void redis_reply_fn(const redisReply *reply, const store_result *failure, void *data);

/* Sends one command to primary number `primary` (0 is always valid, and waits for the connection).
 * On true, `done` runs exactly once, later. False if memory ran out. */
bool redis_client_command(redis_client *client, size_t primary, const bytes_view *arguments,
                          size_t argument_count, redis_reply_fn *done, void *data);
