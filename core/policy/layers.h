/* What is in force: overrides, over the loaded policy, over the built-in default. */
#pragma once

#include "policy/policy.h"

enum { OVERRIDE_COUNT = KEY_RULES + 1 };

typedef struct layers {
  policy *defaults;
  policy *loaded;                    /* may be `defaults` itself */
  policy *overrides[OVERRIDE_COUNT]; /* by key: a policy that sets only that, or NULL */
  /* Derived by layers_arrange(). */
  setting *top[POLICY_FIELD_COUNT];
  const rule_set *rules;
} layers;

/* Derives `top` and `rules`, and checks that the fields suit each other. OK, BAD_POLICY or
 * EXHAUSTED. */
leasedog_outcome layers_arrange(layers *stack);

/* The setting for names that match `matched`, which is NULL for those that match no rule. */
static inline setting *layers_setting(const layers *stack, rule *matched, policy_field field) {
  bool is_in_rule = matched != NULL && matched->settings[field].form != SETTING_UNSET;
  return is_in_rule ? &matched->settings[field] : stack->top[field];
}

/* Gives each function of `next` that has no result yet the last good value of its forerunner. */
void layers_inherit(layers *next, const layers *previous);

/* Frees the policies of `stack` that `kept`, which may be NULL, does not have. */
void layers_release(const layers *stack, const layers *kept);
