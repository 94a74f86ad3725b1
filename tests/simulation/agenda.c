#include "agenda.h"

#include <assert.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_STEPS = 1 << 14, ARENA_BYTES = 256 << 20 };
#define START_US (1000 * US_PER_S)

int64_t true_now_us;
bool is_tracing;
sim_process *running_process;

static agenda_step heap[MAX_STEPS];
static size_t step_count, arena_used;
static uint64_t next_order, chance_state;
static alignas(max_align_t) char arena[ARENA_BYTES];

void agenda_reset(uint64_t seed) {
  true_now_us = START_US;
  step_count = arena_used = next_order = 0;
  chance_state = seed * UINT64_C(0xd1342543de82ef95);
}

static bool is_before(const agenda_step *a, const agenda_step *b) {
  return a->at_us != b->at_us ? a->at_us < b->at_us : a->order < b->order;
}

void agenda_postpone(agenda_step step, int64_t until_us) {
  assert(step_count < MAX_STEPS);
  step.at_us = max_i64(until_us, true_now_us);
  step.order = next_order++;
  size_t index = step_count++;
  for (; index > 0 && is_before(&step, &heap[(index - 1) / 2]); index = (index - 1) / 2) {
    heap[index] = heap[(index - 1) / 2];
  }
  heap[index] = step;
}

void agenda_add(int64_t at_us, sim_process *process, void (*run)(void *), void *subject) {
  agenda_postpone((agenda_step){.run = run, .subject = subject, .process = process}, at_us);
}

int64_t agenda_next_us(void) { return step_count > 0 ? heap[0].at_us : NEVER_US; }

agenda_step agenda_take(void) {
  agenda_step first = heap[0];
  agenda_step last = heap[--step_count];
  size_t index = 0;
  for (size_t child; (child = 2 * index + 1) < step_count; index = child) {
    if (child + 1 < step_count && is_before(&heap[child + 1], &heap[child])) child++;
    if (!is_before(&heap[child], &last)) break;
    heap[index] = heap[child];
  }
  heap[index] = last;
  return first;
}

void *run_allocate(size_t size) {
  size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  EXPECT(arena_used + size <= ARENA_BYTES, "pace", "the run made an endless amount of traffic");
  arena_used += size;
  return memset(arena + arena_used - size, 0, size);
}

/* SplitMix64. */
int64_t chance_below(int64_t bound) {
  uint64_t bits = chance_state += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
  return (int64_t)(((__uint128_t)(bits ^ (bits >> 31)) * (uint64_t)bound) >> 64);
}

int64_t chance_duration_us(int64_t most_us) {
  int64_t halvings = one_in(2) ? 0 : chance_below(14);
  return chance_between(0, most_us >> halvings);
}

double trace_ms(int64_t true_us) { return (double)(true_us - START_US) / US_PER_MS; }

void trace_line(const char *who, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  printf("%10.3f  %-6s ", trace_ms(true_now_us), who);
  vprintf(format, arguments);
  va_end(arguments);
  putchar('\n');
  fflush(stdout); /* the next step may crash */
}

void violation(const char *promise, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (is_tracing) {
    printf("VIOLATION of %s at %.3f: ", promise, trace_ms(true_now_us));
    vprintf(format, arguments);
    putchar('\n');
    fflush(stdout);
  }
  va_end(arguments);
  _exit(1);
}
