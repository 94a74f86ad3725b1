#include <inttypes.h>
#include <stdlib.h>

#include "checks.h"
#include "claims.h"

#define LEAST_PATIENCE_US (2 * US_PER_MS)

/* What leasedog_is_held() would say, without its side effect. */
static int64_t live_deadline_us(const sim_request *request) {
  int64_t deadline_us = request->hold != NULL ? request->hold->deadline_us : 0;
  return deadline_us != 0 && deadline_us > process_clock_us(request->process) ? deadline_us : 0;
}

static void check_deadline_change(sim_request *request, int64_t deadline_us) {
  if (deadline_us == request->deadline_us) return;
  TRACE(request->process->label, "%s is held until %.3f", request->label,
        trace_ms(process_true_us(request->process, deadline_us)));
  EXPECT(has_watchdog(request), "G2", "the fixed lease of %s was renewed", request->label);
  EXPECT(deadline_us > request->deadline_us, "G5", "the deadline of %s fell", request->label);
  EXPECT(request->deadline_us > process_clock_us(request->process), "G4",
         "%s is held again after its deadline had passed", request->label);
  request->deadline_us = deadline_us;
}

/* Even a robbed holder must not believe in more than Redis ever gave it. */
static void check_backing(const sim_request *request) {
  const claim *backing = claim_find(&request->name->robbed, request->field);
  if (backing == NULL) backing = claim_find(&request->name->live, request->field);
  EXPECT(backing != NULL, "G1", "%s is held, but its field is not in Redis", request->label);
  int64_t until_us = process_true_us(request->process, request->deadline_us);
  EXPECT(until_us <= backing->ends_us, "G5", "%s is held until %.3f, but Redis drops it at %.3f",
         request->label, trace_ms(until_us), trace_ms(backing->ends_us));
}

static void check_exclusion(sim_request *const *holders, size_t count, const sim_request *request) {
  uint32_t field_count = 1;
  for (size_t i = 0; i < count; i++) {
    const sim_request *other = holders[i];
    EXPECT(!requests_conflict(other, request), "G1", "%s and %s both hold %s", other->label,
           request->label, request->name->key);
    field_count += other->name == request->name && !are_relatives(other, request) &&
                   other->order.owner == NULL;
  }
  EXPECT(request->order.kind != LEASEDOG_KIND_PERMIT || field_count <= request->name->permits, "G1",
         "%s is one permit too many", request->label);
}

void check_after_step(void) {
  sim_request *holders[MAX_REQUESTS];
  size_t count = 0;
  FOR_EACH_REQUEST(request) {
    int64_t deadline_us = live_deadline_us(request);
    if (deadline_us == 0) continue;
    EXPECT(request->stage == STAGE_HOLDING, "G7", "%s is held unknown to its caller",
           request->label);
    check_deadline_change(request, deadline_us);
    if (!is_robbed(request)) {
      check_exclusion(holders, count, request);
      holders[count++] = request;
    }
    check_backing(request);
  }
}

static void check_gauge(const sim_process *process, const char *name, uint64_t shown,
                        uint64_t counted) {
  EXPECT(shown == counted, "the metrics", "%s shows %s as %" PRIu64 ", not %" PRIu64,
         process->label, name, shown, counted);
}

static uint64_t count_pending_renewals(const sim_link *link) {
  uint64_t count = 0;
  LIST_FOR_EACH(node, &link->queues[STORE_PRIORITY_RENEW]) count++;
  LIST_FOR_EACH(node, &link->calls) {
    const sim_call *call = CONTAINER_OF(node, sim_call, link);
    for (size_t i = 0; i < call->row_count; i++) count += call->rows[i].step == STEP_RENEW;
  }
  return count;
}

