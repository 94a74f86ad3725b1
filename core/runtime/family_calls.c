#include "runtime/engine.h"

leasedog_outcome leasedog_acquire_all(leasedog_engine *engine, const leasedog_name *names,
                                      size_t count, const leasedog_options *options,
                                      leasedog_lock **lock) {
  (void)engine, (void)names, (void)count, (void)options, (void)lock;
  return fail(LEASEDOG_INVALID, "TODO");
}

uint64_t leasedog_token_of(const leasedog_lock *lock, const char *name, size_t name_len) {
  (void)lock, (void)name, (void)name_len;
  return 0;
}

leasedog_outcome leasedog_latch(leasedog_engine *engine, const char *name, size_t name_len,
                                leasedog_latch_action action, int64_t count,
                                leasedog_count_fn *done, void *data) {
  (void)engine, (void)name, (void)name_len, (void)action, (void)count, (void)done, (void)data;
  return fail(LEASEDOG_INVALID, "TODO");
}
