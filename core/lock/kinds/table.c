#include "lock/kinds/rows.h"

const lock_kind *const lock_kinds[KIND_COUNT] = {
    [LEASEDOG_KIND_EXCLUSIVE] = &exclusive_kind, [LEASEDOG_KIND_FENCED] = &fenced_kind,
    [LEASEDOG_KIND_FAIR] = &fair_kind,           [LEASEDOG_KIND_READ] = &read_kind,
    [LEASEDOG_KIND_WRITE] = &write_kind,         [LEASEDOG_KIND_PERMIT] = &permit_kind,
    [LEASEDOG_KIND_LEADER] = &leader_kind,       [KIND_WATCH_RELEASE] = &watch_release_kind,
    [KIND_WATCH_HOLDER] = &watch_holder_kind,    [KIND_WATCH_LATCH] = &watch_latch_kind,
};
