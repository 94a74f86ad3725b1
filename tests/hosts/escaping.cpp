// A host whose callbacks do not return. Usage: escaping thread|loop throw|longjmp|exit|cancel
// PLACE... It escapes from the callback at each place, then checks that the engine goes on, that
// the close frees the lock in Redis, and that every handle and query hears its last event exactly
// once.
#include <ev.h>
#include <leasedog.h>
#include <pthread.h>
#include <unistd.h>

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>

#include "check.h"

static std::string way, place;
static struct ev_loop *loop;
static leasedog_engine *engine;
static jmp_buf landing;
static int escapes_left, owed_count, acquired_count;
static bool is_closing;

// AddressSanitizer learns that frames are being abandoned only from a call that cannot return.
[[noreturn]] static void act_on_cancellation() {
  pthread_testcancel();
  abort();
}

static void escape_if(const char *here) {
  if (escapes_left == 0 || place != here) return;
  escapes_left--;
  if (way == "throw") throw 1;
  if (way == "longjmp") longjmp(landing, 1);
  if (way == "exit") pthread_exit(nullptr);
  pthread_cancel(pthread_self());
  // The library must not act on the cancellation halfway through a call.
  if (!is_closing) {
    char *text = nullptr;
    leasedog_policy_describe(engine, LEASEDOG_FORMAT_JSON, &text);
    free(text);
  }
  act_on_cancellation();
}

// Each step has a thread of its own, since an escape may end it.
static void step(std::function<void()> body) {
  auto run = [](void *argument) -> void * {
    try {
      if (setjmp(landing) == 0) (*static_cast<std::function<void()> *>(argument))();
    } catch (int) {
    }
    return nullptr;
  };
  pthread_t thread;
  CHECK(pthread_create(&thread, nullptr, run, &body) == 0);
  pthread_join(thread, nullptr);
}

static void turn() {
  if (loop != nullptr) {
    ev_run(loop, EVRUN_ONCE);
  } else {
    leasedog_await_events(engine, 100);
    leasedog_dispatch(engine, SIZE_MAX);
  }
}

static void run_until(const std::function<bool()> &is_done) {
  while (!is_done()) step(turn);
}

static void on_event(const leasedog_event *event) {
  acquired_count += event->type == LEASEDOG_EVENT_ACQUIRED;
  owed_count -= event->type == LEASEDOG_EVENT_RELEASED;
  if (place == "closing callback" && escapes_left > 0 && acquired_count == 2) {
    is_closing = true;
    leasedog_close(engine);
    escape_if("closing callback");
  }
  escape_if(leasedog_event_name(event->type));
  if (is_closing) escape_if("close");
  if (engine == nullptr) escape_if("release after close");
}

static void answer(const char *here, bool is_last = true) {
  owed_count -= is_last;
  escape_if(here);
}

static leasedog_lock *acquire(const char *name, int64_t lease_ms = LEASEDOG_WATCHDOG) {
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.on_event = on_event;
  options.lease_ms = lease_ms;
  options.wait_ms = place == "refused" && acquired_count > 0 ? 0 : 10000;
  leasedog_lock *lock = nullptr;
  CHECK(leasedog_acquire(engine, name, 1, &options, &lock) == LEASEDOG_OK);
  owed_count++;
  return lock;
}

static void ask_everything() {
  owed_count += 4;
  leasedog_inspect(
      engine, "a", 1, [](auto, auto, auto, auto) { answer("status"); }, nullptr);
  leasedog_latch(
      engine, "l", 1, LEASEDOG_LATCH_READ, 0, [](auto, auto, auto, auto) { answer("count"); },
      nullptr);
  leasedog_diagnose(
      engine, [](auto, auto, auto, auto, auto) { answer("findings"); }, nullptr);
  leasedog_list(
      engine, nullptr, 0,
      [](auto, auto, auto, auto, bool is_last, auto) {
        answer(is_last ? "last page" : "page", is_last);
        return true;
      },
      nullptr);
}

static void check_that_locks_are_free() {
  leasedog_engine *other = nullptr;
  CHECK(leasedog_open(nullptr, &other) == LEASEDOG_OK);
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.wait_ms = 0;
  leasedog_lock *lock = nullptr;
  CHECK(leasedog_acquire_blocking(other, "a", 1, &options, &lock) == LEASEDOG_OK);
  leasedog_release(lock);
  leasedog_close(other);
}

static void try_place() {
  leasedog_config config = {};
  config.loop = loop;
  config.log = [](auto, auto, auto) { escape_if("log"); };
  CHECK(leasedog_open(&config, &engine) == LEASEDOG_OK);
  bool is_late = place == "close" || place == "release after close";
  escapes_left = is_late ? 2 : 1;
  acquired_count = 0;
  is_closing = false;

  leasedog_lock *first = acquire("a");
  run_until([] { return acquired_count == 1; });
  leasedog_lock *second =
      acquire(place == "refused" ? "a" : "b", place == "lost" ? 100 : LEASEDOG_WATCHDOG);
  if (place == "released") leasedog_release(acquire("c"));
  for (const char *query : {"status", "count", "findings", "page", "last page"}) {
    if (place == query) ask_everything();
  }
  if (!is_late) run_until([] { return escapes_left == 0; });

  if (is_closing) {
    check_that_locks_are_free();
  } else {
    leasedog_lock *next = acquire("d");
    int count_before = acquired_count;
    run_until([&] { return leasedog_is_held(next) && acquired_count > count_before; });
    leasedog_release(next);
    run_until([&] { return owed_count == 2 && (!is_late || acquired_count == 3); });
  }
  is_closing = true;
  for (bool has_returned = false; !has_returned;) {
    step([&] {
      leasedog_close(engine);
      has_returned = true;
    });
    check_that_locks_are_free();
  }
  engine = nullptr;
  for (leasedog_lock *lock : {first, second}) step([=] { leasedog_release(lock); });
  CHECK(escapes_left == 0);
  CHECK(owed_count == 0);
}

int main(int argc, char **argv) {
  CHECK(argc > 3);
  if (std::string(argv[1]) == "loop") loop = ev_loop_new(0);
  way = argv[2];
  for (int i = 3; i < argc; i++) {
    place = argv[i];
    try_place();
    puts(argv[i]);
    fflush(stdout);
  }
  if (loop != nullptr) ev_loop_destroy(loop);
}
