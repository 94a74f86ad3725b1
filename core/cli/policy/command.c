/* The command line of `leasedog policy`, and its action `check`. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cli/policy/pushing.h"
#include "cli/policy/simulating.h"
#include "policy/report/check.h"

enum { PUSH_OPTION_COUNT = 3 };

/* Goes on after a broken file, so that one run names them all. */
static int check(const char *const *files, bool as_json) {
  int status = EXIT_SUCCESS;
  const char *gap = "";
  for (; *files != NULL; files++) {
    policy_source source;
    char *text = NULL;
    leasedog_outcome outcome = read_policy(*files, &source);
    if (outcome == LEASEDOG_OK)
      outcome =
          policy_check(&source, as_json ? LEASEDOG_FORMAT_JSON : LEASEDOG_FORMAT_TABLE, &text);
    if (outcome == LEASEDOG_OK) printf("%s%s", gap, text);
    if (outcome == LEASEDOG_OK && !as_json) gap = "\n";
    fflush(stdout);
    if (outcome != LEASEDOG_OK) status = report_failure(outcome);
    free(text);
    source_destroy(&source);
  }
  return status;
}

typedef enum action { CHECK, SIMULATE, PUSH, VERSIONS, ROLLBACK } action;

typedef struct connection_order {
  leasedog_config config;
  leasedog_engine *engine;
} connection_order;

static leasedog_outcome connect_once(void *context, leasedog_engine **engine) {
  connection_order *self = context;
  leasedog_outcome outcome = connect_engine(&self->config, &self->engine);
  *engine = self->engine;
  return outcome;
}

/* Its own engine has the default policy, so that a bad one cannot stand in the way of its cure. */
static int run_on_fleet(action chosen, const command_line *line, push_order order) {
  static push_command *const commands[] = {
      [PUSH] = policy_push, [VERSIONS] = policy_versions, [ROLLBACK] = policy_rollback};
  connection_order connection = {.config = config_of(&line->shared)};
  connection.config.policy = NULL;
  if (order.name == NULL) order.name = fleet_name_in(line->shared.policy);
  order.operand = line->command[0];
  order.as_json = line->shared.json;
  leasedog_outcome outcome = commands[chosen](&order, connect_once, &connection);
  int status = outcome == LEASEDOG_OK ? EXIT_SUCCESS : report_failure(outcome);
  if (connection.engine != NULL) leasedog_close(connection.engine);
  return status;
}

int policy_command(int argc, char **argv) {
  const scenario usual = usual_scenario();
  scenario plan = usual;
  push_order order = {0};
  command_option options[PUSH_OPTION_COUNT + SCENARIO_OPTION_COUNT + 1] = {
      {"name", 0, "NAME", parse_name, &order.name,
       "the NAME of fleet:NAME; for simulate, the lock's name"},
      {"canary", 0, "PERCENT|HOST", parse_text, &order.canary,
       "push: to some engines only, as in 10% or 'web-1*'"},
      {"yes", 'y', NULL, parse_flag, &order.is_confirmed,
       "push, rollback: do not ask, even if locks would end"}};
  list_scenario_options(&plan, options + PUSH_OPTION_COUNT);
  const command_syntax syntax = {
      .usage = "policy check|simulate|push|versions|rollback [OPTION]... [FILE... | VERSION]",
      .description =
          "check     calls the policy's functions over a range of situations, and prints\n"
          "          the effective settings\n"
          "simulate  runs the lock logic under the policy on a fake clock, and draws the\n"
          "          lease left\n"
          "push      checks FILE, and has the engines with the policy `fleet` run it\n"
          "versions  lists what has been pushed, and how many engines run each\n"
          "rollback  ends a canary, or returns to the version before, or to VERSION\n\n"
          "FILE is a path or a shipped policy's name, or - for standard input. check takes\n"
          "several. check and simulate need no Redis, and take --policy if there is no FILE.",
      .notes = "Exit status: 0, 1 if a change was not confirmed, 64 for a mistake in the command\n"
               "line, 65 if another push came first or an engine refused, 78 for a bad policy.",
      .options = options,
      .required_operands = {"an action"},
      .takes_list = true,
      .prints_data = true};
  command_line line = parse_command_line(&syntax, argc, argv);
  action chosen = (action)choose_word(
      &syntax, "action", line.operands[0],
      (const char *[]){"check", "simulate", "push", "versions", "rollback", NULL});
  bool has_scenario = plan.outage_count > 0 || plan.end_us != 0 ||
                      plan.round_trip_us != usual.round_trip_us || plan.label != usual.label ||
                      plan.host != NULL || plan.start_utc_s != usual.start_utc_s ||
                      plan.wanted_from_us != NEVER_US;
  if ((chosen != SIMULATE && has_scenario) || (chosen == CHECK && order.name != NULL)) {
    usage_error(&syntax,
                "%s--outage, --rtt, --hold, --wanted, --at, --label and --host belong to simulate",
                chosen == CHECK ? "--name, " : "");
  }
  if (chosen != PUSH && order.canary != NULL) usage_error(&syntax, "--canary belongs to push");
  if (chosen != PUSH && chosen != ROLLBACK && order.is_confirmed)
    usage_error(&syntax, "--yes belongs to push and rollback");
  if (chosen != CHECK && line.command[0] != NULL && (chosen == VERSIONS || line.command[1] != NULL))
    usage_error(&syntax, "too many arguments for %s", line.operands[0]);
  if (chosen == PUSH && line.command[0] == NULL) usage_error(&syntax, "FILE is missing");
  if (chosen >= PUSH) return run_on_fleet(chosen, &line, order);

  const char *const *files = line.command[0] != NULL ? (const char *const *)line.command
                                                     : (const char *[]){line.shared.policy, NULL};
  if (files[0] == NULL || files[0][0] == '\0')
    usage_error(&syntax, "name a policy FILE, or default");
  if (chosen == CHECK) return check(files, line.shared.json);
  if (order.name != NULL) plan.name = order.name;
  leasedog_outcome outcome = policy_simulate(files[0], plan, line.shared.json);
  return outcome == LEASEDOG_OK ? EXIT_SUCCESS : report_failure(outcome);
}
