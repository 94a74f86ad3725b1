#include "lock/schedule.h"

#include <stdlib.h>

#include "base/clock.h"

enum { FAN_OUT = 4, FIRST_CAPACITY = 64 };

static void place(schedule *plan, size_t index, schedule_entry entry) {
  plan->entries[index] = entry;
  entry.hold->schedule_index = (uint32_t)index;
}

static size_t rise(schedule *plan, size_t index, int64_t due_us) {
  while (index > 0) {
    size_t parent = (index - 1) / FAN_OUT;
    if (plan->entries[parent].due_us <= due_us) break;
    place(plan, index, plan->entries[parent]);
    index = parent;
  }
  return index;
}

static size_t sink(schedule *plan, size_t index, int64_t due_us) {
  for (size_t first; (first = index * FAN_OUT + 1) < plan->count;) {
    size_t end = first + FAN_OUT < plan->count ? first + FAN_OUT : plan->count;
    size_t earliest = first;
    for (size_t child = first + 1; child < end; child++) {
      if (plan->entries[child].due_us < plan->entries[earliest].due_us) earliest = child;
    }
    if (plan->entries[earliest].due_us >= due_us) break;
    place(plan, index, plan->entries[earliest]);
    index = earliest;
  }
  return index;
}

static void settle(schedule *plan, size_t index, schedule_entry entry) {
  size_t risen = rise(plan, index, entry.due_us);
  place(plan, risen != index ? risen : sink(plan, index, entry.due_us), entry);
}

bool schedule_add(schedule *plan, hold *lock, int64_t due_us) {
  if (plan->count == plan->capacity) {
    size_t capacity = plan->capacity == 0 ? FIRST_CAPACITY : plan->capacity * 2;
    schedule_entry *entries = reallocarray(plan->entries, capacity, sizeof *entries);
    if (entries == NULL) return false;
    plan->entries = entries;
    plan->capacity = capacity;
  }
  settle(plan, plan->count++, (schedule_entry){due_us, lock});
  return true;
}

void schedule_move(schedule *plan, hold *lock, int64_t due_us) {
  settle(plan, lock->schedule_index, (schedule_entry){due_us, lock});
}

void schedule_remove(schedule *plan, hold *lock) {
  schedule_entry last = plan->entries[--plan->count];
  if (last.hold != lock) settle(plan, lock->schedule_index, last);
}

void schedule_destroy(schedule *plan) {
  free(plan->entries);
  *plan = (schedule){0};
}

void schedule_hasten_all(schedule *plan, int64_t (*revise)(void *context, hold *lock),
                         void *context) {
  /* Rising only disturbs entries that have been seen already. */
  for (size_t index = 0; index < plan->count; index++) {
    schedule_entry entry = plan->entries[index];
    int64_t due_us = revise(context, entry.hold);
    if (due_us < entry.due_us)
      place(plan, rise(plan, index, due_us), (schedule_entry){due_us, entry.hold});
  }
}
