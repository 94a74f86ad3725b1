/* Who has each name according to Redis, read from the keys without the scripts' help. */
#pragma once

#include "network.h"

#define EPOCH_US (INT64_C(1800000000) * US_PER_S)
#define COUNTER_KEY "leasedog:tokens"

claim *claim_find(claim_set *set, field_id field);
claim *claim_add(claim_set *set, claim added);

/* From when there is room for another holder, reader or `take` permits; 0 if there always was. */
int64_t claims_end_us(const sim_name *name);
int64_t claims_end_for_reader_us(const sim_name *name);
int64_t claims_end_for_permits_us(const sim_name *name, uint32_t take);

/* Each reads the keys again. The first checks that the script changed only what it may. */
void claims_after_call(const sim_call *call);
void claims_after_fault(sim_name *name);
void claims_after_forgetting(sim_name *name);

static inline bool is_part_robbed(const sim_part *part) {
  const claim *robbed = claim_find(&part->name->robbed, part->field);
  return robbed != NULL && !robbed->is_protected;
}

static inline bool is_robbed(const sim_request *request) {
  FOR_EACH_PART(part, request) {
    if (is_part_robbed(part)) return true;
  }
  return false;
}

/* ---- forms.c ---- */

/* From an owner's field, or from a permit's id in hex. */
field_id field_of(const char *id);

void forms_read(const sim_name *name, claim_set *set);
