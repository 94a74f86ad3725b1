/* What one run is made of: a clock, future steps, chance, memory and a trace. Redis's clock is the
 * true one here; each process drifts from it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/clock.h"

typedef struct sim_process sim_process;

typedef struct agenda_step {
  int64_t at_us;
  uint64_t order;
  void (*run)(void *subject);
  void *subject;
  sim_process *process; /* if it has one, it waits while that is paused, and dies with it */
} agenda_step;

extern int64_t true_now_us;
extern bool is_tracing;

/* Whose allocations may fail; NULL in code that is the simulation's own. */
extern sim_process *running_process;

/* Returns the one before. */
static inline sim_process *run_as(sim_process *process) {
  sim_process *before = running_process;
  running_process = process;
  return before;
}

void agenda_reset(uint64_t seed);

/* Steps at one time run in the order that they were added. */
void agenda_add(int64_t at_us, sim_process *process, void (*run)(void *), void *subject);
void agenda_postpone(agenda_step step, int64_t until_us);
int64_t agenda_next_us(void);
agenda_step agenda_take(void);

/* Zeroed, and freed by the next reset. */
void *run_allocate(size_t size);

int64_t chance_below(int64_t bound);
static inline bool one_in(int64_t count) { return chance_below(count) == 0; }

static inline int64_t chance_between(int64_t least, int64_t most) {
  return least + chance_below(most - least + 1);
}

/* Up to `most_us`, with short times about as likely as long ones. */
int64_t chance_duration_us(int64_t most_us);

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define ONE_OF(...)                                                                                \
  ((int64_t[]){__VA_ARGS__}[chance_below(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))])

/* A time as the trace shows it. */
double trace_ms(int64_t true_us);

__attribute__((format(printf, 2, 3))) void trace_line(const char *who, const char *format, ...);
#define TRACE(who, ...) (is_tracing ? trace_line((who), __VA_ARGS__) : (void)0)

/* Ends the process, with a message if it is tracing. */
__attribute__((format(printf, 2, 3), noreturn)) void violation(const char *promise,
                                                               const char *format, ...);
#define EXPECT(condition, promise, ...) ((condition) ? (void)0 : violation((promise), __VA_ARGS__))
