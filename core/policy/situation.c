#include "policy/situation.h"

#include "base/spelling.h"
#include "policy/globals.h"
#include "policy/sandbox.h"

enum { NAME, KIND, ATTEMPT, WAITERS, WAITED, HELD, REMAINING, RTT, LEASE };

static const char *const field_names[SITUATION_FIELD_COUNT] = {
    "name",    "kind",         "attempt", "waiters", "waited_ms",
    "held_ms", "remaining_ms", "rtt_ms",  "lease_ms"};

static double number_of(const policy_situation *now, int field) {
  switch (field) {
  case ATTEMPT:
    return now->attempt;
  case WAITERS:
    return now->waiters;
  case WAITED:
    return now->waited_ms;
  case HELD:
    return now->held_ms;
  case REMAINING:
    return now->remaining_ms;
  case RTT:
    return now->rtt_ms;
  default:
    return now->lease_ms;
  }
}

UNWINDABLE static int push_field(lua_State *state, const policy_situation *now, int field) {
  if (field == NAME) {
    lua.pushlstring(state, now->name_len > 0 ? now->name : "", now->name_len);
  } else if (field == KIND) {
    lua.pushstring(state, now->kind);
  } else {
    lua.pushnumber(state, number_of(now, field));
  }
  return 1;
}

UNWINDABLE static int raise_unknown_field(lua_State *state, const char *key, size_t key_len) {
  if (strcmp(key, "acquire") == 0 || strcmp(key, "release") == 0) {
    return lua.error(state, "lock.%s is not available: %s", key, NO_LOCKING_ADVICE);
  }
  const char *nearest = spelling_nearest(key, key_len, field_names, SITUATION_FIELD_COUNT);
  if (nearest != NULL) {
    return lua.error(state, "lock.%s does not exist; did you mean lock.%s?", key, nearest);
  }
  return lua.error(state,
                   "lock.%s does not exist; there are name, kind, attempt, waiters, waited_ms, "
                   "held_ms, remaining_ms, rtt_ms and lease_ms",
                   key);
}

UNWINDABLE static int read_field(lua_State *state) {
  const sandbox *box = sandbox_of(state);
  size_t key_len = 0;
  const char *key = lua.checklstring(state, 2, &key_len);
  for (int field = 0; field < SITUATION_FIELD_COUNT; field++) {
    if (key == box->situation_keys[field]) return push_field(state, box->situation, field);
  }
  for (int field = 0; field < SITUATION_FIELD_COUNT; field++) {
    if (spelling_is_same(key, key_len, field_names[field])) {
      return push_field(state, box->situation, field);
    }
  }
  return raise_unknown_field(state, key, key_len);
}

UNWINDABLE static int refuse_write(lua_State *state) {
  return lua.error(state, "the lock is read-only; a policy function returns its answer");
}

UNWINDABLE static int show(lua_State *state) {
  const policy_situation *now = sandbox_of(state)->situation;
  for (int field = 0; field < SITUATION_FIELD_COUNT; field++) {
    lua.pushstring(state, field == 0 ? "" : " ");
    lua.pushstring(state, field_names[field]);
    lua.pushstring(state, "=");
    push_field(state, now, field);
    lua.concat(state, field == 0 ? 4 : 5);
  }
  return 1;
}

UNWINDABLE void situation_push_lock(lua_State *state) {
  sandbox *box = sandbox_of(state);
  for (int field = 0; field < SITUATION_FIELD_COUNT; field++) {
    lua.pushstring(state, field_names[field]);
    box->situation_keys[field] = lua.tolstring(state, -1, NULL);
    lua.ref(state, LUA_REGISTRYINDEX);
  }
  lua.newuserdata(state, 0);
  lua.createtable(state, 0, 3);
  set_function(state, "__index", read_field);
  set_function(state, "__newindex", refuse_write);
  set_function(state, "__tostring", show);
  lua.setmetatable(state, -2);
}
