/* The only way to libev. It keeps a list of its watchers, so that close can carry them from the
 * host's loop to a private one and finish there without running the host's code. */
#pragma once

#include <ev.h>
#include <stdint.h>

#include "base/list.h"
#include "leasedog.h"

typedef struct reactor reactor;

/* All zeroes is a stopped watcher. Set its callback, and find its owner with CONTAINER_OF. Stopping
 * a stopped watcher does nothing. A callback may stop and free its watcher. */
typedef struct io_watcher {
  void (*on_ready)(struct io_watcher *watcher, int ev_events);
  ev_io ev;
  list_node link;
} io_watcher;

typedef struct timer_watcher {
  void (*on_due)(struct timer_watcher *watcher);
  ev_timer ev;
  list_node link;
  int64_t due_us;
} timer_watcher;

struct reactor {
  /* On a host's loop, runs after each round of callbacks, before the loop sleeps. */
  void (*on_turn)(reactor *events);
  struct ev_loop *loop;
  bool owns_loop;
  ev_prepare prepare;
  ev_async wake;
  list io_watchers, timer_watchers;
};

/* On `loop`, or on a private one if that is NULL. */
leasedog_outcome reactor_init(reactor *events, struct ev_loop *loop, void (*on_turn)(reactor *));
void reactor_destroy(reactor *events);

/* Moves every watcher from the host's loop to a private one. */
bool reactor_leave_host_loop(reactor *events);

/* On a private loop: one sleep, and the callbacks that end it. */
void reactor_sleep(reactor *events);

/* Ends the sleep and causes a turn. The one call here that any thread may make. */
void reactor_wake(reactor *events);

/* Starts or changes a watch for EV_READ, EV_WRITE or both. Stop it before closing `fd`. */
void reactor_watch(reactor *events, io_watcher *watcher, int fd, int ev_events);
void reactor_unwatch(reactor *events, io_watcher *watcher);

/* Starts or moves a one-shot timer, on leasedog_now_us()'s clock. NEVER_US stops it. */
void reactor_set_timer(reactor *events, timer_watcher *watcher, int64_t due_us);
void reactor_stop_timer(reactor *events, timer_watcher *watcher);

static inline bool reactor_timer_is_set(const timer_watcher *watcher) {
  return list_node_is_linked(&watcher->link);
}
