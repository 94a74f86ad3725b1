/* Whom an engine logs in as, at the data servers or at the sentinels. The URL and the environment
 * never change, but a password file and the host's callback do, so those are asked again. */
#pragma once

#include "base/reactor.h"
#include "redis/net/lookup.h"
#include "redis/wire/url.h"

typedef struct login {
  struct network *net;
  const account *given;
  credentials_source source; /* all NULL if nothing can change */
  const char *username;      /* both may be NULL or empty */
  const char *password;
  unsigned version; /* rises when open connections should authenticate again */

  leasedog_credentials latest; /* of a file or a callback */
  int64_t latest_asked_us;     /* 0 until the callback has answered */
  bool has_unannounced_change;
  lookup *check;
  bool is_check_stale; /* a refresh was asked for after it began */
  io_watcher watcher;
  timer_watcher timer;
} login;

/* `self` is all zeroes, and `ask` may be NULL. Reads the password file, if there is one. OK,
 * INVALID or EXHAUSTED; close it in any case. */
leasedog_outcome login_open(login *self, struct network *net, const account *given,
                            leasedog_credentials_fn *ask, void *ask_data);
void login_close(login *self);

/* Asks the file or the callback at the next turn. */
void login_refresh(login *self);

/* Takes in what a finished lookup has found. False if there is still nothing to log in with. */
bool login_take(login *self, const lookup *job);
