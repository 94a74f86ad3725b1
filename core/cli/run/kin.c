#include "cli/run/kin.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* What lies deeper comes into view as KILL, which is repeated, takes its ancestors away. */
enum { MAX_GENERATIONS = 128 };

char *read_process_file(pid_t process, const char *file, char *text, size_t size) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/%s", (int)process, file);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t len = fd < 0 ? 0 : read(fd, text, size - 1);
  if (fd >= 0) close(fd);
  text[len < 0 ? 0 : len] = '\0';
  return text;
}

process_facts facts_of_process(pid_t process) {
  process_facts facts = {0};
  char stat[128]; /* "PID (NAME) STATE PARENT ...", where NAME is any bytes */
  const char *start = strchr(read_process_file(process, "stat", stat, sizeof stat), '(');
  const char *end = strrchr(stat, ')');
  if (!start || !end || strlen(end) < strlen(") S 1")) return facts;
  snprintf(facts.name, sizeof facts.name, "%.*s", (int)(end - start - 1), start + 1);
  facts.parent = (pid_t)strtol(end + strlen(") S "), NULL, 10);
  return facts;
}

static bool ignores_hangup(pid_t process) {
  char status[4096];
  const char *line =
      strstr(read_process_file(process, "status", status, sizeof status), "\nSigIgn:");
  return line && (strtoull(line + strlen("\nSigIgn:"), NULL, 16) >> (SIGHUP - 1) & 1);
}

/* After `unshare --pid` alone, /proc still numbers the processes of the outer namespace. */
static bool is_proc_ours(void) {
  char self[16] = "";
  return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

static bool has_id(const id_set *set, pid_t id) {
  for (int i = 0; i < set->count; i++) {
    if (set->ids[i] == id) return true;
  }
  return false;
}

/* To kill(), 0 and -1 mean far more than one group. */
static void add_id(id_set *set, pid_t id) {
  if (abs(id) > 1 && set->count < MAX_IDS && !has_id(set, id)) set->ids[set->count++] = id;
}

typedef void child_visitor(kin *family, pid_t child, int generation);

/* False if the kernel does not list them. */
static bool visit_children(kin *family, pid_t parent, int generation, child_visitor *visit) {
  char pattern[64];
  snprintf(pattern, sizeof pattern, "/proc/%d/task/*/children", (int)parent);
  glob_t lists;
  if (generation == MAX_GENERATIONS || glob(pattern, GLOB_NOSORT, NULL, &lists) != 0) return false;
  for (size_t i = 0; i < lists.gl_pathc; i++) {
    FILE *list = fopen(lists.gl_pathv[i], "re");
    if (!list) continue;
    for (char word[16]; fscanf(list, "%15s", word) == 1;) {
      visit(family, (pid_t)strtol(word, NULL, 10), generation + 1);
    }
    fclose(list);
  }
  globfree(&lists);
  return true;
}

static void add_relative(kin *family, pid_t process, int generation) {
  pid_t group = getpgid(process);
  bool is_among_strangers = group <= 1 || has_id(&family->strangers, group);
  if (group < 0 || (is_among_strangers && family->skips_strangers)) return;
  if (family->only_session != 0 && getsid(process) != family->only_session) return;
  if (family->spares_nohup && ignores_hangup(process)) return;
  /* A signal to a group also reaches a child that is being forked at that moment. */
  add_id(&family->targets, is_among_strangers ? process : -group);
  if (family->process_count++ == 0) family->first_process = process;
  if (kill(process, 0) != 0 && errno == EPERM) family->unreachable_process = process;
  visit_children(family, process, generation, add_relative);
}

static void add_inherited_child(kin *family, pid_t child, int generation) {
  (void)generation;
  kin_add_stranger(family, getpgid(child));
  kin_add_stranger(family, child); /* the group that it may yet make */
}

bool kin_init(kin *family) {
  kin_add_stranger(family, getpgrp());
  bool has_children = waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0;
  if (has_children && is_proc_ours()) visit_children(family, getpid(), 0, add_inherited_child);
  return has_children;
}

void kin_add_stranger(kin *family, pid_t group) { add_id(&family->strangers, group); }

bool kin_survey(kin *family) {
  family->targets.count = family->process_count = family->unreachable_process = 0;
  if (family->job_group != 0 && kill(-family->job_group, 0) != 0 && errno == ESRCH) {
    family->job_group = 0;
  }
  bool is_listed = is_proc_ours() && visit_children(family, family->root, 0, add_relative);
  if (!is_listed || !family->spares_nohup) add_id(&family->targets, -family->job_group);
  return family->targets.count > 0;
}

void kin_signal(const kin *family, int signal_number) {
  for (int i = 0; i < family->targets.count; i++) {
    kill(family->targets.ids[i], signal_number);
    kill(family->targets.ids[i], SIGCONT);
  }
}
