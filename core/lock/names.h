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

/* What several holds of one name share; it borrows their key. Most names only ever have one hold,
 * and do without. */
typedef struct lock_name {
  table_node node;
  list queued;            /* in order of arrival, those that ask first */
  list_node *first_plain; /* of those, the first that does not ask; or NULL */
  list active;            /* all the others */
  list placed;            /* waiters that have places in Redis, their scout first */
  int64_t roused_us;      /* when the scout last had them all ask */
  int64_t scouted_us;     /* when the scout's latest refused attempt was made */
  int64_t next_token_us;  /* no token is stored for it before then */
  uint32_t queued_count;
  uint32_t role_counts[ROLE_COUNT - 1];
  uint16_t free_count;  /* how many more Redis would let in, at its last word */
  uint16_t share_count; /* permits left to this engine in its turn; 0 except during a grant */
  uint8_t form;         /* the key_form of the kinds that take turns here */
  bool is_failing;      /* Redis's last word on it was no answer */
} lock_name;

static inline uint32_t name_count(const lock_name *name, name_role role) {
  return name->role_counts[role - 1];
}

/* The hold's name; for a lone hold, one with nobody queued or in the way. */
static inline const lock_name *names_view(const hold *lock) {
  static const lock_name nobody_else;
  return lock->name != NULL ? lock->name : &nobody_else;
}

static inline bool names_is_failing(const hold *lock) {
  return lock->name != NULL ? lock->name->is_failing : lock->is_failing_alone;
}

static inline void names_set_failing(hold *lock, bool is_failing) {
  lock->is_failing_alone = is_failing;
  if (lock->name != NULL) lock->name->is_failing = is_failing;
}

static inline void names_set_free_count(hold *lock, uint16_t free_count) {
  if (lock->name != NULL) lock->name->free_count = free_count;
}

/* A hold of this key that is not queued, whose field has this serial, and that matches; or NULL. */
hold *names_find(const locks *all, bytes_view key, uint64_t serial, bool (*matches)(const hold *));

/* Any hold of this key; or NULL. */
const hold *names_find_any(const locks *all, bytes_view key);

static inline hold *names_find_holder(const locks *all, bytes_view key, uint64_t serial) {
  return names_find(all, key, serial, is_holding);
}

/* Adds a new hold as an active one, and gives it a serial. False if memory ran out. */
bool names_join(locks *all, hold *lock);

/* Removes a hold that is done. Returns its name, or NULL if no other hold has it. */
lock_name *names_leave(locks *all, hold *lock);

/* A serial that no hold of this name has had. */
void names_renumber(locks *all, hold *lock);

/* Takes the serial of another hold of its name. Its own is not given out again. */
void names_share_serial(locks *all, hold *lock, uint64_t serial);

void names_enqueue(hold *lock);
void names_dequeue(hold *lock);

static inline hold *names_first(const list *holds) {
  return list_is_empty(holds) ? NULL : CONTAINER_OF(holds->first, hold, link);
}

/* Whether it queues with the others. If its kind stores another form, it is for Redis to say so. */
bool names_takes_turns(const hold *lock);

void names_set_role(hold *lock, name_role role);
