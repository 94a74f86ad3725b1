/* The ways in which Redis forgets: all of it, or what came after a copy of its keys was taken. */
#include "checks.h"
#include "claims.h"
#include "fake_redis/keyspace.h"
#include "fake_redis/scripting.h"

/* A snapshot on disk, or what a lagging replica has. */
typedef struct backup {
  size_t key_count;
  stored_key **keys;
  unsigned replication_id;
  sim_latch latches[MAX_NAMES];
} backup;

static const backup nothing;

static const backup *take_backup(void) {
  keys_drop_expired();
  backup *taken = run_allocate(sizeof *taken);
  taken->key_count = database.count;
  taken->keys = run_allocate((database.count + 1) * sizeof(stored_key *));
  taken->replication_id = fake_redis.replication_id;
  for (size_t i = 0; i < database.count; i++) {
    size_t size = key_size(database.keys[i]);
    taken->keys[i] = memcpy(run_allocate(size), database.keys[i], size);
  }
  FOR_EACH_NAME(name) { taken->latches[name - world.names] = name->latch; }
  return taken;
}

static void go_back_to(const backup *kept) {
  world.forgetting_count++;
  world.forgot_us = true_now_us;
  recovery_note_forgetting();
  database.count = 0;
  for (size_t i = 0; i < kept->key_count; i++) {
    const stored_key *key = kept->keys[i];
    memcpy(key_create(view_of_text(&key->name), key->type), key, key_size(key));
  }
  FOR_EACH_NAME(name) {
    name->latch = kept->latches[name - world.names];
    name->silent_change_us = true_now_us;
    if (name->latch.count > 0) queries_count_down(name);
    claims_after_forgetting(name);
    if (claims_end_us(name) == NEVER_US)
      agenda_add(true_now_us + faults_long_while_us(), NULL, faults_delete_data, name);
  }
  faults_follow_forgetting();
}

static void cut(void *process) { network_cut(process); }

/* Another process answers at the address from now on, and no connection outlives the old one. */
static void replace_server(const backup *kept, const char *how) {
  int64_t until_us = true_now_us + US_PER_MS + faults_long_while_us();
  until_us = world.redis_down_until_us = max_i64(until_us, world.redis_down_until_us);
  TRACE("redis", "%s, and is down until %.3f", how, trace_ms(until_us));
  fake_redis.run_id = fake_redis.replication_id = fake_redis.run_id + 1;
  fake_redis.earlier_replication_id = kept->replication_id;
  fake_redis.started_us = EPOCH_US + until_us;
  fake_redis.flush_count = 0;
  go_back_to(kept);
  for (unsigned i = 0; i < world.process_count; i++) {
    sim_process *process = world.processes[i];
    int64_t noticed_us = true_now_us + (one_in(4) ? faults_long_while_us() : latency_us());
    process_trouble(process, max_i64(until_us, noticed_us));
    agenda_add(noticed_us, process, cut, process);
  }
}

void forget_by_restart(void *unused) {
  (void)unused;
  replace_server(&nothing, "restarts empty");
}

void forget_by_flush(void *unused) {
  (void)unused;
  if (true_now_us < world.redis_down_until_us) return;
  TRACE("redis", "is flushed");
  fake_redis.flush_count++;
  go_back_to(&nothing);
}

static void load_snapshot(void *kept) { replace_server(kept, "restarts from its snapshot"); }

void forget_by_snapshot(void *unused) {
  (void)unused;
  TRACE("redis", "saves a snapshot");
  agenda_add(true_now_us + faults_long_while_us(), NULL, load_snapshot, (void *)take_backup());
}

static void promote(void *kept) {
  replace_server(kept, "gives way to its replica");
  fake_redis.started_us = 0; /* the replica has been running all along */
}

void forget_by_promotion(void *unused) {
  (void)unused;
  TRACE("redis", "its replica falls behind");
  agenda_add(true_now_us + faults_long_while_us() / 4, NULL, promote, (void *)take_backup());
}
