#include "runtime/fleet_policy.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "policy/live/changes.h"
#include "policy/live/ledger.h"
#include "runtime/engine.h"
#include "runtime/shelf.h"

/* For a push whose message never comes. An idle engine does not ask. */
#define LOOK_INTERVAL_US (10 * US_PER_S)
#define RETRY_PAUSE_US US_PER_S
#define TRIAL_SLICE_US (2 * US_PER_MS)
enum { MAX_ASKERS = 8, MAX_TRIALS = 4, HOLDS_PER_BUDGET = 128, PROBLEM_BYTES = 512 };
enum { NO_VERSION = -1 };

struct fleet_policy {
  engine_core *core;
  char name[LEDGER_MAX_NAME_BYTES + 1], prefix[LEASEDOG_MAX_NAME_BYTES + 1], key[SHELF_KEY_BYTES];
  int64_t stamp, announced_stamp; /* of ledgers */
  int64_t number, version_stamp;  /* of the version in force */
  char problem[PROBLEM_BYTES];    /* why that is not the one that it should be; or empty */
  char obstacle[PROBLEM_BYTES];   /* what requests are told while they wait for the first */
  shelf_call reading;
  bool wants_whole, is_look_due, has_warned_deaf;
  timer_watcher timer;
  uint64_t grants_at_look;
  inquirer askers[MAX_ASKERS];
  size_t asker_count;
  list trials;
  size_t trial_count;
};

static void answer(const fleet_policy *self, const inquirer *asker, bool changes,
                   size_t ending_count, const char *problem) {
  char text[PROBLEM_BYTES + 4 * (DECIMAL_MAX_BYTES + 1)];
  snprintf(text, sizeof text, "%" PRId64 " %" PRId64 " %d %zu %.500s", self->stamp, self->number,
           changes, ending_count, problem);
  inquiry_answer(self->core, asker, view_of_string(text));
}

static const pushed_version *own_version(const fleet_policy *self, ledger *found) {
  char host[INQUIRY_HOST_BYTES] = "";
  gethostname(host, sizeof host - 1);
  return ledger_find(found, ledger_choose(found, self->core->id, host));
}

static int64_t stamp_of(const pushed_version *version) {
  return version != NULL ? version->stamp : 0;
}

/* It holds up the loop, but only for as long as the sandbox lets a policy load. */
static leasedog_outcome compile(const fleet_policy *self, const pushed_version *version,
                                policy **compiled) {
  policy_source source;
  return policy_compile_if_read(source_of_version(self->name, version, &source), &source,
                                self->core->id ^ (uint64_t)leasedog_now_us(), compiled);
}

/* ---- Following ---- */

static leasedog_outcome put_in_force(fleet_policy *self, const pushed_version *version) {
  if (stamp_of(version) == self->version_stamp) return LEASEDOG_OK;
  policy *next = NULL;
  leasedog_outcome outcome = compile(self, version, &next);
  if (outcome == LEASEDOG_OK) outcome = policy_keeper_load(self->core->policy, next);
  if (outcome != LEASEDOG_OK) return outcome;
  self->number = version != NULL ? version->number : 0;
  self->version_stamp = stamp_of(version);
  return LEASEDOG_OK;
}

/* An older ledger is one that Redis has fallen back to, unless a push has just announced it. */
static leasedog_outcome take_ledger(fleet_policy *self, const shelf_call *read) {
  bool is_older = read->newest_stamp < self->stamp && read->newest_stamp != self->announced_stamp;
  if (self->stamp > 0 && (is_older || read->newest_stamp == 0)) return LEASEDOG_OK;
  self->announced_stamp = 0;
  ledger found;
  if (!ledger_read((bytes_view){read->newest.bytes, read->newest.len}, &found))
    return fail(LEASEDOG_CONFLICT, "fleet:%s: its record in Redis is damaged", self->name);
  leasedog_outcome outcome = put_in_force(self, own_version(self, &found));
  if (outcome != LEASEDOG_EXHAUSTED) self->stamp = found.stamp;
  if (outcome != LEASEDOG_BAD_POLICY || self->number != 0) return outcome;
  char cause[PROBLEM_BYTES];
  snprintf(cause, sizeof cause, "%s", leasedog_last_error());
  if (found.canary != 0) put_in_force(self, ledger_find(&found, found.stable));
  return fail(outcome, "%s", cause);
}

