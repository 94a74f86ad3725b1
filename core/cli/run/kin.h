/* The processes below and above this one, as /proc shows them. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum { MAX_IDS = 1024 };

typedef struct id_set {
  pid_t ids[MAX_IDS];
  int count;
} id_set;

/* Which processes are the job's, and what the latest survey found of them. */
typedef struct kin {
  pid_t root;           /* every process of the job descends from it */
  pid_t job_group;      /* 0 once it has ended, since its number may then be reused */
  pid_t only_session;   /* if not 0, those that have left this session are not the job's */
  bool spares_nohup;    /* nor are those that ignore HUP */
  bool skips_strangers; /* nor those in the groups of `strangers` */
  id_set strangers;     /* groups with members that are not the job's */

  id_set targets; /* as kill() takes them, so a group is negative */
  int process_count;
  pid_t first_process;
  pid_t unreachable_process; /* one that we may not signal, or 0 */
} kin;

/* Call it before the job is forked. Our own group, and whatever children we have inherited, are
 * strangers. Returns whether there are such children. */
bool kin_init(kin *family);

void kin_add_stranger(kin *family, pid_t group);

/* Looks again, and tells whether any of the job is left. */
bool kin_survey(kin *family);

/* Signals what the latest survey found. It also continues them, since a stopped process would not
 * act on the signal. */
void kin_signal(const kin *family, int signal_number);

typedef struct process_facts {
  pid_t parent; /* 0 if there is none, or the process cannot be seen */
  char name[16];
} process_facts;

process_facts facts_of_process(pid_t process);

/* Reads the start of /proc/PROCESS/FILE as a string, which is empty on failure. Returns `text`. */
char *read_process_file(pid_t process, const char *file, char *text, size_t size);
