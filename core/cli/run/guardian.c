#include "cli/run/guardian.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/cli.h"

#define GROUP_POLL_US (20 * US_PER_MS)

/* Each end of this socket pair has the kernel send KILL to the group when the other end closes.
 * Wrapper and guardian both keep both ends, so that happens when the last of them dies. */
static bool arm_dead_mans_switch(pid_t group) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return false;
  for (int i = 0; i < 2; i++) {
    if (fcntl(ends[i], F_SETOWN, -group) != 0 || fcntl(ends[i], F_SETSIG, SIGKILL) != 0 ||
        fcntl(ends[i], F_SETFL, O_ASYNC) != 0) {
      return false;
    }
  }
  return true;
}

static void guard_while_wrapper_lives(timetable *times, kin *family, int timer_fd, int line_fd) {
  char alerts[64];
  do {
    sleep_until(timer_fd, timetable_enforce(times, family), line_fd, -1);
  } while (recv(line_fd, alerts, sizeof alerts, MSG_DONTWAIT) != 0);
}

static void end_orphaned_job(timetable *times, kin *family, int timer_fd) {
  family->wrapper = 0;
  timetable_end_now(times);
  while (!times->was_kill_sent && kin_survey(family)) {
    int64_t look_again_us = leasedog_now_us() + GROUP_POLL_US;
    sleep_until(timer_fd, min_i64(timetable_enforce(times, family), look_again_us), -1, -1);
  }
}

static void guard(timetable *times, kin *family, int timer_fd, int line_fd) {
  /* Under another name, it is spared by whoever kills every `leasedog`. */
  prctl(PR_SET_NAME, "lease-guardian");
  setpgid(0, 0);
  kin_add_stranger(family, getpid());
  guard_while_wrapper_lives(times, family, timer_fd, line_fd);
  bool has_job_started = times->kill_at_us != NEVER_US;
  end_orphaned_job(times, family, timer_fd);
  /* Last, because a write can block. */
  if (has_job_started) complain("the wrapper died, so its command was ended");
}

bool guardian_start(guardian *watcher, timetable *times, kin *family, int unwanted_fd) {
  int line[2];
  int timer_fd = create_wake_timer();
  if (timer_fd < 0 || !arm_dead_mans_switch(family->job_group) ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, line) != 0) {
    return false;
  }
  sigset_t all;
  sigset_t usual;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &usual);
  pid_t pid = fork();
  if (pid == 0) {
    close(unwanted_fd);
    close(line[1]);
    guard(times, family, timer_fd, line[0]);
    _exit(EXIT_SUCCESS);
  }
  sigprocmask(SIG_SETMASK, &usual, NULL);
  close(timer_fd);
  close(line[0]);
  *watcher = (guardian){pid, line[1]};
  /* In a group of its own, out of reach of a signal to the wrapper's. */
  if (pid < 0 || setpgid(pid, pid) != 0) return false;
  kin_add_stranger(family, pid);
  return true;
}

void guardian_alert(const guardian *watcher) {
  send(watcher->line_fd, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void guardian_dismiss(const guardian *watcher) {
  /* If it died early and was collected, its pid may be another's by now. */
  if (waitpid(watcher->pid, NULL, WNOHANG) != 0) return;
  kill(watcher->pid, SIGKILL);
  waitpid(watcher->pid, NULL, 0);
}
