/* When each live hold next needs attention: a four-way heap, earliest first. A hold stays in it
 * from start to finish, so only schedule_add() can fail. */
#pragma once

#include "lock/hold.h"

typedef struct schedule_entry {
  int64_t due_us;
  hold *hold;
} schedule_entry;

typedef struct schedule {
  schedule_entry *entries;
  size_t count, capacity;
} schedule;

bool schedule_add(schedule *plan, hold *lock, int64_t due_us);
void schedule_move(schedule *plan, hold *lock, int64_t due_us);
void schedule_remove(schedule *plan, hold *lock);
void schedule_destroy(schedule *plan);

static inline int64_t schedule_due_us(const schedule *plan, const hold *lock) {
  return plan->entries[lock->schedule_index].due_us;
}

/* Shows every hold to `revise`, which returns a time to bring it forward to, or NEVER_US. It must
 * not change the schedule. */
void schedule_hasten_all(schedule *plan, int64_t (*revise)(void *context, hold *lock),
                         void *context);
