/* What Redis's connections and the policy report, passed on to the locks and to the log. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/unwind.h"
#include "runtime/engine.h"

enum { MAX_WAITING_NOTICES = 1024 };

typedef struct notice {
  job work;
  leasedog_notice_type type;
  char message[];
} notice;

static void show_notice(leasedog_engine *engine, job *work) {
  notice *shown = CONTAINER_OF(work, notice, work);
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  size_t dropped_count = --mail->notice_count == 0 ? mail->dropped_notice_count : 0;
  mail->dropped_notice_count -= dropped_count;
  mailbox_unlock(mail);
  ON_ANY_EXIT(free, shown);
  if (engine->log != NULL) engine->log(shown->type, shown->message, engine->log_data);
  if (dropped_count == 0 || engine->log == NULL) return;
  char message[ERROR_MESSAGE_BYTES];
  snprintf(message, sizeof message,
           "%zu log messages were dropped while they waited for a dispatch", dropped_count);
  engine->log(LEASEDOG_NOTICE_WARNING, message, engine->log_data);
}

void listeners_on_notice(void *self, leasedog_notice_type type, const char *message) {
  leasedog_engine *engine = self;
  if (engine->log == NULL) return;
  char line[ERROR_MESSAGE_BYTES];
  size_t size = strlen(printable(line, sizeof line, message, strlen(message))) + 1;
  notice *added = malloc(sizeof *added + size);
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  bool has_room = added != NULL && mail->notice_count < MAX_WAITING_NOTICES;
  mail->notice_count += has_room;
  mail->dropped_notice_count += !has_room;
  mailbox_unlock(mail);
  if (!has_room) {
    free(added);
    return;
  }
  *added = (notice){.work.run = show_notice, .type = type};
  memcpy(added->message, line, size);
  engine_deliver(engine, &added->work);
}

/* A link that has only dropped has not been tried again, so a blocked caller waits for that. */
static void record_connection(leasedog_engine *engine, bool has_tried, leasedog_outcome outcome,
                              const char *cause) {
  mailbox *mail = &engine->mail;
  mailbox_lock(mail);
  mail->has_tried_connecting = has_tried;
  mail->connection = outcome;
  snprintf(mail->connection_failure, sizeof mail->connection_failure, "%s", cause);
  mailbox_unlock(mail);
}

static void on_link_up(void *self, key_filter keys) {
  leasedog_engine *engine = self;
  if (engine->dropped_link_count > engine->reconnect_count) engine->reconnect_count++;
  record_connection(engine, true, LEASEDOG_OK, "");
  locks_on_link_up(&engine->locks, keys);
}

static void on_link_down(void *self, key_filter keys, const char *cause) {
  leasedog_engine *engine = self;
  engine->dropped_link_count++;
  if (!redis_client_is_connected(engine->redis)) {
    record_connection(engine, false, LEASEDOG_UNAVAILABLE, cause);
  }
  locks_on_link_down(&engine->locks, keys, cause);
}

static void on_connect_failed(void *self, leasedog_outcome outcome, const char *cause) {
  const leasedog_engine *engine = self;
  /* Only this side writes it. Attempts go on for ever, so only a new cause is logged. */
  const char *known = engine->mail.connection_failure;
  if (strncmp(known, cause, sizeof engine->mail.connection_failure - 1) != 0)
    listeners_on_notice(self, LEASEDOG_NOTICE_WARNING, cause);
  record_connection(self, true, outcome, cause);
}

static locks *locks_of(void *self) { return &((leasedog_engine *)self)->locks; }

static void on_subscribed(void *self, bytes_view channel) {
  locks_on_subscribed(locks_of(self), channel);
}

static void on_message(void *self, bytes_view channel) {
  locks_on_message(locks_of(self), channel);
}

static void on_forced(void *self, bytes_view key, uint64_t serial) {
  locks_on_forced(locks_of(self), key, serial);
}

static gate *find_gate(void *self, const char *era_key) {
  return gate_find(locks_of(self), era_key);
}

static int64_t backoff_us(void *self, unsigned attempt) {
  return locks_connection_setting_us(locks_of(self), POLICY_BACKOFF, attempt);
}

static int64_t command_timeout_us(void *self) {
  return locks_connection_setting_us(locks_of(self), POLICY_COMMAND_TIMEOUT, 0);
}

static bool is_witness(void *self) { return gates_is_witness(locks_of(self)); }

redis_listener listeners_for_redis(leasedog_engine *engine) {
  return (redis_listener){.self = engine,
                          .on_link_up = on_link_up,
                          .on_link_down = on_link_down,
                          .on_connect_failed = on_connect_failed,
                          .on_subscribed = on_subscribed,
                          .on_message = on_message,
                          .on_forced = on_forced,
                          .find_gate = find_gate,
                          .on_notice = listeners_on_notice,
                          .backoff_us = backoff_us,
                          .command_timeout_us = command_timeout_us,
                          .is_witness = is_witness};
}

static void refresh_credentials(leasedog_engine *engine, job *work) {
  free(work);
  if (!engine->locks.is_closing) redis_client_refresh_credentials(engine->redis);
}

leasedog_outcome leasedog_refresh_credentials(leasedog_engine *engine) {
  job *work = malloc(sizeof *work);
  if (work == NULL) return fail_out_of_memory();
  *work = (job){.run = refresh_credentials};
  leasedog_outcome outcome = engine_post(engine, work);
  if (outcome != LEASEDOG_OK) free(work);
  return outcome;
}

static void on_policy_changed(void *self) {
  locks_on_policy_changed(&((leasedog_engine *)self)->locks);
}

policy_listener listeners_for_policy(leasedog_engine *engine) {
  return (policy_listener){
      .self = engine, .on_changed = on_policy_changed, .on_notice = listeners_on_notice};
}