static void check_gauges(const sim_process *process) {
  uint64_t stage_counts[STAGE_OVER + 1] = {0};
  uint64_t at_risk_count = 0;
  uint64_t grant_count = 0;
  FOR_EACH_REQUEST(request) {
    if (request->process != process) continue;
    stage_counts[request->stage]++;
    at_risk_count += request->stage == STAGE_HOLDING && request->is_at_risk;
    grant_count += request->granted_us != 0 && takes_name(request);
  }
  const lock_stats *stats = &process->locks.stats;
  check_gauge(process, "held", stats->held_count, stage_counts[STAGE_HOLDING]);
  check_gauge(process, "waiting", stats->waiting_count, stage_counts[STAGE_WAITING]);
  check_gauge(process, "at risk", stats->at_risk_count, at_risk_count);
  check_gauge(process, "grants", stats->grants, grant_count);
  check_gauge(process, "pending renewals", stats->pending_renewal_count,
              count_pending_renewals(process->link));
}

void check_after_turn(const sim_process *process) {
  int64_t clock_us = process_clock_us(process);
  FOR_EACH_REQUEST(request) {
    if (request->process != process || request->stage == STAGE_OVER) continue;
    const hold_order *order = &request->order;
    EXPECT(!process->is_closing, "G7", "%s outlasts the close", request->label);
    if (request->stage == STAGE_HOLDING) {
      EXPECT(live_deadline_us(request) != 0, "G4", "%s has ended untold", request->label);
    } else {
      EXPECT(order->wait_ms == 0 || clock_us < after_ms(order->now_us, order->wait_ms), "G9",
             "%s waits past its deadline", request->label);
    }
  }
  check_gauges(process);
}

void check_submission(const lock_request *submitted) {
  const sim_request *request = request_of(submitted->hold);
  if (submitted->step == STEP_RELEASE) return;
  if (submitted->step == STEP_ACQUIRE || request->stage != STAGE_HOLDING) {
    bool may_ask = submitted->step == STEP_ACQUIRE || request->order.owner != NULL;
    EXPECT(request->stage == STAGE_WAITING && may_ask, "G7",
           "%s, which is not held, is renewed or asked for again", request->label);
    return;
  }
  const sim_process *process = request->process;
  int64_t left_us = request->hold->deadline_us - process_clock_us(process);
  EXPECT(has_watchdog(request) || submitted->lease_ms == 0, "G2",
         "the fixed lease of %s is renewed", request->label);
  EXPECT(submitted->base.patience_us <= max_i64(left_us / 4, LEAST_PATIENCE_US), "G3",
         "%s waits for a renewal for over a quarter of the lease left", request->label);
  double held_ms = (double)(true_now_us - request->granted_us) / US_PER_MS;
  EXPECT(!has_watchdog(request) || held_ms * 0.98 < process->policy.max_hold_ms, "G2",
         "%s is renewed past max_hold", request->label);
}

void check_link_down(const sim_process *process) {
  FOR_EACH_REQUEST(request) {
    EXPECT(request->process != process || request->stage != STAGE_HOLDING || request->is_at_risk,
           "G4", "%s was not told that the link dropped", request->label);
  }
}

void check_forced_notice(const sim_process *process, const char *message) {
  char *rest = NULL;
  uint64_t serial = strtoull(message, &rest, 16);
  if (*rest != ':') return;
  FOR_EACH_REQUEST(request) {
    EXPECT(request->process != process || request->stage != STAGE_HOLDING ||
               request->field.serial != serial || strcmp(request->name->key, rest + 1) != 0,
           "G4", "%s ignored its forced release", request->label);
  }
}

void check_at_rest(const sim_process *process) {
  FOR_EACH_REQUEST(request) {
    EXPECT(request->process != process || request->hold == NULL, "G7", "%s never finished",
           request->label);
  }
  const locks *all = &process->locks;
  EXPECT(locks_is_idle(all) && all->names.count + all->owners.count + all->channels.count == 0 &&
             pubsub_count(process) == all->hears_forced_releases,
         "G7", "%s keeps a hold, a name or a subscription that nothing needs", process->label);
  check_gauges(process);
}
