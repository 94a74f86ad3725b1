/* A host that has its own PUC Lua 5.4, hiredis and libevent, and uses each around a lock whose
 * lease a policy function decides. Prints that lease. */
#include <event2/event.h>
#include <hiredis/hiredis.h>
#include <lauxlib.h>
#include <leasedog.h>
#include <stdio.h>

static void on_timer(evutil_socket_t fd, short events, void *has_fired) {
  (void)fd, (void)events;
  *(bool *)has_fired = true;
}

static bool libevent_works(void) {
  bool has_fired = false;
  struct event_base *base = event_base_new();
  event_base_once(base, -1, EV_TIMEOUT, on_timer, &has_fired, &(struct timeval){0, 1000});
  event_base_dispatch(base);
  event_base_free(base);
  return has_fired;
}

static bool lua_works(void) {
  lua_State *lua = luaL_newstate();
  bool works = luaL_dostring(lua, "return 7 // 2") == LUA_OK && lua_tointeger(lua, -1) == 3;
  lua_close(lua);
  return works;
}

static bool hiredis_works(void) {
  char *command;
  bool works = redisFormatCommand(&command, "PING") == sizeof "*1\r\n$4\r\nPING\r\n" - 1;
  redisFreeCommand(command);
  return works;
}

/* Stands for a hiredis of another version: if leasedog reached this, it would have no reader. */
redisReader *redisReaderCreate(void) { return NULL; }

/* Names that the library uses inside, and a host may too. */
int fail(void) { return 1; }
int finish(void) { return 1; }

static bool neighbours_work(void) { return libevent_works() && lua_works() && hiredis_works(); }

int main(void) {
  leasedog_config config = {.policy_source =
                                "return { lease = function(lock) return #lock.name * 1000 end }"};
  leasedog_options options = LEASEDOG_OPTIONS_INIT;
  options.wait_ms = 10000;
  leasedog_engine *engine;
  leasedog_lock *lock;
  if (!neighbours_work() || leasedog_open(&config, &engine) != LEASEDOG_OK ||
      leasedog_acquire_blocking(engine, "shared", 6, &options, &lock) != LEASEDOG_OK ||
      !neighbours_work()) {
    fprintf(stderr, "%s\n", leasedog_last_error());
    return 1;
  }
  printf("lease %lld\n", (long long)leasedog_lease_ms(lock));
  leasedog_release(lock);
  leasedog_close(engine);
  return 0;
}