static void note_problem(fleet_policy *self, leasedog_outcome outcome) {
  const char *problem = outcome == LEASEDOG_OK ? "" : leasedog_last_error();
  bool is_news = strncmp(problem, self->problem, sizeof self->problem - 1) != 0;
  snprintf(self->problem, sizeof self->problem, "%s", problem);
  if (!is_news || outcome == LEASEDOG_OK || outcome == LEASEDOG_UNAVAILABLE) return;
  char message[ERROR_MESSAGE_BYTES];
  snprintf(message, sizeof message, "%s (the last good policy stays in force)", self->problem);
  listeners_on_notice(self->core, LEASEDOG_NOTICE_POLICY_REJECTED, message);
}

static void keep_grants_back(fleet_policy *self, leasedog_outcome failure, const char *cause) {
  snprintf(self->obstacle, sizeof self->obstacle, "the policy fleet:%s has not been read: %.400s",
           self->name, cause);
  locks_await_policy(&self->core->locks, self->obstacle, failure);
}

static void start_reading(fleet_policy *self) {
  self->is_look_due = false;
  self->grants_at_look = self->core->locks.stats.grants;
  shelf_read(&self->reading, view_of_string(self->key),
             self->wants_whole ? SHELF_IN_FORCE : SHELF_STAMP);
}

static void set_timer(fleet_policy *self, int64_t pause_us) {
  reactor_set_timer(&self->core->events, &self->timer, leasedog_now_us() + pause_us);
}

static void on_whole_read(fleet_policy *self, const shelf_call *read) {
  locks *all = &self->core->locks;
  leasedog_outcome outcome = read->outcome == LEASEDOG_OK ? take_ledger(self, read)
                                                          : fail(read->outcome, "%s", read->detail);
  note_problem(self, outcome);
  self->wants_whole =
      outcome != LEASEDOG_OK && outcome != LEASEDOG_BAD_POLICY && outcome != LEASEDOG_CONFLICT;
  if (all->policy_obstacle != NULL && self->wants_whole) {
    keep_grants_back(self, outcome, self->problem);
  } else if (all->policy_obstacle != NULL) {
    locks_await_policy(all, NULL, LEASEDOG_OK);
  }
  /* Not having heard from Redis is no refusal: the answer follows a later try. */
  while (outcome != LEASEDOG_UNAVAILABLE && self->asker_count > 0)
    answer(self, &self->askers[--self->asker_count], false, 0, self->problem);
}

static void on_read(shelf_call *read) {
  fleet_policy *self = CONTAINER_OF(read, fleet_policy, reading);
  if (self->wants_whole) {
    on_whole_read(self, read);
  } else if (read->outcome == LEASEDOG_OK && read->newest_stamp > self->stamp) {
    self->wants_whole = self->is_look_due = true;
  }
  shelf_stop(read);
  if (self->is_look_due) return start_reading(self);
  self->is_look_due = read->outcome == LEASEDOG_UNAVAILABLE;
  set_timer(self, self->is_look_due ? RETRY_PAUSE_US : LOOK_INTERVAL_US);
}

/* Other engines keep quiet about this, since no lock needs the channel. */
static void warn_if_deaf(fleet_policy *self) {
  if (self->core->inquiries.was_subscribed || self->has_warned_deaf) return;
  self->has_warned_deaf = true;
  char message[ERROR_MESSAGE_BYTES];
  snprintf(message, sizeof message,
           "this engine takes pushes to fleet:%s late, and no push or `leasedog fleet` counts it: "
           "it needs +subscribe &%sleasedog:fleet:*",
           self->name, PRINTABLE(self->prefix, strlen(self->prefix)));
  listeners_on_notice(self->core, LEASEDOG_NOTICE_WARNING, message);
}

