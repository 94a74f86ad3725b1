/* One run: set the scene from the seed, and take steps until nothing is left to do. */
#include "world.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MAX_STEPS_PER_RUN = 200000 };

sim_world world;
const char world_arguments[] = " TOPOLOGY=quorum";

/* ---- A process ---- */

static int64_t read_clock(void *self) { return process_clock_us(self); }

static void decide(void *self, unsigned fields, const policy_situation *situation,
                   double values[POLICY_FIELD_COUNT]) {
  (void)fields, (void)situation;
  memcpy(values, ((const sim_process *)self)->policy, sizeof(double[POLICY_FIELD_COUNT]));
}

static void choose_policy(sim_process *process) {
  int64_t scale_ms = world.lease_ms;
  double *policy = process->policy;
  policy[POLICY_LEASE] = (double)(scale_ms * ONE_OF(1, 1, 1, 3));
  policy[POLICY_RENEW_RATIO] = (double)ONE_OF(20, 33, 33, 50) / 100;
  int64_t retry_ms = scale_ms * ONE_OF(1, 4, 20) / 4;
  int64_t backoff_ms = ONE_OF(scale_ms / 20, scale_ms / 10);
  int64_t timeout_ms = ONE_OF(scale_ms / 10, scale_ms / 2, 3 * scale_ms);
  policy[POLICY_RETRY_INTERVAL] = (double)retry_ms;
  policy[POLICY_BACKOFF] = (double)backoff_ms;
  policy[POLICY_COMMAND_TIMEOUT] = (double)timeout_ms;
  policy[POLICY_MAX_HOLD] = policy[POLICY_STALL_LIMIT] = INFINITY;
  TRACE(process->label, "starts; clock %+" PRId64 " ppm, lease %.0f, retry %.0f, timeout %.0f",
        process->machine.clock_rate_ppm - MILLION, policy[POLICY_LEASE],
        policy[POLICY_RETRY_INTERVAL], policy[POLICY_COMMAND_TIMEOUT]);
}

static void on_notice(void *self, leasedog_notice_type type, const char *message) {
  (void)type;
  TRACE(((const sim_process *)self)->label, "notice: %s", message);
}

static void launch(unsigned slot) {
  run_as(NULL);
  sim_process *process = world.processes[slot] = run_allocate(sizeof *process);
  unsigned number = ++world.launch_count;
  snprintf(process->label, sizeof process->label, "P%u", number % 1000);
  process->slot = slot;
  process->machine = machine_choose();
  process->sender = identity_of(number, "sim", number);
  choose_policy(process);
  quorum_server servers[MAX_SERVERS];
  FOR_EACH_SERVER(server) {
    sim_link *link = &process->links[server_index(server)];
    *link = (sim_link){.process = process, .server = server};
    servers[server_index(server)] = (quorum_server){network_open(link), server->label};
  }
  /* These few requests would never reach the real limit. */
  size_t most_unsent_count = ONE_OF(1, 2, QUORUM_MOST_UNSENT_ATTEMPTS, QUORUM_MOST_UNSENT_ATTEMPTS);
  process->quorum = quorum_create(&process->locks, servers, world.server_count, most_unsent_count);
  locks_setup setup = {.host = {.self = process,
                                .now_us = read_clock,
                                .last_progress_us = read_clock,
                                .on_event = callers_on_event,
                                .on_retired = callers_on_retired,
                                .on_notice = on_notice},
                       .store = quorum_store(process->quorum),
                       .advisor = {process, decide},
                       .seed = (uint64_t)chance_below(INT64_MAX)};
  locks_init(&process->locks, &setup);
}

static void turn(sim_process *process) {
  locks_run_due(&process->locks);
  quorum_flush(process->quorum);
  do {
    FOR_EACH_LINK(link, process) network_flush(link);
  } while (quorum_flush(process->quorum));
  process_sleep_until(
      process, min_i64(locks_next_due_us(&process->locks), quorum_next_due_us(process->quorum)));
  if (process->is_closing && locks_is_idle(&process->locks)) process_end(process);
}

static void on_close_timeout(void *subject) {
  const sim_process *process = subject;
  EXPECT(!world.spares_majority, "G15", "a minority holds up the close of %s", process->label);
  process_end(subject);
}

void process_close(sim_process *process) {
  if (process->is_closing) return;
  TRACE(process->label, "closes");
  process->is_closing = true;
  locks_close(&process->locks);
  agenda_add(true_now_us + 100 * US_PER_MS, process, on_close_timeout, process);
}

void process_end(sim_process *process) {
  TRACE(process->label, "ends");
  process->is_closing = true;
  locks_abandon(&process->locks);
  quorum_close(process->quorum);
  FOR_EACH_LINK(link, process) network_close(link);
  quorum_destroy(process->quorum);
  callers_give_all_back(process);
  check_at_rest(process);
  seen.on_quorum[ON_QUORUM_HAND_OVER] += process->locks.stats.hand_overs;
  seen.on_quorum[ON_QUORUM_RENEWAL] += process->locks.stats.renewals_confirmed;
  locks_destroy(&process->locks);
  process->machine.is_dead = true;
  if (!world.is_over) launch(process->slot);
}

/* ---- The run ---- */

static void set_scene(uint64_t seed) {
  agenda_reset(seed);
  world = (sim_world){.server_count = (unsigned)ONE_OF(3, 3, 3, 3, 3, 5, 5, 4),
                      .lease_ms = ONE_OF(200, 300, 300, 600),
                      .spares_majority = one_in(3),
                      .name_count = (unsigned)ONE_OF(1, 1, MAX_NAMES),
                      .process_count = (unsigned)ONE_OF(2, 2, MAX_PROCESSES)};
  world.majority = (unsigned)quorum_majority(world.server_count);
  seen.on_quorum[ON_QUORUM_THREE + world.server_count - 3]++;
  bool is_read_write = one_in(3);
  FOR_EACH_NAME(name) {
    *name = (sim_name){{(char)('a' + (name - world.names))}, .is_read_write = is_read_write};
  }
  world.has_lines = !one_in(4);
  world.has_asks = world.has_lines && one_in(4);
  servers_start();
  faults_choose();
  for (unsigned slot = 0; slot < world.process_count; slot++) launch(slot);
  callers_plan();
  faults_plan();
}

/* Gates go on checking for ever, so a run is over when every request is, and every server votes. */
static bool is_all_done(void) {
  if (true_now_us < world.faults_end_us) return false;
  FOR_EACH_SERVER(server) {
    if (!server->has_vote) return false;
  }
  FOR_EACH_REQUEST(request) {
    if (request->hold != NULL) return false;
  }
  return true;
}

static void take_step(void) {
  sim_process *process = first_to_turn(world.processes, world.process_count);
  true_now_us = min_i64(agenda_next_us(), process_next_turn_us(process));
  EXPECT(true_now_us < world.faults_end_us + 120 * US_PER_S, "G9",
         "the run does not end, though the faults have");
  check_before_step();
  if (true_now_us == process_next_turn_us(process)) {
    run_as(process);
    turn(process);
  } else {
    run_next_step();
  }
  run_as(NULL);
  check_after_step();
  SEE(STEP);
}

void world_run(uint64_t seed) {
  set_scene(seed);
  for (unsigned count = 0; !is_all_done(); count++) {
    EXPECT(count < MAX_STEPS_PER_RUN, "G9", "the run takes an endless number of steps");
    take_step();
  }
  world.is_over = true;
  for (unsigned i = 0; i < world.process_count; i++) process_end(world.processes[i]);
}
