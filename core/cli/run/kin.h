/* All of the job: its own process group, and the groups that its descendants make within the same
 * session, as timeout(1) and shells with job control do. A daemon, which starts a new session, is
 * no longer part of it. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum { MAX_IDS = 256 };

typedef struct id_set {
  pid_t ids[MAX_IDS];
  int count;
} id_set;

typedef struct kin {
  pid_t job_group;
  pid_t wrapper; /* 0 once it has died */
  pid_t session;
  id_set strangers; /* below the wrapper, but not the job's */
  id_set groups;    /* as last seen */
} kin;

/* Before the job is forked. Whatever children the wrapper has inherited are strangers. */
void kin_init(kin *family);

void kin_add_stranger(kin *family, pid_t group);

/* Looks again, from the wrapper or the guardian, and tells whether any of it is left. */
bool kin_survey(kin *family);

/* Also continues each group, since a stopped process would not act on the signal. */
void kin_signal(kin *family, int signal_number);
