#include "policy/layers.h"

#include "base/duration.h"
#include "policy/rules.h"

static leasedog_outcome check_ratio(const layers *stack, rule *where) {
  const setting *lease = layers_setting(stack, where, POLICY_LEASE);
  const setting *ratio = layers_setting(stack, where, POLICY_RENEW_RATIO);
  if (lease->form != SETTING_CONSTANT || ratio->form != SETTING_CONSTANT) return LEASEDOG_OK;
  double nearest = ratio_within_lease(ratio->value, lease->value);
  if (nearest == ratio->value) return LEASEDOG_OK;
  bool is_late = nearest < ratio->value;
  buffer problem = {0};
  write_field_name(&problem, where, POLICY_RENEW_RATIO);
  buffer_printf(&problem, " = %.3g: with a lease of %s that leaves no time %s; use at %s %.3g",
                ratio->value, DURATION_TEXT(lease->value),
                is_late ? "to renew" : "between renewals", is_late ? "most" : "least", nearest);
  return fail_with_problem(ratio->owner->source.origin, ratio->line, &problem);
}

leasedog_outcome layers_arrange(layers *stack) {
  for (int field = 0; field < POLICY_FIELD_COUNT; field++) {
    policy *from = stack->overrides[field] != NULL ? stack->overrides[field] : stack->loaded;
    if (from->top.settings[field].form == SETTING_UNSET) from = stack->defaults;
    stack->top[field] = &from->top.settings[field];
  }
  const policy *ruling = stack->overrides[KEY_RULES];
  stack->rules = &(ruling != NULL ? ruling : stack->loaded)->rules;
  leasedog_outcome outcome = check_ratio(stack, NULL);
  for (size_t i = 0; i < stack->rules->count && outcome == LEASEDOG_OK; i++) {
    outcome = check_ratio(stack, &stack->rules->items[i]);
  }
  return outcome;
}

static void inherit(setting *heir, const setting *forerunner) {
  if (heir->form == SETTING_FUNCTION && heir->value == 0) heir->value = forerunner->value;
}

void layers_inherit(layers *next, const layers *previous) {
  for (int field = 0; field < POLICY_FIELD_COUNT; field++) {
    inherit(next->top[field], previous->top[field]);
  }
  for (size_t i = 0; i < next->rules->count; i++) {
    rule *heir = &next->rules->items[i];
    const rule *forerunner = rules_find_same(previous->rules, heir);
    for (int field = 0; forerunner != NULL && field < POLICY_FIELD_COUNT; field++) {
      inherit(&heir->settings[field], &forerunner->settings[field]);
    }
  }
}

void layers_release(const layers *stack, const layers *kept) {
  for (int key = 0; key < OVERRIDE_COUNT; key++) {
    if (kept == NULL || kept->overrides[key] != stack->overrides[key]) {
      policy_free(stack->overrides[key]);
    }
  }
  bool is_loaded_kept = kept != NULL && kept->loaded == stack->loaded;
  if (!is_loaded_kept && stack->loaded != stack->defaults) policy_free(stack->loaded);
  if (kept == NULL) policy_free(stack->defaults);
}
