#include "cli/run/job.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/view.h"
#include "cli/cli.h"

#define GUARDIAN_NAME "lease-guardian"
/* A process becomes a daemon without a signal to its parent. */
#define DAEMON_POLL_US (50 * US_PER_MS)
#define MIN_KILL_PAUSE_US (2 * US_PER_MS)

enum { TITLE_BYTES = 2 * LEASEDOG_MAX_NAME_BYTES + 64 };

/* ---- Finding and signalling the job, from the wrapper or the guardian ---------------------- */

bool job_survey(job *work) {
  kin *family = &work->family;
  family->root = work->guardian != 0 ? work->guardian : getpid();
  family->skips_strangers = work->guardian == 0 && work->has_other_children;
  family->job_group = work->record->has_group_ended ? 0 : work->group;
  bool is_any_left = kin_survey(family);
  if (family->job_group == 0) work->record->has_group_ended = true;
  return is_any_left;
}

void job_signal(job *work, int signal_number) {
  job_survey(work);
  kin_signal(&work->family, signal_number);
}

void job_signal_group(job *work, int signal_number) {
  if (!work->record->has_group_ended) kill(-work->group, signal_number);
}

/* Called by the job's parent, with the command gone and some child left. */
static bool is_rest_to_be_left(job *work) {
  const job_record *record = work->record;
  bool has_finished =
      !record->leader_signal && !record->was_end_asked && !record->times.was_term_sent;
  if (work->extent == COMMAND_ALONE && has_finished) return true;
  if (work->extent != ALL_BUT_DAEMONS && !work->has_other_children) return false;
  /* If we were started under nohup, the whole job ignores HUP without meaning anything by it. */
  work->family.spares_nohup =
      work->extent == ALL_BUT_DAEMONS && has_finished && !is_signal_ignored(SIGHUP);
  bool is_any_left = job_survey(work);
  work->family.spares_nohup = false;
  return !is_any_left;
}

static void note_child(job *work, const siginfo_t *child) {
  job_record *record = work->record;
  if (child->si_code == CLD_STOPPED) {
    if (child->si_pid == work->guardian) kill(work->guardian, SIGCONT);
    if (getpgid(child->si_pid) == work->group) record->stop_signal = child->si_status;
  } else if (child->si_pid == work->guardian) {
    work->guardian = 0;
  } else if (child->si_pid == work->group && !record->has_leader_ended) {
    bool has_exited = child->si_code == CLD_EXITED;
    record->leader_signal = has_exited ? 0 : child->si_status;
    record->leader_status = has_exited ? child->si_status : exit_status_of_signal(child->si_status);
    record->has_leader_ended = true;
  }
}

void job_reap(job *work) {
  bool has_children = true;
  for (;;) {
    /* Noted before it is collected, so that the news survives a guardian that is killed here. */
    siginfo_t child = {0};
    has_children = waitid(P_ALL, 0, &child, WEXITED | WSTOPPED | WNOHANG | WNOWAIT) == 0;
    if (!has_children || child.si_pid == 0) break;
    note_child(work, &child);
    int change = child.si_code == CLD_STOPPED ? WSTOPPED : WEXITED;
    waitid(P_PID, (id_t)child.si_pid, &child, change | WNOHANG);
  }
  if (work->guardian != 0 || !work->record->has_leader_ended || work->record->is_gone) return;
  work->record->is_gone = !has_children || is_rest_to_be_left(work);
}

/* ---- The times for TERM and KILL ----------------------------------------------------------- */

static void alert_guardian(const job *work) {
  if (work->guardian != 0) kill(work->guardian, SIGCONT);
}

int64_t job_follow_lease(job *work, int64_t deadline_us, int64_t lease_ms, bool is_renewing) {
  timetable *times = &work->record->times;
  if (times->was_term_sent) return NEVER_US;
  int64_t now_us = leasedog_now_us();
  int64_t grace_us = grace_us_of(lease_ms);
  int64_t term_at_us = term_time_us(deadline_us, grace_us, is_renewing ? now_us + grace_us / 2 : 0);
  times->grace_us = grace_us;
  times->kill_at_us = deadline_us;
  if (term_at_us < atomic_exchange(&times->term_at_us, term_at_us)) alert_guardian(work);
  return now_us + max_i64(min_i64(grace_us, deadline_us - now_us) / 4, US_PER_MS);
}

void job_end_now(job *work) {
  if (timetable_end_now(&work->record->times)) alert_guardian(work);
}

static int64_t send_due_signals(job *work) {
  timetable *times = &work->record->times;
  int64_t now_us = leasedog_now_us();
  if (now_us >= times->term_at_us && !atomic_exchange(&times->was_term_sent, true)) {
    job_signal(work, SIGTERM);
  }
  int64_t kill_at_us = times->kill_at_us;
  if (now_us < kill_at_us) return times->was_term_sent ? kill_at_us : times->term_at_us;
  /* KILL is repeated, since a process may have started a session just after it was looked at. */
  job_signal(work, SIGKILL);
  return now_us + min_i64(MIN_KILL_PAUSE_US + (now_us - kill_at_us) / 4, US_PER_S);
}

