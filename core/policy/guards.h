/* Bounds on the library functions that could run for long in C, where no hook fires. */
#pragma once

#include "policy/luajit.h"

void guards_install(lua_State *state);
