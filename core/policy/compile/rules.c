/* The index of a policy's rules, by the literal text that each glob starts with. */
#include <stdlib.h>

#include "base/list.h"
#include "policy/compile/glob.h"
#include "policy/compile/policy.h"

/* Up to this many, trying each is quicker than hashing. */
enum { FEW_RULES = 8 };

bool rules_index(rule_set *rules) {
  if (rules->count == 0) return true;
  rules->prefix_lens = calloc(rules->count, sizeof *rules->prefix_lens);
  if (rules->prefix_lens == NULL || !table_init(&rules->by_prefix, 0)) return false;
  bool occurs[LEASEDOG_MAX_NAME_BYTES + 1] = {false};
  for (rule *item = rules->items; item < rules->items + rules->count; item++) {
    size_t len = glob_literal_len(item->match, item->match_len);
    occurs[len] = true;
    table_insert(&rules->by_prefix, &item->by_prefix,
                 table_hash(&rules->by_prefix, item->match, len));
    for (int field = 0; field < POLICY_FIELD_COUNT; field++) {
      if (item->settings[field].form != SETTING_UNSET) rules->fields |= POLICY_BIT(field);
    }
  }
  for (size_t len = 0; len <= LEASEDOG_MAX_NAME_BYTES; len++) {
    if (occurs[len]) rules->prefix_lens[rules->prefix_len_count++] = (uint16_t)len;
  }
  return true;
}

void rules_destroy(rule_set *rules) {
  for (size_t i = 0; i < rules->count; i++) free(rules->items[i].match);
  free(rules->items);
  free(rules->prefix_lens);
  table_destroy(&rules->by_prefix);
}

static table_node *first_with_prefix(const rule_set *rules, const char *prefix, size_t len) {
  return table_find(&rules->by_prefix, table_hash(&rules->by_prefix, prefix, len));
}

const rule *rules_find_crowded(const rule_set *rules) {
  for (size_t i = 0; i < rules->count; i++) {
    size_t count = 0;
    for (const table_node *node = &rules->items[i].by_prefix; node != NULL;
         node = table_find_next(node)) {
      if (++count > MAX_RULES_PER_PREFIX) return &rules->items[i];
    }
  }
  return NULL;
}

static rule *match_by_prefix(const rule_set *rules, const char *name, size_t name_len) {
  rule *first = NULL;
  for (size_t i = 0; i < rules->prefix_len_count && rules->prefix_lens[i] <= name_len; i++) {
    table_node *node = first_with_prefix(rules, name, rules->prefix_lens[i]);
    for (; node != NULL; node = table_find_next(node)) {
      rule *item = CONTAINER_OF(node, rule, by_prefix);
      if (first != NULL && item > first) continue;
      if (glob_matches(item->match, item->match_len, name, name_len)) first = item;
    }
  }
  return first;
}

rule *rules_match(const rule_set *rules, const char *name, size_t name_len) {
  if (rules->count > FEW_RULES) return match_by_prefix(rules, name, name_len);
  for (size_t i = 0; i < rules->count; i++) {
    rule *item = &rules->items[i];
    if (glob_matches(item->match, item->match_len, name, name_len)) return item;
  }
  return NULL;
}

rule *rules_find_same(const rule_set *rules, const rule *other) {
  if (rules->count == 0) return NULL;
  rule *first = NULL;
  table_node *node =
      first_with_prefix(rules, other->match, glob_literal_len(other->match, other->match_len));
  for (; node != NULL; node = table_find_next(node)) {
    rule *item = CONTAINER_OF(node, rule, by_prefix);
    bool is_same = item->match_len == other->match_len &&
                   memcmp(item->match, other->match, item->match_len) == 0;
    if (is_same && (first == NULL || item < first)) first = item;
  }
  return first;
}
