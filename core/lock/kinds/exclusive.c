/* Exclusive, leader and fenced: Redisson's RLock and RFencedLock. */
#include "lock/kinds/rows.h"

bool admits_head(const lock_name *name) {
  return name_count(name, ROLE_ASKING) == 0 && name_count(name, ROLE_HOLDING) == 0 &&
         name_count(name, ROLE_YIELDING) == 0;
}

void write_lock_channel(const locks *all, const hold *lock, buffer *out) {
  (void)all;
  wire_append_channel(out, WIRE_LOCK_CHANNEL, hold_key(lock));
}

void write_renew(const lock_request *request, row *out) {
  add_lock_key(request, out);
  wire_add_field(out, request->locks, request->serial);
  row_number(out, request->lease_ms);
}

static void write_acquire(const lock_request *request, row *out) {
  write_renew(request, out);
  wire_add_label(out, request->hold);
  row_number(out, requests_spare_tokens_wanted(request));
}

static void write_campaign(const lock_request *request, row *out) {
  write_renew(request, out);
  wire_add_label(out, request->hold);
  wire_add_channel_ends(out, WIRE_LOCK_CHANNEL, hold_key(request->hold));
}

static void write_acquire_fenced(const lock_request *request, row *out) {
  write_renew(request, out);
  add_helper_key(request, out, "redisson_lock_token:");
  wire_add_label(out, request->hold);
}

static void write_release(const lock_request *request, row *out) {
  add_lock_key(request, out);
  wire_add_field(out, request->locks, request->serial);
  row_number(out, request->hold->cooldown_ms);
  wire_add_channel_ends(out, WIRE_LOCK_CHANNEL, hold_key(request->hold));
}

static void write_token(const lock_request *request, row *out) {
  add_lock_key(request, out);
  wire_add_field(out, request->locks, request->serial);
  row_number(out, request->hold->token);
}

const lock_kind exclusive_kind = {
    .name = "exclusive",
    .form = FORM_HASH,
    .steps = {[STEP_ACQUIRE] = {&script_acquire, write_acquire},
              [STEP_RENEW] = {&script_renew, write_renew},
              [STEP_RELEASE] = {&script_release, write_release},
              [STEP_STORE_TOKEN] = {&script_store_token, write_token}},
    .write_channel = write_lock_channel,
    .admits = admits_head,
    .is_exclusive = true,
    .hands_over = true,
};

const lock_kind leader_kind = {
    .name = "leader",
    .form = FORM_HASH,
    .steps = {[STEP_ACQUIRE] = {&script_campaign, write_campaign},
              [STEP_RENEW] = {&script_renew, write_renew},
              [STEP_RELEASE] = {&script_release, write_release}},
    .write_channel = write_lock_channel,
    .admits = admits_head,
    .is_exclusive = true,
};

const lock_kind fenced_kind = {
    .name = "fenced",
    .form = FORM_HASH,
    .steps = {[STEP_ACQUIRE] = {&script_acquire_fenced, write_acquire_fenced},
              [STEP_RENEW] = {&script_renew, write_renew},
              [STEP_RELEASE] = {&script_release, write_release}},
    .write_channel = write_lock_channel,
    .admits = admits_head,
    .is_exclusive = true,
};
