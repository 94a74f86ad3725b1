#include "policy/guards.h"

#include "policy/pattern_cost.h"
#include "policy/sandbox.h"

enum { QUICK_PATTERN_STEPS = 2000, MAX_PATTERN_STEPS = 200000, MAX_TABLE_ITEMS = 32768 };

/* In the guard's own frame, so that argument errors name the function and the policy's line. */
UNWINDABLE static int call_original(lua_State *state) {
  return lua.tocfunction(state, lua_upvalueindex(1))(state);
}

UNWINDABLE static int search_if_cheap(lua_State *state, pattern_search search) {
  search.subject = lua.checklstring(state, 1, &search.subject_len);
  search.pattern = lua.checklstring(state, 2, &search.pattern_len);
  if (pattern_fits(&search, QUICK_PATTERN_STEPS)) return call_original(state);
  sandbox_raise_if_late(state);
  if (!pattern_fits(&search, MAX_PATTERN_STEPS)) {
    return lua.error(state,
                     "a pattern takes too long on a string of %d bytes; anchor it with ^, "
                     "or use fewer repetitions",
                     (int)search.subject_len);
  }
  return call_original(state);
}

UNWINDABLE static int guard_find(lua_State *state) {
  return search_if_cheap(state, (pattern_search){.start = lua.optinteger(state, 3, 1),
                                                 .is_plain = lua.toboolean(state, 4),
                                                 .plain_unless_special = true});
}

UNWINDABLE static int guard_match(lua_State *state) {
  return search_if_cheap(state, (pattern_search){.start = lua.optinteger(state, 3, 1)});
}

UNWINDABLE static int guard_gmatch(lua_State *state) {
  return search_if_cheap(state,
                         (pattern_search){.start = 1, .finds_all = true, .has_no_anchor = true});
}

UNWINDABLE static int guard_gsub(lua_State *state) {
  enum { STEPS_PER_CALL = 16 };
  size_t steps = lua.type(state, 3) == LUA_TSTRING ? lua.objlen(state, 3) : STEPS_PER_CALL;
  return search_if_cheap(
      state, (pattern_search){.start = 1, .finds_all = true, .steps_per_match = (int64_t)steps});
}

UNWINDABLE static int guard_insert(lua_State *state) {
  lua.checktype(state, 1, LUA_TTABLE);
  if (lua.gettop(state) == 3 &&
      (int64_t)lua.objlen(state, 1) - (int32_t)lua.checkinteger(state, 2) > MAX_TABLE_ITEMS) {
    return lua.error(state, "bad argument #2 to 'insert' (position out of bounds)");
  }
  return call_original(state);
}

/* Upvalue 1 is the policy's own order, or nil. */
UNWINDABLE static int compare_in_time(lua_State *state) {
  sandbox_raise_if_late(state);
  if (lua.type(state, lua_upvalueindex(1)) == LUA_TNIL) {
    lua.pushboolean(state, lua.lessthan(state, 1, 2));
    return 1;
  }
  lua.pushvalue(state, lua_upvalueindex(1));
  lua.pushvalue(state, 1);
  lua.pushvalue(state, 2);
  lua.call(state, 2, 1);
  return 1;
}

UNWINDABLE static int guard_sort(lua_State *state) {
  lua.settop(state, 2);
  lua.pushcclosure(state, compare_in_time, 1);
  return call_original(state);
}

UNWINDABLE void guards_install(lua_State *state) {
  static const struct {
    const char *library, *name;
    lua_CFunction guard; /* NULL removes the function */
  } guards[] = {
      {"string", "find", guard_find},     {"string", "match", guard_match},
      {"string", "gmatch", guard_gmatch}, {"string", "gsub", guard_gsub},
      {"string", "dump", NULL},           {"table", "insert", guard_insert},
      {"table", "sort", guard_sort},
  };
  for (size_t i = 0; i < sizeof guards / sizeof *guards; i++) {
    lua.getfield(state, LUA_GLOBALSINDEX, guards[i].library);
    if (guards[i].guard == NULL) {
      lua.pushnil(state);
    } else {
      lua.getfield(state, -1, guards[i].name);
      lua.pushcclosure(state, guards[i].guard, 1);
    }
    lua.setfield(state, -2, guards[i].name);
    lua.settop(state, -2);
  }
}
