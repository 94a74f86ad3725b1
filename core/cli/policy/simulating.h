/* `policy simulate`, for the shell and the console alike. */
#pragma once

#include "cli/options.h"
#include "cli/policy/model.h"

enum { SCENARIO_OPTION_COUNT = 7 };

scenario usual_scenario(void);

/* The options that change `plan`, apart from --name, which the shell shares with `push`. */
void list_scenario_options(scenario *plan, command_option options[SCENARIO_OPTION_COUNT]);
value_parser parse_name; /* const char * */

/* Takes any of those options, or "name". `plan` goes on pointing to `value`. */
leasedog_outcome set_scenario_option(scenario *plan, const char *name, const char *value);

/* Prints its report, and sets the last error if it fails. */
leasedog_outcome policy_simulate(const char *file, scenario plan, bool as_json);
