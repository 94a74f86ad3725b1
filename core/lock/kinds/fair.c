/* Redisson's fair lock. Its queue is in Redis, so every waiter asks, and has its own channel. */
#include "lock/kinds/rows.h"

static void write_place(const lock_request *request, row *out) {
  add_lock_key(request, out);
  add_helper_key(request, out, "redisson_lock_queue:");
  add_helper_key(request, out, "redisson_lock_timeout:");
  add_helper_key(request, out, "leasedog_fair_heartbeats:");
  wire_add_field(out, request->locks, request->serial);
}

static void write_acquire(const lock_request *request, row *out) {
  write_place(request, out);
  row_number(out, request->lease_ms);
  wire_add_label(out, request->hold);
  add_place_ms(request, out);
}

static void write_release(const lock_request *request, row *out) {
  write_place(request, out);
  row_number(out, request->hold->cooldown_ms);
}

static void write_channel(const locks *all, const hold *lock, buffer *out) {
  char space[WIRE_OWNER_BYTES];
  bytes_view owner = wire_owner(space, all, lock->serial);
  write_lock_channel(all, lock, out);
  buffer_append_string(out, ":");
  buffer_append(out, owner.bytes, owner.len);
}

const lock_kind fair_kind = {
    .name = "fair",
    .form = FORM_HASH,
    .steps = {[STEP_ACQUIRE] = {&script_acquire_fair, write_acquire},
              [STEP_RENEW] = {&script_renew, write_renew},
              [STEP_RELEASE] = {&script_release_fair, write_release}},
    .write_channel = write_channel,
    .is_exclusive = true,
    .leaves_trace = true,
    .needs_own_helper_keys = true,
};
