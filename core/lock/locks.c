/* The ways in: each reads the clock, and passes the event to the stage that a hold is in. */
#include "lock/group.h"
#include "lock/lifecycle.h"
#include "lock/wire.h"

enum { MAX_DUE_PER_TURN = 2048 };

/* Held locks take up a new policy over this long, not all in one turn. */
#define POLICY_SPREAD_US US_PER_S

bool locks_init(locks *all, const locks_setup *setup) {
  *all = (locks){.host = setup->host,
                 .store = setup->store,
                 .advisor = setup->advisor,
                 .engine_id = setup->engine_id,
                 .random_state = setup->seed,
                 .prefix_len = setup->prefix_len,
                 .serial = 1,
                 .policy_changed_us = INT64_MIN,
                 .stats.smallest_margin_us = NEVER_US};
  wire_init_owner(all, setup->host_name, setup->pid);
  if (table_init(&all->lone_holds, setup->seed) && table_init(&all->names, setup->seed) &&
      table_init(&all->owners, setup->seed) && table_init(&all->channels, setup->seed)) {
    return true;
  }
  locks_destroy(all);
  return false;
}

void locks_destroy(locks *all) {
  schedule_destroy(&all->schedule);
  table_destroy(&all->lone_holds);
  table_destroy(&all->names);
  table_destroy(&all->owners);
  table_destroy(&all->channels);
  buffer_destroy(&all->channel_name);
}

void locks_acquire(locks *all, hold *held) {
  read_clock(all);
  if (schedule_add(&all->schedule, held, NEVER_US)) {
    if (is_group(held)) {
      group_start(all, held);
      return;
    }
    if (names_join(all, held)) {
      reentry_set_standing(all, held, STANDING_STRANGER);
      waiting_start(all, held);
      return;
    }
    schedule_remove(&all->schedule, held);
  }
  held->state = HOLD_DONE;
  all->stats.refusals[LEASEDOG_EXHAUSTED]++;
  notify(all, held,
         (hold_event){.type = LEASEDOG_EVENT_REFUSED,
                      .outcome = LEASEDOG_EXHAUSTED,
                      .detail = "out of memory"});
}

void locks_cancel(locks *all, hold *held) {
  read_clock(all);
  if (is_waiting(held)) waiting_refuse(all, held, LEASEDOG_CANCELLED, NULL);
  if (held->state == HOLD_GROUP) group_cancel(all, held);
}

void locks_release(locks *all, hold *held, int64_t cooldown_ms) {
  locks_cancel(all, held);
  if (held->state == HOLD_GROUP && group_release(all, held, cooldown_ms)) return;
  bool is_held = held->state == HOLD_HELD && holding_check_deadline(all, held) != 0;
  held->is_given_back = true;
  if (is_held) {
    held->cooldown_ms = (uint32_t)max_i64(held->cooldown_ms, cooldown_ms);
    releasing_start(all, held);
    return;
  }
  leasedog_outcome outcome = held->was_lost ? LEASEDOG_LOST : LEASEDOG_NOT_HELD;
  notify(all, held, (hold_event){LEASEDOG_EVENT_RELEASED, outcome, held->reason, NULL});
  retire_if_unused(all, held);
}

void locks_on_limit_moved(locks *all, hold *held) {
  if (held->state == HOLD_HELD || held->state == HOLD_GROUP)
    set_due(all, held, min_i64(schedule_due_us(&all->schedule, held), limit_due_us(held)));
}

static int64_t first_due_us(const locks *all) {
  return all->schedule.count > 0 ? all->schedule.entries[0].due_us : NEVER_US;
}

int64_t locks_next_due_us(const locks *all) {
  return min_i64(first_due_us(all), channels_next_due_us(all));
}

