/* Turns the table that a policy returned into settings and rules, or says what is wrong with it. */
#pragma once

#include "policy/policy.h"

/* The table is on top of the stack of `into`'s sandbox. OK, BAD_POLICY or EXHAUSTED. */
leasedog_outcome policy_read_table(policy *into);
