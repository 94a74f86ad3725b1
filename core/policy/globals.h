/* The global variables that a policy sees. */
#pragma once

#include "policy/luajit.h"

#define NO_LOCKING_ADVICE                                                                          \
  "a policy runs inside the engine, so it cannot take, release or wait for a lock; do that in "    \
  "the host, from a task or a callback such as on_lost"

void globals_install(lua_State *state, uint64_t seed);

/* Sets a field of the table on top of the stack. */
void set_function(lua_State *state, const char *name, lua_CFunction function);
