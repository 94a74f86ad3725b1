/* From an address to a connected socket. All the addresses of a name are tried, each a moment after
 * the one before, and the first to connect wins. */
#pragma once

#include "redis/net/lookup.h"
#include "redis/net/network.h"

enum { DIALER_MAX_ADDRESSES = 16 };

typedef struct dial {
  io_watcher watcher;
  struct dialer *dialer;
  const struct addrinfo *address; /* NULL for a unix socket */
  int fd;
} dial;

typedef struct dialer {
  /* One of them is called, once, and never from inside dialer_start(). */
  void (*on_connected)(struct dialer *dialing, int fd);
  void (*on_failed)(struct dialer *dialing, store_code code, const char *cause);
  /* Where the last dial to this target connected. Set it before the loop runs again. */
  ip_endpoint *last_endpoint;

  network *net;
  login *login;
  lookup *lookup;
  io_watcher lookup_watcher;
  timer_watcher timer;
  int64_t give_up_us;
  unsigned rotation;
  dial dials[DIALER_MAX_ADDRESSES];
  size_t dial_count, started_count, failed_count, refused_count;
  int last_errno;
} dialer;

/* `dialing` is all zeroes but for its callbacks. `rotation` picks the address to begin with, so
 * that one which accepts and then stays mute cannot hide the others. `who` is brought up to
 * date on the way, unless it is NULL. */
void dialer_start(dialer *dialing, network *net, const address *target, login *who,
                  unsigned rotation);

bool dialer_is_looking_up(const dialer *dialing);

/* After on_failed: whether every address said that nothing listens there. */
bool dialer_was_refused(const dialer *dialing);

/* May be called again, and from the callbacks. */
void dialer_stop(dialer *dialing);
