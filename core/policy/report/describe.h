/* The effective settings, for a person or a program. */
#pragma once

#include "policy/live/decider.h"

/* `notes` is NULL, or lines that each end in NUL. OK, INVALID or EXHAUSTED. */
leasedog_outcome policy_describe(const layers *in_force, const buffer *notes,
                                 leasedog_format format, char **text);
