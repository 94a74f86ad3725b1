/* A simulation's result, on standard output. */
#pragma once

#include "cli/policy/figures.h"

void report_timeline(const scenario *plan, const trace *run, const figures *measured);

/* OK or EXHAUSTED. */
leasedog_outcome report_json(const scenario *plan, const trace *run, const figures *measured);
