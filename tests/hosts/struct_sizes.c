/* Prints what the library makes of a config and of options whose size is 0, too small, that of a
 * later version, and that of a later version with a new field set. */
#include "check.h"

int main(void) {
  for (int variant = 0; variant < 4; variant++) {
    struct {
      leasedog_config known;
      int64_t later;
    } config = {LEASEDOG_CONFIG_INIT, variant == 3};
    struct {
      leasedog_options known;
      int64_t later;
    } options = {LEASEDOG_OPTIONS_INIT, variant == 3};
    config.known.size = variant < 2 ? (size_t)variant : sizeof config;
    options.known.size = variant < 2 ? (size_t)variant : sizeof options;

    leasedog_engine *engine;
    printf("%s ", leasedog_outcome_name(leasedog_open(&config.known, &engine)));
    if (engine == NULL) CHECK(leasedog_open(NULL, &engine) == LEASEDOG_OK);
    leasedog_lock *lock;
    puts(leasedog_outcome_name(leasedog_acquire(engine, "sized", 5, &options.known, &lock)));
    leasedog_release(lock);
    leasedog_close(engine);
  }
  return 0;
}
