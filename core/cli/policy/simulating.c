#include "cli/policy/simulating.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/duration.h"
#include "base/error.h"
#include "cli/policy/pushing.h"
#include "cli/policy/report.h"
#include "policy/sandbox/week.h"

enum { LEASES_SHOWN = 4, MAX_ROUND_TRIP_MS = 60000 };

/* ---- Options ---- */

static leasedog_outcome read_time_us(const char *text, size_t len, int64_t least_ms,
                                     int64_t most_ms, int64_t *time_us) {
  int64_t time_ms = 0;
  leasedog_outcome outcome = leasedog_parse_duration(text, len, 1, &time_ms);
  if (outcome != LEASEDOG_OK) return outcome;
  int64_t unused = 0;
  /* A policy counts bare numbers in milliseconds and `run -w` in seconds, so neither is assumed. */
  if (time_ms != 0 && duration_read(text, len, 0, &unused) != NULL) {
    return fail(LEASEDOG_INVALID, "\"%s\" needs a unit, such as ms or s", PRINTABLE(text, len));
  }
  if (time_ms < least_ms || time_ms > most_ms) {
    return fail(LEASEDOG_INVALID, "\"%s\" is not from %s to %s", PRINTABLE(text, len),
                DURATION_TEXT((double)least_ms), DURATION_TEXT((double)most_ms));
  }
  *time_us = time_ms * US_PER_MS;
  return LEASEDOG_OK;
}

static leasedog_outcome parse_hold(const char *text, void *target) {
  return read_time_us(text, strlen(text), 1, 12 * LEASEDOG_MAX_LEASE_MS, target);
}

static leasedog_outcome parse_round_trip(const char *text, void *target) {
  return read_time_us(text, strlen(text), 0, MAX_ROUND_TRIP_MS, target);
}

static leasedog_outcome parse_start(const char *text, void *target) {
  return read_time_us(text, strlen(text), 0, 12 * LEASEDOG_MAX_LEASE_MS, target);
}

static leasedog_outcome parse_week_time(const char *text, void *target) {
  struct tm read = {.tm_wday = 1};
  const char *end = strptime(text, isdigit((unsigned char)*text) ? "%H:%M" : "%a %H:%M", &read);
  if (end == NULL || *end != '\0') {
    return fail(LEASEDOG_INVALID, "\"%s\" is not a time such as 02:30 or \"sat 02:30\"",
                PRINTABLE(text, strlen(text)));
  }
  int minute = (read.tm_wday + 6) % 7 * MINUTES_PER_DAY + read.tm_hour * 60 + read.tm_min;
  *(int64_t *)target = utc_s_of_minute(minute);
  return LEASEDOG_OK;
}

static leasedog_outcome parse_outage(const char *text, void *target) {
  scenario *plan = target;
  const char *plus = strchr(text, '+');
  if (plus == NULL) {
    return fail(LEASEDOG_INVALID, "\"%s\" is not START+LENGTH, such as 25s+15s",
                PRINTABLE(text, strlen(text)));
  }
  if (plan->outage_count == MAX_OUTAGES) {
    return fail(LEASEDOG_INVALID, "at most %d outages can be simulated", MAX_OUTAGES);
  }
  int64_t start_us = 0;
  int64_t length_us = 0;
  leasedog_outcome outcome =
      read_time_us(text, (size_t)(plus - text), 0, 12 * LEASEDOG_MAX_LEASE_MS, &start_us);
  if (outcome == LEASEDOG_OK) outcome = parse_hold(plus + 1, &length_us);
  plan->outages[plan->outage_count++] = (outage){start_us, start_us + length_us};
  return outcome;
}

leasedog_outcome parse_name(const char *text, void *target) {
  *(const char **)target = text;
  if (text[0] != '\0' && strlen(text) <= LEASEDOG_MAX_NAME_BYTES) return LEASEDOG_OK;
  return fail(LEASEDOG_INVALID, "a name has 1 to %d bytes", LEASEDOG_MAX_NAME_BYTES);
}

