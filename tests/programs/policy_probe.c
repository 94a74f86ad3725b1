/* Puts questions to the policy code, with no engine and no Redis: policy_probe [POLICY].
 * Each line of input is a command and its arguments, split by tabs, and gets one line of answer:
 *
 *   glob GLOB NAME                        whether it matches, or "malformed"
 *   rehearse FUNCTION SUBJECT PATTERN     how many matches the rehearsal of a Lua pattern finds
 *   decide FIELD NAME [ATTEMPT [LEASE]]   the value, in a turn of its own
 *   burst FIELD NAME COUNT                in one turn: the least and the most value, and CPU ms
 *   also FIELD NAME                       the value, in the same turn
 *   faults                                how many calls have failed
 *   load POLICY                           "ok", or why not
 *
 * Notices go to standard error. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "policy/compile/glob.h"
#include "policy/live/changes.h"
#include "policy/sandbox/pattern_cost.h"

enum { MAX_WORDS = 5 };

static policy_keeper *keeper;

static bool is(const char *word, const char *expected) { return strcmp(word, expected) == 0; }

static void on_notice(void *self, leasedog_notice_type type, const char *message) {
  (void)self;
  fprintf(stderr, "%s: %s\n", leasedog_notice_name(type), message);
}

static void answer_glob(const char *glob, const char *name) {
  bool matches = glob_matches(glob, strlen(glob), name, strlen(name));
  const char *answer = matches ? "true" : "false";
  puts(glob_problem(glob, strlen(glob)) != NULL ? "malformed" : answer);
}

/* With a huge price on each match, the budget that a search needs tells how many it found. */
static void answer_rehearsal(const char *function, const char *subject, const char *pattern) {
  const int64_t price = INT64_C(1) << 40;
  pattern_search search = {subject,
                           pattern,
                           strlen(subject),
                           strlen(pattern),
                           .start = 1,
                           .finds_all = !is(function, "match"),
                           .has_no_anchor = is(function, "gmatch"),
                           .steps_per_match = price};
  int count = 0;
  while (!pattern_fits(&search, price * count + price / 2)) count++;
  printf("%d\n", count);
}

static double decide(const char *field_name, const char *name, long attempt, long lease_ms) {
  int field = key_find(field_name, strlen(field_name));
  if (field < 0 || field >= POLICY_FIELD_COUNT) abort();
  advisor asked = policy_keeper_advisor(keeper);
  policy_situation situation = {name,           strlen(name),
                                "exclusive",    .attempt = (unsigned)attempt,
                                .waiters = 2,   .waited_ms = 300,
                                .held_ms = 400, .remaining_ms = 500,
                                .rtt_ms = 0.5,  .lease_ms = (double)lease_ms};
  double values[POLICY_FIELD_COUNT];
  asked.decide(asked.self, POLICY_BIT(field), &situation, values);
  return values[field];
}

static void answer_burst(const char *field, const char *name, long count) {
  double least = INFINITY;
  double most = 0;
  clock_t started = clock();
  for (long attempt = 0; attempt < count; attempt++) {
    double value = decide(field, name, attempt, 0);
    least = fmin(least, value);
    most = fmax(most, value);
  }
  printf("%.14g %.14g %.3f\n", least, most, (double)(clock() - started) * 1000 / CLOCKS_PER_SEC);
}

static void answer_load(const char *name) {
  policy_source source;
  policy *next = NULL;
  leasedog_outcome outcome = policy_compile_if_read(source_read(name, &source), &source, 1, &next);
  if (outcome == LEASEDOG_OK) outcome = policy_keeper_load(keeper, next);
  puts(outcome == LEASEDOG_OK ? "ok" : leasedog_last_error());
}

static void answer(const char *const words[MAX_WORDS]) {
  long number = strtol(words[3], NULL, 10);
  if (!is(words[0], "also")) policy_keeper_begin_turn(keeper);
  if (is(words[0], "glob")) {
    answer_glob(words[1], words[2]);
  } else if (is(words[0], "rehearse")) {
    answer_rehearsal(words[1], words[2], words[3]);
  } else if (is(words[0], "burst")) {
    answer_burst(words[1], words[2], number);
  } else if (is(words[0], "faults")) {
    printf("%llu\n", (unsigned long long)policy_keeper_fault_count(keeper));
  } else if (is(words[0], "load")) {
    answer_load(words[1]);
  } else {
    printf("%.14g\n", decide(words[1], words[2], number, strtol(words[4], NULL, 10)));
  }
}

int main(int argc, char **argv) {
  const leasedog_config config = {.policy = argc > 1 ? argv[1] : NULL};
  const policy_listener listener = {.on_notice = on_notice};
  if (policy_keeper_open(&config, NULL, 1, &listener, &keeper) != LEASEDOG_OK) {
    fprintf(stderr, "%s\n", leasedog_last_error());
    return EXIT_FAILURE;
  }
  char line[4096];
  while (fgets(line, sizeof line, stdin) != NULL) {
    const char *words[MAX_WORDS];
    char *rest = line;
    for (int i = 0; i < MAX_WORDS; i++) words[i] = rest != NULL ? strsep(&rest, "\t\n") : "";
    answer(words);
  }
  policy_keeper_close(keeper);
  return EXIT_SUCCESS;
}
