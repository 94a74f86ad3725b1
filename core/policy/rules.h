/* Finding the first rule that matches a name, without trying them all. */
#pragma once

#include "policy/policy.h"

/* Call it once the items are in place. False if out of memory. */
bool rules_index(rule_set *rules);
void rules_destroy(rule_set *rules);

/* Rules with one literal start are tried one by one, outside any time budget. */
enum { MAX_RULES_PER_PREFIX = 256 };

/* A rule that has more than that many with its start, or NULL. */
const rule *rules_find_crowded(const rule_set *rules);

/* NULL if there is none. */
rule *rules_match(const rule_set *rules, const char *name, size_t name_len);

/* The first rule with the same glob as `other`, which may be of another set; or NULL. */
rule *rules_find_same(const rule_set *rules, const rule *other);
