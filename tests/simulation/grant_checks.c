#include <inttypes.h>

#include "checks.h"
#include "claims.h"

bool are_relatives(const sim_request *a, const sim_request *b) {
  return a->process == b->process && a->order.owner != NULL && a->order.owner == b->order.owner;
}

bool requests_conflict(const sim_request *a, const sim_request *b) {
  if (a->order.kind == LEASEDOG_KIND_PERMIT) return false;
  if (a->order.kind == LEASEDOG_KIND_READ && b->order.kind == LEASEDOG_KIND_READ) return false;
  return !are_relatives(a, b);
}

static bool are_tokens_comparable(const sim_request *a, const sim_request *b) {
  bool is_fenced = a->order.kind == LEASEDOG_KIND_FENCED;
  if (is_fenced != (b->order.kind == LEASEDOG_KIND_FENCED)) return false;
  return !is_fenced || world.forgetting_count == 0;
}

/* Grants that may overlap are in order only if one was made before the other was asked for. */
static bool came_before(const sim_request *other, const sim_request *request) {
  return requests_conflict(other, request) ||
         (request->order.owner == NULL && other->granted_us < request->started_us);
}

static void check_token(const sim_request *request, const sim_part *part) {
  EXPECT(part->token != 0, "G6", "%s has no token", request->label);
  /* It may hear of its grant after a later one was made: then its token is rightly the lower. */
  if (is_part_robbed(part)) return;
  FOR_EACH_REQUEST(other) {
    const sim_part *earlier = part_on(other, part->name);
    if (other == request || earlier == NULL || other->granted_us == 0 || !takes_name(other))
      continue;
    if (other->stage == STAGE_HOLDING) {
      seen.happenings[are_relatives(other, request) ? SEEN_REENTRY : SEEN_SHARED_GRANT]++;
    }
    EXPECT(!came_before(other, request) || !are_tokens_comparable(other, request) ||
               part->token > earlier->token,
           "G6", "%s got the token %" PRIu64 " after %s had %" PRIu64, request->label, part->token,
           other->label, earlier->token);
  }
}

static bool waits_in_line(const sim_request *request) {
  return takes_name(request) && !request->is_group && request->order.ticket == NULL &&
         request->order.wait_ms != 0 && request->order.owner == NULL &&
         !request->parts[0].name->is_mixed;
}

/* An asker may pass those that do not ask. */
static bool overtakes_locally(const sim_request *request, const sim_request *other) {
  if (request->order.asks && !other->order.asks) return false;
  const lock_kind *kind = &lock_kinds[request->order.kind];
  return kind->is_exclusive && kind->admits != NULL && other->order.kind == request->order.kind &&
         other->process == request->process && other < request;
}

/* A fair waiter keeps its place for as long as it can reach Redis, and so does a writer against
 * readers, apart from those that the writer before it invited. */
static bool overtakes_in_redis(const sim_request *request, const sim_request *other) {
  bool has_place = other->joined_us != 0 && other->joined_us < request->started_us &&
                   !other->process->is_closing && world.forgetting_count == 0 &&
                   process_calm_us(other->process) < other->started_us &&
                   request->parts[0].name->foreign_us == 0;
  bool is_uninvited = request->order.kind == LEASEDOG_KIND_READ && request->joined_us == 0 &&
                      other->order.kind == LEASEDOG_KIND_WRITE;
  return has_place && (request->order.kind == LEASEDOG_KIND_FAIR || is_uninvited);
}

static void check_turn(const sim_request *request) {
  if (!waits_in_line(request)) return;
  FOR_EACH_REQUEST(other) {
    if (other->stage != STAGE_WAITING || other->parts[0].name != request->parts[0].name) continue;
    EXPECT(!waits_in_line(other) ||
               !(overtakes_locally(request, other) || overtakes_in_redis(request, other)),
           "the order of waiters", "%s overtook %s", request->label, other->label);
  }
}

static void check_watch(const sim_request *request) {
  const sim_name *name = request->parts[0].name;
  bool was_free = claims_end_us(name) <= true_now_us || name->free_us >= request->started_us;
  bool has_changed = request->parts[0].token != request->order.known_token;
  EXPECT(request->order.kind == KIND_WATCH_HOLDER ? has_changed : was_free, "a watch",
         "%s ended before what it watched for", request->label);
}

static void check_lease(const sim_request *request, const sim_part *part) {
  const sim_process *process = request->process;
  int64_t lease_ms = request->order.lease_ms;
  if (has_watchdog(request)) lease_ms = process_lease_ms(request, part->name);
  int64_t granted_ms = hold_of_part(request, part)->lease_ms;
  EXPECT(granted_ms == lease_ms ||
             (has_watchdog(request) && process->policy_changed_us >= request->started_us),
         "G2", "%s got a lease of %" PRId64 " ms, not %" PRId64, request->label, granted_ms,
         lease_ms);
}

void check_grant(const sim_request *request) {
  if (!takes_name(request)) {
    check_watch(request);
    return;
  }
  FOR_EACH_PART(part, request) {
    claim *backing = claim_find(&part->name->live, part->field);
    if (backing != NULL) backing->was_granted = true;
    check_lease(request, part);
    check_token(request, part);
  }
  check_turn(request);
}
