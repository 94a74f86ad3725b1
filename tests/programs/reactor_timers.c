/* Sets, moves and stops timers at random, stops some from callbacks too, and checks that each runs
 * once, in order, unless it was stopped or is far off. Prints how many ran. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/reactor.h"

enum { TIMER_COUNT = 500, ROUND_COUNT = 200, LATEST_US = 1000 };

static reactor events;
static timer_watcher timers[TIMER_COUNT];
static bool is_expected[TIMER_COUNT];
static int64_t last_run_us;
static unsigned seed = 1, run_count;

static void stop_one(void) {
  int index = rand_r(&seed) % TIMER_COUNT;
  reactor_stop_timer(&events, &timers[index]);
  is_expected[index] = false;
}

static void set_one(void) {
  int index = rand_r(&seed) % TIMER_COUNT;
  bool is_due = rand_r(&seed) % 4 != 0;
  int64_t due_us = rand_r(&seed) % LATEST_US;
  reactor_set_timer(&events, &timers[index], is_due ? due_us : NEVER_US - 1 - due_us);
  is_expected[index] = is_due;
}

static void on_due(timer_watcher *timer) {
  if (!is_expected[timer - timers] || timer->due_us < last_run_us) abort();
  is_expected[timer - timers] = false;
  last_run_us = timer->due_us;
  run_count++;
  stop_one();
}

int main(void) {
  if (reactor_init(&events, NULL, NULL) != LEASEDOG_OK) return 1;
  for (int i = 0; i < TIMER_COUNT; i++) timers[i].on_due = on_due;
  for (int round = 0; round < ROUND_COUNT; round++) {
    for (int i = 0; i < TIMER_COUNT; i++) (i % 3 == 0 ? stop_one : set_one)();
    last_run_us = 0;
    timer_watcher last = {0};
    reactor_set_timer(&events, &last, LATEST_US);
    while (reactor_timer_is_set(&last)) reactor_sleep(&events);
    for (int i = 0; i < TIMER_COUNT; i++) {
      if (is_expected[i]) abort();
    }
  }
  reactor_destroy(&events);
  printf("%u\n", run_count);
  return 0;
}
