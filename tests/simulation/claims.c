#include "claims.h"

#include <inttypes.h>

#include "checks.h"

claim *claim_find(claim_set *set, field_id field) {
  for (claim *found = set->claims; found < set->claims + set->count; found++) {
    if (same_field(found->field, field)) return found;
  }
  return NULL;
}

claim *claim_add(claim_set *set, claim added) {
  EXPECT(set->count < MAX_CLAIMS, "G7", "fields pile up on one name");
  set->claims[set->count] = added;
  return &set->claims[set->count++];
}

static int64_t room_us(const sim_name *name, size_t capacity, bool admits_readers) {
  int64_t room_us = 0;
  const claim *end = name->live.claims + name->live.count;
  for (const claim *held = name->live.claims; held < end; held++) {
    size_t lasting_count = 0;
    for (const claim *other = name->live.claims; other < end; other++) {
      lasting_count += other->ends_us >= held->ends_us ? 1 + other->further_count : 0;
    }
    if (lasting_count >= capacity && !(admits_readers && held->is_reader))
      room_us = max_i64(room_us, held->ends_us);
  }
  return room_us;
}

int64_t claims_end_us(const sim_name *name) {
  return room_us(name, name->family == FAMILY_PERMIT ? name->permits : 1, false);
}

int64_t claims_end_for_permits_us(const sim_name *name, uint32_t take) {
  return take > name->permits ? NEVER_US : room_us(name, name->permits + 1 - take, false);
}

int64_t claims_end_for_reader_us(const sim_name *name) { return room_us(name, 1, true); }

static const sim_row *find_row(const sim_call *call, const sim_name *name, const field_id *field,
                               store_operation operation) {
  for (const sim_row *found = call->rows; found < call->rows + call->row_count; found++) {
    if (found->name == name && found->operation == operation &&
        (field == NULL || same_field(found->field, *field))) {
      return found;
    }
  }
  return NULL;
}

#define CLAIM_FORMAT "the field %" PRIx64 " of P%" PRIu64 " on %s"
#define CLAIM_WORDS(shown, name) (shown)->field.serial, (shown)->field.engine_id, (name)->key

static void rob(sim_name *name, const claim *old, bool is_protected) {
  claim *robbed = claim_find(&name->robbed, old->field);
  if (robbed == NULL) {
    claim_add(&name->robbed, *old)->is_protected = is_protected;
  } else {
    robbed->is_protected &= is_protected;
  }
}

/* Both ends of a reservation swap one claim for another, and so never leave the name free. */
static bool is_swapped(const sim_call *call, const sim_name *name, const claim *old,
                       const claim_set *fresh) {
  if (fresh->count != 1) return false;
  if (!old->is_reservation)
    return fresh->claims[0].is_reservation && find_row(call, name, &old->field, OP_DETACH) != NULL;
  const sim_row *adopter = find_row(call, name, &fresh->claims[0].field, OP_ACQUIRE);
  if (adopter == NULL) return false;
  return adopter->kind == KIND_ADOPTION ? adopter->caller->order.ticket->token == old->reserved_for
                                        : is_for_heir(adopter);
}

static void check_kept(const sim_call *call, sim_name *name, const claim *old, const claim *now) {
  if (old->ends_us <= true_now_us || (now != NULL && now->ends_us >= old->ends_us)) return;
  const sim_row *first = &call->rows[0];
  /* An asker that no longer waits gives up what was yielded to it. */
  if (first->name == name && first->operation == OP_RELEASE && is_for_heir(first)) return;
  const sim_row *force = find_row(call, name, NULL, OP_FORCE);
  if (force != NULL && now == NULL) {
    check_forced_claim(force->asker, old);
    return rob(name, old, false);
  }
  /* A restore clears away what a snapshot brought back. If that has a holder, its loss will tell.
   */
  if (now == NULL && find_row(call, name, NULL, OP_RESTORE) != NULL && recovery_is_shut())
    return rob(name, old, true);
  bool is_own =
      find_row(call, name, &old->field, OP_RELEASE) != NULL || name->family == FAMILY_LATCH;
  EXPECT(is_own, now != NULL ? "G5" : "G8", "call %u %s " CLAIM_FORMAT, call->number,
         now != NULL ? "shortened" : "removed", CLAIM_WORDS(old, name));
}

