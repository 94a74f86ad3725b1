/* The console's side of guard.h. It needs a thread, because Lua hears of a loss only when it waits
 * for the engine, and a script may spend hours in one loop or one shell command. */
#include "cli/console/guard.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../../lua/binding/binding.h"
#include "base/thread.h"
#include "cli/console/host.h"
#include "runtime/engine.h"

/* An outage need not hold a step up for long: until its deadline, a lock is held regardless. */
#define CONFIRMATION_WAIT_US US_PER_S
#define MAX_GRACE_US (5 * US_PER_S)

/* With a great many locks, this keeps the thread to a small share of the engine's time. */
enum { PAUSE_PER_SURVEY_TIME = 20, CONFIRMATION_POLL_US = 200 };

static struct {
  leasedog_engine *engine; /* NULL unless a script is being guarded */
  pthread_t thread;
  int fd;
  command_timetable *times;
  atomic_bool is_over, has_lost;
} guard;

static void note_loss(void) {
  if (atomic_exchange(&guard.has_lost, true)) return;
  end_commands_now(guard.times);
  halt_users_code();
}

static void clear_timetable(void) {
  if (!guard.has_lost) guard.times->term_at_us = guard.times->kill_at_us = NEVER_US;
}

/* Inside engine_enter(). */
static void check_for_losses(void) {
  const lock_stats *stats = &guard.engine->locks.stats;
  bool has_lost = guard.times->was_term_sent;
  for (int reason = 0; reason < LEASEDOG_REASON_COUNT; reason++) {
    has_lost |= reason != LEASEDOG_REASON_CLOSED && stats->losses[reason] > 0;
  }
  if (has_lost) note_loss();
}

/* As under `leasedog run`, a command gets TERM a quarter of the lease before the deadline. */
static void follow_hold(const hold *held) {
  int64_t deadline_us = held->deadline_us;
  int64_t grace_us = min_i64(MAX_GRACE_US, held->lease_ms * US_PER_MS / 4);
  int64_t term_at_us = deadline_us - grace_us;
  /* A policy may renew later than that, which is no reason to end anything. */
  bool is_renewing = !held->has_fixed_lease && held->reason == LEASEDOG_REASON_NONE;
  if (is_renewing) term_at_us = max_i64(term_at_us, leasedog_now_us() + grace_us);
  guard.times->grace_us = grace_us;
  guard.times->kill_at_us = deadline_us;
  guard.times->term_at_us = min_i64(term_at_us, deadline_us);
}

typedef struct survey {
  bool is_holding;
  bool awaits_confirmation;
} survey;

/* Sets the timetable by the hold that would end first. */
static survey survey_holds(int64_t confirmed_since_us) {
  survey found = {0};
  if (engine_enter(guard.engine) != LEASEDOG_OK) {
    clear_timetable(); /* the script has closed the engine, which releases everything */
    return found;
  }
  const schedule *holds = &guard.engine->locks.schedule;
  const hold *first = NULL;
  for (size_t i = 0; i < holds->count; i++) {
    const hold *held = holds->entries[i].hold;
    if (held->state != HOLD_HELD) continue;
    if (first == NULL || held->deadline_us < first->deadline_us) first = held;
    found.awaits_confirmation |=
        held->reason == LEASEDOG_REASON_NONE && held->confirmed_us < confirmed_since_us;
  }
  check_for_losses();
  found.is_holding = first != NULL;
  if (first == NULL) {
    clear_timetable();
  } else if (first->deadline_us <= leasedog_now_us()) {
    note_loss();
  } else if (!guard.has_lost) {
    follow_hold(first);
  }
  engine_leave(guard.engine);
  return found;
}

static void *watch_holds(void *unused) {
  while (!guard.is_over && !guard.has_lost) {
    int64_t started_us = leasedog_now_us();
    survey_holds(0);
    int64_t pause_us = PAUSE_PER_SURVEY_TIME * (leasedog_now_us() - started_us);
    usleep((useconds_t)min_i64(max_i64(pause_us, GUARD_POLL_US), 10 * GUARD_POLL_US));
  }
  return unused;
}

