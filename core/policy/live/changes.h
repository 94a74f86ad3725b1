/* Changing the policy of a keeper. Compiling needs no keeper, so it can stay off the loop side.
 * These are apart from keeper.h so that the rest of the library never sees the headers of Lua. */
#pragma once

#include "policy/live/decider.h"
#include "policy/live/keeper.h"

/* How messages name a policy that was given as text. */
#define TEXT_ORIGIN "policy source"

/* Each takes over `next` whatever the outcome: OK, BAD_POLICY or EXHAUSTED. */
leasedog_outcome policy_keeper_load(policy_keeper *keeper, policy *next);
leasedog_outcome policy_keeper_override(policy_keeper *keeper, int key, policy *next);

/* A keeper of no engine, for trying a policy. `*keeper` is to be closed whatever the outcome. */
leasedog_outcome policy_keeper_open_on(const policy_source *given, uint64_t seed,
                                       const policy_listener *listener, policy_keeper **keeper);

/* The same, but it takes over `draft`, and borrows the defaults of `lender`, which must outlast it.
 */
leasedog_outcome policy_keeper_open_beside(const policy_keeper *lender, policy *draft,
                                           const policy_listener *listener, policy_keeper **keeper);

const layers *policy_keeper_layers(const policy_keeper *keeper);
