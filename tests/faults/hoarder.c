/* Takes more locks than its link, its memory or its descriptors allow. The engine may refuse any of
 * them, but must keep and release each one that it grants. If not, this says so and exits 1.
 * Usage: hoarder link|memory|descriptors URL */
#include <fcntl.h>
#include <leasedog.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define POLICY "return { lease = 3000 }"
enum { HOLD_MS = 3500, WAIT_MS = 4000, PATIENCE_MS = 10000 };
enum { MOST_LOCKS = 1000000, LOCKS_ON_A_LINK = 60000, FEW_LOCKS = 100, LOCKS_AT_ONCE = 1000 };
enum { SPARE_BYTES = 2 << 20, MOST_DESCRIPTORS = 64, ENOUGH_DESCRIPTORS = 16 };

static leasedog_lock *locks[MOST_LOCKS];
static size_t asked, granted;

__attribute__((format(printf, 2, 3))) static void expect(bool is_right, const char *format, ...) {
  if (is_right) return;
  va_list arguments;
  va_start(arguments, format);
  (void)vfprintf(stderr, format, arguments);
  va_end(arguments);
  _exit(1);
}

static void limit(int resource, rlim_t most) {
  expect(setrlimit(resource, &(struct rlimit){most, most}) == 0, "setrlimit failed");
}

static leasedog_engine *connect_engine(const leasedog_config *config) {
  leasedog_engine *engine = NULL;
  expect(leasedog_open(config, &engine) == LEASEDOG_OK &&
             leasedog_await_connection(engine, PATIENCE_MS) == LEASEDOG_OK,
         "it could not connect");
  return engine;
}

/* Asks for `count` more locks at once. Returns whether all were granted. */
static bool take(leasedog_engine *engine, size_t count) {
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.wait_ms = WAIT_MS;
  size_t first = asked, wanted = granted + count;
  for (; asked < first + count; asked++) {
    char name[32];
    int length = snprintf(name, sizeof name, "hoard:%zu", asked);
    (void)leasedog_acquire(engine, name, (size_t)length, &options, &locks[asked]);
  }
  for (size_t i = first; i < asked; i++)
    granted += locks[i] != NULL && leasedog_await(locks[i]) == LEASEDOG_OK;
  return granted == wanted;
}

/* A thread's malloc arena is reserved in one piece, so more than SPARE_BYTES may be left. */
static void take_until_memory_is_full(leasedog_engine *engine) {
  char sizes[128] = "";
  int statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  expect(statm >= 0 && read(statm, sizes, sizeof sizes - 1) > 0, "cannot read /proc/self/statm");
  close(statm);
  limit(RLIMIT_AS, strtoul(sizes, NULL, 10) * (rlim_t)getpagesize() + SPARE_BYTES);
  while (take(engine, LOCKS_AT_ONCE))
    expect(asked < MOST_LOCKS, "the memory limit was never reached");
}

/* Returns how many were free. Their numbers go to `taken`. */
static int use_up_descriptors(int *taken) {
  int count = 0;
  while (count < MOST_DESCRIPTORS && (taken[count] = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0)
    count++;
  return count;
}

static void open_with_few_descriptors(const leasedog_config *config) {
  int taken[MOST_DESCRIPTORS];
  limit(RLIMIT_NOFILE, MOST_DESCRIPTORS);
  int count = use_up_descriptors(taken);
  for (int spare = 0; spare < ENOUGH_DESCRIPTORS && count > 0; spare++) {
    leasedog_engine *engine = NULL;
    leasedog_outcome outcome = leasedog_open(config, &engine);
    expect(outcome == LEASEDOG_OK || outcome == LEASEDOG_EXHAUSTED,
           "opening with %d free descriptors gave %s", spare, leasedog_outcome_name(outcome));
    if (outcome == LEASEDOG_OK) (void)leasedog_await_connection(engine, PATIENCE_MS);
    leasedog_close(engine);
    close(taken[--count]);
  }
}

static void keep_and_release(void) {
  expect(granted >= FEW_LOCKS, "only %zu of %zu locks were granted", granted, asked);
  usleep(HOLD_MS * 1000);
  size_t held = 0;
  for (size_t i = 0; i < asked; i++) held += leasedog_is_held(locks[i]);
  expect(held == granted, "%zu of %zu granted locks were lost", granted - held, granted);
  leasedog_lock *last = NULL;
  for (size_t i = 0; i < asked; i++) {
    bool is_held = leasedog_is_held(locks[i]);
    leasedog_release(is_held ? last : locks[i]);
    if (is_held) last = locks[i];
  }
  leasedog_outcome outcome = leasedog_release_blocking(last, PATIENCE_MS);
  expect(outcome == LEASEDOG_OK, "the last release gave %s", leasedog_outcome_name(outcome));
}

int main(int argc, char **argv) {
  expect(argc == 3, "usage: hoarder link|memory|descriptors URL");
  leasedog_config config = {.url = argv[2], .policy_source = POLICY};
  bool lacks_descriptors = strcmp(argv[1], "descriptors") == 0;
  if (lacks_descriptors) open_with_few_descriptors(&config);
  leasedog_engine *engine = connect_engine(&config);
  if (lacks_descriptors) {
    take(engine, FEW_LOCKS);
    use_up_descriptors((int[MOST_DESCRIPTORS]){0});
  } else if (strcmp(argv[1], "memory") == 0) {
    take_until_memory_is_full(engine);
  } else {
    take(engine, LOCKS_ON_A_LINK);
  }
  dprintf(STDOUT_FILENO, "granted %zu of %zu\n", granted, asked);
  keep_and_release();
  leasedog_close(engine);
  return 0;
}
