/* One permit of Redisson's RPermitExpirableSemaphore. */
#include <endian.h>

#include "lock/kinds/rows.h"

/* As many as were free at Redis's last word, or else one, to find out. A permit that has just been
 * returned is left to other processes for a moment. */
static bool admits_as_many_as_are_free(const lock_name *name) {
  uint32_t claimed_count = name_count(name, ROLE_ASKING) + name_count(name, ROLE_YIELDING);
  return claimed_count == 0 || claimed_count < name->free_count;
}

static void write_channel(const locks *all, const hold *lock, buffer *out) {
  (void)all;
  wire_append_channel(out, VIEW_OF("redisson_sc:"), hold_key(lock));
}

static void write_permit(const lock_request *request, row *out) {
  uint64_t id[] = {htobe64(request->locks->engine_id), htobe64(request->serial)};
  add_lock_key(request, out);
  wire_add_tagged_key(out, VIEW_OF(""), hold_key(request->hold), WIRE_PERMITS_SUFFIX);
  ROW_ARGUMENT(out, (bytes_view){(const char *)id, sizeof id});
}

static void write_permit_renew(const lock_request *request, row *out) {
  write_permit(request, out);
  row_number(out, request->lease_ms);
}

static void write_acquire(const lock_request *request, row *out) {
  write_permit_renew(request, out);
  wire_add_mark_key(out, hold_key(request->hold));
  row_number(out, parameter_of(request->hold));
}

static void write_release(const lock_request *request, row *out) {
  write_permit(request, out);
  row_number(out, request->hold->cooldown_ms);
}

const lock_kind permit_kind = {
    .name = "permit",
    .form = FORM_PERMITS,
    .steps = {[STEP_ACQUIRE] = {&script_acquire_permit, write_acquire},
              [STEP_RENEW] = {&script_renew_permit, write_permit_renew},
              [STEP_RELEASE] = {&script_release_permit, write_release}},
    .write_channel = write_channel,
    .admits = admits_as_many_as_are_free,
    .needs_own_helper_keys = true,
};
