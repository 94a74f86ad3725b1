/* An intrusive hash table. It finds nodes by hash; the caller compares keys. Inserting cannot fail:
 * if the table cannot grow, its chains do. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct table_node {
  struct table_node *next;
  uint32_t hash;
} table_node;

typedef struct table {
  table_node **buckets;
  size_t bucket_count, count;
  uint64_t seed; /* keeps users' names from being chosen to collide */
} table;

bool table_init(table *nodes, uint64_t seed);
void table_destroy(table *nodes);

uint32_t table_hash(const table *nodes, const void *bytes, size_t len);
void table_insert(table *nodes, table_node *node, uint32_t hash);
void table_remove(table *nodes, table_node *node);

/* The first node with this hash, and the next one with the same; NULL if there is none. */
table_node *table_find(const table *nodes, uint32_t hash);
table_node *table_find_next(const table_node *node);

/* Walks all nodes, starting from NULL. A node may be removed once its successor has been taken; an
 * insert restarts the order. */
table_node *table_walk(const table *nodes, const table_node *after);
