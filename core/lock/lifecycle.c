#include "lock/lifecycle.h"

#define MIN_BACKOFF_US US_PER_MS

static double in_ms(int64_t duration_us) { return (double)max_i64(duration_us, 0) * 1e-3; }

static unsigned waiter_count(const hold *held) {
  if (held->name == NULL) return held->role == ROLE_ASKING;
  return held->name->queued_count + name_count(held->name, ROLE_ASKING);
}

void consult(locks *all, const hold *held, unsigned fields, advice *out) {
  bytes_view name = name_of(all, held);
  double elapsed_ms = in_ms(all->now_us - held->since_us);
  policy_situation situation = {.name = name.bytes,
                                .name_len = name.len,
                                .kind = kind_of(held)->name,
                                .attempt = held->attempt,
                                .waiters = waiter_count(held),
                                .waited_ms = is_waiting(held) ? elapsed_ms : 0,
                                .held_ms = held->state == HOLD_HELD ? elapsed_ms : 0,
                                .remaining_ms = in_ms(held->deadline_us - all->now_us),
                                .rtt_ms = in_ms(all->round_trip_us),
                                .lease_ms = held->lease_ms};
  all->advisor.decide(all->advisor.self, fields, &situation, out->values);
}

int64_t back_off_us(locks *all, hold *held) {
  if (!held->is_backing_off) held->attempt = 0;
  if (held->attempt < UINT16_MAX) held->attempt++;
  held->is_backing_off = true;
  advice given;
  consult(all, held, POLICY_BIT(POLICY_BACKOFF), &given);
  return max_i64(advised_us(&given, POLICY_BACKOFF), MIN_BACKOFF_US);
}

int64_t random_below(locks *all, int64_t bound) {
  /* Knuth's linear congruence; its high bits are ample for jitter. */
  all->random_state = all->random_state * UINT64_C(6364136223846793005) + 1;
  return (int64_t)(all->random_state >> 16) % bound;
}

void notify(locks *all, hold *held, hold_event event) {
  if (held->is_member) {
    group_on_member_event(all, held, &event);
  } else {
    all->host.on_event(all->host.self, held, &event);
  }
}

void retire_if_unused(locks *all, hold *held) {
  if (held->state != HOLD_DONE || !held->is_given_back || held->unanswered_count > 0) return;
  if (held->is_member) {
    group_retire_member(held);
  } else {
    all->host.on_retired(all->host.self, held);
  }
}

void finish(locks *all, hold *held) {
  requests_abandon(all, held);
  channels_stop_listening(all, held);
  reentry_set_standing(all, held, STANDING_NONE);
  schedule_remove(&all->schedule, held);
  lock_name *name = names_leave(all, held);
  held->state = HOLD_DONE;
  retire_if_unused(all, held);
  waiting_admit(all, name);
}
