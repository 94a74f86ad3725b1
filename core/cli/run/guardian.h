/* A second process that enforces the timetable, so that a wrapper that is stopped or killed does
 * not leave its job running unlocked. If both are killed, the kernel kills the job. */
#pragma once

#include "cli/run/timetable.h"

typedef struct guardian {
  pid_t pid;
  int line_fd; /* the guardian takes its closing as the wrapper's death */
} guardian;

/* Call it while the wrapper has one thread. The new process closes `unwanted_fd`. False with errno
 * set. */
bool guardian_start(guardian *watcher, timetable *times, kin *family, int unwanted_fd);

/* Makes it read the timetable again; needed only when a time has moved closer. */
void guardian_alert(const guardian *watcher);

/* Once the job is gone. */
void guardian_dismiss(const guardian *watcher);