/* A release may leave a cooldown. A detach, a yield or an adoption that is undone may reserve. */
static bool may_keep_back(const sim_call *call, const sim_name *name, const claim *left) {
  if (left->ends_us == NEVER_US) return false;
  for (const sim_row *ran = call->rows; ran < call->rows + call->row_count; ran++) {
    if (ran->name != name || (ran->operation != OP_RELEASE && ran->operation != OP_DETACH))
      continue;
    bool reserves =
        ran->operation == OP_DETACH || ran->kind == KIND_YIELD || ran->kind == KIND_ADOPTION;
    if (reserves == left->is_reservation) return true;
  }
  return false;
}

static void check_written(const sim_call *call, sim_name *name, const claim *old, const claim *now,
                          size_t fresh_count) {
  bool is_cooldown = now->field.engine_id == 0 && may_keep_back(call, name, now);
  bool is_latch = name->family == FAMILY_LATCH; /* forms_read() checks its count */
  /* A writer lasts as long as the hash, which its owner's read holds prolong too. */
  bool has_own_reader = name->family == FAMILY_READ_WRITE && old != NULL && !now->is_reader &&
                        name->live.count + fresh_count > 2;
  name->had_cooldown |= is_cooldown;
  /* Deleting a hash leaves its cooldown's hold key, which the next cooldown then inherits. */
  bool is_inherited = now->field.engine_id == 0 && now->is_reader && old != NULL &&
                      claim_find(&name->robbed, now->field) != NULL;
  if (is_cooldown || is_latch || has_own_reader || is_inherited) return;
  const sim_row *writer = find_row(call, name, &now->field, OP_ACQUIRE);
  if (writer == NULL && (writer = find_row(call, name, &now->field, OP_RESTORE)) != NULL &&
      old == NULL) {
    EXPECT(recovery_is_shut(), "G14", "call %u put back " CLAIM_FORMAT " through an open gate",
           call->number, CLAIM_WORDS(now, name));
    seen.happenings[SEEN_RESTORE]++;
  }
  EXPECT(old != NULL || writer == NULL || writer->operation == OP_RESTORE ||
             !(world.is_recovering || recovery_is_shut()),
         "G14", "call %u granted " CLAIM_FORMAT " during a recovery", call->number,
         CLAIM_WORDS(now, name));
  if (writer == NULL && old != NULL) writer = find_row(call, name, &now->field, OP_RENEW);
  EXPECT(writer != NULL, "G3", "call %u %s " CLAIM_FORMAT ", which it may not", call->number,
         old != NULL ? "prolonged" : "created", CLAIM_WORDS(now, name));
  EXPECT(now->ends_us != NEVER_US, "G7", CLAIM_FORMAT " has no TTL", CLAIM_WORDS(now, name));
}

/* Counters restart at 1 for RFencedLock, and do not compare with ours. */
static void check_issued(const sim_name *name, const claim *added) {
  if (added->token == 0 || name->family == FAMILY_FENCED) return;
  EXPECT(added->token > name->issued_token && added->token < UINT64_C(1) << 53, "G6",
         CLAIM_FORMAT " got the token %" PRIu64 " after %" PRIu64, CLAIM_WORDS(added, name),
         added->token, name->issued_token);
}

static void note_written(sim_name *name, const claim *now) {
  TRACE("redis", CLAIM_FORMAT " lasts until %.3f", CLAIM_WORDS(now, name), trace_ms(now->ends_us));
  claim *robbed = claim_find(&name->robbed, now->field);
  if (robbed != NULL) robbed->ends_us = max_i64(robbed->ends_us, now->ends_us);
}

