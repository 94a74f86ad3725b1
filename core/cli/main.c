/* The `leasedog` program: finds the command and runs it. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#include "cli/options.h"

typedef struct command {
  const char *name;
  int (*run)(int argc, char **argv);
  const char *summary;
} command;

static const command commands[] = {
    {"run", run_command, "run a command while holding a lock"},
    {"console", console_command, "take and inspect locks, tune the policy, run Lua"},
    {"list", list_command, "list the locks on a server"},
    {"status", status_command, "show who holds a lock and who waits"},
    {"unlock", unlock_command, "take a lock from its holder, by force"},
    {"top", top_command, "a live screen of locks"},
    {"doctor", doctor_command, "check that a server is safe for locks"},
    {"policy", policy_command, "check a policy, or simulate a lock under it"},
    {"bench", bench_command, "measure locking on a server"},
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
    {"stats", "each engine counts for itself; `top` shows the server's locks"},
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
        "(else $LEASEDOG_POLICY) and --prefix, and --json where it prints data.\n"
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
    printf("leasedog %s\n", leasedog_version());
    return EXIT_SUCCESS;
  }
  bool wants_help = is_word(last, "--help") || is_word(last, "-h") || is_word(last, "help");
  return print_overview(wants_help ? stdout : stderr);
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
  return find_command(word)->run(argc - 1, argv + 1);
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
  int status = dispatch(argc, argv);
  if (fflush(stdout) == 0 && !ferror(stdout)) return status;
  complain("cannot write the output: %s", strerror(errno));
  return status == EXIT_SUCCESS ? EX_IOERR : status;
}
