/* Who has each name according to Redis, read from the keys without the scripts' help. */
#pragma once

#include "network.h"

#define EPOCH_US (INT64_C(1800000000) * US_PER_S)
#define COUNTER_KEY "leasedog:tokens"

claim *claim_find(claim_set *set, field_id field);

/* When the name's last claim ends; 0 if it has none. */
int64_t claims_end_us(const sim_name *name);

/* Each reads the keys again. The first checks that the script changed only what it may. */
void claims_after_call(const sim_call *call);
void claims_after_fault(sim_name *name);

static inline bool is_robbed(const sim_request *request) {
  return claim_find(&request->name->robbed, request->field) != NULL;
}
