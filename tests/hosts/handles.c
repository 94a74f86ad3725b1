/* Makes requests of every sort, gives them back in every way, and closes the engine somewhere in
 * between, while a second thread gives back too. Each request's data is freed at RELEASED alone.
 * Usage: handles ROUNDS. A round's number is its seed. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

enum { REQUEST_COUNT = 40 };

typedef struct request {
  leasedog_lock *_Atomic lock;
  atomic_int outcome_count, released_count;
  struct request *gives_back; /* from its own RELEASED */
} request;

static request requests[REQUEST_COUNT];
static atomic_int answer_count;

static void give_back(request *one) {
  leasedog_lock *lock = atomic_exchange(&one->lock, NULL);
  size_t way = (size_t)(one - requests) % 3;
  if (way == 0) leasedog_release(lock);
  if (way == 1) leasedog_release_with_cooldown(lock, 1);
  if (way == 2) leasedog_release_blocking(lock, 0);
}

static void on_event(const leasedog_event *event) {
  request *one = event->data;
  CHECK(one->released_count == 0);
  one->outcome_count += event->type <= LEASEDOG_EVENT_REFUSED;
  if (event->type != LEASEDOG_EVENT_RELEASED) return;
  one->released_count++;
  if (one->gives_back != NULL) give_back(one->gives_back);
}

static void on_status(leasedog_outcome outcome, const char *detail, const leasedog_status *status,
                      void *data) {
  (void)outcome, (void)detail, (void)status, (void)data;
  answer_count++;
}

static void start(leasedog_engine *engine, request *one, unsigned *seed) {
  char name[32];
  size_t len = (size_t)sprintf(name, "%.*s", 1 + rand_r(seed) % 8, "abcdefgh");
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.on_event = on_event;
  options.data = one;
  options.wait_ms = rand_r(seed) % 2 ? 0 : 10000;
  options.owner = rand_r(seed) % 4 ? NULL : "owner";
  leasedog_name names[] = {{name, len}, {"group", 5}};
  leasedog_lock *lock = NULL;
  int sort = rand_r(seed) % 5;
  if (sort == 0) leasedog_acquire_all(engine, names, 2, &options, &lock);
  if (sort == 1) leasedog_watch_release(engine, name, len, &options, &lock);
  if (sort == 2) {
    len = (size_t)sprintf(name, "blocking:%u", *seed);
    options.wait_ms = 10000;
    leasedog_acquire_blocking(engine, name, len, &options, &lock);
  }
  if (sort > 2) leasedog_acquire(engine, name, len, &options, &lock);
  CHECK(lock != NULL);
  one->lock = lock;
  if (rand_r(seed) % 4 == 0) one->gives_back = &requests[rand_r(seed) % REQUEST_COUNT];
  CHECK(leasedog_inspect(engine, name, len, on_status, NULL) == LEASEDOG_OK);
}

static void *give_back_half(void *unused) {
  for (int i = 0; i < REQUEST_COUNT; i += 2) {
    give_back(&requests[i]);
    usleep(20);
  }
  return unused;
}

static void run_round(unsigned seed) {
  memset(requests, 0, sizeof requests);
  answer_count = 0;
  char prefix[32];
  sprintf(prefix, "%u:", seed);
  leasedog_config config = {.prefix = prefix,
                            .policy_source = "return { lease = function(lock) "
                                             "return 9000 + #lock.name:rep(99) end }"};
  leasedog_engine *engine;
  CHECK(leasedog_open(&config, &engine) == LEASEDOG_OK);
  for (int i = 0; i < REQUEST_COUNT; i++) {
    start(engine, &requests[i], &seed);
    if (rand_r(&seed) % 4 == 0) give_back(&requests[rand_r(&seed) % (i + 1)]);
    if (rand_r(&seed) % 4 == 0) leasedog_dispatch(engine, 3);
  }
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, give_back_half, NULL) == 0);
  leasedog_close(engine);
  for (int i = 1; i < REQUEST_COUNT; i += 2) give_back(&requests[i]);
  pthread_join(thread, NULL);
  for (int i = 0; i < REQUEST_COUNT; i++) {
    CHECK(requests[i].outcome_count == 1);
    CHECK(requests[i].released_count == 1);
  }
  CHECK(answer_count == REQUEST_COUNT);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  for (unsigned seed = 1; seed <= strtoul(argv[1], NULL, 10); seed++) run_round(seed);
  return 0;
}
