#include "policy/globals.h"

#include <stdio.h>

#include "base/error.h"
#include "policy/guards.h"
#include "policy/sandbox.h"

enum { MAX_PRINTED_BYTES = 8192, MAX_LINE_BYTES = 512 };

/* Each list has a space on both sides of every word. */
static const char granted[] = " assert bit error ipairs math next pairs rawequal rawget rawset "
                              "select string table tonumber tostring type unpack _G _VERSION ";

static const struct {
  const char *names, *reason;
} withheld[] = {
    {" leasedog engine coroutine ", NO_LOCKING_ADVICE},
    {" require package module dofile loadfile load loadstring ",
     "a policy is one file and loads no other code; " NO_LOCKING_ADVICE},
    {" io os ffi jit debug ", "a policy has no files, processes, network or clock; its functions "
                              "get times such as lock.held_ms"},
    {" pcall xpcall ", "an error in a policy is reported, and the last good value serves"},
    {" setmetatable getmetatable setfenv getfenv newproxy collectgarbage gcinfo ",
     "a policy has plain values and the math, string, table and bit libraries"},
};

static bool is_listed(const char *list, const char *name) {
  size_t len = strlen(name);
  if (len == 0 || strchr(name, ' ') != NULL) return false;
  for (const char *at = strstr(list, name); at != NULL; at = strstr(at + 1, name)) {
    if (at[-1] == ' ' && at[len] == ' ') return true;
  }
  return false;
}

UNWINDABLE void set_function(lua_State *state, const char *name, lua_CFunction function) {
  lua.pushcclosure(state, function, 0);
  lua.setfield(state, -2, name);
}

UNWINDABLE static int read_missing_global(lua_State *state) {
  if (lua.type(state, 2) != LUA_TSTRING) return 0;
  const char *name = lua.tolstring(state, 2, NULL);
  for (size_t i = 0; i < sizeof withheld / sizeof *withheld; i++) {
    if (!is_listed(withheld[i].names, name)) continue;
    return lua.error(state, "%s is not available: %s", name, withheld[i].reason);
  }
  sandbox *box = sandbox_of(state);
  if (box->situation == NULL && box->undefined_name[0] == '\0') {
    snprintf(box->undefined_name, sizeof box->undefined_name, "%s", name);
    box->undefined_line = sandbox_current_line(state);
  }
  return 0;
}

static void keep_printed_line(sandbox *box, const char *text, size_t len) {
  char line[MAX_LINE_BYTES];
  printable(line, sizeof line, text, len);
  buffer_append(&box->printed, line, strlen(line) + 1);
}

/* Upvalue 1 is tostring. */
UNWINDABLE static int print_to_log(lua_State *state) {
  sandbox *box = sandbox_of(state);
  if (box->printed.len >= MAX_PRINTED_BYTES) return 0;
  int count = lua.gettop(state);
  lua.pushstring(state, "");
  for (int i = 1; i <= count && lua.objlen(state, -1) < MAX_LINE_BYTES; i++) {
    lua.pushstring(state, i == 1 ? "" : " ");
    lua.pushvalue(state, lua_upvalueindex(1));
    lua.pushvalue(state, i);
    lua.call(state, 1, 1);
    lua.concat(state, 3);
  }
  keep_printed_line(box, lua.tolstring(state, -1, NULL), lua.objlen(state, -1));
  return 0;
}

/* The FFI is opened but never exposed: a literal such as 1LL would otherwise set it up under the
 * memory cap, where LuaJIT does not survive a failed allocation. */
UNWINDABLE static void open_libraries(lua_State *state) {
  const lua_CFunction openers[] = {lua.open_base,  lua.open_math, lua.open_string,
                                   lua.open_table, lua.open_bit,  lua.open_ffi};
  for (size_t i = 0; i < sizeof openers / sizeof *openers; i++) {
    lua.pushcclosure(state, openers[i], 0);
    lua.call(state, 0, 0);
  }
}

UNWINDABLE static void remove_ungranted_globals(lua_State *state) {
  for (lua.pushnil(state); lua.next(state, LUA_GLOBALSINDEX);) {
    lua.settop(state, -2);
    if (is_listed(granted, lua.tolstring(state, -1, NULL))) continue;
    lua.pushvalue(state, -1);
    lua.pushnil(state);
    lua.rawset(state, LUA_GLOBALSINDEX);
  }
}

UNWINDABLE static void seed_random(lua_State *state, uint64_t seed) {
  lua.getfield(state, LUA_GLOBALSINDEX, "math");
  lua.getfield(state, -1, "randomseed");
  lua.pushnumber(state, (double)(uint32_t)(seed ^ (seed >> 32)));
  lua.call(state, 1, 0);
  lua.settop(state, -2);
}

UNWINDABLE void globals_install(lua_State *state, uint64_t seed) {
  open_libraries(state);
  remove_ungranted_globals(state);
  guards_install(state);
  seed_random(state, seed);
  lua.getfield(state, LUA_GLOBALSINDEX, "tostring");
  lua.pushcclosure(state, print_to_log, 1);
  lua.setfield(state, LUA_GLOBALSINDEX, "print");
  lua.createtable(state, 0, 1);
  set_function(state, "__index", read_missing_global);
  lua.setmetatable(state, LUA_GLOBALSINDEX);
}
