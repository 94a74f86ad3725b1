/* The command line of `leasedog run`. */
#include <string.h>

#include "cli/options.h"
#include "cli/run/wrapper.h"

static const char description[] =
    "Takes the lock NAME, runs COMMAND in a process group of its own, keeps the lock until every\n"
    "process of that group has ended, and releases it. COMMAND gets LEASEDOG_NAME and the fencing\n"
    "token LEASEDOG_TOKEN. If the lock is lost, or about to be, the group gets TERM, and KILL at\n"
    "most 5 s later.";

static const char notes[] =
    "A DURATION is like 250ms, 1.5s or 2min; a bare number is seconds after -w, and\n"
    "milliseconds as a lease.\n"
    "Exits with COMMAND's status, or: 1 busy or timed out, 64 usage, 65 the key is not this kind\n"
    "of lock, 69 Redis unavailable, 75 lock lost, 77 denied, 78 bad policy, 126 and 127 as a "
    "shell.";

static const char how_to_use_a_shell[] = "for a line of shell, write NAME -- sh -c 'LINE'";
static const char how_to_share[] = "use --kind read, and --kind write for those that it keeps out";
static const char how_to_exclude[] =
    "a lock is exclusive by default; beside readers, use --kind write";

static const word_advice flock_options[] = {{"c", how_to_use_a_shell},
                                            {"command", how_to_use_a_shell},
                                            {"s", how_to_share},
                                            {"shared", how_to_share},
                                            {"x", how_to_exclude},
                                            {"exclusive", how_to_exclude},
                                            {0}};

static leasedog_outcome parse_no_wait(const char *text, void *target) {
  (void)text;
  *(int64_t *)target = 0;
  return LEASEDOG_OK;
}

static leasedog_outcome parse_exit_status(const char *text, void *target) {
  return parse_integer(text, 0, 255, target);
}

static leasedog_outcome parse_permits(const char *text, void *target) {
  return parse_integer(text, 1, INT32_MAX, target);
}

/* A bare number is milliseconds, as in a policy. */
static leasedog_outcome parse_lease(const char *text, void *target) {
  int64_t *lease_ms = target;
  leasedog_outcome outcome = leasedog_parse_duration(text, strlen(text), 1, lease_ms);
  if (outcome != LEASEDOG_OK) return outcome;
  if (*lease_ms >= LEASEDOG_MIN_LEASE_MS && *lease_ms <= LEASEDOG_MAX_LEASE_MS) return LEASEDOG_OK;
  bool is_bare = text[strspn(text, "0123456789.")] == '\0';
  return fail(LEASEDOG_INVALID, "\"%s\" is not from 100ms to 30 days%s",
              PRINTABLE(text, strlen(text)),
              is_bare ? "; a bare number is milliseconds, so write a unit, as in 30s" : "");
}

/* Needs a unit: here a wrong guess between seconds and milliseconds would go unnoticed. */
static leasedog_outcome parse_period(const char *text, void *target) {
  int64_t *period_ms = target;
  int64_t if_bare_ms = 0;
  leasedog_outcome outcome = leasedog_parse_duration(text, strlen(text), 1, &if_bare_ms);
  if (outcome == LEASEDOG_OK) outcome = parse_seconds(text, period_ms);
  if (outcome != LEASEDOG_OK) return outcome;
  if (*period_ms == if_bare_ms && *period_ms <= LEASEDOG_MAX_LEASE_MS) return LEASEDOG_OK;
  return fail(LEASEDOG_INVALID, "\"%s\" is not a duration with a unit, such as 30s, up to 30 days",
              PRINTABLE(text, strlen(text)));
}

static void settle_kind(const command_syntax *syntax, leasedog_options *lock, int64_t permits) {
  if (lock->kind == LEASEDOG_KIND_COUNT) {
    lock->kind = permits > 0 ? LEASEDOG_KIND_PERMIT : LEASEDOG_KIND_EXCLUSIVE;
  }
  if (permits > 0 && lock->kind != LEASEDOG_KIND_PERMIT) {
    usage_error(syntax, "--permits goes only with --kind permit");
  }
  lock->permits = (uint32_t)permits;
}

static void check_lease_sources(const command_syntax *syntax, const run_settings *run) {
  if (run->watchdog_ms == 0) return;
  if (run->lock.lease_ms != LEASEDOG_WATCHDOG) {
    usage_error(syntax, "give --lease, which is never renewed, or --watchdog, but not both");
  }
  if (run->shared.policy) {
    usage_error(syntax, "--watchdog stands in for a policy, but --policy or LEASEDOG_POLICY names "
                        "one; set its `lease` instead");
  }
}

run_settings read_run_settings(int argc, char **argv) {
  run_settings run = {.lock = LEASEDOG_OPTIONS_INIT,
                      .kill_after_ms = LEASEDOG_FOREVER,
                      .busy_status = exit_status_of(LEASEDOG_BUSY)};
  run.lock.kind = LEASEDOG_KIND_COUNT;
  int64_t permits = 0;
  const command_option options[] = {
      {"nonblock", 'n', NULL, parse_no_wait, &run.lock.wait_ms, "give up at once if it is taken"},
      {"wait", 'w', "DURATION", parse_seconds, &run.lock.wait_ms,
       "give up after this long (default: never)"},
      {"timeout", 0, "DURATION", parse_seconds, &run.lock.wait_ms, NULL},
      {"conflict-exit-code", 'E', "CODE", parse_exit_status, &run.busy_status,
       "the exit status for giving up (default 1)"},
      {"lease", 0, "DURATION", parse_lease, &run.lock.lease_ms,
       "a fixed lease, never renewed: COMMAND must end within it"},
      {"watchdog", 0, "DURATION", parse_lease, &run.watchdog_ms,
       "the lease that is renewed (default: the policy's, 30s)"},
      {"kind", 0, "KIND", parse_kind, &run.lock.kind,
       "exclusive (default), fenced, fair, read, write, permit, leader"},
      {"permits", 0, "N", parse_permits, &permits, "take one of N permits"},
      {"label", 0, "TEXT", parse_text, &run.lock.label, "shown to whoever inspects the lock"},
      {"min-hold", 0, "DURATION", parse_period, &run.min_hold_ms,
       "keep NAME taken for this long after COMMAND starts"},
      {"cooldown", 0, "DURATION", parse_period, &run.cooldown_ms,
       "keep NAME taken for this long after COMMAND ends"},
      {"kill-after", 0, "DURATION", parse_period, &run.kill_after_ms,
       "KILL this long after passing on HUP, INT, QUIT or TERM"},
      {"quiet", 'q', NULL, parse_flag, &run.is_quiet, "say nothing about waiting or giving up"},
      {"verbose", 'v', NULL, parse_flag, &run.is_verbose, "report the grant and the release"},
      {0}};
  const command_syntax syntax = {.usage = "run [-n] [-w DURATION] [OPTION]... NAME -- COMMAND...",
                                 .description = description,
                                 .notes = notes,
                                 .options = options,
                                 .required_operands = {"NAME"},
                                 .foreign_words = flock_options,
                                 .takes_command = true};
  command_line line = parse_command_line(&syntax, argc, argv);
  run.shared = line.shared;
  run.name = line.operands[0];
  run.command = line.command;
  settle_kind(&syntax, &run.lock, permits);
  check_lease_sources(&syntax, &run);
  return run;
}
