/* Intrusive doubly linked lists. A list is one pointer, and all zeroes is the empty list. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

typedef struct list_node {
  struct list_node *next, *previous; /* a ring; NULL while in no list */
} list_node;

typedef struct list {
  list_node *first;
} list;

static inline bool list_is_empty(const list *nodes) { return nodes->first == NULL; }

static inline bool list_node_is_linked(const list_node *node) { return node->next != NULL; }

/* NULL after the last node. */
static inline list_node *list_next(const list *nodes, const list_node *node) {
  return node->next == nodes->first ? NULL : node->next;
}

static inline void list_append(list *nodes, list_node *node) {
  if (nodes->first == NULL) {
    nodes->first = node->next = node->previous = node;
    return;
  }
  node->next = nodes->first;
  node->previous = nodes->first->previous;
  node->previous->next = node;
  node->next->previous = node;
}

static inline void list_prepend(list *nodes, list_node *node) {
  list_append(nodes, node);
  nodes->first = node;
}

/* Appends it if `later` is NULL. */
static inline void list_insert_before(list *nodes, list_node *later, list_node *node) {
  list_append(later != NULL ? &(list){later} : nodes, node);
  if (later == nodes->first) nodes->first = node;
}

static inline void list_remove(list *nodes, list_node *node) {
  if (nodes->first == node) nodes->first = node->next == node ? NULL : node->next;
  node->previous->next = node->next;
  node->next->previous = node->previous;
  node->next = node->previous = NULL;
}

/* Removes and returns the first node, or NULL. */
static inline list_node *list_shift(list *nodes) {
  list_node *node = nodes->first;
  if (node != NULL) list_remove(nodes, node);
  return node;
}

/* The body must not remove `node`. */
#define LIST_FOR_EACH(node, nodes)                                                                 \
  for (list_node * (node) = (nodes)->first; (node) != NULL; (node) = list_next((nodes), (node)))