static void on_timer(timer_watcher *timer) {
  fleet_policy *self = CONTAINER_OF(timer, fleet_policy, timer);
  const locks *all = &self->core->locks;
  if (shelf_is_busy(&self->reading)) return;
  /* Redis answered the last look, so it has had time to confirm a subscription. */
  if (!self->wants_whole && !self->is_look_due) warn_if_deaf(self);
  bool is_in_use = all->schedule.count > 0 || all->stats.grants != self->grants_at_look;
  if (is_in_use || self->wants_whole || self->is_look_due) return start_reading(self);
  set_timer(self, LOOK_INTERVAL_US);
}

void fleet_policy_look(engine_core *core) {
  fleet_policy *self = core->fleet_policy;
  if (self == NULL) return;
  if (core->locks.policy_failure == LEASEDOG_UNAVAILABLE)
    keep_grants_back(self, LEASEDOG_OK, "Redis has yet to answer");
  self->is_look_due = true;
  if (!shelf_is_busy(&self->reading)) start_reading(self);
}

void fleet_policy_reload(engine_core *core) {
  fleet_policy *self = core->fleet_policy;
  if (self == NULL) return;
  self->version_stamp = NO_VERSION;
  self->wants_whole = true;
  start_reading(self);
}

/* ---- Trying a draft on the locks that are held ---- */

typedef struct trial {
  fleet_policy *follower;
  list_node link;
  inquirer asker;
  char key[SHELF_KEY_BYTES], problem[PROBLEM_BYTES];
  shelf_call reading;
  policy_keeper *keeper;
  timer_watcher timer;
  size_t tried_count, ending_count;
} trial;

static void free_trial(trial *self) {
  fleet_policy *follower = self->follower;
  follower->trial_count--;
  shelf_stop(&self->reading);
  reactor_stop_timer(&follower->core->events, &self->timer);
  policy_keeper_close(self->keeper);
  free(self);
}

static void end_trial(trial *self, bool changes, const char *problem) {
  answer(self->follower, &self->asker, changes, self->ending_count, problem);
  list_remove(&self->follower->trials, &self->link);
  free_trial(self);
}

/* Holds change places between slices, so the count of a large engine is only close. */
static void try_slice(timer_watcher *timer) {
  trial *self = CONTAINER_OF(timer, trial, timer);
  engine_core *core = self->follower->core;
  int64_t end_us = leasedog_now_us() + TRIAL_SLICE_US;
  while (self->tried_count < core->locks.schedule.count) {
    if (leasedog_now_us() > end_us) return reactor_set_timer(&core->events, timer, end_us);
    policy_keeper_begin_turn(self->keeper);
    self->ending_count += locks_count_ending(&core->locks, policy_keeper_advisor(self->keeper),
                                             self->tried_count, HOLDS_PER_BUDGET);
    self->tried_count += HOLDS_PER_BUDGET;
  }
  end_trial(self, true, self->problem);
}

static void on_trial_notice(void *context, leasedog_notice_type type, const char *message) {
  trial *self = context;
  if (type == LEASEDOG_NOTICE_POLICY_FAULT) snprintf(self->problem, PROBLEM_BYTES, "%s", message);
}

static void on_draft_read(shelf_call *read) {
  trial *self = CONTAINER_OF(read, trial, reading);
  const fleet_policy *follower = self->follower;
  ledger draft;
  if (read->outcome != LEASEDOG_OK) return end_trial(self, true, read->detail);
  if (read->newest.len == 0 ||
      !ledger_read((bytes_view){read->newest.bytes, read->newest.len}, &draft))
    return end_trial(self, true, "the draft is not in Redis");
  const pushed_version *version = own_version(follower, &draft);
  if (stamp_of(version) == follower->version_stamp) return end_trial(self, false, "");
  policy *tried = NULL;
  const policy_listener listener = {.self = self, .on_notice = on_trial_notice};
  leasedog_outcome outcome = compile(follower, version, &tried);
  if (outcome == LEASEDOG_OK)
    outcome = policy_keeper_open_beside(follower->core->policy, tried, &listener, &self->keeper);
  if (outcome != LEASEDOG_OK) return end_trial(self, true, leasedog_last_error());
  try_slice(&self->timer);
}