scenario usual_scenario(void) {
  return (scenario){.name = "example",
                    .label = "",
                    .start_utc_s = utc_s_of_minute(INT64_C(12) * 60),
                    .wanted_from_us = NEVER_US,
                    .round_trip_us = US_PER_MS,
                    .seed = 1};
}

void list_scenario_options(scenario *plan, command_option options[SCENARIO_OPTION_COUNT]) {
  const command_option all[SCENARIO_OPTION_COUNT] = {
      {"outage", 0, "START+LENGTH", parse_outage, plan,
       "simulate: Redis is silent, as in 25s+15s; may be repeated"},
      {"rtt", 0, "DURATION", parse_round_trip, &plan->round_trip_us,
       "simulate: the round trip to Redis (default 1ms)"},
      {"hold", 0, "DURATION", parse_hold, &plan->end_us,
       "simulate: how long the lock is held (default: four leases)"},
      {"wanted", 0, "START", parse_start, &plan->wanted_from_us,
       "simulate: another engine waits from then on, as in 20s"},
      {"at", 0, "TIME", parse_week_time, &plan->start_utc_s,
       "simulate: when it begins, in UTC (default \"mon 12:00\")"},
      {"label", 0, "TEXT", parse_text, &plan->label, "simulate: the lock's label"},
      {"host", 0, "HOST", parse_text, &plan->host,
       "simulate: the host's name (default: this one's)"}};
  memcpy(options, all, sizeof all);
}

leasedog_outcome set_scenario_option(scenario *plan, const char *name, const char *value) {
  command_option options[SCENARIO_OPTION_COUNT + 1] = {
      {.name = "name", .parse = parse_name, .target = &plan->name}};
  list_scenario_options(plan, options + 1);
  for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
    if (strcmp(options[i].name, name) != 0) continue;
    leasedog_outcome outcome = options[i].parse(value, options[i].target);
    if (outcome == LEASEDOG_OK) return outcome;
    char cause[ERROR_MESSAGE_BYTES];
    snprintf(cause, sizeof cause, "%s", leasedog_last_error());
    return fail(outcome, "--%s: %s", name, cause);
  }
  return fail(LEASEDOG_INVALID, "simulate has no option --%s", name);
}

/* ---- Running ---- */

/* Without --hold: a few of the first leases, and one more after the last outage. */
static leasedog_outcome choose_length(scenario *plan) {
  scenario first_grant = *plan;
  first_grant.outage_count = 0;
  first_grant.end_us = 0;
  trace run;
  leasedog_outcome outcome = model_run(&first_grant, &run);
  free(run.moments);
  if (outcome == LEASEDOG_INVALID) {
    return fail(outcome, "the lock is never granted: the round trip is longer than the lease");
  }
  if (outcome != LEASEDOG_OK || plan->end_us != 0) return outcome;
  plan->end_us = LEASES_SHOWN * run.most_ttl_us;
  if (plan->wanted_from_us != NEVER_US) plan->end_us += plan->wanted_from_us;
  for (size_t i = 0; i < plan->outage_count; i++) {
    plan->end_us = max_i64(plan->end_us, plan->outages[i].end_us + run.most_ttl_us);
  }
  return LEASEDOG_OK;
}

static leasedog_outcome run_and_report(scenario *plan, bool as_json) {
  trace run = {0};
  figures measured;
  leasedog_outcome outcome = choose_length(plan);
  if (outcome == LEASEDOG_OK) outcome = model_run(plan, &run);
  if (outcome == LEASEDOG_OK) outcome = figures_measure(plan, &measured);
  if (outcome == LEASEDOG_OK && as_json) outcome = report_json(plan, &run, &measured);
  if (outcome == LEASEDOG_OK && !as_json) report_timeline(plan, &run, &measured);
  free(run.moments);
  return outcome;
}

leasedog_outcome policy_simulate(const char *file, scenario plan, bool as_json) {
  policy_source source;
  plan.policy = &source;
  leasedog_outcome outcome = read_policy(file, &source);
  if (outcome == LEASEDOG_OK) outcome = run_and_report(&plan, as_json);
  source_destroy(&source);
  return outcome;
}
