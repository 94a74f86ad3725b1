/* The engine's share of a 60 Hz tick, in a game that holds 100,000 player locks on a 3 s lease.
 * Each tick reports progress, dispatches, logs 20 players out and in, and checks 1,000 locks.
 * Halfway, the game stalls for 5 s. Fails if a lock is lost. */
#include <leasedog.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
  PLAYER_COUNT = 100000,
  LOGINS_PER_TICK = 20,
  CHECKS_PER_TICK = 1000,
  EVENTS_PER_TICK = 1000,
  TICK_COUNT = 1200,
  TICK_US = 1000000 / 60,
  STALL_S = 5,
};

static leasedog_engine *engine;
static leasedog_lock *players[PLAYER_COUNT];
static size_t login_count, decided_count, failure_count;

static void on_event(const leasedog_event *event) {
  decided_count += event->type == LEASEDOG_EVENT_ACQUIRED || event->type == LEASEDOG_EVENT_REFUSED;
  failure_count += event->type == LEASEDOG_EVENT_LOST || event->type == LEASEDOG_EVENT_REFUSED;
}

static void replace_oldest_player(void) {
  leasedog_lock **seat = &players[login_count % PLAYER_COUNT];
  leasedog_release(*seat);
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.wait_ms = 0;
  options.on_event = on_event;
  char name[32];
  int name_len = snprintf(name, sizeof name, "player:%zu", login_count++);
  if (leasedog_acquire(engine, name, name_len, &options, seat) != LEASEDOG_OK) abort();
}

static void finish_logins(void) {
  while (decided_count < login_count) {
    leasedog_await_events(engine, LEASEDOG_FOREVER);
    leasedog_dispatch(engine, EVENTS_PER_TICK);
  }
}

static size_t count_held(size_t first, size_t count) {
  size_t held_count = 0;
  for (size_t i = first; i < first + count; i++)
    held_count += leasedog_is_held(players[i % PLAYER_COUNT]);
  return held_count;
}

static int64_t time_tick_us(size_t tick) {
  int64_t start_us = leasedog_now_us();
  leasedog_progress(engine);
  leasedog_dispatch(engine, EVENTS_PER_TICK);
  count_held(tick * CHECKS_PER_TICK, CHECKS_PER_TICK);
  for (int i = 0; i < LOGINS_PER_TICK; i++) replace_oldest_player();
  return leasedog_now_us() - start_us;
}

static int compare(const void *a, const void *b) {
  return (int)(*(const int64_t *)a - *(const int64_t *)b);
}

int main(void) {
  leasedog_config config = {.policy_source = "return { lease = '3s', stall_limit = '20s' }"};
  if (leasedog_open(&config, &engine) != LEASEDOG_OK) abort();
  while (login_count < PLAYER_COUNT) replace_oldest_player();
  finish_logins();

  static int64_t shares_us[TICK_COUNT];
  for (size_t tick = 0; tick < TICK_COUNT; tick++) {
    if (tick == TICK_COUNT / 2) sleep(STALL_S);
    shares_us[tick] = time_tick_us(tick);
    if (shares_us[tick] < TICK_US) usleep(TICK_US - shares_us[tick]);
  }
  finish_logins();
  size_t held_count = count_held(0, PLAYER_COUNT);
  qsort(shares_us, TICK_COUNT, sizeof shares_us[0], compare);
  printf("%zu of %d locks held, %zu lost or refused\n", held_count, PLAYER_COUNT, failure_count);
  printf("engine's share of a tick: p50 %lld us, p99 %lld us, max %lld us\n",
         (long long)shares_us[TICK_COUNT / 2], (long long)shares_us[TICK_COUNT * 99 / 100],
         (long long)shares_us[TICK_COUNT - 1]);
  bool has_kept_all = held_count == PLAYER_COUNT && failure_count == 0;
  for (size_t i = 0; i < PLAYER_COUNT; i++) leasedog_release(players[i]);
  leasedog_close(engine);
  return has_kept_all ? 0 : 1;
}