/* The alarm is a CONT, so it wakes even a process that has been stopped. */
static bool create_alarm(job *work) {
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
  work->has_alarm = work->has_alarm || timer_create(CLOCK_BOOTTIME, &event, &work->alarm) == 0;
  return work->has_alarm;
}

int64_t job_enforce(job *work) {
  int64_t next_us = send_due_signals(work);
  if (work->guardian != 0) return next_us;
  /* From here on, this is the job's parent, which nobody else stands in for. */
  if (work->record->has_leader_ended &&
      (work->extent == ALL_BUT_DAEMONS || work->has_other_children)) {
    next_us = min_i64(next_us, leasedog_now_us() + DAEMON_POLL_US);
  }
  struct itimerspec due = {.it_value = {next_us / US_PER_S, next_us % US_PER_S * 1000}};
  if (create_alarm(work)) timer_settime(work->alarm, TIMER_ABSTIME, &due, NULL);
  return next_us;
}

/* ---- Dead man's switches ------------------------------------------------------------------- */

/* Each end of this socket pair has the kernel send KILL to its target when the other end closes.
 * A copy of both lies unread in the shelf, a socket that wrapper and guardian both keep open, so
 * that happens when the last of them dies. */
static bool create_switch(int ends[2], int shelf_fd) {
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return false;
  for (int i = 0; i < 2; i++) {
    fcntl(ends[i], F_SETSIG, SIGKILL);
    fcntl(ends[i], F_SETFL, O_ASYNC);
  }
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int[2]))] = {0};
  struct msghdr message = {.msg_iov = &(struct iovec){(char[1]){0}, 1},
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof control};
  struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
  *rights = (struct cmsghdr){
      .cmsg_len = CMSG_LEN(sizeof(int[2])), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(rights), ends, sizeof(int[2]));
  sendmsg(shelf_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  return true;
}

static void aim_switches(job *work, const pid_t *targets, int count) {
  /* Most descriptors are left for the engine, which needs them to reconnect. */
  int64_t most = min_i64(MAX_SWITCHES, 1 + sysconf(_SC_OPEN_MAX) / MAX_SWITCHES);
  while (work->switch_count < min_i64(count, most) &&
         create_switch(work->switches[work->switch_count], work->shelf_fd)) {
    work->switch_count++;
  }
  for (int i = 0; i < work->switch_count; i++) {
    for (int end = 0; end < 2; end++) {
      fcntl(work->switches[i][end], F_SETOWN, i < count ? targets[i] : 0);
    }
  }
}

void job_arm_switches(job *work) {
  aim_switches(work, work->family.targets.ids, work->family.targets.count);
}

/* ---- The command --------------------------------------------------------------------------- */

typedef struct grant {
  uint64_t token;
  int64_t deadline_us;
} grant;

