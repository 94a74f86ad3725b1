/* The holds of this engine, by name: who is queued, and what keeps them from asking Redis. */
#pragma once

#include "lock/locks.h"

/* How a hold bears on the others of its name. */
typedef enum name_role {
  ROLE_NONE,
  ROLE_ASKING,   /* asks Redis on behalf of the queue */
  ROLE_HOLDING,  /* holds it exclusively */
  ROLE_YIELDING, /* held it, and the next waiter is not to ask just yet */
  ROLE_COUNT,
} name_role;

/* Exists while it has a hold, whose key it borrows. */
typedef struct lock_name {
  table_node node;
  list queued; /* in order of arrival */
  list active; /* all the others */
  uint32_t queued_count;
  uint32_t role_counts[ROLE_COUNT - 1];
  uint16_t free_count; /* how many more Redis would let in, at its last word */
  uint8_t form;        /* the key_form of the kinds that take turns here */
  bool is_failing;     /* Redis's last word on it was no answer */
} lock_name;

static inline uint32_t name_count(const lock_name *name, name_role role) {
  return name->role_counts[role - 1];
}

lock_name *names_find(const locks *all, bytes_view key);

/* Adds a new hold to its name's active list, and gives it a serial. False if memory ran out. */
bool names_join(locks *all, hold *held);

/* Removes an active hold. Returns its name, or NULL if that is now gone. */
lock_name *names_leave(locks *all, hold *held);

/* A serial that no hold of this name has had. */
void names_renumber(locks *all, hold *held);

void names_enqueue(hold *held);
void names_dequeue(hold *held);

static inline hold *names_first(const list *holds) {
  return list_is_empty(holds) ? NULL : CONTAINER_OF(holds->first, hold, link);
}

/* Whether it queues with the others. If its kind stores another form, it is for Redis to say so. */
bool names_takes_turns(const hold *held);

void names_set_role(hold *held, name_role role);
