/* The shell's commands for policies and for jobs, in the console. */
#include "../../../lua/binding/binding.h"
#include "cli/console/host.h"
#include "cli/policy/pushing.h"
#include "cli/policy/simulating.h"
#include "inspect/jobs.h"

static leasedog_outcome lend_engine(void *context, leasedog_engine **engine) {
  *engine = context;
  return *engine != NULL ? LEASEDOG_OK : fail(LEASEDOG_CLOSED, "the engine is closed");
}

static bool await_input(void) {
  wake_cause cause = WAKE_REDRAW;
  while (cause == WAKE_REDRAW) cause = await_wake(-1, true, -1);
  return cause == WAKE_INPUT;
}

static int push_result(lua_State *state, leasedog_outcome outcome) {
  lua_pushstring(state, leasedog_outcome_name(outcome));
  lua_pushstring(state, leasedog_last_error());
  return 2;
}

/* (handle, action, operand?, name?, canary?, is_confirmed, as_json, the console's --policy?) */
static int run_on_fleet(lua_State *state) {
  static const char *const actions[] = {"push", "versions", "rollback", NULL};
  static push_command *const commands[] = {policy_push, policy_versions, policy_rollback};
  const handle *opened = luaL_checkudata(state, 1, HANDLE_TYPE);
  push_command *command = commands[luaL_checkoption(state, 2, NULL, actions)];
  const push_order order = {.operand = command == policy_push ? luaL_checkstring(state, 3)
                                                              : lua_tostring(state, 3),
                            .name = luaL_optstring(state, 4, fleet_name_in(lua_tostring(state, 8))),
                            .canary = lua_tostring(state, 5),
                            .is_confirmed = lua_toboolean(state, 6),
                            .as_json = lua_toboolean(state, 7),
                            .await_input = await_input};
  return push_result(state, command(&order, lend_engine, opened->engine));
}

/* (file, as_json, an option's name, its value, ...) */
static int simulate_policy(lua_State *state) {
  const char *file = luaL_checkstring(state, 1);
  scenario plan = usual_scenario();
  leasedog_outcome outcome = LEASEDOG_OK;
  for (int at = 3; at < lua_gettop(state) && outcome == LEASEDOG_OK; at += 2)
    outcome =
        set_scenario_option(&plan, luaL_checkstring(state, at), luaL_checkstring(state, at + 1));
  if (outcome == LEASEDOG_OK) outcome = policy_simulate(file, plan, lua_toboolean(state, 2));
  return push_result(state, outcome);
}

/* (handle, name) */
static int retire_job(lua_State *state) {
  const handle *opened = luaL_checkudata(state, 1, HANDLE_TYPE);
  bytes_view name = {NULL, 0};
  name.bytes = luaL_checklstring(state, 2, &name.len);
  leasedog_engine *engine = NULL;
  leasedog_outcome outcome = lend_engine(opened->engine, &engine);
  return push_result(state, outcome == LEASEDOG_OK ? jobs_retire(engine, name) : outcome);
}

void add_fleet_functions(lua_State *state) {
  lua_pushcfunction(state, retire_job);
  lua_setfield(state, -2, "retire_job");
  lua_pushcfunction(state, run_on_fleet);
  lua_setfield(state, -2, "run_on_fleet");
  lua_pushcfunction(state, simulate_policy);
  lua_setfield(state, -2, "simulate_policy");
}
