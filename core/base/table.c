#include "base/table.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { FIRST_BUCKET_COUNT = 16 };

static table_node **bucket_of(const table *nodes, uint32_t hash) {
  return &nodes->buckets[hash & (nodes->bucket_count - 1)];
}

static void push(table *nodes, table_node *node) {
  table_node **bucket = bucket_of(nodes, node->hash);
  node->next = *bucket;
  *bucket = node;
}

static bool resize(table *nodes, size_t bucket_count) {
  table old = *nodes;
  table_node **buckets = calloc(bucket_count, sizeof(table_node *));
  if (buckets == NULL) return false;
  nodes->buckets = buckets;
  nodes->bucket_count = bucket_count;
  for (size_t i = 0; i < old.bucket_count; i++) {
    for (table_node *node = old.buckets[i], *next; node != NULL; node = next) {
      next = node->next;
      push(nodes, node);
    }
  }
  free(old.buckets);
  return true;
}

bool table_init(table *nodes, uint64_t seed) {
  *nodes = (table){.seed = seed};
  return resize(nodes, FIRST_BUCKET_COUNT);
}

void table_destroy(table *nodes) {
  free(nodes->buckets);
  *nodes = (table){0};
}

uint32_t table_hash(const table *nodes, const void *bytes, size_t len) {
  return (uint32_t)XXH3_64bits_withSeed(bytes, len, nodes->seed);
}

void table_insert(table *nodes, table_node *node, uint32_t hash) {
  if (nodes->count >= nodes->bucket_count) resize(nodes, nodes->bucket_count * 2);
  node->hash = hash;
  push(nodes, node);
  nodes->count++;
}

void table_remove(table *nodes, table_node *node) {
  table_node **link = bucket_of(nodes, node->hash);
  while (*link != node) link = &(*link)->next;
  *link = node->next;
  nodes->count--;
}

static table_node *first_with_hash(table_node *node, uint32_t hash) {
  while (node != NULL && node->hash != hash) node = node->next;
  return node;
}

table_node *table_find(const table *nodes, uint32_t hash) {
  return first_with_hash(*bucket_of(nodes, hash), hash);
}

table_node *table_find_next(const table_node *node) {
  return first_with_hash(node->next, node->hash);
}

table_node *table_walk(const table *nodes, const table_node *after) {
  if (after != NULL && after->next != NULL) return after->next;
  size_t index = after == NULL ? 0 : (after->hash & (nodes->bucket_count - 1)) + 1;
  for (; index < nodes->bucket_count; index++) {
    if (nodes->buckets[index] != NULL) return nodes->buckets[index];
  }
  return NULL;
}
