#include "cli/run/kin.h"

#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_GENERATIONS = 64 };

static bool has_id(const id_set *set, pid_t id) {
  for (int i = 0; i < set->count; i++) {
    if (set->ids[i] == id) return true;
  }
  return false;
}

static bool group_exists(pid_t group) { return kill(-group, 0) == 0 || errno != ESRCH; }

static void add_id(id_set *set, pid_t id) {
  if (id > 1 && set->count < MAX_IDS && !has_id(set, id)) set->ids[set->count++] = id;
}

static void add_group(kin *family, pid_t group) {
  if (group > 1 && group_exists(group)) add_id(&family->groups, group);
}

typedef void child_visitor(kin *family, pid_t child, int generation);

static void visit_children(kin *family, pid_t parent, int generation, child_visitor *visit) {
  char pattern[64];
  snprintf(pattern, sizeof pattern, "/proc/%d/task/*/children", (int)parent);
  glob_t lists;
  if (generation == MAX_GENERATIONS || glob(pattern, GLOB_NOSORT, NULL, &lists) != 0) return;
  for (size_t i = 0; i < lists.gl_pathc; i++) {
    FILE *list = fopen(lists.gl_pathv[i], "re");
    if (!list) continue;
    for (char word[16]; fscanf(list, "%15s", word) == 1;) {
      visit(family, (pid_t)strtol(word, NULL, 10), generation + 1);
    }
    fclose(list);
  }
  globfree(&lists);
}

static void add_relative(kin *family, pid_t process, int generation) {
  pid_t group = getpgid(process);
  if (getsid(process) != family->session || has_id(&family->strangers, group)) return;
  add_group(family, group);
  visit_children(family, process, generation, add_relative);
}

static void add_inherited_child(kin *family, pid_t child, int generation) {
  (void)generation;
  kin_add_stranger(family, getpgid(child));
  kin_add_stranger(family, child); /* the group that it may yet make */
}

void kin_init(kin *family) {
  *family = (kin){.wrapper = getpid(), .session = getsid(0)};
  kin_add_stranger(family, getpgrp());
  visit_children(family, family->wrapper, 0, add_inherited_child);
}

void kin_add_stranger(kin *family, pid_t group) { add_id(&family->strangers, group); }

bool kin_survey(kin *family) {
  id_set known = family->groups;
  family->groups.count = 0;
  add_group(family, family->job_group);
  if (family->wrapper != 0) {
    visit_children(family, family->wrapper, 0, add_relative);
    return family->groups.count > 0;
  }
  /* Orphans no longer come to the wrapper, so the groups seen a moment ago are the only trail. */
  for (int i = 0; i < known.count; i++) add_group(family, known.ids[i]);
  for (int i = 0; i < family->groups.count; i++) {
    visit_children(family, family->groups.ids[i], 0, add_relative);
  }
  return family->groups.count > 0;
}

void kin_signal(kin *family, int signal_number) {
  kin_survey(family);
  for (int i = 0; i < family->groups.count; i++) {
    kill(-family->groups.ids[i], signal_number);
    kill(-family->groups.ids[i], SIGCONT);
  }
}