static int execute(const job *work, uint64_t token) {
  char token_text[DECIMAL_MAX_BYTES + 1];
  snprintf(token_text, sizeof token_text, "%" PRIu64, token);
  if (setenv("LEASEDOG_NAME", work->lock_name, 1) == 0 &&
      setenv("LEASEDOG_TOKEN", token_text, 1) == 0) {
    work->record->has_started = true;
    execvp(work->argv[0], work->argv);
  }
  int cause = errno;
  work->record->has_started = false;
  char *program = work->argv[0];
  hide_credentials(program);
  complain("cannot run \"%s\": %s", PRINTABLE(program, strlen(program)), strerror(cause));
  return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

/* If the gate closes unopened, the command never runs. */
static int wait_at_gate(const job *work, const sigset_t *usual_mask) {
  setpgid(0, 0);
  sigprocmask(SIG_SETMASK, usual_mask, NULL);
  grant granted;
  if (read(work->gate_fd, &granted, sizeof granted) != sizeof granted) return EXIT_FAILURE;
  if (leasedog_now_us() >= granted.deadline_us) return exit_status_of(LEASEDOG_LOST);
  return execute(work, granted.token);
}

/* ---- The guardian -------------------------------------------------------------------------- */

/* What `ps` shows of it. A `leasedog run` inside the job reads it too, since a title, unlike a
 * variable, outlasts `sudo` and `env -i`. */
static char *guardian_title(char title[TITLE_BYTES], job_extent extent, const char *lock_key) {
  static const char *const marks[] = {"of", "(--allow-daemons) of", "(--close) of"};
  snprintf(title, TITLE_BYTES, GUARDIAN_NAME " %s %s", marks[extent], lock_key);
  hide_credentials(title);
  return title;
}

int job_find_enclosing_runs(const char *lock_key, enclosing_run runs[MAX_ENCLOSING_RUNS]) {
  int count = 0;
  process_facts facts;
  for (pid_t ancestor = getppid(); ancestor > 1 && count < MAX_ENCLOSING_RUNS;
       ancestor = facts.parent) {
    facts = facts_of_process(ancestor);
    if (strcmp(facts.name, GUARDIAN_NAME) != 0) continue;
    char seen[TITLE_BYTES];
    char title[TITLE_BYTES];
    read_process_file(ancestor, "cmdline", seen, sizeof seen);
    for (int extent = ALL_DESCENDANTS; extent <= COMMAND_ALONE; extent++) {
      if (strcmp(seen, guardian_title(title, (job_extent)extent, lock_key)) != 0) continue;
      bool waits_for_us = extent == ALL_DESCENDANTS;
      bool is_daemon = getsid(0) != getsid(ancestor);
      if (waits_for_us || !is_daemon) runs[count++] = (enclosing_run){facts.parent, waits_for_us};
    }
  }
  return count;
}

/* Returns when the job is gone. */
static void keep_watch(job *work, pid_t wrapper, const sigset_t *all_signals) {
  job_record *record = work->record;
  leasedog_engine *engine = NULL;
  bool is_standing_in = false;
  bool has_wrapper = true;
  for (;;) {
    has_wrapper = getppid() == wrapper;
    if (!has_wrapper) job_end_now(work);
    job_reap(work);
    if (has_wrapper && (record->has_leader_ended || record->stop_signal)) kill(wrapper, SIGCHLD);
    if (record->is_gone) break;
    job_enforce(work);
    if (!has_wrapper && !is_standing_in && work->family.unreachable_process != 0) {
      is_standing_in = true;
      engine = work->stand_in(work->data);
    }
    siginfo_t received;
    if (sigwaitinfo(all_signals, &received) < 0 || received.si_code != SI_USER) continue;
    /* A command that signals its parent means the wrapper. */
    bool is_from_command = received.si_pid != 0 && getpgid(received.si_pid) == work->group;
    if (is_from_command && getppid() == wrapper) kill(wrapper, received.si_signo);
  }
  leasedog_close(engine);
  if (has_wrapper || !record->has_started) return;
  /* Last, because a write can block. */
  complain("the wrapper died, %s", is_standing_in ? "and its command went on, as another user"
                                                  : "so its command was ended");
}

static void guard(job *work, pid_t wrapper, const sigset_t *all_signals, const sigset_t *usual) {
  /* In a group of its own, it is out of reach of a signal to the wrapper's. */
  setpgid(0, 0);
  kin_add_stranger(&work->family, getpid());
  work->has_other_children = false;
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, SIGCONT);
  work->group = create_alarm(work) ? fork() : -1;
  if (work->group == 0) _exit(wait_at_gate(work, usual));
  pid_t group_or_error = work->group > 0 ? work->group : -errno;
  if (work->group > 0) setpgid(work->group, work->group);
  /* Under another name, it is spared by whoever kills every `leasedog`. */
  prctl(PR_SET_NAME, GUARDIAN_NAME);
  set_process_title(guardian_title((char[TITLE_BYTES]){0}, work->extent, work->lock_key));
  send(work->gate_fd, &group_or_error, sizeof group_or_error, MSG_NOSIGNAL);
  close(work->gate_fd);
  if (work->group > 0) keep_watch(work, wrapper, all_signals);
}

/* ---- The wrapper's calls ------------------------------------------------------------------- */

bool job_prepare(job *work) {
  signal(SIGCHLD, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  work->has_other_children = kin_init(&work->family);
  if (work->extent == ALL_BUT_DAEMONS) work->family.only_session = getsid(0);
  work->record =
      mmap(NULL, sizeof(job_record), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  int gate[2];
  int shelf[2];
  if (work->record == MAP_FAILED || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate) != 0 ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, shelf) != 0) {
    return false;
  }
  work->record->times.term_at_us = work->record->times.kill_at_us = NEVER_US;
  work->record->times.grace_us = MAX_GRACE_US;
  work->shelf_fd = shelf[0];

  sigset_t all;
  sigset_t usual;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &usual);
  pid_t wrapper = getpid();
  work->guardian = fork();
  if (work->guardian == 0) {
    close(gate[1]);
    work->gate_fd = gate[0];
    guard(work, wrapper, &all, &usual);
    _exit(EXIT_SUCCESS);
  }
  sigprocmask(SIG_SETMASK, &usual, NULL);
  close(gate[0]);
  work->gate_fd = gate[1];
  kin_add_stranger(&work->family, work->guardian);
  return work->guardian > 0;
}

bool job_await_readiness(job *work) {
  pid_t group_or_error = -ECHILD;
  if (read(work->gate_fd, &group_or_error, sizeof group_or_error) < 0) return false;
  if (group_or_error < 0) {
    errno = -group_or_error;
    return false;
  }
  work->group = group_or_error;
  aim_switches(work, (pid_t[]){-work->group}, 1);
  return work->switch_count == 1;
}

void job_start(job *work, uint64_t token, int64_t deadline_us) {
  send(work->gate_fd, &(grant){token, deadline_us}, sizeof(grant), MSG_NOSIGNAL);
}

void job_close(job *work) {
  aim_switches(work, NULL, 0);
  close(work->gate_fd);
  if (work->group != 0 && !work->record->has_leader_ended) kill(work->group, SIGKILL);
  /* The guardian ends with the job. */
  alert_guardian(work);
  if (work->guardian != 0) waitpid(work->guardian, NULL, WUNTRACED);
}
