/* Which setting applies to a lock, and what value it gives. */
#pragma once

#include "policy/compile/policy.h"
#include "policy/live/keeper.h"

enum { OVERRIDE_COUNT = KEY_RULES + 1 };

/* What is in force: overrides, over the loaded policy, over the built-in default. */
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
leasedog_outcome layers_arrange(layers *in_force);

/* The setting for names that match `matched`, which is NULL for those that match no rule. */
static inline setting *layers_setting(const layers *in_force, rule *matched, policy_field field) {
  bool is_in_rule = matched != NULL && matched->settings[field].form != SETTING_UNSET;
  return is_in_rule ? &matched->settings[field] : in_force->top[field];
}

/* Gives each function of `next` that has no result yet the last good value of its forerunner. */
void layers_inherit(layers *next, const layers *previous);

/* Frees the policies of `stack` that `kept`, which may be NULL, does not have. */
void layers_release(const layers *in_force, const layers *kept);

/* Answers core/lock from the layers, within a time budget, whatever their functions do. */
typedef struct decider {
  layers in_force;
  policy_listener listener;
  stopwatch timing;
  uint64_t turn, fault_count;
  int64_t spent_us; /* in this turn */
  bool has_reported_budget;
  int64_t print_second; /* on leasedog_now_us()'s clock */
  unsigned print_count; /* in that second */
} decider;

/* The advisor's call; `self` is a decider. */
void decider_decide(void *self, unsigned fields, const policy_situation *situation,
                    double values[POLICY_FIELD_COUNT]);

void decider_begin_turn(decider *deciding);
void decider_notify(const decider *deciding, leasedog_notice_type type, const char *message);

/* Tells the listener what `printer` has printed. */
void decider_log_prints(decider *deciding, policy *printer);

/* One call of a function, outside any budget for the turn. If it fails, and `problem` is not NULL,
 * that gets the cause, and `*line` its line. */
bool setting_call(const setting *function, const rule *where, policy_field field,
                  const policy_situation *situation, stopwatch *timing, double *value,
                  buffer *problem, int *line);
