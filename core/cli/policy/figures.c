#include "cli/policy/figures.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"

enum { MAX_PROBED_RENEWALS = 24, SEED_COUNT = 16, MAX_CROWD_ROUNDS = 12 };

/* When each renewal of a healthy run was confirmed. */
typedef struct renewals {
  int64_t *at_us;
  size_t count;
} renewals;

/* The worst start takes away a renewal's answer at the last instant. The outage never ends here:
 * until it would, the lock does the same, so one that ends by the last useful retry is survived. */
static leasedog_outcome probe_outage(scenario plan, int64_t start_us, figures *measured) {
  plan.outages[0] = (outage){start_us, NEVER_US};
  plan.outage_count = 1;
  plan.end_us = NEVER_US / 2;
  trace run;
  leasedog_outcome outcome = model_run(&plan, &run);
  if (outcome != LEASEDOG_OK) return outcome;
  int64_t survived_us = 0;
  for (const moment *step = run.moments; step < run.moments + run.count; step++) {
    if (step->type == MOMENT_UNANSWERED && step->at_us + plan.round_trip_us < step->deadline_us) {
      survived_us = max_i64(step->at_us - start_us, 0);
    }
  }
  const moment *loss = trace_find(&run, MOMENT_LOST);
  bool is_outage_to_blame = loss != NULL && loss->reason == LEASEDOG_REASON_UNREACHABLE;
  if (is_outage_to_blame && survived_us < measured->survived_us) {
    measured->survived_us = survived_us;
    measured->worst_start_us = start_us;
  }
  free(run.moments);
  return LEASEDOG_OK;
}

static leasedog_outcome probe_renewals(const scenario *plan, const renewals *healthy,
                                       figures *measured) {
  size_t count = healthy->count < MAX_PROBED_RENEWALS ? healthy->count : MAX_PROBED_RENEWALS;
  leasedog_outcome outcome = LEASEDOG_OK;
  for (size_t i = 0; i < count && outcome == LEASEDOG_OK; i++) {
    size_t index = count == 1 ? 0 : i * (healthy->count - 1) / (count - 1);
    outcome = probe_outage(*plan, healthy->at_us[index], measured);
  }
  return outcome;
}

/* The locks are acquired evenly over one period, and counted over whole periods after it. */
static leasedog_outcome count_calls(scenario plan, const renewals *healthy, figures *measured) {
  size_t rounds = healthy->count < MAX_CROWD_ROUNDS ? healthy->count : MAX_CROWD_ROUNDS;
  plan.other_lock_count = CROWD_LOCK_COUNT - 1;
  plan.spread_us = plan.count_from_us = healthy->at_us[0] - plan.round_trip_us;
  plan.end_us = rounds > 1 ? healthy->at_us[rounds - 1] - plan.round_trip_us : 2 * plan.spread_us;
  trace run;
  leasedog_outcome outcome = model_run(&plan, &run);
  double counted_s = (double)(plan.end_us - plan.count_from_us) / US_PER_S;
  measured->calls_per_s = (double)run.call_count / counted_s;
  measured->renewals_per_s = (double)run.renewal_count / counted_s;
  free(run.moments);
  return outcome;
}

static leasedog_outcome measure_with_seed(const scenario *plan, bool counts_calls,
                                          figures *measured) {
  trace run;
  leasedog_outcome outcome = model_run(plan, &run);
  if (outcome != LEASEDOG_OK) return outcome;
  bool runs_out = trace_find(&run, MOMENT_LOST) != NULL || run.least_ttl_us == NEVER_US;
  measured->least_blocked_us = min_i64(measured->least_blocked_us, runs_out ? 0 : run.least_ttl_us);
  measured->most_blocked_us = max_i64(measured->most_blocked_us, run.most_ttl_us);
  renewals healthy = {calloc(run.count + 1, sizeof(int64_t)), 0};
  if (healthy.at_us == NULL) outcome = fail_out_of_memory();
  for (size_t i = 0; healthy.at_us != NULL && i < run.count; i++) {
    if (run.moments[i].type == MOMENT_RENEWED)
      healthy.at_us[healthy.count++] = run.moments[i].at_us;
  }
  if (healthy.count > 0) outcome = probe_renewals(plan, &healthy, measured);
  if (healthy.count > 0 && counts_calls && outcome == LEASEDOG_OK) {
    outcome = count_calls(*plan, &healthy, measured);
  }
  free(healthy.at_us);
  free(run.moments);
  return outcome;
}

leasedog_outcome figures_measure(const scenario *plan, figures *measured) {
  *measured = (figures){.survived_us = NEVER_US, .least_blocked_us = NEVER_US};
  scenario healthy = *plan;
  healthy.outage_count = 0;
  leasedog_outcome outcome = LEASEDOG_OK;
  for (uint64_t i = 0; i < SEED_COUNT && outcome == LEASEDOG_OK; i++) {
    healthy.seed = plan->seed + i;
    outcome = measure_with_seed(&healthy, i == 0, measured);
  }
  measured->is_renewed = measured->survived_us != NEVER_US;
  return outcome;
}
