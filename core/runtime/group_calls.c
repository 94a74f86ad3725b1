/* Several names at once. */
#include "lock/group.h"
#include "runtime/orders.h"

static bytes_view view_of(leasedog_name name) { return (bytes_view){name.bytes, name.len}; }

leasedog_outcome leasedog_acquire_all(leasedog_engine *engine, const leasedog_name *names,
                                      size_t count, const leasedog_options *options,
                                      leasedog_lock **lock) {
  *lock = NULL;
  options = options_or_default(options);
  if (names == NULL || count == 0 || count > LEASEDOG_MAX_GROUP_NAMES) {
    return fail(LEASEDOG_INVALID, "%zu names were given; a group has 1 to %d",
                names != NULL ? count : 0, LEASEDOG_MAX_GROUP_NAMES);
  }
  hold_order order = {0};
  leasedog_outcome outcome = order_check_kind(options->kind);
  if (outcome == LEASEDOG_OK)
    outcome = order_from(engine, view_of(names[0]), options->kind, options, &order);
  for (size_t i = 1; i < count && outcome == LEASEDOG_OK; i++) {
    outcome = order_check_name(engine, view_of(names[i]), options->kind);
  }
  if (outcome != LEASEDOG_OK) return outcome;
  hold *whole = group_create(&order, names, count, sizeof(leasedog_lock));
  return order_place_hold(engine, whole, options, lock);
}

uint64_t leasedog_token_of(const leasedog_lock *lock, const char *name, size_t name_len) {
  if (lock == NULL || name == NULL) return 0;
  bytes_view wanted = {name, name_len};
  if (leasedog_token(lock) == 0) return 0; /* until then, the loop may still add its terms */
  if (is_group(hold_of(lock))) return group_token_of(hold_of(lock), wanted);
  bytes_view own;
  own.bytes = leasedog_lock_name(lock, &own.len);
  return views_are_equal(own, wanted) ? leasedog_token(lock) : 0;
}
