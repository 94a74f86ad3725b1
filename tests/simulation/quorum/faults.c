/* Each seed turns on a few kinds of fault, so that rare ones get the run to themselves. */
#include "../../support/failing_allocator.h"
#include "world.h"

#define BIT(kind) (1U << FAULT_##kind)
#define OF_SERVERS                                                                                 \
  (BIT(SLOW) | BIT(LOST_REQUEST) | BIT(LOST_REPLY) | BIT(REFUSAL) | BIT(LOST_MESSAGE) | BIT(CUT) | \
   BIT(OUTAGE) | BIT(STALL) | BIT(RESTART) | BIT(FLUSH) | BIT(SNAPSHOT))

/* Time for a new quorum's servers to get their votes. */
#define FOUNDING_US (300 * US_PER_MS)

static int64_t long_while_us(void) { return chance_duration_us(ONE_OF(1, 2, 4) * scale_us()); }

static bool is_on(fault kind) {
  return (world.faults & (1U << kind)) && true_now_us >= world.faults_begin_us &&
         true_now_us < world.faults_end_us;
}

bool fault_strikes(fault kind, const sim_server *server) {
  bool strikes = is_on(kind) && server->is_faulty && one_in(world.calls_per_fault);
  seen.faults[kind] += strikes;
  return strikes;
}

/* ---- Faults of a process ---- */

bool allocation_fails(void) {
  return running_process != NULL && fault_strikes(FAULT_NO_MEMORY, world.servers);
}

static void pause_process(void *link) {
  sim_process *process = ((sim_link *)link)->process;
  process->machine.paused_until_us = true_now_us + long_while_us();
  TRACE(process->label, "is paused until %.3f", trace_ms(process->machine.paused_until_us));
}

static void close_engine(void *link) { process_close(((sim_link *)link)->process); }
static void crash(void *link) { process_end(((sim_link *)link)->process); }

/* ---- Faults of a link or a server ---- */

static void wake(void *unused) { (void)unused; }

static void cut_off(void *subject) {
  sim_link *link = subject;
  link->cut_off_until_us = max_i64(true_now_us + long_while_us(), link->cut_off_until_us);
  TRACE(link->process->label, "is cut off from %s until %.3f", link->server->label,
        trace_ms(link->cut_off_until_us));
}

/* The server stops, or the link's window is full. */
static void stall(void *subject) {
  sim_link *link = subject;
  int64_t *until_us = one_in(2) ? &link->server->frozen_until_us : &link->full_until_us;
  *until_us = max_i64(true_now_us + long_while_us(), *until_us);
  TRACE(link->server->label, "%s until %.3f",
        until_us == &link->full_until_us ? "has a full link" : "is frozen", trace_ms(*until_us));
  agenda_add(*until_us, link->process, wake, NULL);
}

/* G15 is about a minority. */
static bool may_forget(const sim_server *server) {
  unsigned voter_count = 0;
  FOR_EACH_SERVER(other) voter_count += other->has_vote && other != server;
  return voter_count >= world.majority && true_now_us >= server->down_until_us;
}

static void restart_from(sim_server *server, const keyspace *snapshot) {
  if (!may_forget(server)) return;
  server->down_until_us = true_now_us + 1 + (one_in(2) ? latency_us() : long_while_us());
  server->frozen_until_us = 0;
  TRACE(server->label, "restarts %s, and is down until %.3f",
        snapshot != NULL ? "from a snapshot" : "empty", trace_ms(server->down_until_us));
  server_forget(server, snapshot, true);
  for (unsigned i = 0; i < world.process_count; i++) {
    sim_process *process = world.processes[i];
    int64_t unnoticed_us = one_in(4) ? long_while_us() : latency_us();
    agenda_add(true_now_us + unnoticed_us, process, network_cut,
               &process->links[server_index(server)]);
  }
}

static void restart(void *link) { restart_from(((sim_link *)link)->server, NULL); }

static void flush(void *link) {
  sim_server *server = ((sim_link *)link)->server;
  if (!may_forget(server)) return;
  TRACE(server->label, "is flushed");
  server_forget(server, NULL, false);
}

typedef struct saved {
  sim_server *server;
  const keyspace *keys;
} saved;

static void load_snapshot(void *kept) {
  restart_from(((saved *)kept)->server, ((saved *)kept)->keys);
}

static void save_snapshot(void *link) {
  saved *kept = run_allocate(sizeof *kept);
  kept->server = ((sim_link *)link)->server;
  kept->keys = server_take_snapshot(kept->server);
  agenda_add(true_now_us + long_while_us() / 2, NULL, load_snapshot, kept);
}

