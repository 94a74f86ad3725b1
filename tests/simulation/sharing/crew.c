/* One run: faults, then the checks that the shares settle, and that each change moves the least. */
#include "crew.h"

#include "../../support/failing_allocator.h"
#include "../fake_redis/keyspace.h"
#include "../fake_redis/scripting.h"

enum { MAX_STEPS_PER_RUN = 500000, CALM_CHANGE_COUNT = 3 };

/* What a change may take, beyond the lease of a member that has crashed. */
#define SETTLING_US (2 * US_PER_S)
#define LONGEST_LINE_US (16 * US_PER_S) /* for which a dead waiter's entry stays */
/* A fault lasts for two leases at most. A late join may then add a member for one more, and a host
 * may take two over a revocation. */
enum { LEASES_TO_OUTLAST_FAULTS = 6 };

sim_crew crew;
static unsigned step_count;

bool fault_strikes(happening fault) {
  bool strikes = !is_calm() && (crew.faults & (1U << fault)) && one_in(crew.calls_per_fault);
  seen[fault] += strikes;
  return strikes;
}

bool allocation_fails(void) { return running_process != NULL && fault_strikes(SEEN_NO_MEMORY); }

/* ---- Time ---- */

static void set_time(int64_t now_us) {
  true_now_us = now_us;
  database.now_us = EPOCH_US + now_us;
}

static void run_until(int64_t end_us) {
  for (;;) {
    EXPECT(++step_count < MAX_STEPS_PER_RUN, "pace", "the members are never at rest");
    sim_process *first = NULL;
    int64_t at_us = agenda_next_us();
    FOR_EACH_PROCESS(process) {
      if (process_next_turn_us(process) < at_us) at_us = process_next_turn_us(first = process);
    }
    set_time(max_i64(min_i64(at_us, end_us), true_now_us));
    if (at_us > end_us) return;
    run_as(first);
    if (first != NULL) member_turn(first);
    if (first == NULL) run_next_step();
    run_as(NULL);
  }
}

/* ---- Faults ---- */

static void join(void *process) { member_join(process); }

static void strike(sim_process *process, happening fault) {
  int64_t lasts_us = chance_duration_us(2 * lease_us());
  if (fault == SEEN_CUT) link_cut(process, lasts_us);
  if (fault == SEEN_PAUSE) process->machine.paused_until_us = true_now_us + lasts_us;
  if (fault == SEEN_CRASH) member_end(process);
  if (fault == SEEN_CLOSE) member_close(process);
  if (fault == SEEN_STALL) {
    process->stalled_since_us = process_clock_us(process);
    process->stalled_until_us = true_now_us + lasts_us;
  } else if (fault == SEEN_LEAVE) {
    member_leave(process);
    agenda_add(true_now_us + lasts_us + 1, process, join, process);
  } else if (fault == SEEN_DELETION && key_lookup(VIEW_OF(GROUP)) != NULL) {
    key_delete(key_lookup(VIEW_OF(GROUP)));
  }
  process_wake(process);
}

static void on_fault(void *subject) {
  (void)subject;
  static const char *const texts[] = {
#define TEXT_OF(constant, text) text,
      HAPPENINGS(TEXT_OF)};
  unsigned slot = (unsigned)chance_below(MAX_PROCESSES);
  happening fault = (happening)chance_between(SEEN_CUT, SEEN_DELETION);
  sim_process *process = crew.processes[slot];
  if (process == NULL) return member_launch(slot);
  if (!(crew.faults & (1U << fault)) || process->machine.paused_until_us > true_now_us) return;
  TRACE(process->label, "%s", texts[fault]);
  seen[fault]++;
  strike(process, fault);
}

