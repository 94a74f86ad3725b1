/* Walks tables for the Lua files, which must not use pairs() or next().
 *
 * Debian 12's LuaJIT compiles both wrongly. A compiled walk can lose its place and skip entries
 * (LuaJIT issue 827), or cut the address of an entry to 32 bits and crash (issue 829). The compiler
 * cannot see into a C function, so these are right on every LuaJIT, and their callers are still
 * compiled. With jit.off(), every trace that reached the walk would be abandoned. */
#include <string.h>

#include "binding.h"

static int next_entry(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 2);
  if (lua_next(L, 1) != 0) return 2;
  lua_pushnil(L);
  return 1;
}

/* (table) An iterator, like pairs(). */
static int entries(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushvalue(L, 1);
  return 2;
}

/* (table) */
static int is_empty(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_pushnil(L);
  lua_pushboolean(L, lua_next(L, 1) == 0);
  return 1;
}

/* (options, schema) Returns a key that the schema lacks, or whose value has a type that the schema
 * does not name; or nil. Most requests have options, so the whole walk is one call. */
static int find_misfit(lua_State *L) {
  enum { OPTIONS = 1, SCHEMA, KEY, VALUE, TYPES };
  luaL_checktype(L, OPTIONS, LUA_TTABLE);
  luaL_checktype(L, SCHEMA, LUA_TTABLE);
  lua_settop(L, SCHEMA);
  lua_pushnil(L);
  while (lua_next(L, OPTIONS) != 0) {
    lua_pushvalue(L, KEY);
    lua_rawget(L, SCHEMA);
    const char *types = lua_tostring(L, TYPES);
    bool fits = types != NULL && strstr(types, luaL_typename(L, VALUE)) != NULL;
    lua_settop(L, KEY);
    if (!fits) return 1;
  }
  lua_pushnil(L);
  return 1;
}

void set_table_functions(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"entries", entries}, {"is_empty", is_empty}, {"find_misfit", find_misfit}, {NULL, NULL}};
  lua_pushcfunction(L, next_entry);
  luaL_setfuncs(L, functions, 1);
}
