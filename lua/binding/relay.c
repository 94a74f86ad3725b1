/* For hosts that can wait on a socket they connect, but not on a descriptor they are given, as in
 * nginx: a thread that sends a byte down a Unix socket whenever events become due. It shares
 * nothing with the engine, and ends when the host closes the socket. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/thread.h"
#include "binding.h"

/* A byte also goes out this often, so that the host can look around without a read timeout. */
enum { HEARTBEAT_MS = 100, CONNECT_TIMEOUT_S = 10 };

typedef struct relay {
  int listener, poller;
  char directory[sizeof((struct sockaddr_un){0}.sun_path) - sizeof "/wake"];
  struct sockaddr_un address;
} relay;

static void stop_listening(relay *self) {
  if (self->listener >= 0) close(self->listener);
  if (self->address.sun_family != AF_UNIX) return;
  unlink(self->address.sun_path);
  rmdir(self->directory);
}

static void relay_free(relay *self) {
  if (self->poller >= 0) close(self->poller);
  free(self);
}

static void *relay_run(void *argument) {
  relay *self = argument;
  int peer = accept4(self->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
  stop_listening(self);
  while (peer >= 0 && (send(peer, "!", 1, MSG_NOSIGNAL) == 1 || errno == EAGAIN))
    epoll_wait(self->poller, &(struct epoll_event){0}, 1, HEARTBEAT_MS);
  if (peer >= 0) close(peer);
  relay_free(self);
  return NULL;
}

/* In a directory that only this user can enter. */
static bool listen_privately(relay *self, const char *parent) {
  errno = ENAMETOOLONG;
  int length = snprintf(self->directory, sizeof self->directory, "%s/leasedog-XXXXXX", parent);
  if ((size_t)length >= sizeof self->directory || mkdtemp(self->directory) == NULL) return false;
  self->address.sun_family = AF_UNIX;
  (void)snprintf(self->address.sun_path, sizeof self->address.sun_path, "%s/wake", self->directory);
  self->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  struct timeval timeout = {.tv_sec = CONNECT_TIMEOUT_S};
  return self->listener >= 0 &&
         setsockopt(self->listener, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
         bind(self->listener, (struct sockaddr *)&self->address, sizeof self->address) == 0 &&
         listen(self->listener, 1) == 0;
}

/* Edge-triggered: the descriptor stays readable until the host has dispatched. */
static bool watch_engine(relay *self, leasedog_engine *engine) {
  struct epoll_event interest = {.events = EPOLLIN | EPOLLET};
  self->poller = epoll_create1(EPOLL_CLOEXEC);
  return self->poller >= 0 &&
         epoll_ctl(self->poller, EPOLL_CTL_ADD, leasedog_fd(engine), &interest) == 0;
}

static bool start_thread(relay *self) {
  errno = thread_start(NULL, "leasedog-relay", relay_run, self);
  return errno == 0;
}

/* (directory) Returns the path of a socket that takes one connection. */
static int open_relay(lua_State *L) {
  leasedog_engine *engine = check_handle(L)->engine;
  const char *parent = luaL_checkstring(L, 2);
  if (engine == NULL) return push_closed(L);
  relay *self = malloc(sizeof *self);
  if (self == NULL) return push_failure(L, LEASEDOG_EXHAUSTED, "out of memory");
  *self = (relay){.listener = -1, .poller = -1};
  bool is_ready = listen_privately(self, parent) && watch_engine(self, engine);
  struct sockaddr_un address = self->address; /* the thread will own `self` */
  if (is_ready && start_thread(self)) {
    lua_pushstring(L, address.sun_path);
    return 1;
  }
  int error = errno;
  stop_listening(self);
  relay_free(self);
  return push_failure(
      L, LEASEDOG_EXHAUSTED,
      lua_pushfstring(L, "cannot make a wake-up socket in %s: %s", parent, strerror(error)));
}

const luaL_Reg relay_methods[] = {{"open_relay", open_relay}, {NULL, NULL}};