static void set_scene(uint64_t seed) {
  agenda_reset(seed);
  set_time(true_now_us);
  database.count = step_count = 0;
  fake_redis = (fake_redis_settings){.publish = link_publish};
  crew = (sim_crew){.partition_count = (uint32_t)ONE_OF(1, 3, 7, 12, MAX_PARTITIONS),
                    .lease_ms = ONE_OF(1000, 1000, 3000),
                    .calls_per_fault = ONE_OF(4, 16, 64)};
  for (happening fault = SEEN_LOST_CALL; fault < HAPPENING_COUNT; fault++)
    crew.faults |= (unsigned)one_in(3) << fault;
  /* Where every message arrives, nothing may depend on polling. */
  bool may_be_deaf = crew.faults & (1U << SEEN_LOST_MESSAGE | 1U << SEEN_NO_MEMORY);
  crew.all_have_pubsub = !one_in(4);
  crew.retry_interval_ms = may_be_deaf || !crew.all_have_pubsub ? 400 : 3600000;
  int64_t at_us = true_now_us;
  for (int64_t count = chance_between(4, 24); count > 0; count--) {
    at_us += chance_duration_us(lease_us() / 2);
    agenda_add(at_us, NULL, on_fault, NULL);
  }
  crew.faults_end_us = at_us + 1;
}

/* ---- What must hold once it is calm ---- */

static unsigned share_size_of(const sim_process *process) {
  unsigned size = 0;
  for (uint32_t at = 0; at < crew.partition_count; at++) size += member_holds(process, at);
  return size;
}

static unsigned process_count(void) {
  unsigned count = 0;
  FOR_EACH_PROCESS(process) count++;
  return count;
}

static bool is_observed_rightly(const roll *members, const sim_process *process) {
  for (const leasedog_member *member = members->members; member < members->members + members->count;
       member++) {
    if (strcmp(member->value, process->label) != 0) continue;
    for (size_t i = 0; i < member->partition_count; i++) {
      if (!member_holds(process, member->partitions[i] - 1)) return false;
    }
    return member->partition_count == share_size_of(process);
  }
  return false;
}

static void check_settled(void) {
  unsigned total = 0;
  unsigned count = process_count();
  FOR_EACH_PROCESS(process) {
    unsigned size = share_size_of(process);
    total += size;
    EXPECT(
        size * count + count > crew.partition_count && size * count < crew.partition_count + count,
        "sharing", "%s has %u of %u, among %u", process->label, size, crew.partition_count, count);
    EXPECT(process->observed != NULL && process->observed->count == count, "members",
           "%s does not observe %u members", process->label, count);
    FOR_EACH_PROCESS(other) {
      EXPECT(is_observed_rightly(process->observed, other), "members", "%s is wrong about %s",
             process->label, other->label);
    }
  }
  EXPECT(count == 0 || total == crew.partition_count, "sharing", "only %u are held", total);
}

static void change_calmly(void) {
  unsigned slot = (unsigned)chance_below(MAX_PROCESSES);
  sim_process *process = crew.processes[slot];
  happening change = process == NULL ? SEEN_CALM_JOIN
                     : one_in(2)     ? SEEN_CALM_LEAVE
                                     : SEEN_CALM_CRASH;
  unsigned least_count = process == NULL       ? crew.partition_count / (process_count() + 1)
                         : process_count() > 1 ? share_size_of(process)
                                               : 0;
  seen[change]++;
  crew.assignment_count = 0;
  if (change == SEEN_CALM_JOIN) member_launch(slot);
  if (change == SEEN_CALM_CRASH) member_end(process);
  if (change == SEEN_CALM_LEAVE) {
    member_leave(process);
    process_wake(process);
  }
  run_until(true_now_us + SETTLING_US + (change == SEEN_CALM_CRASH ? lease_us() : 0));
  if (change == SEEN_CALM_LEAVE) member_end(process);
  check_settled();
  EXPECT(crew.assignment_count == least_count, "sharing", "%u moved, where %u had to",
         crew.assignment_count, least_count);
}

void crew_run(uint64_t seed) {
  set_scene(seed);
  run_until(crew.faults_end_us + LEASES_TO_OUTLAST_FAULTS * lease_us() + SETTLING_US);
  check_settled();
  for (int i = 0; i < CALM_CHANGE_COUNT; i++) change_calmly();
  FOR_EACH_PROCESS(process) member_end(process);
  run_until(true_now_us + lease_us() + LONGEST_LINE_US);
  keys_drop_expired();
  for (size_t i = 0; i < database.count; i++) {
    const char *key = database.keys[i]->name.bytes;
    EXPECT(strcmp(key, NAME_TOKEN_COUNTER) == 0, "G7", "the key %s is left", key);
  }
}
