/* What Redis remembers of the jobs of `leasedog run`: whether a period is done, and the last
 * success of each. */
#pragma once

#include "lock/store.h"

struct query;

/* The times are on Redis's clock. Only JOB_CHECK gives them; `last_start_ms` is 0 if none. */
typedef void job_answer_fn(leasedog_outcome outcome, const char *detail, int64_t last_start_ms,
                           int64_t now_ms, void *data);

/* Carries out any action but JOB_LIST; on a quorum, with a majority. On OK, `done` runs once. */
leasedog_outcome jobs_post(leasedog_engine *engine, const job_terms *terms, job_answer_fn *done,
                           void *data);

/* Takes a job out of the metrics until it next succeeds or starts with a period, and says so in the
 * history. It blocks, and needs an engine on a thread of its own. NOT_HELD if the metrics have no
 * such job. */
leasedog_outcome jobs_retire(leasedog_engine *engine, bytes_view name);

/* In place of a job_success's duration. With a period, the job has started and is expected to
 * succeed. Without one, it is retired. */
enum { JOB_NO_SUCCESS = -1 };

typedef struct job_success {
  bytes_view name;
  int64_t ended_ms;  /* on Redis's clock; without a success, when it was first started or retired */
  int64_t period_ms; /* 0 if it has none */
  int64_t duration_ms;
} job_success;

/* `server` is 0, or any of a quorum. The answer's text is for job_success_read(). */
void jobs_ask_successes(struct query *asking, bytes_view prefix, size_t server,
                        void (*on_answer)(struct query *, const store_result *, void *),
                        void *context);

/* Takes the next one off `text`. False at its end. */
bool job_success_read(bytes_view *text, job_success *out);
