/* Waits that take nothing. */
#include "lock/kinds/rows.h"

enum { HINT_READ_WRITE = 1 }; /* from watch_release.lua */

static void write_release_channel(const locks *all, const hold *lock, buffer *out) {
  (void)all;
  bool is_read_write = lock->terms != NULL && lock->terms->channel_hint == HINT_READ_WRITE;
  wire_append_channel(out, is_read_write ? READ_WRITE_CHANNEL : WIRE_LOCK_CHANNEL, hold_key(lock));
}

static void write_known_token(const lock_request *request, row *out) {
  add_lock_key(request, out);
  row_number(out, parameter_of(request->hold));
}

static void write_latch_channel(const locks *all, const hold *lock, buffer *out) {
  (void)all;
  buffer_append_string(out, "redisson_countdownlatch__channel__{");
  buffer_append(out, lock->key, lock->key_len);
  buffer_append_string(out, "}");
}

static void write_latch(const lock_request *request, row *out) {
  wire_write_latch(out, hold_key(request->hold), &(wire_latch_request){.action = "watch"});
}

const lock_kind watch_release_kind = {
    .name = "watch",
    .steps = {[STEP_ACQUIRE] = {&script_watch_release, add_lock_key}},
    .write_channel = write_release_channel,
};

const lock_kind watch_holder_kind = {
    .name = "watch",
    .steps = {[STEP_ACQUIRE] = {&script_watch_holder, write_known_token}},
    .write_channel = write_lock_channel,
};

const lock_kind watch_latch_kind = {
    .name = "watch",
    .steps = {[STEP_ACQUIRE] = {&script_latch, write_latch}},
    .write_channel = write_latch_channel,
};
