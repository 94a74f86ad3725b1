/* Hosts an engine in each way that C can, and prints what it sees.
 * Usage: lock_host URL SCENARIO POLICY_SOURCE */
#include <ev.h>
#include <leasedog.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static leasedog_config config;
static leasedog_engine *engine;
static leasedog_lock *door;

static void show(const char *what, leasedog_outcome outcome) {
  printf("%s %s\n", what, leasedog_outcome_name(outcome));
}

static void show_held(void) { puts(leasedog_is_held(door) ? "held" : "not held"); }

static void must(leasedog_outcome outcome) {
  if (outcome == LEASEDOG_OK) return;
  puts(leasedog_last_error());
  exit(1);
}

static void await_line(void) {
  while (getchar() > '\n') {
  }
}

static void *release_on_input(void *unused) {
  await_line();
  show_held();
  leasedog_release(door);
  return unused;
}

static void on_event(const leasedog_event *event) {
  bool is_passing =
      event->type == LEASEDOG_EVENT_AT_RISK || event->type == LEASEDOG_EVENT_RECOVERED;
  if (!is_passing) show(leasedog_event_name(event->type), event->outcome);
  if (event->type == LEASEDOG_EVENT_RELEASED) leasedog_close(engine);
}

/* The loop ends by itself once the engine has closed. */
static void run_on_loop(void) {
  config.loop = ev_loop_new(EVFLAG_NOENV);
  must(leasedog_open(&config, &engine));
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.on_event = on_event;
  must(leasedog_acquire(engine, "door", 4, &options, &door));
  show("await", leasedog_await(door));
  pthread_t releaser;
  if (pthread_create(&releaser, NULL, release_on_input, NULL) != 0) exit(1);
  ev_run(config.loop, 0);
  pthread_join(releaser, NULL);
  ev_loop_destroy(config.loop);
}

static void open_and_lock(void) {
  must(leasedog_open(&config, &engine));
  must(leasedog_acquire_blocking(engine, "door", 4, NULL, &door));
}

static void run_blocking(void) {
  open_and_lock();
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  leasedog_lock *second;
  for (options.wait_ms = 0; options.wait_ms <= 10; options.wait_ms += 10) {
    show("second", leasedog_acquire_blocking(engine, "door", 4, &options, &second));
  }
  await_line();
  show_held();
  show("release", leasedog_release_blocking(door, LEASEDOG_FOREVER));
  leasedog_close(engine);
}

static void run_forked(void) {
  open_and_lock();
  pid_t child = fork();
  if (child == 0) {
    leasedog_lock *window;
    show_held();
    show("acquire", leasedog_acquire(engine, "window", 6, NULL, &window));
    show("release", leasedog_release_blocking(door, 1000));
    leasedog_close(engine);
    _exit(0);
  }
  waitpid(child, NULL, 0);
  show_held();
  show("release", leasedog_release_blocking(door, LEASEDOG_FOREVER));
  leasedog_close(engine);
}

static void read_signal_settings(void (*settings[NSIG])(int)) {
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action = {0};
    sigaction(number, NULL, &action);
    settings[number] = action.sa_handler;
  }
}

/* Keeps writing to Redis until the lock is lost, with SIGPIPE at its default. */
static void run_until_lost(void) {
  void (*before[NSIG])(int) = {0};
  void (*after[NSIG])(int) = {0};
  read_signal_settings(before);
  open_and_lock();
  show_held();
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.wait_ms = 0;
  while (leasedog_is_held(door)) {
    leasedog_lock *window;
    leasedog_acquire_blocking(engine, "window", 6, &options, &window);
    leasedog_release(window);
    usleep(100);
  }
  show("release", leasedog_release_blocking(door, 0));
  read_signal_settings(after);
  puts(memcmp(before, after, sizeof before) == 0 ? "signals unchanged" : "signals changed");
  leasedog_close(engine);
}

static void run_million(void) {
  enum { COUNT = 1000000 };
  static leasedog_lock *seats[COUNT];
  config.close_timeout_ms = 300000;
  must(leasedog_open(&config, &engine));
  for (int i = 0; i < COUNT; i++) {
    char name[32];
    int name_len = snprintf(name, sizeof name, "seat:%d", i);
    must(leasedog_acquire(engine, name, (size_t)name_len, NULL, &seats[i]));
  }
  for (int i = 0; i < COUNT; i++) must(leasedog_await(seats[i]));
  must(leasedog_policy_set(engine, "lease", "2h")); /* so that all are renewed now */
  for (int i = 0; i < COUNT; i++) {
    while (leasedog_lease_ms(seats[i]) != 7200000) usleep(10000);
  }
  int held_count = 0;
  for (int i = 0; i < COUNT; i++) held_count += leasedog_is_held(seats[i]);
  printf("%d held\n", held_count);
  await_line();
  leasedog_close(engine);
  for (int i = 0; i < COUNT; i++) leasedog_release(seats[i]);
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*run)(void);
  } scenarios[] = {{"on_loop", run_on_loop},
                   {"blocking", run_blocking},
                   {"forked", run_forked},
                   {"until_lost", run_until_lost},
                   {"million", run_million}};
  setlinebuf(stdout);
  for (size_t i = 0; argc == 4 && i < sizeof scenarios / sizeof scenarios[0]; i++) {
    if (strcmp(argv[2], scenarios[i].name) != 0) continue;
    config = (leasedog_config){.url = argv[1], .policy_source = argv[3], .close_timeout_ms = 100};
    scenarios[i].run();
    return 0;
  }
  return 2;
}
