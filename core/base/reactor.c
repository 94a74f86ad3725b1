#include "base/reactor.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/error.h"

/* Debian's libev also exports libevent's event_* names, and linking it would put those in front of
 * a host's real libevent. Opened with RTLD_LOCAL it shadows nothing, and a libev host shares it. */
#define LIBEV_SONAME "libev.so.4"
#define LIBEV_FUNCTIONS(X)                                                                         \
  X(ev_loop_new);                                                                                  \
  X(ev_loop_destroy);                                                                              \
  X(ev_run);                                                                                       \
  X(ev_now_update);                                                                                \
  X(ev_io_start);                                                                                  \
  X(ev_io_stop);                                                                                   \
  X(ev_timer_start);                                                                               \
  X(ev_timer_stop);                                                                                \
  X(ev_prepare_start);                                                                             \
  X(ev_prepare_stop);                                                                              \
  X(ev_async_start);                                                                               \
  X(ev_async_stop);                                                                                \
  X(ev_async_send)

static struct {
#define DECLARE(name) __typeof__ (&(name))(name)
  LIBEV_FUNCTIONS(DECLARE);
} libev;

static void load_libev(void) {
  void *library = dlopen(LIBEV_SONAME, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == NULL) return;
#define LOAD(name) libev.name = (__typeof__(name) *)dlsym(library, #name)
  LIBEV_FUNCTIONS(LOAD);
}

static void on_prepare(struct ev_loop *loop, ev_prepare *watcher, int ev_events) {
  (void)loop, (void)ev_events;
  reactor *events = CONTAINER_OF(watcher, reactor, prepare);
  events->on_turn(events);
}

static void on_wake(struct ev_loop *loop, ev_async *watcher, int ev_events) {
  (void)loop, (void)watcher, (void)ev_events;
}

static void on_io(struct ev_loop *loop, ev_io *ev, int ev_events) {
  (void)loop;
  io_watcher *watcher = CONTAINER_OF(ev, io_watcher, ev);
  watcher->on_ready(watcher, ev_events);
}

static void on_timer(struct ev_loop *loop, ev_timer *ev, int ev_events) {
  (void)loop, (void)ev_events;
  timer_watcher *watcher = CONTAINER_OF(ev, timer_watcher, ev);
  reactor_stop_timer(ev->data, watcher);
  watcher->on_due(watcher);
}

static void start_timer(reactor *events, timer_watcher *watcher) {
  /* libev counts from the time it cached before the host's callbacks ran. */
  libev.ev_now_update(events->loop);
  double delay_s = (double)max_i64(watcher->due_us - leasedog_now_us(), 0) / US_PER_S;
  ev_timer_init(&watcher->ev, on_timer, delay_s, 0);
  watcher->ev.data = events;
  libev.ev_timer_start(events->loop, &watcher->ev);
}

static void start_all(reactor *events) {
  if (!events->owns_loop) libev.ev_prepare_start(events->loop, &events->prepare);
  libev.ev_async_start(events->loop, &events->wake);
  LIST_FOR_EACH(node, &events->io_watchers) {
    ev_io *ev = &CONTAINER_OF(node, io_watcher, link)->ev;
    ev_io_set(ev, ev->fd, ev->events & (EV_READ | EV_WRITE));
    libev.ev_io_start(events->loop, ev);
  }
  LIST_FOR_EACH(node, &events->timer_watchers) {
    start_timer(events, CONTAINER_OF(node, timer_watcher, link));
  }
}

static void stop_all(reactor *events) {
  libev.ev_prepare_stop(events->loop, &events->prepare);
  libev.ev_async_stop(events->loop, &events->wake);
  LIST_FOR_EACH(node, &events->io_watchers) {
    libev.ev_io_stop(events->loop, &CONTAINER_OF(node, io_watcher, link)->ev);
  }
  LIST_FOR_EACH(node, &events->timer_watchers) {
    libev.ev_timer_stop(events->loop, &CONTAINER_OF(node, timer_watcher, link)->ev);
  }
}

/* Never libev's default loop, which would reap the host's children. */
static struct ev_loop *new_private_loop(void) {
  return libev.ev_loop_new(EVBACKEND_EPOLL | EVFLAG_NOENV | EVFLAG_NOSIGMASK);
}

leasedog_outcome reactor_init(reactor *events, struct ev_loop *loop, void (*on_turn)(reactor *)) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_libev);
  if (libev.ev_run == NULL) return fail(LEASEDOG_INVALID, "cannot load " LIBEV_SONAME);
  *events = (reactor){.on_turn = on_turn, .owns_loop = loop == NULL};
  events->loop = loop != NULL ? loop : new_private_loop();
  if (events->loop == NULL) return fail(LEASEDOG_EXHAUSTED, "cannot create an event loop: %m");
  ev_prepare_init(&events->prepare, on_prepare);
  /* Last, so that the turn sees what the host's own prepare watchers asked for. */
  ev_set_priority(&events->prepare, EV_MINPRI);
  ev_async_init(&events->wake, on_wake);
  start_all(events);
  return LEASEDOG_OK;
}

void reactor_destroy(reactor *events) {
  if (events->loop == NULL) return;
  stop_all(events);
  if (events->owns_loop) libev.ev_loop_destroy(events->loop);
  events->loop = NULL;
}

bool reactor_leave_host_loop(reactor *events) {
  struct ev_loop *loop = new_private_loop();
  if (loop == NULL) return false;
  stop_all(events);
  events->loop = loop;
  events->owns_loop = true;
  start_all(events);
  return true;
}

void reactor_sleep(reactor *events) { libev.ev_run(events->loop, EVRUN_ONCE); }

void reactor_wake(reactor *events) { libev.ev_async_send(events->loop, &events->wake); }

void reactor_watch(reactor *events, io_watcher *watcher, int fd, int ev_events) {
  bool is_unchanged = list_node_is_linked(&watcher->link) && watcher->ev.fd == fd &&
                      (watcher->ev.events & (EV_READ | EV_WRITE)) == ev_events;
  if (is_unchanged) return;
  reactor_unwatch(events, watcher);
  ev_io_init(&watcher->ev, on_io, fd, ev_events);
  libev.ev_io_start(events->loop, &watcher->ev);
  list_append(&events->io_watchers, &watcher->link);
}

void reactor_unwatch(reactor *events, io_watcher *watcher) {
  if (!list_node_is_linked(&watcher->link)) return;
  libev.ev_io_stop(events->loop, &watcher->ev);
  list_remove(&events->io_watchers, &watcher->link);
}

void reactor_set_timer(reactor *events, timer_watcher *watcher, int64_t due_us) {
  if (list_node_is_linked(&watcher->link) && watcher->due_us == due_us) return;
  reactor_stop_timer(events, watcher);
  if (due_us == NEVER_US) return;
  watcher->due_us = due_us;
  start_timer(events, watcher);
  list_append(&events->timer_watchers, &watcher->link);
}

void reactor_stop_timer(reactor *events, timer_watcher *watcher) {
  if (!list_node_is_linked(&watcher->link)) return;
  libev.ev_timer_stop(events->loop, &watcher->ev);
  list_remove(&events->timer_watchers, &watcher->link);
}
