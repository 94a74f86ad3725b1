/* The calls on a lock handle that never block. */
#include "runtime/engine.h"

void leasedog_cancel(leasedog_lock *lock) {
  if (lock == NULL || engine_is_inherited(lock->engine)) return;
  leasedog_engine *engine = lock->engine;
  mailbox_lock(&engine->mail);
  if (!lock->is_decided) mailbox_post_command(engine, lock, COMMAND_CANCEL);
  mailbox_unlock(&engine->mail);
}

void engine_give_back(leasedog_lock *lock) {
  mailbox *mail = &lock->engine->mail;
  /* The closing thread takes no turn while it runs the last callbacks, or waits for another's. */
  if (mail->are_holds_over) {
    lock->release_outcome =
        lock->loss_reason != LEASEDOG_REASON_NONE ? LEASEDOG_LOST : LEASEDOG_NOT_HELD;
    lock->is_released = true;
  }
  if (mail->phase != PHASE_CLOSED) {
    mailbox_post_command(lock->engine, lock, COMMAND_RELEASE);
    return;
  }
  lock->is_retired = true;
  mailbox_free_if_unused(mail, lock);
}

leasedog_outcome leasedog_release_with_cooldown(leasedog_lock *lock, int64_t cooldown_ms) {
  if (cooldown_ms < 0 || cooldown_ms > LEASEDOG_MAX_LEASE_MS) {
    return fail(LEASEDOG_INVALID, "the cooldown is %lld ms; a cooldown is from 0 to 30 days",
                (long long)cooldown_ms);
  }
  if (lock == NULL) return LEASEDOG_OK;
  leasedog_engine *engine = lock->engine;
  if (engine_is_inherited(engine)) return fail_after_fork();
  mailbox_lock(&engine->mail);
  lock->cooldown_ms = (uint32_t)cooldown_ms;
  engine_give_back(lock);
  engine_unlock_or_free(engine);
  return LEASEDOG_OK;
}

void leasedog_release(leasedog_lock *lock) { leasedog_release_with_cooldown(lock, 0); }

int64_t leasedog_deadline_us(const leasedog_lock *lock) {
  if (lock == NULL || engine_is_inherited(lock->engine)) return 0;
  return hold_live_deadline_us(hold_of(lock), leasedog_now_us());
}

bool leasedog_is_held(const leasedog_lock *lock) { return leasedog_deadline_us(lock) != 0; }

uint64_t leasedog_token(const leasedog_lock *lock) { return hold_of(lock)->token; }

int64_t leasedog_lease_ms(const leasedog_lock *lock) {
  return leasedog_token(lock) != 0 ? hold_of(lock)->lease_ms : 0;
}

const char *leasedog_lock_name(const leasedog_lock *lock, size_t *name_len) {
  size_t prefix_len = lock->engine->prefix.len;
  if (name_len != NULL) *name_len = hold_of(lock)->key_len - prefix_len;
  return hold_of(lock)->key + prefix_len;
}