/* ---- Questions ---- */

/* NULL if it has declined. */
static fleet_policy *take_question(engine_core *core, const inquirer *asker, bytes_view question,
                                   int64_t *stamp) {
  fleet_policy *self = core->fleet_policy;
  *stamp = ledger_stamp_of(question);
  if (self != NULL && *stamp >= 0 && question.len > 0) {
    const char *name = (const char *)memchr(question.bytes, ' ', question.len) + 1;
    bytes_view asked = {name, question.len - (size_t)(name - question.bytes)};
    if (views_are_equal(asked, view_of_string(self->name))) return self;
  }
  inquiry_decline(core, asker);
  return NULL;
}

void fleet_policy_answer_state(engine_core *core, const inquirer *asker, bytes_view question) {
  int64_t stamp = 0;
  const fleet_policy *self = take_question(core, asker, question, &stamp);
  if (self != NULL) answer(self, asker, false, 0, self->problem);
}

void fleet_policy_answer_trial(engine_core *core, const inquirer *asker, bytes_view question) {
  int64_t stamp = 0;
  fleet_policy *self = take_question(core, asker, question, &stamp);
  if (self == NULL) return;
  trial *begun = self->trial_count < MAX_TRIALS ? allocate_zeroed(sizeof *begun) : NULL;
  if (begun == NULL) return answer(self, asker, true, 0, "it has no room to try another draft");
  begun->follower = self;
  begun->asker = *asker;
  begun->reading = (shelf_call){.core = core, .on_end = on_draft_read};
  begun->timer.on_due = try_slice;
  list_append(&self->trials, &begun->link);
  self->trial_count++;
  shelf_read(&begun->reading,
             shelf_key(begun->key, view_of_string(self->prefix), self->name, "draft", stamp),
             SHELF_IN_FORCE);
}

void fleet_policy_answer_pushed(engine_core *core, const inquirer *asker, bytes_view question) {
  int64_t stamp = 0;
  fleet_policy *self = take_question(core, asker, question, &stamp);
  if (self == NULL) return;
  if (self->asker_count < MAX_ASKERS) self->askers[self->asker_count++] = *asker;
  self->announced_stamp = stamp;
  self->wants_whole = true;
  start_reading(self);
}

/* ---- Its life ---- */

void fleet_policy_leave(engine_core *core) {
  fleet_policy *self = core->fleet_policy;
  if (self == NULL) return;
  for (list_node *first; (first = list_shift(&self->trials)) != NULL;)
    free_trial(CONTAINER_OF(first, trial, link));
  shelf_stop(&self->reading);
  reactor_stop_timer(&core->events, &self->timer);
  if (core->locks.policy_obstacle != NULL) locks_await_policy(&core->locks, NULL, LEASEDOG_OK);
  free(self);
  core->fleet_policy = NULL;
}

leasedog_outcome fleet_policy_follow(engine_core *core, bytes_view prefix, const char *name) {
  leasedog_outcome outcome = fleet_check_name(name);
  if (outcome != LEASEDOG_OK) return outcome;
  if (core->fleet_policy != NULL && strcmp(core->fleet_policy->name, name) == 0) {
    fleet_policy_reload(core);
    return LEASEDOG_OK;
  }
  fleet_policy *self = allocate_zeroed(sizeof *self);
  if (self == NULL) return fail_out_of_memory();
  self->core = core;
  snprintf(self->name, sizeof self->name, "%s", name);
  snprintf(self->prefix, sizeof self->prefix, "%.*s", (int)prefix.len, prefix.bytes);
  shelf_key(self->key, prefix, name, NULL, 0);
  self->reading = (shelf_call){.core = core, .on_end = on_read};
  self->timer.on_due = on_timer;
  self->version_stamp = NO_VERSION;
  self->wants_whole = true;
  fleet_policy_leave(core);
  core->fleet_policy = self;
  keep_grants_back(self, LEASEDOG_OK, "Redis has yet to answer");
  inquiries_listen(core);
  start_reading(self);
  return LEASEDOG_OK;
}
