/* One process: its clock, its policy, and a host that releases what is revoked after a while. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "crew.h"

enum { LONGEST_CALM_SAVE_US = 20000 };

static int64_t read_clock(void *self) { return process_clock_us(self); }

static int64_t last_progress_us(void *self) {
  const sim_process *process = self;
  return true_now_us < process->stalled_until_us ? process->stalled_since_us : read_clock(self);
}

static void decide(void *self, unsigned fields, const policy_situation *situation,
                   double values[POLICY_FIELD_COUNT]) {
  (void)self, (void)fields;
  double lease_ms = (double)crew.lease_ms;
  values[POLICY_LEASE] = lease_ms;
  values[POLICY_RENEW_RATIO] = 1.0 / 3;
  values[POLICY_RETRY_INTERVAL] = (double)crew.retry_interval_ms;
  values[POLICY_BACKOFF] = (double)min_i64(INT64_C(10) << min_i64(situation->attempt, 8), 250);
  values[POLICY_COMMAND_TIMEOUT] = lease_ms / 4;
  values[POLICY_MAX_HOLD] = INFINITY;
  values[POLICY_STALL_LIMIT] = lease_ms / 2;
}

/* ---- Handles ---- */

static handle *handle_of(const hold *held) { return ((handle *const *)held)[-1]; }

static handle *adopt(sim_process *process, hold *held) {
  if (held == NULL) return NULL;
  handle *added = ((handle **)held)[-1] = run_allocate(sizeof *added);
  *added = (handle){.process = process, .hold = held};
  list_append(&process->handles, &added->link);
  return added;
}

static bool is_partition(const hold *held) { return held->kind == LEASEDOG_KIND_EXCLUSIVE; }

static void give_back(void *subject) {
  handle *given = subject;
  if (given->is_given_back) return;
  sim_process *process = given->process;
  TRACE(process->label, "releases %s", given->hold->key);
  given->is_given_back = true;
  for (uint32_t at = 0; at < MAX_PARTITIONS; at++) {
    if (process->partitions[at] == given) process->partitions[at] = NULL;
  }
  if (given == process->share) process->share = NULL;
  locks_release(&process->locks, given->hold, 0);
}

static void on_retired(void *self, hold *held) {
  handle *retired = handle_of(held);
  EXPECT(retired->is_released, "G7", "%s was retired before its release", held->key);
  list_remove(&((sim_process *)self)->handles, &retired->link);
  retired->hold = NULL;
  hold_destroy(held, sizeof(handle *));
}

/* ---- Partitions ---- */

bool member_holds(const sim_process *process, uint32_t at) {
  const handle *held = process->partitions[at];
  return held != NULL && held->hold->deadline_us > process_clock_us(process);
}

static hold *create_partition(share *part, const hold_order *order) {
  hold *created = hold_create(order, sizeof(handle *));
  adopt(CONTAINER_OF(part, sim_share, part)->process, created);
  return created;
}

static void on_assigned(sim_process *process, handle *assigned) {
  const hold *held = assigned->hold;
  uint32_t at = held->terms->partition_index - 1;
  const handle *earlier = process->partitions[at];
  EXPECT(earlier == NULL || earlier->hold->terms->follower != held->terms->follower, "sharing",
         "one share assigned %s again before it was back", held->key);
  FOR_EACH_PROCESS(other) {
    EXPECT(!member_holds(other, at), "G1", "%s also holds %s", other->label, held->key);
  }
  EXPECT(held->token > crew.tokens[at], "G6", "the token of %s did not rise", held->key);
  crew.tokens[at] = held->token;
  process->partitions[at] = assigned;
  crew.assignment_count++;
  seen[SEEN_ASSIGNMENT]++;
  if (!is_calm() && one_in(16))
    agenda_add(true_now_us + chance_duration_us(lease_us()), process, give_back, assigned);
}

static void on_revoked(sim_process *process, handle *revoked) {
  if (revoked->is_over) return;
  revoked->is_over = true;
  int64_t most_us = is_calm() ? LONGEST_CALM_SAVE_US : 2 * lease_us();
  agenda_add(true_now_us + chance_duration_us(most_us), process, give_back, revoked);
}

static void on_partition_event(sim_process *process, handle *subject, const hold_event *event) {
  const hold_terms *terms = subject->hold->terms;
  if (event->type == LEASEDOG_EVENT_ACQUIRED) on_assigned(process, subject);
  if (event->type == LEASEDOG_EVENT_LOST) seen[SEEN_LOSS]++;
  if (event->type == EVENT_NEWS) {
    EXPECT(subject->is_granted && subject->is_over == terms->is_stuck, "sharing",
           "%s was revoked twice, or was stuck without a cause", subject->hold->key);
    seen[terms->is_stuck ? SEEN_STUCK : SEEN_REVOCATION]++;
  }
  if (event->type == EVENT_NEWS || event->type == LEASEDOG_EVENT_LOST) on_revoked(process, subject);
}

/* ---- The share and the observer ---- */

static hold_order order_of(const sim_process *process) {
  return (hold_order){.name = VIEW_OF(GROUP),
                      .kind = KIND_WATCH_MEMBERS,
                      .now_us = process_clock_us(process),
                      .wait_ms = is_calm() ? LEASEDOG_FOREVER
                                           : ONE_OF(0, crew.lease_ms / 8, LEASEDOG_FOREVER),
                      .lease_ms = LEASEDOG_WATCHDOG,
                      .label = process->label};
}

