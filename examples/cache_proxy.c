/* A caching TCP proxy on libev. However many instances are asked for a cold key at once, one of
 * them goes to the origin; the others wait for its lock to be released, and then read the cache.
 *
 *   cache_proxy PORT ORIGIN_PORT CACHE_DIRECTORY
 *
 * A client sends a key and a newline, and gets the value; so does the origin. All on 127.0.0.1. */
#include <errno.h>
#include <ev.h>
#include <fcntl.h>
#include <leasedog.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { KEY_BYTES = 64, VALUE_BYTES = 4096, NAME_BYTES = 96, FILL_WAIT_MS = 5000 };

typedef struct request {
  ev_io io; /* on the client, then on the origin */
  int client;
  leasedog_lock *fill_lock;
  size_t key_len, value_len;
  char key[KEY_BYTES], value[VALUE_BYTES], lock_name[NAME_BYTES];
} request;

static struct ev_loop *loop;
static leasedog_engine *engine;
static struct sockaddr_in origin_address;

static struct sockaddr_in loopback(const char *port) {
  return (struct sockaddr_in){.sin_family = AF_INET,
                              .sin_port = htons(strtol(port, NULL, 10)),
                              .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void watch(request *current, void (*on_ready)(struct ev_loop *, ev_io *, int), int fd,
                  int events) {
  ev_io_stop(loop, &current->io);
  ev_io_init(&current->io, on_ready, fd, events);
  current->io.data = current;
  ev_io_start(loop, &current->io);
}

static void answer(request *current) {
  ev_io_stop(loop, &current->io);
  leasedog_release(current->fill_lock);
  send(current->client, current->value, current->value_len, MSG_NOSIGNAL);
  close(current->client);
  free(current);
}

/* ---- The cache: a directory that the instances share ---- */

static bool read_cache(request *current) {
  int file = open(current->key, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  ssize_t len = read(file, current->value, sizeof current->value);
  close(file);
  current->value_len = len > 0 ? len : 0;
  return len > 0;
}

static void write_cache(const request *current) {
  char draft[] = ".draft-XXXXXX";
  int file = mkstemp(draft);
  if (file < 0) return;
  bool is_whole = write(file, current->value, current->value_len) == (ssize_t)current->value_len;
  close(file);
  if (!is_whole || rename(draft, current->key) != 0) unlink(draft);
}

/* ---- The origin ---- */

static void on_origin_readable(struct ev_loop *unused, ev_io *io, int events) {
  (void)unused, (void)events;
  request *current = io->data;
  int origin = io->fd;
  ssize_t len = read(origin, current->value + current->value_len, VALUE_BYTES - current->value_len);
  if (len > 0) current->value_len += len;
  if (len > 0 || (len < 0 && errno == EAGAIN)) return;
  if (len == 0 && current->value_len > 0) write_cache(current);
  answer(current);
  close(origin);
}

static void on_origin_connected(struct ev_loop *unused, ev_io *io, int events) {
  (void)unused, (void)events;
  request *current = io->data;
  char line[KEY_BYTES + 1];
  send(io->fd, line, snprintf(line, sizeof line, "%s\n", current->key), MSG_NOSIGNAL);
  watch(current, on_origin_readable, io->fd, EV_READ);
}

static void fetch(request *current) {
  int origin = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (origin < 0) {
    answer(current);
    return;
  }
  /* A failure to connect shows as a failed read. */
  (void)connect(origin, (struct sockaddr *)&origin_address, sizeof origin_address);
  watch(current, on_origin_connected, origin, EV_WRITE);
}

/* ---- Single flight ---- */

static void serve(request *current);

static bool is_outcome(const leasedog_event *event) {
  return event->type == LEASEDOG_EVENT_ACQUIRED || event->type == LEASEDOG_EVENT_REFUSED;
}

static void on_fill_over(const leasedog_event *event) {
  if (!is_outcome(event)) return;
  leasedog_release(event->lock);
  (event->outcome == LEASEDOG_OK ? serve : fetch)(event->data);
}

static void wait_for_fill(request *current) {
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.wait_ms = FILL_WAIT_MS;
  options.on_event = on_fill_over;
  options.data = current;
  leasedog_lock *waiting;
  const char *name = current->lock_name;
  if (leasedog_watch_release(engine, name, strlen(name), &options, &waiting) != LEASEDOG_OK)
    fetch(current);
}

static void on_fill_lock(const leasedog_event *event) {
  if (!is_outcome(event)) return;
  request *current = event->data;
  if (event->outcome == LEASEDOG_BUSY) {
    leasedog_release(current->fill_lock);
    current->fill_lock = NULL;
    wait_for_fill(current);
  } else if (read_cache(current)) { /* filled between our miss and our grant */
    answer(current);
  } else {
    fetch(current); /* with the lock; or, if Redis is down, without: slower, but still right */
  }
}

static void serve(request *current) {
  if (read_cache(current)) {
    answer(current);
    return;
  }
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.wait_ms = 0;
  options.on_event = on_fill_lock;
  options.data = current;
  int len = snprintf(current->lock_name, sizeof current->lock_name, "fill:%s", current->key);
  if (leasedog_acquire(engine, current->lock_name, len, &options, &current->fill_lock) !=
      LEASEDOG_OK) {
    fetch(current);
  }
}

/* ---- Clients ---- */

static void on_client_readable(struct ev_loop *unused, ev_io *io, int events) {
  (void)unused, (void)events;
  request *current = io->data;
  ssize_t len = read(io->fd, current->key + current->key_len, KEY_BYTES - 1 - current->key_len);
  if (len < 0 && errno == EAGAIN) return;
  if (len > 0) current->key_len += len;
  /* The key names a file, so it may only be a plain word. */
  size_t word_len = strspn(current->key, "abcdefghijklmnopqrstuvwxyz0123456789-_");
  if (word_len > 0 && current->key[word_len] == '\n') {
    current->key[word_len] = '\0';
    ev_io_stop(loop, io);
    serve(current);
  } else if (len <= 0 || word_len < current->key_len) {
    answer(current);
  }
}

static void on_connection(struct ev_loop *unused, ev_io *io, int events) {
  (void)unused, (void)events;
  request *current = calloc(1, sizeof *current);
  if (current == NULL) return;
  current->client = accept4(io->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (current->client < 0) {
    free(current);
    return;
  }
  watch(current, on_client_readable, current->client, EV_READ);
}

static void on_terminate(struct ev_loop *stopped, ev_signal *signal, int events) {
  (void)signal, (void)events;
  ev_break(stopped, EVBREAK_ALL);
}

int main(int argc, char **argv) {
  if (argc != 4) {
    fprintf(stderr, "usage: cache_proxy PORT ORIGIN_PORT CACHE_DIRECTORY\n");
    return 1;
  }
  struct sockaddr_in address = loopback(argv[1]);
  origin_address = loopback(argv[2]);
  int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (listener < 0 || chdir(argv[3]) != 0 ||
      bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
      listen(listener, SOMAXCONN) != 0) {
    perror("cache_proxy");
    return 1;
  }
  loop = ev_default_loop(0);
  if (leasedog_open(&(leasedog_config){.loop = loop, .policy = "proxy"}, &engine) != LEASEDOG_OK) {
    fprintf(stderr, "%s\n", leasedog_last_error());
    return 1;
  }
  ev_io accepting;
  ev_io_init(&accepting, on_connection, listener, EV_READ);
  ev_io_start(loop, &accepting);
  ev_signal terminating;
  ev_signal_init(&terminating, on_terminate, SIGTERM);
  ev_signal_start(loop, &terminating);
  printf("listening\n");
  fflush(stdout);
  ev_run(loop, 0);
  leasedog_close(engine);
  return 0;
}
