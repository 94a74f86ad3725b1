/* A waiter asks again with the same field, so as to keep its place. A vote on its earlier attempt
 * may then be overtaken on another connection, and could make the field again after a forced
 * release. So a grant never rests on a server where such a vote may still land. */
#include "quorum/parts.h"

/* Locks of one turn share a serial, and readers of one name share a key. */
static uint32_t hash_of(const ballot *self) {
  return table_hash(&self->quorum->strays, self->key.bytes, self->key.len) +
         (uint32_t)self->terms.serial;
}

/* Twins are attempts with one field. */
static ballot *find_twin(const ballot *self, table_node *node) {
  for (; node != NULL; node = table_find_next(node)) {
    ballot *other = CONTAINER_OF(node, ballot, stray);
    if (other != self && other->terms.serial == self->terms.serial &&
        views_are_equal(other->key, self->key))
      return other;
  }
  return NULL;
}

#define FOR_EACH_TWIN(twin, self)                                                                  \
  for (__auto_type(twin) = find_twin(self, table_find(&(self)->quorum->strays, hash_of(self)));    \
       (twin) != NULL; (twin) = find_twin(self, table_find_next(&(twin)->stray)))

void strays_add(ballot *self) {
  if (!self->rule->makes_field || self->is_among_strays) return;
  self->is_among_strays = true;
  table_insert(&self->quorum->strays, &self->stray, hash_of(self));
}

void strays_remove(ballot *self) {
  if (self->is_among_strays) table_remove(&self->quorum->strays, &self->stray);
}

void strays_supersede(ballot *self) {
  if (!self->rule->makes_field || self->quorum->strays.count == 0) return;
  bool has_twin = false;
  FOR_EACH_TWIN(earlier, self) {
    has_twin = true;
    self->uncertain |= earlier->uncertain;
    if (earlier->asker != NULL) ballot_supersede(earlier);
  }
  if (has_twin) strays_add(self);
}

void strays_note_failure(const ballot *self, unsigned index) {
  if (!self->is_among_strays) return;
  FOR_EACH_TWIN(twin, self) twin->uncertain |= bit_of(index);
}

bool strays_may_land(const ballot *self, unsigned index) {
  if (!self->is_among_strays) return false;
  server_set servers = self->uncertain;
  FOR_EACH_TWIN(twin, self) servers |= twin->open;
  return servers & bit_of(index);
}
