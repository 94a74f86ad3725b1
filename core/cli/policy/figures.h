/* What an operator must weigh, found by running the model, not by formula. */
#pragma once

#include "cli/policy/model.h"

enum { CROWD_LOCK_COUNT = 10000 };

typedef struct figures {
  bool is_renewed;        /* if not, only the blocking times below have a meaning */
  int64_t survived_us;    /* the longest outage that the lock outlives wherever it starts */
  int64_t worst_start_us; /* where a longer one can cost the lock */
  int64_t least_blocked_us, most_blocked_us; /* after a crash of the holder */
  double calls_per_s, renewals_per_s;        /* with CROWD_LOCK_COUNT locks */
} figures;

/* Over the length of `plan`, without its outages. Outcomes are those of model_run(). */
leasedog_outcome figures_measure(const scenario *plan, figures *measured);
