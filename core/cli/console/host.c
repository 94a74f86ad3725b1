/* Runs lua/leasedog/console on the program's own LuaJIT, with every module compiled in. */
#include "cli/console/host.h"

#include <limits.h>
#include <lualib.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/embedded.h"
#include "cli/run/job.h"

extern const embedded_file console_modules[];
int luaopen_leasedog_core(lua_State *state);

/* (prefix?, name) */
static int find_enclosing_runs(lua_State *state) {
  const char *prefix = prefix_of(&(shared_options){.prefix = lua_tostring(state, 1)});
  const char *key = lua_pushfstring(state, "%s%s", prefix, luaL_checkstring(state, 2));
  enclosing_run runs[MAX_ENCLOSING_RUNS];
  int count = job_find_enclosing_runs(key, runs);
  lua_createtable(state, count, 0);
  for (int i = 0; i < count; i++) {
    lua_pushinteger(state, runs[i].wrapper);
    lua_rawseti(state, -2, i + 1);
  }
  char host[HOST_NAME_MAX + 1] = "";
  gethostname(host, sizeof host);
  lua_pushstring(state, host);
  return 2;
}

static int open_host(lua_State *state) {
  lua_newtable(state);
  add_editor_functions(state);
  add_guard_functions(state);
  add_fleet_functions(state);
  add_signal_functions(state);
  add_terminal_functions(state);
  lua_pushcfunction(state, find_enclosing_runs);
  lua_setfield(state, -2, "find_enclosing_runs");
  return 1;
}

static int load_module(lua_State *state) {
  const embedded_file *file = lua_touserdata(state, lua_upvalueindex(1));
  const char *chunk_name = lua_pushfstring(state, "@%s", file->path);
  if (luaL_loadbuffer(state, file->text, file->text_len, chunk_name) != 0) return lua_error(state);
  lua_call(state, 0, 1);
  return 1;
}

/* "lua/a/b.lua" is a.b, and "lua/a/init.lua" is a. */
static void push_module_name(lua_State *state, const char *path) {
  const char *start = path + strlen("lua/");
  const char *init = strstr(start, "/init.lua");
  lua_pushlstring(state, start, (size_t)((init ? init : strrchr(start, '.')) - start));
  luaL_gsub(state, lua_tostring(state, -1), "/", ".");
  lua_remove(state, -2);
}

static void preload_modules(lua_State *state) {
  lua_getglobal(state, "package");
  lua_getfield(state, -1, "preload");
  for (const embedded_file *file = console_modules; file->path != NULL; file++) {
    push_module_name(state, file->path);
    lua_pushlightuserdata(state, (void *)file);
    lua_pushcclosure(state, load_module, 1);
    lua_rawset(state, -3);
  }
  lua_pushcfunction(state, luaopen_leasedog_core);
  lua_setfield(state, -2, "leasedog.core");
  lua_pushcfunction(state, open_host);
  lua_setfield(state, -2, "leasedog.console.host");
}

typedef struct invocation {
  const lua_setting *settings;
  int exit_status;
} invocation;

static int run_protected(lua_State *state) {
  invocation *call = lua_touserdata(state, 1);
  luaL_openlibs(state);
  preload_modules(state);
  lua_getglobal(state, "require");
  lua_pushliteral(state, "leasedog.console.main");
  lua_call(state, 1, 1);
  lua_newtable(state);
  for (const lua_setting *setting = call->settings; setting->name != NULL; setting++) {
    lua_pushstring(state, setting->text);
    lua_setfield(state, -2, setting->name);
  }
  lua_call(state, 1, 1);
  call->exit_status = (int)lua_tointeger(state, -1);
  return 0;
}

static void tidy_up(void) {
  restore_terminal();
  close_editor();
}

int run_lua_command(const lua_setting *settings) {
  lua_State *state = luaL_newstate();
  if (state == NULL) {
    complain("out of memory");
    return exit_status_of(LEASEDOG_EXHAUSTED);
  }
  atexit(tidy_up); /* a line of Lua may call os.exit() */
  invocation call = {settings, EX_SOFTWARE};
  if (lua_cpcall(state, run_protected, &call) != 0) complain("%s", lua_tostring(state, -1));
  lua_close(state);
  if (ending_signal() == 0) return call.exit_status;
  tidy_up();
  fflush(stdout);
  signal(ending_signal(), SIG_DFL);
  return raise(ending_signal());
}