void member_join(sim_process *process) {
  if (process->share != NULL || process->is_closing) return;
  TRACE(process->label, "joins");
  sim_share *stay = run_allocate(sizeof *stay);
  stay->process = process;
  stay->part = (share){create_partition, crew.partition_count, stay->slots, .plan = stay->plan};
  hold_order order = order_of(process);
  run_as(NULL);
  process->share = adopt(process, share_create(&stay->part, &order, sizeof(handle *)));
  run_as(process);
  locks_acquire(&process->locks, process->share->hold);
}

void member_leave(sim_process *process) {
  if (process->share != NULL) give_back(process->share);
}

static void join_again(void *subject) {
  handle *refused = subject;
  if (refused->is_given_back) return;
  give_back(refused);
  member_join(refused->process);
}

static bool on_roll(follower *self, roll *members) {
  sim_process *process = CONTAINER_OF(self, sim_process, observer);
  free(process->observed);
  process->observed = members;
  return false;
}

static bool on_failure(follower *self, leasedog_outcome outcome, const char *detail) {
  EXPECT(outcome == LEASEDOG_UNAVAILABLE, "G10", "an observer failed: %s", detail);
  return on_roll(self, NULL);
}

static void on_event(void *self, hold *held, const hold_event *event) {
  sim_process *process = self;
  handle *subject = handle_of(held);
  TRACE(process->label, "%s: %s %s %s", held->key,
        event->type == EVENT_NEWS ? "news" : leasedog_event_name(event->type),
        leasedog_outcome_name(event->outcome), leasedog_reason_name(event->reason));
  EXPECT(!subject->is_released, "G4", "%s had an event after its last", held->key);
  subject->is_released = event->type == LEASEDOG_EVENT_RELEASED;
  subject->is_granted |= event->type == LEASEDOG_EVENT_ACQUIRED;
  if (is_partition(held)) return on_partition_event(process, subject, event);
  if (event->type != LEASEDOG_EVENT_REFUSED || subject != process->share) return;
  EXPECT(event->outcome != LEASEDOG_CONFLICT, "G10", "a join was refused: %s", event->detail);
  seen[SEEN_REFUSAL]++;
  agenda_add(true_now_us + 10 * US_PER_MS, process, join_again, subject);
}

static void on_notice(void *self, leasedog_notice_type type, const char *message) {
  TRACE(((sim_process *)self)->label, "%s: %s", leasedog_notice_name(type), message);
}

/* ---- Its life ---- */

void member_launch(unsigned slot) {
  static const follower_type observing = {on_roll, on_failure, .reads_once = false};
  run_as(NULL);
  sim_process *process = crew.processes[slot] = run_allocate(sizeof *process);
  unsigned number = ++crew.launch_count;
  *process = (sim_process){.machine = machine_choose(),
                           .slot = slot,
                           .sender = identity_of(number, "sim", number),
                           .has_pubsub = crew.all_have_pubsub || one_in(2),
                           .observer.type = &observing};
  snprintf(process->label, sizeof process->label, "P%u", number % 1000);
  locks_setup setup = {.host = {.self = process,
                                .now_us = read_clock,
                                .last_progress_us = last_progress_us,
                                .on_event = on_event,
                                .on_retired = on_retired,
                                .on_notice = on_notice},
                       .store = link_open(process),
                       .advisor = {process, decide},
                       .seed = (uint64_t)chance_below(INT64_MAX)};
  locks_init(&process->locks, &setup);
  hold_order order = order_of(process);
  hold *watch = follower_create(&process->observer, &order, sizeof(handle *));
  locks_acquire(&process->locks, adopt(process, watch)->hold);
  member_join(process);
  process_wake(process);
}

void member_turn(sim_process *process) {
  locks_run_due(&process->locks);
  run_as(NULL);
  link_flush(process);
  const char *state = "";
  const char *invariant = locks_find_broken_invariant(&process->locks, &state);
  EXPECT(invariant == NULL, "an invariant", "in the state %s: %s", state, invariant);
  process_sleep_until(process, locks_next_due_us(&process->locks));
  if (process->is_closing && locks_is_idle(&process->locks)) member_end(process);
}

static void on_close_timeout(void *subject) { member_end(subject); }

void member_close(sim_process *process) {
  if (process->is_closing) return;
  process->is_closing = true;
  locks_close(&process->locks);
  agenda_add(true_now_us + chance_duration_us(lease_us()), process, on_close_timeout, process);
}

static handle *find_hosts_handle(const sim_process *process) {
  LIST_FOR_EACH(node, &process->handles) {
    handle *found = CONTAINER_OF(node, handle, link);
    if (!found->is_given_back && (found->is_granted || !is_partition(found->hold))) return found;
  }
  return NULL;
}

void member_end(sim_process *process) {
  TRACE(process->label, "ends");
  run_as(NULL);
  process->is_closing = true;
  locks_abandon(&process->locks);
  link_close(process);
  for (handle *kept; (kept = find_hosts_handle(process)) != NULL;) give_back(kept);
  EXPECT(list_is_empty(&process->handles) && locks_is_idle(&process->locks) &&
             list_is_empty(&process->subscriptions),
         "G7", "%s has left a hold or a subscription", process->label);
  locks_destroy(&process->locks);
  free(process->observed);
  process->machine.is_dead = true;
  crew.processes[process->slot] = NULL;
}
