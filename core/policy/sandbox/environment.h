/* What a policy's code can see: its global variables, and the `lock` that its functions get. */
#pragma once

#include "policy/sandbox/luajit.h"

void globals_install(lua_State *state, uint64_t seed);

/* Pushes the `lock` argument. It is a read-only view of the running call's policy_situation, so a
 * call pays only for the fields that it reads. */
void situation_push_lock(lua_State *state);
