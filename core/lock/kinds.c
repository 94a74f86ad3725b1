/* The descriptor of each kind. */
#include "lock/kind.h"
#include "lock/wire.h"
#include "redis_scripts.h"

static bool admits_head(const lock_name *name) {
  return name_count(name, ROLE_ASKING) == 0 && name_count(name, ROLE_HOLDING) == 0 &&
         name_count(name, ROLE_YIELDING) == 0;
}

static void write_lock_channel(const locks *all, const hold *held, buffer *out) {
  (void)all;
  wire_append_channel(out, WIRE_LOCK_CHANNEL, hold_key(held));
}

/* ---- Exclusive and leader: Redisson's RLock ---- */

static void write_renew(const lock_request *request, row *out) {
  ROW_KEY(out, hold_key(request->hold));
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

static void write_release(const lock_request *request, row *out) {
  ROW_KEY(out, hold_key(request->hold));
  wire_add_field(out, request->locks, request->serial);
  row_number(out, request->hold->cooldown_ms);
  wire_add_channel_ends(out, WIRE_LOCK_CHANNEL, hold_key(request->hold));
}

static const lock_kind exclusive_kind = {
    .name = "exclusive",
    .form = FORM_HASH,
    .steps = {[STEP_ACQUIRE] = {&script_acquire, write_acquire},
              [STEP_RENEW] = {&script_renew, write_renew},
              [STEP_RELEASE] = {&script_release, write_release}},
    .write_channel = write_lock_channel,
    .admits = admits_head,
    .asks_for_queue = true,
    .is_exclusive = true,
    .hands_over = true,
};

static const lock_kind leader_kind = {
    .name = "leader",
    .form = FORM_HASH,
    .steps = {[STEP_ACQUIRE] = {&script_campaign, write_campaign},
              [STEP_RENEW] = {&script_renew, write_renew},
              [STEP_RELEASE] = {&script_release, write_release}},
    .write_channel = write_lock_channel,
    .admits = admits_head,
    .asks_for_queue = true,
    .is_exclusive = true,
};

/* ---- Watches ---- */

static void write_key(const lock_request *request, row *out) {
  ROW_KEY(out, hold_key(request->hold));
}

static void write_known_token(const lock_request *request, row *out) {
  write_key(request, out);
  row_number(out, request->hold->terms != NULL ? request->hold->terms->parameter : 0);
}

static const lock_kind watch_release_kind = {
    .name = "watch",
    .steps = {[STEP_ACQUIRE] = {&script_watch_release, write_key}},
    .write_channel = write_lock_channel,
};

static const lock_kind watch_holder_kind = {
    .name = "watch",
    .steps = {[STEP_ACQUIRE] = {&script_watch_holder, write_known_token}},
    .write_channel = write_lock_channel,
};

const lock_kind *const lock_kinds[KIND_COUNT] = {
    [LEASEDOG_KIND_EXCLUSIVE] = &exclusive_kind,
    [LEASEDOG_KIND_LEADER] = &leader_kind,
    [KIND_WATCH_RELEASE] = &watch_release_kind,
    [KIND_WATCH_HOLDER] = &watch_holder_kind,
};