static int start_guard(lua_State *state) {
  const handle *opened = luaL_checkudata(state, 1, HANDLE_TYPE);
  guard.fd = memfd_create("leasedog-timetable", MFD_CLOEXEC);
  bool has_file = guard.fd >= 0 && ftruncate(guard.fd, sizeof *guard.times) == 0 &&
                  guard_join(guard.fd, PARTY_CONSOLE);
  guard.times =
      has_file ? mmap(NULL, sizeof *guard.times, PROT_READ | PROT_WRITE, MAP_SHARED, guard.fd, 0)
               : MAP_FAILED;
  int cause = errno;
  if (guard.times != MAP_FAILED) {
    clear_timetable();
    guard.engine = opened->engine;
    cause = thread_start(&guard.thread, "leasedog-guard", watch_holds, NULL);
  }
  if (guard.times == MAP_FAILED || cause != 0) {
    guard.engine = NULL;
    return luaL_error(state, "cannot watch the script's locks: %s", strerror(cause));
  }
  mailbox_lock(&guard.engine->mail);
  guard.engine->mail.visitor_count++; /* so that it outlives a close by the script */
  mailbox_unlock(&guard.engine->mail);
  lua_pushfstring(state, "exec /proc/%d/exe console " KEEPER_OPTION " /proc/%d/fd/%d", getpid(),
                  getpid(), guard.fd);
  return 1;
}

static int check_locks(lua_State *state) {
  uint64_t refusal_count = 0;
  if (guard.engine != NULL && engine_enter(guard.engine) == LEASEDOG_OK) {
    check_for_losses();
    for (int i = 0; i < OUTCOME_COUNT; i++) refusal_count += guard.engine->locks.stats.refusals[i];
    engine_leave(guard.engine);
    /* After a suspension this thread may be the first to run. */
    if (leasedog_now_us() >= guard.times->kill_at_us) survey_holds(0);
  }
  lua_pushnumber(state, (lua_Number)refusal_count);
  return 1;
}

static int64_t renew_at(void *now_us, hold *held) {
  return held->state == HOLD_HELD && held->request == NULL ? *(int64_t *)now_us : NEVER_US;
}

/* A key that was deleted, or forced where there is no pub/sub, shows only at a renewal. */
static int confirm_locks(lua_State *state) {
  survey found = {0};
  int64_t asked_us = leasedog_now_us();
  if (guard.engine != NULL && engine_enter(guard.engine) == LEASEDOG_OK) {
    schedule_hasten_all(&guard.engine->locks.schedule, renew_at, &asked_us);
    engine_leave(guard.engine);
    while ((found = survey_holds(asked_us)).awaits_confirmation && !is_users_code_stopped() &&
           leasedog_now_us() < asked_us + CONFIRMATION_WAIT_US) {
      usleep(CONFIRMATION_POLL_US);
    }
  }
  lua_pushboolean(state, found.is_holding);
  return 1;
}

static int has_lost_lock(lua_State *state) {
  lua_pushboolean(state, guard.has_lost);
  return 1;
}

static int has_shell_commands(lua_State *state) {
  lua_pushboolean(state, guard.engine != NULL && guard_is_alive(guard.fd, PARTY_KEEPERS));
  return 1;
}

static int stop_guard(lua_State *state) {
  (void)state;
  if (guard.engine == NULL) return 0;
  guard.is_over = true;
  pthread_join(guard.thread, NULL);
  bool is_holding = survey_holds(0).is_holding;
  if (guard.has_lost || (is_holding && is_users_code_stopped())) {
    end_commands_now(guard.times);
    /* Bounded, because a process of another user's cannot be killed. */
    while (guard_is_alive(guard.fd, PARTY_KEEPERS) &&
           leasedog_now_us() < guard.times->kill_at_us + CONFIRMATION_WAIT_US) {
      usleep(US_PER_MS);
    }
  } else {
    clear_timetable();
  }
  /* Closing the engine wakes the tasks that sleep, after it has released their locks. */
  if (is_holding) halt_users_code();
  engine_end_visit(guard.engine);
  guard.engine = NULL;
  return 0;
}

void add_guard_functions(lua_State *state) {
  static const luaL_Reg functions[] = {{"start_guard", start_guard},
                                       {"check_locks", check_locks},
                                       {"confirm_locks", confirm_locks},
                                       {"has_lost_lock", has_lost_lock},
                                       {"has_shell_commands", has_shell_commands},
                                       {"stop_guard", stop_guard},
                                       {NULL, NULL}};
  luaL_register(state, NULL, functions);
}
