#include "cli/run/kin.h"

#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_GENERATIONS = 64 };

static bool has_group(const group_set *set, pid_t group) {
  for (int i = 0; i < set->count; i++) {
    if (set->ids[i] == group) return true;
  }
  return false;
}

static bool group_exists(pid_t group) { return kill(-group, 0) == 0 || errno != ESRCH; }

static void add_group(group_set *set, pid_t group) {
  if (group <= 1 || set->count == MAX_GROUPS || has_group(set, group)) return;
  if (group_exists(group)) set->ids[set->count++] = group;
}

static void add_descendants(kin *family, pid_t parent, int generation);

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_GENERATIONS deep */
static void add_listed_children(kin *family, const char *path, int generation) {
  FILE *list = fopen(path, "re");
  if (!list) return;
  for (char word[16]; fscanf(list, "%15s", word) == 1;) {
    pid_t child = (pid_t)strtol(word, NULL, 10);
    pid_t group = getpgid(child);
    if (getsid(child) != family->session || has_group(&family->strangers, group)) continue;
    add_group(&family->groups, group);
    add_descendants(family, child, generation + 1);
  }
  fclose(list);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void add_descendants(kin *family, pid_t parent, int generation) {
  char pattern[64];
  snprintf(pattern, sizeof pattern, "/proc/%d/task/*/children", (int)parent);
  glob_t lists;
  if (generation == MAX_GENERATIONS || glob(pattern, GLOB_NOSORT, NULL, &lists) != 0) return;
  for (size_t i = 0; i < lists.gl_pathc; i++) {
    add_listed_children(family, lists.gl_pathv[i], generation);
  }
  globfree(&lists);
}

void kin_init(kin *family) {
  *family = (kin){.wrapper = getpid(), .session = getsid(0)};
  add_descendants(family, family->wrapper, 0);
  family->strangers = family->groups;
  family->groups.count = 0;
  kin_add_stranger(family, getpgrp());
}

void kin_add_stranger(kin *family, pid_t group) { add_group(&family->strangers, group); }

bool kin_survey(kin *family) {
  group_set known = family->groups;
  family->groups.count = 0;
  add_group(&family->groups, family->job_group);
  if (family->wrapper != 0) {
    add_descendants(family, family->wrapper, 0);
    return family->groups.count > 0;
  }
  /* Orphans no longer come to the wrapper, so the groups seen a moment ago are the only trail. */
  for (int i = 0; i < known.count; i++) add_group(&family->groups, known.ids[i]);
  for (int i = 0; i < family->groups.count; i++) add_descendants(family, family->groups.ids[i], 0);
  return family->groups.count > 0;
}

void kin_signal(kin *family, int signal_number) {
  kin_survey(family);
  for (int i = 0; i < family->groups.count; i++) {
    kill(-family->groups.ids[i], signal_number);
    kill(-family->groups.ids[i], SIGCONT);
  }
}
