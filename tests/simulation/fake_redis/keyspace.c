#include "keyspace.h"

#include <assert.h>
#include <stdlib.h>

keyspace database;

void text_set(short_text *text, bytes_view bytes) {
  assert(bytes.len < TEXT_BYTES);
  text->len = (uint16_t)bytes.len;
  *(char *)mempcpy(text->bytes, bytes.bytes, bytes.len) = '\0';
}

static bool has_expired(const stored_key *key) { return database_now_ms() > key->expires_ms; }

stored_key *key_lookup(bytes_view name) {
  for (size_t i = 0; i < database.count; i++) {
    stored_key *key = database.keys[i];
    if (!views_are_equal(view_of_text(&key->name), name)) continue;
    if (!has_expired(key)) return key;
    key_delete(key);
    break;
  }
  return NULL;
}

stored_key *key_create(bytes_view name, key_type type) {
  if (database.count == MAX_KEYS) keys_drop_expired();
  assert(database.count < MAX_KEYS);
  stored_key **slot = &database.keys[database.count++];
  if (*slot == NULL) *slot = malloc(sizeof **slot);
  stored_key *key = *slot;
  assert(key != NULL);
  text_set(&key->name, name);
  key->type = type;
  key->expires_ms = NEVER_MS;
  key->count = 0;
  return key;
}

void key_delete(const stored_key *key) {
  size_t index = 0;
  while (database.keys[index] != key) index++;
  stored_key *spare = database.keys[index];
  database.keys[index] = database.keys[--database.count];
  database.keys[database.count] = spare;
}

void keys_drop_expired(void) {
  for (size_t i = database.count; i-- > 0;) {
    if (has_expired(database.keys[i])) key_delete(database.keys[i]);
  }
}

entry *entry_find(stored_key *key, bytes_view name) {
  for (size_t i = 0; key != NULL && i < key->count; i++) {
    if (views_are_equal(view_of_text(&key->entries[i].name), name)) return &key->entries[i];
  }
  return NULL;
}

entry *entry_insert(stored_key *key, size_t index, bytes_view name) {
  assert(key->count < MAX_ENTRIES);
  entry *added = &key->entries[index];
  memmove(added + 1, added, (key->count++ - index) * sizeof *added);
  text_set(&added->name, name);
  return added;
}

void entry_remove(stored_key *key, entry *removed) {
  entry *end = key->entries + --key->count;
  memmove(removed, removed + 1, (size_t)(end - removed) * sizeof *removed);
}

void key_delete_if_empty(const stored_key *key) {
  if (key != NULL && key->count == 0) key_delete(key);
}
