/* The smallest C client: take a lock, work, release.
 *
 *   cc blocking.c $(pkg-config --cflags --libs leasedog) && ./a.out */
#include <inttypes.h>
#include <leasedog.h>
#include <stdio.h>
#include <string.h>

int main(void) {
  leasedog_engine *engine;
  leasedog_lock *lock;
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.wait_ms = 5000;

  leasedog_outcome outcome = leasedog_open(NULL, &engine); /* $LEASEDOG_URL, or local Redis */
  if (outcome == LEASEDOG_OK) {
    outcome = leasedog_acquire_blocking(engine, "guild:7", strlen("guild:7"), &options, &lock);
  }
  if (outcome == LEASEDOG_OK) {
    printf("holding guild:7 with token %" PRIu64 "\n", leasedog_token(lock));
    outcome = leasedog_release_blocking(lock, 5000);
  }
  if (outcome != LEASEDOG_OK) {
    fprintf(stderr, "%s: %s\n", leasedog_outcome_name(outcome), leasedog_last_error());
  }
  leasedog_close(engine);
  return outcome == LEASEDOG_OK ? 0 : 1;
}
