/* What a simulated process runs on: a clock that drifts, and turns that a pause can hold up. */
#pragma once

#include "agenda.h"

#define MILLION INT64_C(1000000)
#define TURN_DELAY_US 100 /* a process reacts within this time */

/* The first member of each simulation's sim_process. */
typedef struct sim_machine {
  int64_t clock_offset_us, clock_rate_ppm;
  int64_t turn_us, paused_until_us;
  bool is_dead;
} sim_machine;

static inline sim_machine *machine_of(const sim_process *process) { return (sim_machine *)process; }

static inline sim_machine machine_choose(void) {
  sim_machine chosen = {.turn_us = NEVER_US, .clock_offset_us = chance_below(1000 * US_PER_S)};
  /* At the slowest, Redis gains all of the 1% that the margin allows. */
  chosen.clock_rate_ppm = MILLION + ONE_OF(0, -9990, -9990, 10000, 300);
  return chosen;
}

static inline int64_t process_clock_us(const sim_process *process) {
  const sim_machine *own = machine_of(process);
  return own->clock_offset_us + true_now_us * own->clock_rate_ppm / MILLION;
}

/* The first moment at which its clock shows `clock_us`. */
static inline int64_t process_true_us(const sim_process *process, int64_t clock_us) {
  if (clock_us >= NEVER_US / MILLION) return NEVER_US;
  const sim_machine *own = machine_of(process);
  int64_t elapsed_us = max_i64(clock_us - own->clock_offset_us, 0);
  return (elapsed_us * MILLION + own->clock_rate_ppm - 1) / own->clock_rate_ppm;
}

static inline void process_wake(sim_process *process) {
  sim_machine *own = machine_of(process);
  own->turn_us = min_i64(own->turn_us, true_now_us + chance_below(TURN_DELAY_US));
}

static inline void process_sleep_until(sim_process *process, int64_t clock_us) {
  int64_t due_us = process_true_us(process, clock_us);
  machine_of(process)->turn_us =
      due_us == NEVER_US ? NEVER_US : max_i64(due_us, true_now_us) + chance_below(TURN_DELAY_US);
}

static inline int64_t process_next_turn_us(const sim_process *process) {
  return max_i64(machine_of(process)->turn_us, machine_of(process)->paused_until_us);
}

static inline sim_process *first_to_turn(sim_process *const *processes, unsigned count) {
  sim_process *first = processes[0];
  for (unsigned i = 1; i < count; i++) {
    if (process_next_turn_us(processes[i]) < process_next_turn_us(first)) first = processes[i];
  }
  return first;
}

/* A step waits while its process is paused, and dies with it. */
static inline void run_next_step(void) {
  agenda_step step = agenda_take();
  const sim_machine *own = machine_of(step.process);
  if (own != NULL && own->is_dead) return;
  if (own != NULL && own->paused_until_us > true_now_us)
    return agenda_postpone(step, own->paused_until_us);
  run_as(step.process);
  step.run(step.subject);
  if (own != NULL) process_wake(step.process);
}
