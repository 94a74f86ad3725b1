/* What Redis's connections and the policy report, passed on to the locks and to the log. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/unwind.h"
#include "runtime/engine.h"
#include "runtime/fleet_policy.h"
#include "runtime/notices.h"

enum { MAX_WAITING_NOTICES = 1024 };

typedef struct notice {
  job work;
  uint64_t serial; /* the same in each port's copy */
  leasedog_notice_type type;
  char message[];
} notice;

static void show_notice(leasedog_engine *engine, job *work) {
  notice *shown = CONTAINER_OF(work, notice, work);
  outbox *out = &engine->out;
  mailbox_lock(mailbox_of(engine));
  size_t dropped_count = --out->notice_count == 0 ? out->dropped_notice_count : 0;
  out->dropped_notice_count -= dropped_count;
  mailbox_unlock(mailbox_of(engine));
  engine->showing_notice = shown->serial;
  ON_ANY_EXIT(free, shown);
  if (engine->log != NULL) engine->log(shown->type, shown->message, engine->log_data);
  if (dropped_count == 0 || engine->log == NULL) return;
  engine->showing_notice = 0;
  char message[ERROR_MESSAGE_BYTES];
  snprintf(message, sizeof message,
           "%zu log messages were dropped while they waited for a dispatch", dropped_count);
  engine->log(LEASEDOG_NOTICE_WARNING, message, engine->log_data);
}

bool engine_is_first_with_notice(leasedog_engine *engine) {
  enum { COUNT = sizeof engine->core->shown_notices / sizeof(uint64_t) };
  _Atomic uint64_t *latest = &engine->core->shown_notices[engine->showing_notice % COUNT];
  for (uint64_t shown = *latest; shown < engine->showing_notice;) {
    if (atomic_compare_exchange_weak(latest, &shown, engine->showing_notice)) return true;
  }
  return engine->showing_notice == 0;
}

/* With the mutex. */
static void add_notice(leasedog_engine *engine, const notice *head, const char *line) {
  size_t size = strlen(line) + 1;
  notice *added =
      engine->out.notice_count < MAX_WAITING_NOTICES ? malloc(sizeof *added + size) : NULL;
  engine->out.notice_count += added != NULL;
  engine->out.dropped_notice_count += added == NULL;
  if (added == NULL) return;
  *added = *head;
  memcpy(added->message, line, size);
  mailbox_deliver(engine, &added->work);
}

void listeners_on_notice(void *self, leasedog_notice_type type, const char *message) {
  mailbox *mail = &((engine_core *)self)->mail;
  char space[ERROR_MESSAGE_BYTES];
  const char *line = printable(space, sizeof space, message, strlen(message));
  mailbox_lock(mail);
  notice head = {.work.run = show_notice, .serial = ++mail->notice_serial, .type = type};
  LIST_FOR_EACH(node, &mail->ports) {
    leasedog_engine *engine = CONTAINER_OF(node, leasedog_engine, link);
    if (engine->log != NULL) add_notice(engine, &head, line);
  }
  mailbox_unlock(mail);
}

/* A link that has only dropped has not been tried again, so a blocked caller waits for that. */
static void record_connection(engine_core *core, bool has_tried, leasedog_outcome outcome,
                              const char *cause) {
  mailbox *mail = &core->mail;
  mailbox_lock(mail);
  mail->has_tried_connecting = has_tried;
  mail->connection = outcome;
  snprintf(mail->connection_failure, sizeof mail->connection_failure, "%s", cause);
  LIST_FOR_EACH(node, &mail->ports) {
    mailbox_stir(CONTAINER_OF(node, leasedog_engine, link));
  }
  mailbox_unlock(mail);
}

static void on_link_up(void *self, key_filter keys) {
  engine_core *core = self;
  if (core->dropped_link_count > core->reconnect_count) core->reconnect_count++;
  record_connection(core, true, LEASEDOG_OK, "");
  locks_on_link_up(&core->locks, keys);
  fleet_policy_look(core);
}

static void on_link_down(void *self, key_filter keys, const char *cause) {
  engine_core *core = self;
  core->dropped_link_count++;
  if (!redis_client_is_connected(core->redis)) {
    record_connection(core, false, LEASEDOG_UNAVAILABLE, cause);
  }
  locks_on_link_down(&core->locks, keys, cause);
}

static void on_connect_failed(void *self, leasedog_outcome outcome, const char *cause) {
  const engine_core *core = self;
  /* Only this side writes it. Attempts go on for ever, so only a new cause is logged. */
  const char *known = core->mail.connection_failure;
  if (strncmp(known, cause, sizeof core->mail.connection_failure - 1) != 0)
    listeners_on_notice(self, LEASEDOG_NOTICE_WARNING, cause);
  record_connection(self, true, outcome, cause);
}

static locks *locks_of(void *self) { return &((engine_core *)self)->locks; }

static void on_subscribed(void *self, bytes_view channel) {
  engine_core *core = self;
  if (views_are_equal(channel, view_of_string(core->inquiries.fleet_channel))) {
    core->inquiries.was_subscribed = true;
    fleet_policy_look(core);
  }
  if (!inquiries_on_subscribed(self, channel)) locks_on_subscribed(locks_of(self), channel);
}

static void on_message(void *self, bytes_view channel, bytes_view message) {
  if (!inquiries_on_message(self, channel, message))
    locks_on_message(locks_of(self), channel, message);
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
static bool is_idle(void *self) { return gates_may_doze(locks_of(self)); }

redis_listener listeners_for_redis(engine_core *core) {
  return (redis_listener){.self = core,
                          .locks = &core->locks,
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
                          .is_witness = is_witness,
                          .is_idle = is_idle};
}

static void refresh_credentials(leasedog_engine *engine, job *work) {
  free(work);
  if (!engine->core->locks.is_closing) redis_client_refresh_credentials(engine->core->redis);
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
  locks_on_policy_changed(&((engine_core *)self)->locks);
}

policy_listener listeners_for_policy(engine_core *core) {
  return (policy_listener){
      .self = core, .on_changed = on_policy_changed, .on_notice = listeners_on_notice};
}
