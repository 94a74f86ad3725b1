/* The `leasedog` program: finds the command and runs it. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/options.h"
#include "policy/live/ledger.h"

typedef struct command {
  const char *name;
  int (*run)(int argc, char **argv);
  const char *summary;
  bool needs_policy;
} command;

static const command commands[] = {
    {"run", run_command, "run a command while holding a lock", true},
    {"console", console_command, "take and inspect locks, tune the policy, run Lua", true},
    {"list", list_command, "list the locks on a server", false},
    {"status", status_command, "show who holds a lock and who waits", false},
    {"history", history_command, "show what has happened to locks, jobs and policies", false},
    {"why", why_command, "explain a wait, and find a deadlock", false},
    {"fleet", fleet_command, "list the engines, with their policies and locks", false},
    {"metrics", metrics_command, "print the fleet's metrics for Prometheus", false},
    {"retire", retire_command, "take a job that no longer runs out of the metrics", false},
    {"members", members_command, "list the members of a group", false},
    {"unlock", unlock_command, "take a lock from its holder, by force", false},
    {"semaphore", semaphore_command, "resize or delete a semaphore", false},
    {"gate", gate_command, "show whether Redis grants locks, or end a recovery", false},
    {"top", top_command, "a live screen of locks", false},
    {"doctor", doctor_command, "check that a server is safe for locks", false},
    {"policy", policy_command, "check or simulate a policy, or push it to a fleet", true},
    {"bench", bench_command, "measure locking on a server", true},
};

enum { COMMAND_COUNT = sizeof commands / sizeof commands[0] };

static const char how_to_lock[] =
    "a lock needs a live holder: use `run`, or `acquire` in `console`";
static const char how_to_unlock[] = "`unlock --force NAME` takes a lock from its holder";

static const word_advice console_words[] = {
    {"acquire", how_to_lock},
    {"lock", how_to_lock},
    {"try", how_to_lock},
    {"release", how_to_unlock},
    {"force", how_to_unlock},
    {"stats", "`metrics` gathers what each engine has counted; `top` shows the server's locks"},
    {0}};

static const command_syntax program_syntax = {.usage = "COMMAND [OPTION]... [ARGUMENT]...",
                                              .foreign_words = console_words};

static int print_overview(FILE *out) {
  fprintf(out, "usage: leasedog %s\n\n", program_syntax.usage);
  fputs("Distributed locks on Redis, kept alive by a watchdog.\n\nCommands:\n", out);
  for (int i = 0; i < COMMAND_COUNT; i++) {
    fprintf(out, "  %-9s %s\n", commands[i].name, commands[i].summary);
  }
  fputs("\nEvery command takes --url (else $LEASEDOG_URL, or redis://127.0.0.1:6379), --policy\n"
        "(else $LEASEDOG_POLICY), --prefix (else $LEASEDOG_PREFIX), and --json where it prints "
        "data.\n"
        "A password may come from the file that $LEASEDOG_PASSWORD_FILE names.\n"
        "`leasedog COMMAND --help` describes one; `leasedog --version` gives the version.\n",
        out);
  return out == stdout ? EXIT_SUCCESS : exit_status_of(LEASEDOG_INVALID);
}

static const command *find_command(const char *word) {
  const char *names[COMMAND_COUNT + 1] = {0};
  for (int i = 0; i < COMMAND_COUNT; i++) names[i] = commands[i].name;
  return &commands[choose_word(&program_syntax, "command", word, names)];
}

static bool is_word(const char *word, const char *expected) { return strcmp(word, expected) == 0; }

/* Shared options may stand before the command's name. */
static int find_command_word(int argc, char **argv) {
  int at = 1;
  while (at < argc && argv[at][0] == '-') {
    bool has_value = is_word(argv[at], "--url") || is_word(argv[at], "--policy") ||
                     is_word(argv[at], "--prefix");
    at += 1 + has_value;
  }
  return at;
}

static int answer_without_command(int argc, char **argv) {
  const char *last = argv[argc - 1];
  if (is_word(last, "--version") || is_word(last, "-V") || is_word(last, "version")) {
    return print_version();
  }
  bool wants_help = is_word(last, "--help") || is_word(last, "-h") || is_word(last, "help");
  return print_overview(wants_help ? stdout : stderr);
}

/* The commands that an operator needs in an incident must work while the policy is broken. A sound
 * one still serves them, since it may allow for a slow link. */
static void drop_broken_policy(void) {
  const char *policy = getenv("LEASEDOG_POLICY");
  if (!policy || !*policy) return;
  char *settings = NULL;
  if (fleet_name_in(policy) != NULL) {
    unsetenv("LEASEDOG_POLICY"); /* a command that only looks is no part of the fleet */
  } else if (leasedog_policy_check(policy, LEASEDOG_FORMAT_TABLE, &settings) != LEASEDOG_OK) {
    complain("going on without LEASEDOG_POLICY: %s", leasedog_last_error());
    unsetenv("LEASEDOG_POLICY");
  }
  free(settings);
}

static int dispatch(int argc, char **argv) {
  int at = find_command_word(argc, argv);
  if (at >= argc) return answer_without_command(argc, argv);
  char *word = argv[at];
  if (at == argc - 1 && (is_word(word, "help") || is_word(word, "version"))) {
    return answer_without_command(argc, argv);
  }
  if (is_word(word, "help")) {
    return find_command(argv[at + 1])->run(2, (char *[]){argv[at + 1], "--help", NULL});
  }
  memmove(&argv[2], &argv[1], (size_t)(at - 1) * sizeof *argv);
  argv[1] = word;
  const command *chosen = find_command(word);
  if (!chosen->needs_policy) drop_broken_policy();
  return chosen->run(argc - 1, argv + 1);
}

/* If one was closed, the socket to Redis could take its number and receive our messages. */
static void reserve_standard_descriptors(void) {
  int fd = 0;
  do {
    fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
  } while (fd >= 0 && fd <= STDERR_FILENO);
  if (fd >= 0) close(fd);
}

int main(int argc, char **argv) {
  reserve_standard_descriptors();
  char **arguments = take_arguments(argc, argv);
  int status = arguments ? dispatch(argc, arguments) : report_failure(fail_out_of_memory());
  free(arguments);
  if (fflush(stdout) == 0 && !ferror(stdout)) return status;
  complain("cannot write the output: %s", strerror(errno));
  return status == EXIT_SUCCESS ? EX_IOERR : status;
}
