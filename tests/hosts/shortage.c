/* A host that runs out of descriptors or memory. Usage: shortage SCENARIO thread|loop [POLICY] */
#include <errno.h>
#include <ev.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "check.h"

enum { FD_LIMIT = 64 };

static leasedog_config config;
static leasedog_engine *engine;
static int hoard[FD_LIMIT], hoard_count;
static int rejected_count, loaded_count, disconnected_count, answer_count;
static leasedog_outcome release_outcome = LEASEDOG_NOT_HELD;

static void take_all_descriptors(void) {
  for (int fd; (fd = open("/dev/null", O_RDONLY)) >= 0;) hoard[hoard_count++] = fd;
}

static void free_descriptors(int count) {
  while (count-- > 0 && hoard_count > 0) close(hoard[--hoard_count]);
}

static void on_notice(leasedog_notice_type type, const char *message, void *data) {
  (void)message, (void)data;
  rejected_count += type == LEASEDOG_NOTICE_POLICY_REJECTED;
  loaded_count += type == LEASEDOG_NOTICE_POLICY_LOADED;
  disconnected_count += type == LEASEDOG_NOTICE_DISCONNECTED;
}

static void on_event(const leasedog_event *event) {
  if (event->type == LEASEDOG_EVENT_RELEASED) release_outcome = event->outcome;
}

static void on_tick(struct ev_loop *loop, ev_timer *tick, int events) {
  (void)loop, (void)tick, (void)events;
}

static void turn(void) {
  if (config.loop != NULL) {
    ev_run(config.loop, EVRUN_ONCE);
  } else {
    leasedog_await_events(engine, 5);
    leasedog_dispatch(engine, SIZE_MAX);
  }
}

static leasedog_lock *take_lock(void) {
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.on_event = on_event;
  leasedog_lock *lock;
  CHECK(leasedog_acquire(engine, "scarce", 6, &options, &lock) == LEASEDOG_OK);
  while (!leasedog_is_held(lock)) turn();
  return lock;
}

static void release_and_close(leasedog_lock *lock) {
  leasedog_release(lock);
  leasedog_close(engine);
  CHECK(release_outcome == LEASEDOG_OK);
}

/* It starts with no library loaded, so the first shortages strike there. */
static void open_with_each_count(void) {
  for (int free_count = 0;; free_count++) {
    take_all_descriptors();
    int all_count = hoard_count;
    free_descriptors(free_count);
    leasedog_outcome outcome = leasedog_open(&config, &engine);
    if (outcome == LEASEDOG_OK) break;
    CHECK(outcome == LEASEDOG_EXHAUSTED);
    CHECK(strstr(leasedog_last_error(), strerror(EMFILE)) != NULL);
    take_all_descriptors();
    CHECK(hoard_count == all_count);
  }
  turn();
  free_descriptors(FD_LIMIT);
  release_and_close(take_lock());
}

/* Like a server that accepts all it can, it takes each descriptor as soon as it is free. */
static void hold_greedily(const leasedog_lock *lock) {
  for (int64_t until_us = leasedog_deadline_us(lock) + 100000; leasedog_now_us() < until_us;) {
    take_all_descriptors();
    turn();
    CHECK(leasedog_is_held(lock));
  }
}

static void hold_without_descriptors(bool is_cut_off) {
  CHECK(leasedog_open(&config, &engine) == LEASEDOG_OK);
  leasedog_lock *lock = take_lock();
  if (!is_cut_off) hold_greedily(lock);
  take_all_descriptors();
  puts("holding");
  fflush(stdout);
  while (is_cut_off && disconnected_count == 0) {
    turn();
    take_all_descriptors();
  }
  if (is_cut_off) hold_greedily(lock);
  release_and_close(lock);
}

static void watch_without_descriptors(void) {
  CHECK(leasedog_open(&config, &engine) == LEASEDOG_OK);
  leasedog_lock *lock = take_lock();
  FILE *policy = fopen(config.policy, "a");
  CHECK(policy != NULL && fputs("\n", policy) >= 0 && fclose(policy) == 0);
  while (loaded_count == 0) turn();
  hold_greedily(lock);
  CHECK(rejected_count == 0);
  release_and_close(lock);
}

static void on_status(leasedog_outcome outcome, const char *detail, const leasedog_status *status,
                      void *data) {
  (void)outcome, (void)detail, (void)status, (void)data;
  answer_count++;
}

/* Each query needs a timer. They are posted while there is memory, and start once there is none but
 * for crumbs. */
static void ask_without_memory(void) {
  enum { QUERY_COUNT = 3000, CRUMB_BYTES = 2048 };
  CHECK(leasedog_open(&config, &engine) == LEASEDOG_OK);
  leasedog_lock *lock = take_lock();
  for (int i = 0; i < QUERY_COUNT; i++)
    CHECK(leasedog_inspect(engine, "scarce", 6, on_status, NULL) == LEASEDOG_OK);
  static void *crumbs[4 * QUERY_COUNT];
  for (int i = 0; i < 4 * QUERY_COUNT; i++) crumbs[i] = malloc(CRUMB_BYTES);
  struct rlimit before;
  CHECK(getrlimit(RLIMIT_DATA, &before) == 0);
  CHECK(setrlimit(RLIMIT_DATA, &(struct rlimit){1, before.rlim_max}) == 0);
  static void **last_block;
  for (void **block; (block = malloc(CRUMB_BYTES)) != NULL; last_block = block) *block = last_block;
  for (int i = 0; i < 4 * QUERY_COUNT; i += 2) free(crumbs[i]);
  leasedog_engine *second;
  CHECK(leasedog_open(NULL, &second) == LEASEDOG_EXHAUSTED);
  while (answer_count < QUERY_COUNT) turn();
  release_and_close(lock);
}

int main(int argc, char **argv) {
  CHECK(argc >= 3 && setrlimit(RLIMIT_NOFILE, &(struct rlimit){FD_LIMIT, FD_LIMIT}) == 0);
  config = (leasedog_config){.policy = argv[3], .log = on_notice};
  static ev_timer tick;
  if (strcmp(argv[2], "loop") == 0) {
    config.loop = ev_loop_new(0);
    ev_timer_init(&tick, on_tick, 0.005, 0.005);
    ev_timer_start(config.loop, &tick);
  }
  if (strcmp(argv[1], "open") == 0) open_with_each_count();
  if (strcmp(argv[1], "hold") == 0) hold_without_descriptors(false);
  if (strcmp(argv[1], "reconnect") == 0) hold_without_descriptors(true);
  if (strcmp(argv[1], "watch") == 0) watch_without_descriptors();
  if (strcmp(argv[1], "memory") == 0) ask_without_memory();
  free_descriptors(FD_LIMIT);
  puts("done");
  return 0;
}
