/* The command lines of the commands that are written in Lua. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/console/guard.h"
#include "cli/console/host.h"
#include "cli/options.h"

static const char *flag(bool is_set) { return is_set ? "true" : NULL; }

enum { OWN_SETTING_COUNT = 6 };

static int run(const char *name, const command_line *line,
               const lua_setting own[OWN_SETTING_COUNT]) {
  return run_lua_command((lua_setting[]){{"command", name},
                                         {"operand", line->operands[0]},
                                         {"second_operand", line->operands[1]},
                                         {"third_operand", line->operands[2]},
                                         {"url", line->shared.url},
                                         {"policy", line->shared.policy},
                                         {"prefix", line->shared.prefix},
                                         {"json", flag(line->shared.json)},
                                         own[0],
                                         own[1],
                                         own[2],
                                         own[3],
                                         own[4],
                                         own[5],
                                         {0}});
}

static int run_plain(const char *name, const command_syntax *syntax, int argc, char **argv) {
  command_line line = parse_command_line(syntax, argc, argv);
  return run(name, &line, (lua_setting[OWN_SETTING_COUNT]){0});
}

int console_command(int argc, char **argv) {
  if (argc == 4 && strcmp(argv[1], KEEPER_OPTION) == 0) keep_shell_command(argv[2], argv[3]);
  bool is_scratch = false;
  bool is_quorum = false;
  bool stops = false;
  bool keeps_going = false;
  bool allows_daemons = false;
  const command_syntax syntax = {
      .usage = "console [--scratch [--quorum]] [-e | -k] [--allow-daemons]",
      .description = "Takes and inspects locks, tunes the policy and runs Lua, interactively.\n"
                     "Type `help` there. Leaving releases what is held.",
      .notes =
          "Piped input is a script. It stops if it is refused a lock, and with 75 if it loses\n"
          "one. Its exit status is otherwise that of the first line that failed.",
      .options = (command_option[]){
          {"scratch", 0, NULL, parse_flag, &is_scratch,
           "use a private Redis that goes away with the console"},
          {"quorum", 0, NULL, parse_flag, &is_quorum, "with --scratch: a quorum of three servers"},
          {"stop-on-failure", 'e', NULL, parse_flag, &stops,
           "stop a script at any line that fails"},
          {"keep-going", 'k', NULL, parse_flag, &keeps_going,
           "let a script go on without its locks"},
          {"allow-daemons", 0, NULL, parse_flag, &allows_daemons,
           "do not wait for processes that a script leaves running"},
          {0}}};
  command_line line = parse_command_line(&syntax, argc, argv);
  if (is_scratch && line.shared.url) usage_error(&syntax, "give --scratch or --url, not both");
  if (is_quorum && !is_scratch)
    usage_error(&syntax, "--quorum goes with --scratch; for your own, give a redis+quorum:// URL");
  if (stops && keeps_going) usage_error(&syntax, "give -e or --keep-going, not both");
  return run("console", &line,
             (lua_setting[OWN_SETTING_COUNT]){{"scratch", flag(is_scratch)},
                                              {"quorum", flag(is_quorum)},
                                              {"stops_on_failure", flag(stops)},
                                              {"keeps_going", flag(keeps_going)},
                                              {"allows_daemons", flag(allows_daemons)}});
}

int list_command(int argc, char **argv) {
  bool is_bare = false;
  bool is_waiting = false;
  const char *order = NULL;
  const char *kind = NULL;
  const char *holder = NULL;
  const char *age = NULL;
  const command_syntax syntax = {
      .usage = "list [-0] [--sort ORDER] [OPTION]... [GLOB]",
      .description = "Lists the locks of leasedog and of Redisson whose names match GLOB, such as\n"
                     "'job:*'. It uses SCAN, and prints as it goes unless it has to sort.",
      .options =
          (command_option[]){
              {"null", '0', NULL, parse_flag, &is_bare,
               "only the names, each ended by a NUL, for xargs -0"},
              {"sort", 0, "ORDER", parse_text, &order,
               "name, age (oldest first), lease (least left) or waiting (most)"},
              {"kind", 0, "KIND", parse_text, &kind, "only locks that show this under KIND"},
              {"holder", 0, "TEXT", parse_text, &holder,
               "only those with TEXT in a holder's host, pid or label"},
              {"older", 0, "DURATION", parse_text, &age, "only those held for at least this long"},
              {"waiting", 0, NULL, parse_flag, &is_waiting,
               "only those that another process waits for"},
              {0}},
      .optional_operand_count = 1,
      .prints_data = true};
  command_line line = parse_command_line(&syntax, argc, argv);
  if (is_bare && line.shared.json) usage_error(&syntax, "give --null or --json, but not both");
  return run("list", &line,
             (lua_setting[OWN_SETTING_COUNT]){{"null", flag(is_bare)},
                                              {"sort", order},
                                              {"kind", kind},
                                              {"holder", holder},
                                              {"older", age},
                                              {"waiting", flag(is_waiting)}});
}

int history_command(int argc, char **argv) {
  int64_t limit = 0;
  const char *since = NULL;
  const command_syntax syntax = {
      .usage = "history [--since DURATION] [--limit N] [GLOB]",
      .description =
          "Shows grants, releases, losses, forced releases, the exits of jobs and changes of\n"
          "policy, oldest first. With GLOB, it shows only the locks whose names match.",
      .notes = "`run` and operators always leave records; other locks, if their policy has "
               "`history = true`.",
      .options = (command_option[]){{"since", 0, "DURATION", parse_text, &since,
                                     "look no further back than this"},
                                    {"limit", 'n', "N", parse_count, &limit,
                                     "the latest N records (default 100, at most 50,000)"},
                                    {0}},
      .optional_operand_count = 1,
      .prints_data = true};
  command_line line = parse_command_line(&syntax, argc, argv);
  char digits[sizeof "-9223372036854775808"];
  snprintf(digits, sizeof digits, "%" PRId64, limit);
  return run("history", &line,
             (lua_setting[OWN_SETTING_COUNT]){{"since", since}, {"limit", limit ? digits : NULL}});
}

int status_command(int argc, char **argv) {
  static const command_syntax syntax = {
      .usage = "status NAME",
      .description = "Shows who holds NAME, its token and lease, and whether anyone waits.",
      .notes = "The exit status is 0 whether or not it is held.",
      .required_operands = {"NAME"},
      .prints_data = true};
  return run_plain("status", &syntax, argc, argv);
}

int why_command(int argc, char **argv) {
  static const command_syntax syntax = {
      .usage = "why NAME",
      .description =
          "Shows who holds NAME, who waits and since when, and what each holder's process\n"
          "is itself waiting for. It names a cycle, and says if that is a deadlock.",
      .notes = "The exit status is 0 whatever it finds.",
      .required_operands = {"NAME"},
      .prints_data = true};
  return run_plain("why", &syntax, argc, argv);
}

int fleet_command(int argc, char **argv) {
  static const command_syntax syntax = {
      .usage = "fleet",
      .description =
          "Lists the engines that have this key prefix, with their versions, their policies,\n"
          "and how many locks they hold and await.",
      .notes = "One that holds locks and does not answer within a second is shown as silent.",
      .prints_data = true};
  return run_plain("fleet", &syntax, argc, argv);
}

int metrics_command(int argc, char **argv) {
  static const command_syntax syntax = {
      .usage = "metrics",
      .description = "Prints the metrics of every engine that has this key prefix, and the last\n"
                     "success of each job of `run`, in Prometheus's text format.",
      .prints_data = true};
  return run_plain("metrics", &syntax, argc, argv);
}

int retire_command(int argc, char **argv) {
  static const command_syntax syntax = {
      .usage = "retire NAME",
      .description = "Takes a job of `run` out of the metrics, so that it is no longer overdue.\n"
                     "If it succeeds again, or starts with --every, it is back.",
      .notes = "The exit status is 1 if the metrics have no such job.",
      .required_operands = {"NAME"},
      .prints_data = true};
  return run_plain("retire", &syntax, argc, argv);
}

int members_command(int argc, char **argv) {
  static const command_syntax syntax = {
      .usage = "members GROUP",
      .description =
          "Lists the members of GROUP, oldest first, with the partitions that they hold.",
      .notes = "The exit status is 0 whether or not it has any.",
      .required_operands = {"GROUP"},
      .prints_data = true};
  return run_plain("members", &syntax, argc, argv);
}

int top_command(int argc, char **argv) {
  static const command_syntax syntax = {
      .usage = "top [GLOB]",
      .description = "A live screen of the locks that match GLOB, and the most contended names.",
      .notes = "Keys: arrows, PgUp, PgDn, Home and End scroll, / searches, w shows why,\n"
               "s changes the order, and q leaves. Into a pipe it prints one screen.",
      .optional_operand_count = 1,
      .prints_data = true};
  return run_plain("top", &syntax, argc, argv);
}

int doctor_command(int argc, char **argv) {
  static const command_syntax syntax = {
      .usage = "doctor",
      .description =
          "Checks whether the server is a safe place for locks, and says what to change.",
      .notes = "The exit status is 1 if there is a problem; warnings alone give 0.",
      .prints_data = true};
  return run_plain("doctor", &syntax, argc, argv);
}

int unlock_command(int argc, char **argv) {
  bool is_forced = false;
  int64_t token = 0;
  int64_t permits = 0;
  const command_syntax syntax = {
      .usage = "unlock --force [--token N | --permits N] NAME",
      .description = "Takes NAME from whoever holds it, tells them, and wakes those who wait.",
      .notes = "Exit status: 0 released, 1 not held or held under another token, 65 not a lock.",
      .options = (command_option[]){{"force", 'f', NULL, parse_flag, &is_forced,
                                     "required: the holder may still be at work"},
                                    {"token", 0, "N", parse_count, &token,
                                     "only from the holder of this token, as `status` shows it"},
                                    {"permits", 0, "N", parse_count, &permits,
                                     "a semaphore's total: count its free permits afresh"},
                                    {0}},
      .required_operands = {"NAME"},
      .prints_data = true};
  command_line line = parse_command_line(&syntax, argc, argv);
  if (!is_forced) usage_error(&syntax, "this takes the lock from its holder; add --force to do so");
  if (token && permits) usage_error(&syntax, "give --token or --permits, not both");
  char digits[sizeof "-9223372036854775808"];
  snprintf(digits, sizeof digits, "%" PRId64, token ? token : permits);
  return run("force", &line,
             (lua_setting[OWN_SETTING_COUNT]){{"token", token ? digits : NULL},
                                              {"permits", permits ? digits : NULL}});
}

int semaphore_command(int argc, char **argv) {
  static const command_syntax syntax = {
      .usage = "semaphore resize NAME PERMITS | semaphore delete NAME",
      .description = "Sets a semaphore's total, which creates it if there is none, or deletes one\n"
                     "that is idle. Holders keep their permits.",
      .notes = "Exit status: 0 done, 1 in use or not there, 65 not a semaphore.",
      .required_operands = {"resize or delete", "NAME"},
      .optional_operand_count = 1,
      .prints_data = true};
  command_line line = parse_command_line(&syntax, argc, argv);
  bool is_resize = choose_word(&syntax, "action", line.operands[0],
                               (const char *[]){"resize", "delete", NULL}) == 0;
  if (is_resize != (line.operands[2] != NULL))
    usage_error(&syntax, is_resize ? "PERMITS is missing" : "delete takes only a NAME");
  return run("semaphore", &line, (lua_setting[OWN_SETTING_COUNT]){0});
}

int gate_command(int argc, char **argv) {
  bool opens = false;
  bool is_forced = false;
  const command_syntax syntax = {
      .usage = "gate [--open --force]",
      .description =
          "After Redis has forgotten locks, its gate stays shut until their holders have\n"
          "put them back. This shows each primary's gate, who is missing, and for how long.",
      .notes = "The exit status is 0 whether or not it is shut; with --open, 69 if it stays shut.",
      .options = (command_option[]){{"open", 0, NULL, parse_flag, &opens,
                                     "stop waiting for the holders that are missing"},
                                    {"force", 'f', NULL, parse_flag, &is_forced,
                                     "required with --open: they may still be at work"},
                                    {0}},
      .prints_data = true};
  command_line line = parse_command_line(&syntax, argc, argv);
  return run("gate", &line,
             (lua_setting[OWN_SETTING_COUNT]){{"open", flag(opens)}, {"force", flag(is_forced)}});
}
