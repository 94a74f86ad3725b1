/* Answers lock/ from the layers in force, within a time budget, whatever their functions do. */
#pragma once

#include "policy/keeper.h"
#include "policy/layers.h"

typedef struct decider {
  layers stack;
  policy_listener listener;
  stopwatch watch;
  uint64_t turn, fault_count;
  int64_t spent_us; /* in this turn */
  bool has_reported_budget;
  int64_t print_second; /* on leasedog_now_us()'s clock */
  unsigned print_count; /* in that second */
} decider;

/* The advisor's call; `self` is a decider. */
void decider_decide(void *self, unsigned fields, const policy_situation *situation,
                    double values[POLICY_FIELD_COUNT]);

void decider_begin_turn(decider *judge);
void decider_notify(const decider *judge, leasedog_notice_type type, const char *message);

/* Tells the listener what `printer` has printed. */
void decider_log_prints(decider *judge, policy *printer);

/* One call of a function, outside any budget for the turn. If it fails, and `problem` is not NULL,
 * that gets the cause, and `*line` its line. */
bool setting_call(const setting *function, const rule *where, policy_field field,
                  const policy_situation *situation, stopwatch *watch, double *value,
                  buffer *problem, int *line);
