#include "lock/names.h"

#include <stdlib.h>

#include "lock/kind.h"

static lock_name *find_hashed(const locks *all, bytes_view key, uint32_t hash) {
  for (table_node *node = table_find(&all->names, hash); node; node = table_find_next(node)) {
    lock_name *name = CONTAINER_OF(node, lock_name, node);
    const hold *any = names_first(list_is_empty(&name->active) ? &name->queued : &name->active);
    if (views_are_equal(hold_key(any), key)) return name;
  }
  return NULL;
}

lock_name *names_find(const locks *all, bytes_view key) {
  return find_hashed(all, key, table_hash(&all->names, key.bytes, key.len));
}

/* A field need only be unique within its key. So holds of different names share a serial for as
 * long as none of them ends, and a script call sends their one field once. */
static void retire_serial(locks *all, const hold *held) {
  if (held->serial == all->serial) all->serial++;
}

void names_renumber(locks *all, hold *held) { held->serial = ++all->serial; }

bool names_join(locks *all, hold *held) {
  uint32_t hash = table_hash(&all->names, held->key, held->key_len);
  lock_name *name = find_hashed(all, hold_key(held), hash);
  if (name != NULL) {
    names_renumber(all, held);
  } else {
    name = malloc(sizeof *name);
    if (name == NULL) return false;
    *name = (lock_name){0};
    table_insert(&all->names, &name->node, hash);
    held->serial = all->serial;
  }
  if (name->form == FORM_NONE) name->form = kind_of(held)->form;
  held->name = name;
  list_append(&name->active, &held->link);
  return true;
}

lock_name *names_leave(locks *all, hold *held) {
  lock_name *name = held->name;
  names_set_role(held, ROLE_NONE);
  retire_serial(all, held);
  list_remove(&name->active, &held->link);
  held->name = NULL;
  if (!list_is_empty(&name->active) || !list_is_empty(&name->queued)) return name;
  table_remove(&all->names, &name->node);
  free(name);
  return NULL;
}

void names_enqueue(hold *held) {
  list_remove(&held->name->active, &held->link);
  list_append(&held->name->queued, &held->link);
  held->name->queued_count++;
}

void names_dequeue(hold *held) {
  list_remove(&held->name->queued, &held->link);
  list_append(&held->name->active, &held->link);
  held->name->queued_count--;
}

bool names_takes_turns(const hold *held) {
  return held->name->form != FORM_NONE && held->name->form == kind_of(held)->form;
}

void names_set_role(hold *held, name_role role) {
  if (held->role != ROLE_NONE) held->name->role_counts[held->role - 1]--;
  held->role = names_takes_turns(held) ? role : ROLE_NONE;
  if (held->role != ROLE_NONE) held->name->role_counts[held->role - 1]++;
}
