/* The two sides of Redisson's RReadWriteLock. */
#include "base/clock.h"
#include "lock/kinds/rows.h"

/* A Java reader's renewal cuts the hash's TTL to its own lease, by default three times this. */
#define READER_CHECK_US (10 * US_PER_S)

static void write_channel(const locks *all, const hold *lock, buffer *out) {
  (void)all;
  wire_append_channel(out, READ_WRITE_CHANNEL, hold_key(lock));
}

static void add_waiter_keys(const lock_request *request, row *out) {
  add_helper_key(request, out, "leasedog_rwlock_writers:");
  add_helper_key(request, out, "leasedog_rwlock_readers:");
  add_helper_key(request, out, "leasedog_rwlock_invited:");
}

static void add_writer_field(row *out, const locks *all, uint64_t serial) {
  char space[WIRE_OWNER_BYTES];
  ROW_ARGUMENT(out, wire_owner(space, all, serial), VIEW_OF(":write"));
}

/* ---- Writers ---- */

static void write_writer_renew(const lock_request *request, row *out) {
  add_lock_key(request, out);
  add_writer_field(out, request->locks, request->serial);
  row_number(out, request->lease_ms);
}

static void write_writer_acquire(const lock_request *request, row *out) {
  write_writer_renew(request, out);
  add_waiter_keys(request, out);
  wire_add_label(out, request->hold);
  add_place_ms(request, out);
}

static void write_writer_release(const lock_request *request, row *out) {
  add_lock_key(request, out);
  add_waiter_keys(request, out);
  add_writer_field(out, request->locks, request->serial);
  row_number(out, request->hold->cooldown_ms);
}

const lock_kind write_kind = {
    .name = "write",
    .form = FORM_READ_WRITE,
    .steps = {[STEP_ACQUIRE] = {&script_acquire_write, write_writer_acquire},
              [STEP_RENEW] = {&script_renew, write_writer_renew},
              [STEP_RELEASE] = {&script_release_write, write_writer_release}},
    .write_channel = write_channel,
    .admits = admits_head,
    .is_exclusive = true,
    .leaves_trace = true,
    .needs_own_helper_keys = true,
};

/* ---- Readers ---- */

static void add_hold_key(const lock_request *request, row *out) {
  char space[WIRE_OWNER_BYTES];
  bytes_view key = hold_key(request->hold);
  wire_tag tag = wire_tag_for(key);
  ROW_KEY(out, tag.open, key, tag.close, VIEW_OF(":"),
          wire_owner(space, request->locks, request->serial), VIEW_OF(":rwlock_timeout:1"));
}

static void write_reader_renew(const lock_request *request, row *out) {
  write_renew(request, out);
  add_hold_key(request, out);
}

static void write_reader_acquire(const lock_request *request, row *out) {
  const hold_terms *terms = request->hold->terms;
  write_renew(request, out);
  add_waiter_keys(request, out);
  add_hold_key(request, out);
  wire_add_label(out, request->hold);
  add_place_ms(request, out);
  if (terms != NULL && terms->via_serial != 0) {
    add_writer_field(out, request->locks, terms->via_serial);
  } else {
    ROW_ARGUMENT(out, VIEW_OF(""));
  }
}

static void write_reader_release(const lock_request *request, row *out) {
  add_lock_key(request, out);
  add_waiter_keys(request, out);
  add_hold_key(request, out);
  wire_add_field(out, request->locks, request->serial);
  row_number(out, request->hold->cooldown_ms);
}

const lock_kind read_kind = {
    .name = "read",
    .form = FORM_READ_WRITE,
    .steps = {[STEP_ACQUIRE] = {&script_acquire_read, write_reader_acquire},
              [STEP_RENEW] = {&script_renew_read, write_reader_renew},
              [STEP_RELEASE] = {&script_release_read, write_reader_release}},
    .write_channel = write_channel,
    .leaves_trace = true,
    .needs_own_helper_keys = true,
    .check_interval_us = READER_CHECK_US,
    .enters_via = &write_kind,
};
