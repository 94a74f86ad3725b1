/* Libraries that are opened at run time, once a process. */
#pragma once

#include "leasedog.h"

/* Calls `load` unless an earlier call succeeded. A failure is not remembered, because a shortage of
 * descriptors or memory passes. Any thread. */
leasedog_outcome shared_library_load(_Atomic bool *is_loaded, leasedog_outcome (*load)(void));

/* Reports the dlopen() that has just failed: EXHAUSTED for such a shortage, else INVALID. */
leasedog_outcome fail_to_load(const char *soname);