/* From every server at once, and the holder's notice is lost. */
static void force(void *subject) {
  const sim_request *target = subject;
  if (target->stage != STAGE_HOLDING) return;
  sim_name *name = target->parts[0].name;
  TRACE("all", "%s is released by force", name->key);
  seen.faults[FAULT_FORCE]++;
  FOR_EACH_SERVER(server) server_delete_lock(server, name);
  FOR_EACH_REQUEST(request) {
    FOR_EACH_PART(part, request) {
      if (part->name == name && request->forced_us == 0) request->forced_us = true_now_us;
    }
  }
}

/* ---- The plan ---- */

static void (*const strikes[FAULT_COUNT])(void *) = {
    [FAULT_CUT] = network_cut, [FAULT_OUTAGE] = cut_off,     [FAULT_PAUSE] = pause_process,
    [FAULT_STALL] = stall,     [FAULT_CLOSE] = close_engine, [FAULT_CRASH] = crash,
    [FAULT_RESTART] = restart, [FAULT_FLUSH] = flush,        [FAULT_SNAPSHOT] = save_snapshot};

static void strike(fault kind, sim_link *link, int64_t delay_us) {
  bool is_of_server = OF_SERVERS & (1U << kind);
  if (strikes[kind] == NULL || !is_on(kind) || (is_of_server && !link->server->is_faulty)) return;
  seen.faults[kind]++;
  bool needs_process = !is_of_server || kind == FAULT_CUT;
  agenda_add(true_now_us + delay_us, needs_process ? link->process : NULL, strikes[kind], link);
}

static void on_strike(void *subject) {
  fault kind = (fault)((void (*const *)(void *))subject - strikes);
  sim_server *server = &world.servers[chance_below(world.server_count)];
  while (!server->is_faulty) server = &world.servers[chance_below(world.server_count)];
  strike(kind, &any_process()->links[server_index(server)], 0);
}

void faults_follow_call(sim_link *link) {
  if (one_in(world.calls_per_fault))
    strike((fault)chance_below(FAULT_COUNT), link, chance_below(2 * MAX_LATENCY_US));
}

/* This server votes and then forgets it, while the others are yet to be asked. */
void faults_follow_acquire(sim_link *link) {
  if (!is_on(FAULT_RESTART) || world.spares_majority || !one_in(12)) return;
  strike(FAULT_RESTART, link, chance_between(MAX_LATENCY_US, 3 * MAX_LATENCY_US));
  FOR_EACH_LINK(other, link->process) {
    if (other == link) continue;
    other->full_until_us = true_now_us + chance_between(scale_us() / 8, scale_us() * 3 / 4);
    agenda_add(other->full_until_us, link->process, wake, NULL);
  }
}

void faults_follow_grant(sim_request *request) {
  /* A holder that has only a bare majority has the most to lose. */
  FOR_EACH_LINK(link, request->process) {
    if (one_in(6))
      strike((fault)ONE_OF(FAULT_OUTAGE, FAULT_RESTART, FAULT_FLUSH, FAULT_STALL), link,
             chance_duration_us(world.usual_hold_us));
  }
  if (is_on(FAULT_FORCE) && one_in(3))
    agenda_add(true_now_us + chance_duration_us(world.usual_hold_us), NULL, force, request);
}

void faults_choose(void) {
  unsigned possible = OF_SERVERS | BIT(CLOSE);
  if (!world.spares_majority) possible |= BIT(NO_MEMORY) | BIT(PAUSE) | BIT(CRASH);
  int64_t kinds_per_fault = ONE_OF(2, 3, 3, 6);
  for (fault kind = 0; kind < FAULT_COUNT; kind++) {
    if (one_in(kinds_per_fault)) world.faults |= possible & (1U << kind);
  }
  /* A recovery may put back a forced lock whose holder has not heard of it. */
  if (!world.spares_majority && one_in(6))
    world.faults = (world.faults & ~FORGETTINGS) | BIT(FORCE);
  world.calls_per_fault = world.spares_majority ? ONE_OF(2, 6, 20) : ONE_OF(4, 8, 20, 60);
  bool has_quiet_start = world.spares_majority || !one_in(8);
  world.faults_begin_us = true_now_us + (has_quiet_start ? FOUNDING_US : 0);
  unsigned first = (unsigned)chance_below(world.server_count);
  unsigned faulty_count = world.server_count - (world.spares_majority ? world.majority : 0);
  for (unsigned i = 0; i < faulty_count; i++)
    world.servers[(first + i) % world.server_count].is_faulty = true;
  if (world.spares_majority) SEE(MINORITY);
}

void faults_plan(void) {
  for (fault kind = 0; kind < FAULT_COUNT; kind++) {
    if (strikes[kind] == NULL || !(world.faults & (1U << kind))) continue;
    for (int64_t count = chance_between(0, 2); count > 0; count--) {
      agenda_add(chance_between(world.faults_begin_us, world.faults_end_us), NULL, on_strike,
                 (void *)&strikes[kind]);
    }
  }
}
