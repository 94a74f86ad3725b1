/* What a URL says about a Redis deployment. docs/deployment.md has the grammar. */
#pragma once

#include <stdint.h>

#include "leasedog.h"
#include "redis/wire/address.h"

enum { URL_MAX_BYTES = 16384, URL_MAX_HOSTS = 32, MIN_REPLICAS_AUTO = -1 };

typedef enum pubsub_mode {
  PUBSUB_MODE_AUTO,
  PUBSUB_MODE_CLASSIC,
  PUBSUB_MODE_SHARDED,
  PUBSUB_MODE_BOTH,
} pubsub_mode;

/* Whom to log in as. Here and below, a string is NULL unless it was given. */
typedef struct account {
  char *username, *password, *password_file;
  bool is_password_alone; /* "redis://word@host", where the word might be meant as a user */
} account;

typedef struct redis_url {
  address *hosts; /* sentinels if there is a `service`; else the server, or some cluster nodes */
  size_t host_count;
  char *service;
  size_t quorum_size; /* 0 unless the hosts are the servers of a quorum */
  int64_t database;
  account data, sentinels;
  address *address_map; /* by turns, what a server announces and where it is reached */
  size_t mapped_count;
  bool uses_tls, sentinel_uses_tls, verifies_tls, verifies_name;
  char *tls_ca, *tls_cert, *tls_key, *tls_server_name;
  int64_t min_replicas;
  int64_t restart_grace_ms; /* or GRACE_AUTO */
  bool accepts_eviction;
  pubsub_mode pubsub;
} redis_url;

#define BAD_URL(...) fail(LEASEDOG_INVALID, "bad Redis URL: " __VA_ARGS__)

/* OK, INVALID or EXHAUSTED. No message shows what might be a password. On failure there is nothing
 * to destroy. */
leasedog_outcome url_parse(const char *text, redis_url *url);

/* Takes the credentials that the URL left out from the environment. OK, INVALID or EXHAUSTED. */
leasedog_outcome url_add_environment(redis_url *url);

/* Where to connect for an address that a sentinel or a cluster gives. */
const address *url_reachable_address(const redis_url *url, const address *announced);

/* Makes a quorum's URL into that of the one server that it calls `name`. */
void url_narrow_to(redis_url *url, const address *name);

bool url_names_host(const redis_url *url, const address *peer);

void url_destroy(redis_url *url);
