/* What may block before a connect, done on a short-lived thread: DNS, and the host's credentials
 * callback. The thread and its starter each hold a reference, so that neither waits for the other.
 */
#pragma once

#include <netdb.h>
#include <stdatomic.h>

#include "leasedog.h"
#include "redis/address.h"

typedef struct lookup {
  atomic_int reference_count;
  atomic_bool is_done;
  int done_fd; /* readable once is_done; -1 if there was no need for a thread */
  address target;
  leasedog_credentials_fn *ask;
  void *ask_data;

  /* The results. */
  struct addrinfo *addresses; /* NULL for a unix socket, or after `resolver_error` */
  int resolver_error;
  bool is_refused; /* by `ask` */
  leasedog_credentials credentials;
} lookup;

/* `ask` may be NULL. Done at once if nothing could block. NULL, with errno, if it cannot start. */
lookup *lookup_start(const address *target, leasedog_credentials_fn *ask, void *ask_data);

void lookup_release(lookup *job);