static void replace_claims(sim_name *name, const claim_set *fresh) {
  int64_t ends_us = claims_end_us(name);
  name->taken_us = max_i64(name->taken_us, min_i64(ends_us, true_now_us));
  name->written_us =
      max_i64(name->written_us, min_i64(claims_end_for_reader_us(name), true_now_us));
  if (ends_us <= true_now_us || fresh->count == 0) name->free_us = true_now_us;
  if (ends_us == NEVER_US && !is_counter(name)) name->data_us = true_now_us;
  name->live.count = fresh->count;
  for (size_t i = 0; i < fresh->count; i++) {
    name->live.claims[i] = fresh->claims[i];
    if (fresh->claims[i].token > name->issued_token) name->issued_token = fresh->claims[i].token;
  }
}

static void compare_after_call(const sim_call *call, sim_name *name) {
  claim_set fresh;
  forms_read(name, &fresh);
  if (call->rows[0].name == name && call->rows[0].kind == KIND_YIELD)
    check_yield(call->rows, &fresh);
  for (claim *old = name->live.claims; old < name->live.claims + name->live.count; old++) {
    const claim *now = claim_find(&fresh, old->field);
    if (!is_swapped(call, name, old, &fresh)) check_kept(call, name, old, now);
    if (now != NULL || old->ends_us <= true_now_us) continue;
    TRACE("redis", CLAIM_FORMAT " is removed", CLAIM_WORDS(old, name));
    seen.happenings[SEEN_ABANDONED_GRANT] += !old->was_granted;
  }
  for (claim *now = fresh.claims; now < fresh.claims + fresh.count; now++) {
    const claim *old = claim_find(&name->live, now->field);
    if (old != NULL && old->ends_us <= true_now_us) old = NULL;
    if (old != NULL && old->ends_us >= now->ends_us) {
      EXPECT(now->token >= old->token, "G6", "call %u lowered the token of " CLAIM_FORMAT,
             call->number, CLAIM_WORDS(now, name));
      uint64_t token = now->token;
      *now = *old;
      now->token = token;
      continue;
    }
    check_written(call, name, old, now, fresh.count);
    if (old == NULL) {
      if (find_row(call, name, &now->field, OP_RESTORE) == NULL) check_issued(name, now);
      past_field *added = run_allocate(sizeof *added);
      *added = (past_field){name->past, now->field};
      name->past = added;
    }
    now->made_us = old != NULL ? old->made_us : true_now_us;
    now->was_granted = old != NULL && old->was_granted;
    /* Only the answer to an acquire tells an engine that it has something to undo. */
    bool is_renewal = old != NULL && find_row(call, name, &now->field, OP_ACQUIRE) == NULL;
    now->writer = is_renewal ? old->writer : call;
    now->wanted_us = is_renewal ? old->wanted_us : true_now_us;
    note_written(name, now);
  }
  replace_claims(name, &fresh);
}

void claims_after_call(const sim_call *call) {
  FOR_EACH_NAME(name) { compare_after_call(call, name); }
}

static void compare_after_fault(sim_name *name, bool is_protected) {
  claim_set fresh;
  forms_read(name, &fresh);
  for (claim *old = name->live.claims; old < name->live.claims + name->live.count; old++) {
    claim *now = claim_find(&fresh, old->field);
    if (old->ends_us <= true_now_us) continue;
    if (now == NULL || now->ends_us < old->ends_us || now->token != old->token) {
      rob(name, old, is_protected);
    } else if (now->ends_us == old->ends_us) {
      *now = *old;
    }
  }
  replace_claims(name, &fresh);
}

void claims_after_fault(sim_name *name) { compare_after_fault(name, false); }
void claims_after_forgetting(sim_name *name) { compare_after_fault(name, world.has_gates); }
