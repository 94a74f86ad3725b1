/* Several names as one hold: all or nothing. The group is a hold like any other to the host, which
 * hears nothing of its members. */
#pragma once

#include "lock/locks.h"

/* As hold_create(), for `count` names, at least one, in place of the order's own. A name that is
 * given twice counts once. */
hold *group_create(const hold_order *order, const leasedog_name *names, size_t count,
                   size_t header_bytes);

static inline bool is_group(const hold *held) {
  return held->terms != NULL && held->terms->group != NULL;
}

/* The token of one member; 0 if it is none, or before the grant. Any thread. */
uint64_t group_token_of(const hold *whole, bytes_view name);
