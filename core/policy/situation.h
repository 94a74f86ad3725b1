/* The `lock` argument of a policy function. It is a read-only view of the running call's
 * policy_situation, so a call pays only for the fields that it reads. */
#pragma once

#include "policy/luajit.h"

void situation_push_lock(lua_State *state);
