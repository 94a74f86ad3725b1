#include <inttypes.h>

#include "checks.h"
#include "claims.h"

bool are_relatives(const sim_request *a, const sim_request *b) {
  return a->process == b->process && a->name == b->name && a->order.owner != NULL &&
         a->order.owner == b->order.owner;
}

bool requests_conflict(const sim_request *a, const sim_request *b) {
  if (a->name != b->name || a->order.kind == LEASEDOG_KIND_PERMIT) return false;
  if (a->order.kind == LEASEDOG_KIND_READ && b->order.kind == LEASEDOG_KIND_READ) return false;
  return !are_relatives(a, b);
}

static bool reenters(const sim_request *request) {
  FOR_EACH_REQUEST(other) {
    if (other != request && are_relatives(other, request) && other->token == request->token)
      return true;
  }
  return false;
}

static bool are_tokens_comparable(const sim_request *a, const sim_request *b) {
  bool is_fenced = a->order.kind == LEASEDOG_KIND_FENCED;
  if (is_fenced != (b->order.kind == LEASEDOG_KIND_FENCED)) return false;
  return !is_fenced || !world.has_restarted;
}

/* A robbed hold may hear of its grant after a later one was made: then its token is rightly the
 * lower. Grants that may overlap are in order only if one was over before the other was asked. */
static void check_token(const sim_request *request) {
  bool is_reentry = reenters(request);
  seen.happenings[SEEN_REENTRY] += is_reentry;
  EXPECT(request->token != 0, "G6", "%s has no token", request->label);
  if (is_robbed(request)) return;
  FOR_EACH_REQUEST(other) {
    if (other == request || other->name != request->name || other->granted_us == 0) continue;
    if (!takes_name(other) || !are_tokens_comparable(other, request)) continue;
    bool is_earlier = requests_conflict(other, request) ||
                      (!is_reentry && other->granted_us < request->started_us);
    EXPECT(!is_earlier || request->token > other->token, "G6",
           "%s got the token %" PRIu64 " after %s had %" PRIu64, request->label, request->token,
           other->label, other->token);
  }
}

static bool waits_in_line(const sim_request *request) {
  return takes_name(request) && request->order.wait_ms != 0 && request->order.owner == NULL;
}

static bool overtakes_locally(const sim_request *request, const sim_request *other) {
  return lock_kinds[request->order.kind]->hands_over && other->process == request->process &&
         other < request;
}

/* A fair waiter keeps its place for as long as it can reach Redis. */
static bool overtakes_in_redis(const sim_request *request, const sim_request *other) {
  return request->order.kind == LEASEDOG_KIND_FAIR && other->joined_us != 0 &&
         other->joined_us < request->started_us && !other->process->is_closing &&
         process_calm_us(other->process) < other->started_us && !world.has_restarted &&
         request->name->foreign_us == 0;
}

static void check_turn(const sim_request *request) {
  if (!waits_in_line(request)) return;
  FOR_EACH_REQUEST(other) {
    if (other->stage != STAGE_WAITING || other->name != request->name || !waits_in_line(other))
      continue;
    EXPECT(!overtakes_locally(request, other) && !overtakes_in_redis(request, other),
           "the order of waiters", "%s overtook %s", request->label, other->label);
  }
}

static void check_watch(const sim_request *request) {
  const sim_name *name = request->name;
  bool was_free = claims_end_us(name) <= true_now_us || name->free_us >= request->started_us;
  bool has_changed = request->token != request->order.parameter;
  EXPECT(request->order.kind == KIND_WATCH_HOLDER ? has_changed : was_free, "a watch",
         "%s ended before what it watched for", request->label);
}

void check_grant(const sim_request *request) {
  if (!takes_name(request)) {
    check_watch(request);
    return;
  }
  claim *backing = claim_find(&request->name->live, request->field);
  if (backing != NULL) backing->was_granted = true;
  const sim_process *process = request->process;
  int64_t lease_ms = request->order.lease_ms;
  if (has_watchdog(request)) lease_ms = process_lease_ms(process, request->name);
  EXPECT(request->hold->lease_ms == lease_ms ||
             (has_watchdog(request) && process->policy_changed_us >= request->started_us),
         "G2", "%s got a lease of %u ms, not %" PRId64, request->label,
         (unsigned)request->hold->lease_ms, lease_ms);
  check_token(request);
  check_turn(request);
}