void locks_run_due(locks *all) {
  read_clock(all);
  for (int i = 0; i < MAX_DUE_PER_TURN && first_due_us(all) <= all->now_us; i++) {
    hold *held = all->schedule.entries[0].hold;
    if (is_waiting(held)) {
      waiting_on_due(all, held);
    } else if (held->state == HOLD_HELD) {
      holding_on_due(all, held);
    } else if (held->state == HOLD_GROUP) {
      group_on_due(all, held);
    } else {
      releasing_on_due(all, held);
    }
  }
  channels_drop_idle(all, all->now_us);
}

typedef struct link_change {
  locks *all;
  key_filter keys;
} link_change;

static bool concerns(const link_change *change, const hold *held) {
  return change->keys.matches == NULL ||
         change->keys.matches(change->keys.self, held->key, held->key_len);
}

static int64_t end_backoff(void *context, hold *held) {
  const link_change *change = context;
  bool is_paused = held->is_backing_off && held->request == NULL && held->state != HOLD_QUEUED;
  return is_paused && concerns(change, held) ? change->all->now_us : NEVER_US;
}

void locks_on_link_up(locks *all, key_filter keys) {
  read_clock(all);
  all->last_answer_us = all->now_us;
  schedule_hasten_all(&all->schedule, end_backoff, &(link_change){all, keys});
}

/* Redis may come back empty, so every holder has to hear from it again. */
static int64_t confirm_again(void *context, hold *held) {
  const link_change *change = context;
  if (held->state != HOLD_HELD || held->reason != LEASEDOG_REASON_NONE || !concerns(change, held)) {
    return NEVER_US;
  }
  holding_mark_at_risk(change->all, held, LEASEDOG_REASON_UNREACHABLE);
  return held->request == NULL ? change->all->now_us : NEVER_US;
}

void locks_on_link_down(locks *all, key_filter keys, const char *cause) {
  read_clock(all);
  requests_note_failure(all, cause);
  schedule_hasten_all(&all->schedule, confirm_again, &(link_change){all, keys});
}

/* A release may have been missed until now, so a confirmation counts as a wake-up. */
void locks_on_subscribed(locks *all, bytes_view channel) {
  read_clock(all);
  channels_on_wake(all, channel);
}

void locks_on_message(locks *all, bytes_view channel, bytes_view payload) {
  read_clock(all);
  if (!forced_on_message(all, channel, payload)) channels_on_wake(all, channel);
}

static int64_t take_up_policy(void *context, hold *held) {
  locks *all = context;
  bool is_renewed = held->state == HOLD_HELD && !held->has_fixed_lease;
  if (held->request != NULL || (!is_renewed && held->state != HOLD_ASKING)) return NEVER_US;
  int64_t spread_us = min_i64(POLICY_SPREAD_US, (int64_t)all->schedule.count * 10);
  return all->now_us + random_below(all, spread_us);
}

void locks_on_policy_changed(locks *all) {
  read_clock(all);
  all->policy_changed_us = all->now_us;
  schedule_hasten_all(&all->schedule, take_up_policy, all);
}

static int64_t end_now(void *context, hold *held) {
  const locks *all = context;
  return held->state == HOLD_RELEASING && held->request != NULL ? NEVER_US : all->now_us;
}

void locks_close(locks *all) {
  read_clock(all);
  all->is_closing = true;
  schedule_hasten_all(&all->schedule, end_now, all);
}

void locks_abandon(locks *all) {
  locks_close(all);
  requests_note_failure(all, "the engine closed before Redis confirmed the release");
  while (all->schedule.count > 0) {
    hold *held = all->schedule.entries[all->schedule.count - 1].hold;
    if (is_waiting(held)) {
      waiting_refuse(all, held, LEASEDOG_CLOSED, NULL);
    } else if (held->state == HOLD_HELD) {
      holding_lose(all, held, LEASEDOG_REASON_CLOSED);
    } else if (held->state == HOLD_GROUP) {
      group_abandon(all, held);
    } else {
      releasing_give_up(all, held, LEASEDOG_UNAVAILABLE);
    }
  }
  channels_drop_idle(all, NEVER_US);
}
