/* The host of the commands that are written in Lua, and what they cannot do for themselves. */
#pragma once

#include <lauxlib.h>

#include "cli/cli.h"

typedef struct lua_setting {
  const char *name; /* NULL ends a table */
  const char *text; /* NULL if it is not set */
} lua_setting;

/* Gives the settings to lua/leasedog/console/main.lua, and returns its exit status. */
int run_lua_command(const lua_setting *settings);

/* Each adds to the table on top of the stack, which lua/leasedog/console/host.d.lua describes. */
void add_editor_functions(lua_State *state);
void add_fleet_functions(lua_State *state);
void add_guard_functions(lua_State *state);
void add_signal_functions(lua_State *state);
void add_terminal_functions(lua_State *state);

/* Each undoes what Lua may have left behind. */
void close_editor(void);
void restore_terminal(void);

typedef enum wake_cause {
  WAKE_TIMEOUT,
  WAKE_INTERRUPT, /* Ctrl-C, or a signal to end */
  WAKE_REDRAW,    /* the window changed, or the process was continued */
  WAKE_EVENTS,
  WAKE_INPUT,
} wake_cause;

/* Sleeps until one of those. `events_fd` and `timeout_ms` may be -1. */
wake_cause await_wake(int events_fd, bool wants_input, int timeout_ms);

/* The signal that told the program to end, or 0. */
int ending_signal(void);

/* As a Ctrl-C that is never cleared. Any thread. */
void halt_users_code(void);

/* Whether a signal or halt_users_code() is in force. */
bool is_users_code_stopped(void);

/* The columns that a character takes. */
int character_width(int code);
int terminal_columns(void);
