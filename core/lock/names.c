#include "lock/names.h"

#include <stdlib.h>

#include "lock/kinds.h"

static lock_name *find_shared(const locks *all, bytes_view key, uint32_t hash) {
  for (table_node *node = table_find(&all->names, hash); node; node = table_find_next(node)) {
    lock_name *name = CONTAINER_OF(node, lock_name, node);
    const hold *any = names_first(list_is_empty(&name->active) ? &name->queued : &name->active);
    if (views_are_equal(hold_key(any), key)) return name;
  }
  return NULL;
}

static hold *find_lone(const locks *all, bytes_view key, uint32_t hash) {
  for (table_node *node = table_find(&all->lone_holds, hash); node; node = table_find_next(node)) {
    hold *lone = CONTAINER_OF(node, hold, lone_node);
    if (views_are_equal(hold_key(lone), key)) return lone;
  }
  return NULL;
}

hold *names_find(const locks *all, bytes_view key, uint64_t serial, bool (*matches)(const hold *)) {
  uint32_t hash = table_hash(&all->names, key.bytes, key.len);
  hold *lone = find_lone(all, key, hash);
  if (lone != NULL) return lone->serial == serial && matches(lone) ? lone : NULL;
  const lock_name *name = find_shared(all, key, hash);
  if (name == NULL) return NULL;
  LIST_FOR_EACH(node, &name->active) {
    hold *lock = CONTAINER_OF(node, hold, link);
    if (lock->serial == serial && matches(lock)) return lock;
  }
  return NULL;
}

const hold *names_find_any(const locks *all, bytes_view key) {
  uint32_t hash = table_hash(&all->names, key.bytes, key.len);
  const lock_name *name = find_shared(all, key, hash);
  if (name == NULL) return find_lone(all, key, hash);
  return names_first(list_is_empty(&name->active) ? &name->queued : &name->active);
}

/* A field need only be unique within its key. So holds of different names share a serial for as
 * long as none of them ends, and a store can send their one field once. */
static void retire_serial(locks *all, const hold *lock) {
  if (lock->serial == all->serial) all->serial++;
}

void names_renumber(locks *all, hold *lock) { lock->serial = ++all->serial; }

void names_share_serial(locks *all, hold *lock, uint64_t serial) {
  retire_serial(all, lock);
  lock->serial = serial;
}

static void add_to_name(lock_name *name, hold *lock) {
  if (name->form == FORM_NONE) name->form = kind_of(lock)->form;
  lock->name = name;
  list_append(&name->active, &lock->link);
  if (lock->terms != NULL && lock->terms->joined_us != 0)
    list_append(&name->placed, &lock->terms->behind_scout);
  if (lock->role != ROLE_NONE) name->role_counts[lock->role - 1]++;
}

static lock_name *share_name_of(locks *all, hold *lone) {
  lock_name *name = malloc(sizeof *name);
  if (name == NULL) return NULL;
  *name = (lock_name){.is_failing = lone->is_failing_alone};
  table_remove(&all->lone_holds, &lone->lone_node);
  table_insert(&all->names, &name->node, lone->lone_node.hash);
  add_to_name(name, lone);
  return name;
}

bool names_join(locks *all, hold *lock) {
  uint32_t hash = table_hash(&all->names, lock->key, lock->key_len);
  lock_name *name = find_shared(all, hold_key(lock), hash);
  hold *lone = name == NULL ? find_lone(all, hold_key(lock), hash) : NULL;
  if (name == NULL && lone == NULL) {
    table_insert(&all->lone_holds, &lock->lone_node, hash);
    lock->serial = all->serial;
    return true;
  }
  if (name == NULL) name = share_name_of(all, lone);
  if (name == NULL) return false;
  /* Usually the one before it is being released, and many names are asked for again together. */
  const hold *other = names_first(&name->active);
  bool has_one_other = name->queued_count == 0 && list_next(&name->active, &other->link) == NULL;
  if (!has_one_other || other->serial == all->serial) all->serial++;
  lock->serial = all->serial;
  add_to_name(name, lock);
  return true;
}

lock_name *names_leave(locks *all, hold *lock) {
  lock_name *name = lock->name;
  retire_serial(all, lock);
  if (name == NULL) {
    table_remove(&all->lone_holds, &lock->lone_node);
    return NULL;
  }
  list_remove(&name->active, &lock->link);
  lock->name = NULL;
  if (!list_is_empty(&name->active) || !list_is_empty(&name->queued)) return name;
  table_remove(&all->names, &name->node);
  free(name);
  return NULL;
}

/* Only the first is ever admitted, so behind one that does not ask, an ask would not be made. */
void names_enqueue(hold *lock) {
  lock_name *name = lock->name;
  list_remove(&name->active, &lock->link);
  list_insert_before(&name->queued, lock->asks ? name->first_plain : NULL, &lock->link);
  if (!lock->asks && name->first_plain == NULL) name->first_plain = &lock->link;
  name->queued_count++;
}

void names_dequeue(hold *lock) {
  lock_name *name = lock->name;
  if (name->first_plain == &lock->link) name->first_plain = list_next(&name->queued, &lock->link);
  list_remove(&name->queued, &lock->link);
  list_append(&name->active, &lock->link);
  name->queued_count--;
}

bool names_takes_turns(const hold *lock) {
  key_form form = kind_of(lock)->form;
  return form != FORM_NONE && (lock->name == NULL || lock->name->form == form);
}

void names_set_role(hold *lock, name_role role) {
  lock_name *name = lock->name;
  if (name != NULL && lock->role != ROLE_NONE) name->role_counts[lock->role - 1]--;
  lock->role = role;
  if (name != NULL && lock->role != ROLE_NONE) name->role_counts[lock->role - 1]++;
}
