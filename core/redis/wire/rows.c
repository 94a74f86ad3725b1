#include "redis/wire/rows.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "redis/wire/text.h"

void line_keys_write(const line_site *lines, bytes_view key, buffer *out) {
  resp_append_bulk(out, VIEWS(lines->stem, VIEW_OF(NAME_LINE_ORDER_INFIX), key));
  resp_append_bulk(out, VIEWS(lines->stem, VIEW_OF(NAME_LINE_ENTRIES_INFIX), key));
}

/* ---- The parts of a row. Its first key, the lock's own, has been written already. ---- */

typedef struct writer {
  const identity *self;
  bytes_view key;
  const line_site *lines;
  store_terms terms;
  row *out;
} writer;

/* Each adds one string, joined from the views. */
#define ADD_KEY(to, ...)                                                                           \
  ((to)->out->key_count++, resp_append_bulk(&(to)->out->keys, VIEWS(__VA_ARGS__)))
#define ADD_ARGUMENT(to, ...)                                                                      \
  ((to)->out->argument_count++, resp_append_bulk(&(to)->out->arguments, VIEWS(__VA_ARGS__)))

static void add_number(const writer *to, uint64_t number) {
  to->out->argument_count++;
  resp_append_number(&to->out->arguments, number);
}

/* A key that lives beside the lock's own. */
static void add_helper_key(const writer *to, const char *before, const char *after) {
  key_braces braces = braces_for(to->key);
  ADD_KEY(to, view_of_string(before), braces.open, to->key, braces.close, view_of_string(after));
}

/* The colon keeps the mark of "{a}" apart from that of "a". */
static void add_mark_key(const writer *to) {
  add_helper_key(to, NAME_COUNT_MARK, braces_for(to->key).open.len == 0 ? ":" : "");
}

static void add_field(const writer *to) {
  char space[OWNER_BYTES];
  ADD_ARGUMENT(to, owner_of(space, to->self, to->terms.serial));
}

static void add_heir(const writer *to) {
  char space[OWNER_BYTES];
  uint64_t serial = to->terms.heir_serial;
  ADD_ARGUMENT(to, serial != 0 ? owner_of(space, to->self, serial) : VIEW_OF(""));
}

static void add_writer_field(const writer *to, uint64_t serial) {
  char space[OWNER_BYTES];
  ADD_ARGUMENT(to, owner_of(space, to->self, serial), VIEW_OF(NAME_WRITER_SUFFIX));
}

/* What follows "t<token>" in the field's value: nothing, or ":<label>". */
static void add_given_label(const writer *to, bytes_view label) {
  ADD_ARGUMENT(to, (bytes_view){":", label.len > 0 ? 1 : 0}, label);
}

static void add_label(const writer *to) { add_given_label(to, to->terms.acquire.label); }

/* What goes before and after the key in its channel's name. Unlike the whole name, these two are
 * the same from row to row. */
static void add_channel_ends(const writer *to) {
  key_braces braces = braces_for(to->key);
  ADD_ARGUMENT(to, VIEW_OF(NAME_LOCK_CHANNEL), braces.open);
  ADD_ARGUMENT(to, braces.close);
}

/* ---- Exclusive, leader and fenced: Redisson's RLock and RFencedLock ---- */

static void write_renew(const writer *to) {
  add_field(to);
  add_number(to, to->terms.lease_ms);
}

static void write_acquire(const writer *to) {
  write_renew(to);
  add_label(to);
  add_number(to, to->terms.acquire.spare_token_count);
}

static void write_campaign(const writer *to) {
  write_renew(to);
  add_label(to);
  add_channel_ends(to);
}

static void write_fenced_acquire(const writer *to) {
  add_helper_key(to, NAME_FENCING_COUNTER, "");
  write_renew(to);
  add_label(to);
}

static void write_release(const writer *to) {
  add_field(to);
  add_number(to, to->terms.release.cooldown_ms);
  add_channel_ends(to);
}

static void write_token(const writer *to) {
  add_field(to);
  add_number(to, to->terms.store_token.token);
}

static void write_raise(const writer *to) {
  write_token(to);
  add_number(to, to->terms.store_token.reach);
}

/* ---- Redisson's fair lock ---- */

static void add_leaver(const writer *to) {
  add_field(to);
  add_number(to, to->terms.release.cooldown_ms);
  add_number(to, to->terms.heir_serial != 0 ? to->terms.release.place_ms : 0);
  add_heir(to);
}

static void add_queue_keys(const writer *to) {
  add_helper_key(to, NAME_FAIR_QUEUE, "");
  add_helper_key(to, NAME_FAIR_TIMEOUTS, "");
  add_helper_key(to, NAME_FAIR_HEARTBEATS, "");
}

static void write_fair_acquire(const writer *to) {
  add_queue_keys(to);
  write_renew(to);
  add_label(to);
  add_number(to, to->terms.acquire.place_ms);
  add_heir(to);
}

static void write_fair_release(const writer *to) {
  add_queue_keys(to);
  add_leaver(to);
}

/* ---- The two sides of Redisson's RReadWriteLock ---- */

static void add_waiting_readers_keys(const writer *to) {
  add_helper_key(to, NAME_WAITING_READERS, "");
  add_helper_key(to, NAME_INVITED_READERS, "");
}

static void add_waiter_keys(const writer *to) {
  add_helper_key(to, NAME_WAITING_WRITERS, "");
  add_waiting_readers_keys(to);
}

static void write_writer_renew(const writer *to) {
  add_writer_field(to, to->terms.serial);
  add_number(to, to->terms.lease_ms);
}

static void write_writer_raise(const writer *to) {
  add_writer_field(to, to->terms.serial);
  add_number(to, to->terms.store_token.token);
  add_number(to, to->terms.store_token.reach);
}

static void write_writer_acquire(const writer *to) {
  add_waiter_keys(to);
  write_writer_renew(to);
  add_label(to);
  add_number(to, to->terms.acquire.place_ms);
}

static void write_writer_release(const writer *to) {
  add_helper_key(to, NAME_WAITING_WRITERS, "");
  add_writer_field(to, to->terms.serial);
  add_number(to, to->terms.release.cooldown_ms);
}

static void add_read_hold_key(const writer *to) {
  char space[OWNER_BYTES];
  key_braces braces = braces_for(to->key);
  ADD_KEY(to, braces.open, to->key, braces.close, VIEW_OF(":"),
          owner_of(space, to->self, to->terms.serial), VIEW_OF(NAME_READ_HOLD_SUFFIX "1"));
}

static void write_reader_renew(const writer *to) {
  add_read_hold_key(to);
  write_renew(to);
}

static void write_reader_acquire(const writer *to) {
  add_waiter_keys(to);
  write_reader_renew(to);
  add_label(to);
  add_number(to, to->terms.acquire.place_ms);
  add_heir(to);
  if (to->terms.acquire.writer_serial != 0) {
    add_writer_field(to, to->terms.acquire.writer_serial);
  } else {
    ADD_ARGUMENT(to, VIEW_OF(""));
  }
}

static void write_reader_release(const writer *to) {
  add_waiting_readers_keys(to);
  add_read_hold_key(to);
  add_leaver(to);
}

/* ---- Permits of Redisson's RPermitExpirableSemaphore ---- */

static void add_keys_of_use(const writer *to) {
  add_helper_key(to, "", NAME_PERMITS_SUFFIX);
  add_helper_key(to, NAME_PERMIT_HOLDERS, "");
}

static void add_semaphore_keys(const writer *to) {
  add_mark_key(to);
  add_keys_of_use(to);
}

static void add_permit_id(const writer *to) {
  uint64_t id[] = {htobe64(to->self->engine_id), htobe64(to->terms.serial)};
  ADD_ARGUMENT(to, (bytes_view){(const char *)id, sizeof id});
}

static void add_permits(const writer *to) {
  add_permit_id(to);
  add_number(to, to->terms.take);
}

static void write_permit_renew(const writer *to) {
  add_semaphore_keys(to);
  add_permits(to);
  add_number(to, to->terms.lease_ms);
}

static void write_permit_acquire(const writer *to) {
  write_permit_renew(to);
  add_field(to);
  add_label(to);
  add_number(to, to->terms.acquire.permits);
}

static void write_permit_release(const writer *to) {
  add_keys_of_use(to);
  add_permits(to);
  add_number(to, to->terms.release.cooldown_ms);
}

static void write_recount(const writer *to) {
  static const char *const actions[] = {
      [RECOUNT_REPAIR] = "repair", [RECOUNT_RESIZE] = "resize", [RECOUNT_DELETE] = "delete"};
  add_semaphore_keys(to);
  ADD_ARGUMENT(to, view_of_string(actions[to->terms.recount.action]));
  add_number(to, to->terms.recount.permits);
}

/* ---- A member of a group ---- */

static void write_member_acquire(const writer *to) {
  write_renew(to);
  add_label(to);
  add_number(to, to->terms.acquire.permits);
}

static void add_report(const writer *to) {
  add_number(to, to->terms.restore.revision);
  ADD_ARGUMENT(to, to->terms.restore.partitions);
}

static void write_member_renew(const writer *to) {
  write_renew(to);
  add_number(to, to->terms.restore.token);
  add_report(to);
}

/* ---- Putting a lock back ---- */

static void add_claim(const writer *to) {
  add_number(to, to->terms.restore.token);
  const restore_terms *terms = &to->terms.restore;
  if (terms->way == RESTORE_AS_ASKED) return add_number(to, terms->may_put_back);
  if (terms->writer_serial == 0) return add_number(to, terms->way);
  char way[DECIMAL_MAX_BYTES];
  char space[OWNER_BYTES];
  ADD_ARGUMENT(to, decimal(way, terms->way), owner_of(space, to->self, terms->writer_serial),
               VIEW_OF(NAME_WRITER_SUFFIX));
}

static void add_hash_claim(const writer *to, const char *side) {
  add_claim(to);
  add_given_label(to, to->terms.restore.label);
  ADD_ARGUMENT(to, view_of_string(side));
}

static void write_restore(const writer *to) {
  ADD_KEY(to, to->key);
  write_renew(to);
  add_hash_claim(to, "");
}

static void write_fenced_restore(const writer *to) {
  add_helper_key(to, NAME_FENCING_COUNTER, "");
  write_renew(to);
  add_hash_claim(to, "fenced");
}

static void write_writer_restore(const writer *to) {
  ADD_KEY(to, to->key);
  write_writer_renew(to);
  add_hash_claim(to, "write");
}

static void write_reader_restore(const writer *to) {
  write_reader_renew(to);
  add_hash_claim(to, "read");
}

static void write_permit_restore(const writer *to) {
  write_permit_renew(to);
  add_claim(to);
  add_field(to);
  add_given_label(to, to->terms.restore.label);
  add_number(to, to->terms.restore.permits);
}

static void write_member_restore(const writer *to) {
  write_renew(to);
  add_claim(to);
  add_given_label(to, to->terms.restore.label);
  add_number(to, to->terms.restore.permits);
  add_report(to);
}

/* ---- Tickets ---- */

/* A message wakes every waiter, so there is none unless a leader has observers, or the key will now
 * expire sooner than its waiters think. Redisson ignores any number but 0 and 1. */
static void add_news(const writer *to, unsigned kind, bool may_shorten) {
  const char *for_observers = kind == LEASEDOG_KIND_LEADER ? "2" : "";
  ADD_ARGUMENT(to, view_of_string(may_shorten ? "0" : for_observers));
  add_channel_ends(to);
}

static void add_detach(const writer *to, unsigned kind) {
  write_renew(to);
  add_number(to, to->terms.detach.token);
  add_number(to, to->terms.detach.top_token);
  add_number(to, to->terms.detach.attempt);
  add_news(to, kind, to->terms.detach.may_shorten);
}

static void write_detach(const writer *to) { add_detach(to, LEASEDOG_KIND_EXCLUSIVE); }
static void write_leader_detach(const writer *to) { add_detach(to, LEASEDOG_KIND_LEADER); }

static void add_reservation(const writer *to) {
  const ticket *shown = &to->terms.acquire.ticket;
  char token[DECIMAL_MAX_BYTES];
  char attempt[DECIMAL_MAX_BYTES];
  ADD_ARGUMENT(to, VIEW_OF("d"), decimal(token, shown->token), VIEW_OF("."),
               decimal(attempt, shown->attempt));
}

static void write_adopt(const writer *to) {
  write_renew(to);
  add_label(to);
  add_reservation(to);
  add_news(to, to->terms.acquire.ticket.kind,
           to->terms.lease_ms < to->terms.acquire.ticket.lease_ms);
}

static void write_unadopt(const writer *to) {
  add_field(to);
  add_reservation(to);
  add_number(to, to->terms.acquire.ticket.lease_ms);
  add_news(to, to->terms.acquire.ticket.kind, true);
}

/* ---- Acting under a lock ---- */

static void add_form(const writer *to, unsigned kind) {
  const char *form = kind == LEASEDOG_KIND_READ ? "read" : "hash";
  ADD_ARGUMENT(to, view_of_string(kind == LEASEDOG_KIND_PERMIT ? "permit" : form));
}

/* A reader's hold key, and then the hold's field or id. */
static void add_hold(const writer *to, unsigned kind) {
  if (kind == LEASEDOG_KIND_PERMIT) return add_permit_id(to);
  if (kind == LEASEDOG_KIND_WRITE) return add_writer_field(to, to->terms.serial);
  if (kind == LEASEDOG_KIND_READ) add_read_hold_key(to);
  add_field(to);
}

static void write_relabel(const writer *to) {
  unsigned kind = to->terms.relabel.kind;
  if (kind == LEASEDOG_KIND_PERMIT) add_helper_key(to, NAME_PERMIT_HOLDERS, "");
  if (kind != LEASEDOG_KIND_PERMIT && kind != LEASEDOG_KIND_READ) ADD_KEY(to, to->key);
  add_form(to, kind);
  add_hold(to, kind);
  ADD_ARGUMENT(to, to->terms.relabel.label);
  add_number(to, to->terms.relabel.version);
  add_news(to, kind, false);
}

static void write_eval(const writer *to) {
  const store_terms *terms = &to->terms;
  add_form(to, terms->eval.kind);
  add_number(to, terms->eval.hold_count);
  add_number(to, terms->eval.key_count);
  ADD_ARGUMENT(to, terms->eval.script);
  for (size_t i = 0; i < terms->eval.hold_count; i++) {
    const store_hold *held = &terms->eval.holds[i];
    if (i > 0) ADD_KEY(to, held->key);
    writer own = {to->self, held->key, to->lines, {.serial = held->serial}, to->out};
    if (terms->eval.kind == LEASEDOG_KIND_PERMIT) add_helper_key(&own, "", NAME_PERMITS_SUFFIX);
    add_hold(&own, terms->eval.kind);
    add_number(to, held->token);
  }
  for (size_t i = 0; i < terms->eval.key_count; i++) ADD_KEY(to, terms->eval.keys[i]);
  for (size_t i = 0; i < terms->eval.argument_count; i++)
    ADD_ARGUMENT(to, terms->eval.arguments[i]);
}

/* ---- Watches and latches ---- */

static void write_nothing_more(const writer *to) { (void)to; }

static void write_holder_watch(const writer *to) {
  add_number(to, to->terms.acquire.known_token);
  ADD_ARGUMENT(to, (bytes_view){":", to->terms.acquire.knows_label}, to->terms.acquire.label);
}

static void write_members_watch(const writer *to) {
  add_number(to, to->terms.acquire.known_token);
  add_field(to);
}

static void add_latch(const writer *to, const char *action, int64_t count, uint64_t serial,
                      int64_t void_at_ms) {
  char id[2 * ID_DIGITS + 2];
  snprintf(id, sizeof id, "%016" PRIx64 "%" PRIx64 ":", to->self->engine_id, serial);
  add_helper_key(to, "", NAME_PERMITS_SUFFIX);
  add_helper_key(to, NAME_LATCH_REQUESTS, "");
  add_mark_key(to);
  ADD_ARGUMENT(to, view_of_string(action));
  add_number(to, (uint64_t)count);
  ADD_ARGUMENT(to, view_of_string(id));
  add_number(to, (uint64_t)void_at_ms);
}

static void write_latch_watch(const writer *to) { add_latch(to, "watch", 0, 0, 0); }

static void write_latch(const writer *to) {
  static const char *const actions[] = {[LEASEDOG_LATCH_READ] = "read",
                                        [LEASEDOG_LATCH_SET] = "set",
                                        [LEASEDOG_LATCH_COUNT_DOWN] = "count_down",
                                        [LEASEDOG_LATCH_DELETE] = "delete",
                                        [LEASEDOG_LATCH_ADOPT] = "adopt"};
  add_latch(to, actions[to->terms.latch.action], to->terms.latch.count, to->terms.serial,
            to->terms.latch.void_at_ms);
}

/* ---- Operators' questions ---- */

/* The first argument says how many keys the row has. */
static void add_inspected_keys(const writer *to, bool is_bare) {
  if (is_bare) return add_number(to, 1);
  add_helper_key(to, NAME_FAIR_QUEUE, "");
  add_helper_key(to, NAME_FENCING_COUNTER, "");
  add_helper_key(to, "", NAME_PERMITS_SUFFIX);
  add_mark_key(to);
  add_helper_key(to, NAME_PERMIT_HOLDERS, "");
  bool has_line = to->lines->stem.len > 0;
  if (has_line) line_keys_write(to->lines, to->key, &to->out->keys);
  to->out->key_count += has_line ? 2 : 0;
  add_number(to, has_line ? 8 : 6);
}

static void write_inspect(const writer *to) {
  static const char *const types[] = {[FORM_NONE] = "",
                                      [FORM_HASH] = "hash",
                                      [FORM_READ_WRITE] = "hash",
                                      [FORM_PERMITS] = "string"};
  add_inspected_keys(to, to->terms.inspect.is_bare);
  add_number(to, to->terms.inspect.cursor);
  ADD_ARGUMENT(to, view_of_string(types[to->terms.inspect.only_form]));
}

static void write_force(const writer *to) {
  static const char *const kinds[] = {[FORM_NONE] = "",
                                      [FORM_HASH] = "exclusive",
                                      [FORM_READ_WRITE] = "read",
                                      [FORM_PERMITS] = "permit",
                                      [FORM_MEMBERS] = "member"};
  add_inspected_keys(to, to->terms.force.is_bare);
  ADD_ARGUMENT(to, view_of_string(kinds[to->terms.force.form]));
  ADD_ARGUMENT(to, to->terms.force.holder_id);
  add_number(to, to->terms.force.token);
  add_number(to, to->terms.force.is_token_named);
  add_number(to, to->terms.force.is_repeat);
}

static void write_probe(const writer *to) {
  buffer channel = {0};
  channel_write_name(
      to->self, &(store_topic){TOPIC_PROBE, .key = to->key, .serial = to->terms.serial}, &channel);
  to->out->arguments.failed |= channel.failed;
  ADD_ARGUMENT(to, (bytes_view){channel.bytes, channel.len});
  buffer_destroy(&channel);
}

/* ---- The history, and jobs ---- */

static void write_history(const writer *to) {
  if (to->terms.history.records.len > 0) {
    ADD_ARGUMENT(to, VIEW_OF("add"));
    ADD_ARGUMENT(to, to->terms.history.records);
    add_number(to, (uint64_t)to->terms.history.now_us);
    ADD_ARGUMENT(to, engine_digits(to->self), view_of_string(to->self->owner_tail));
    return;
  }
  stream_id before = to->terms.history.before;
  char latest[2 * DECIMAL_MAX_BYTES + sizeof "(-"] = "+";
  if (before.ms != 0)
    snprintf(latest, sizeof latest, "(%" PRIu64 "-%" PRIu64, before.ms, before.number);
  ADD_ARGUMENT(to, VIEW_OF("read"));
  ADD_ARGUMENT(to, view_of_string(latest));
  add_number(to, (uint64_t)to->terms.history.since_ms);
  ADD_ARGUMENT(to, VIEW_OF(""));
}

static void write_job(const writer *to) {
  static const char *const actions[] = {
      [JOB_CHECK] = "check",   [JOB_MARK] = "mark",     [JOB_NOTE] = "note",
      [JOB_EXPECT] = "expect", [JOB_RETIRE] = "retire", [JOB_LIST] = "list"};
  ADD_ARGUMENT(to, view_of_string(actions[to->terms.job.action]));
  ADD_ARGUMENT(to, to->terms.job.name);
  add_number(to, (uint64_t)to->terms.job.period_ms);
  add_number(to, (uint64_t)to->terms.job.time_ms);
}

/* ---- Which script serves what ---- */

typedef struct row_form {
  const redis_script *script;
  void (*write)(const writer *to);
} row_form;

/* For OP_ACQUIRE, OP_RENEW, OP_RELEASE and so on, in that order. */
// clang-format off
static const row_form forms[KIND_COUNT][OP_TELL_FORCED] = {
  [LEASEDOG_KIND_EXCLUSIVE] = {{&script_acquire, write_acquire},
                               {&script_renew, write_renew},
                               {&script_release, write_release},
                               {&script_store_token, write_token},
                               [OP_RESTORE] = {&script_restore, write_restore},
                               [OP_DETACH] = {&script_detach, write_detach},
                               [OP_RAISE_TOKEN] = {&script_raise_token, write_raise}},
  [LEASEDOG_KIND_LEADER] = {{&script_campaign, write_campaign},
                            {&script_renew, write_renew},
                            {&script_release, write_release},
                            [OP_RESTORE] = {&script_restore, write_restore},
                            [OP_DETACH] = {&script_detach, write_leader_detach}},
  [LEASEDOG_KIND_FENCED] = {{&script_acquire_fenced, write_fenced_acquire},
                            {&script_renew, write_renew},
                            {&script_release, write_release},
                            [OP_RESTORE] = {&script_restore, write_fenced_restore}},
  [LEASEDOG_KIND_FAIR] = {{&script_acquire_fair, write_fair_acquire},
                          {&script_renew, write_renew},
                          {&script_release_fair, write_fair_release},
                          [OP_RESTORE] = {&script_restore, write_restore}},
  [LEASEDOG_KIND_READ] = {{&script_acquire_read, write_reader_acquire},
                          {&script_renew_read, write_reader_renew},
                          {&script_release_read, write_reader_release},
                          [OP_RESTORE] = {&script_restore, write_reader_restore}},
  [LEASEDOG_KIND_WRITE] = {{&script_acquire_write, write_writer_acquire},
                           {&script_renew, write_writer_renew},
                           {&script_release_write, write_writer_release},
                           [OP_RESTORE] = {&script_restore, write_writer_restore},
                           [OP_RAISE_TOKEN] = {&script_raise_token, write_writer_raise}},
  [LEASEDOG_KIND_PERMIT] = {{&script_acquire_permit, write_permit_acquire},
                            {&script_renew_permit, write_permit_renew},
                            {&script_release_permit, write_permit_release},
                            [OP_RESTORE] = {&script_restore_permit, write_permit_restore}},
  [LEASEDOG_KIND_MEMBER] = {{&script_acquire_member, write_member_acquire},
                            {&script_renew_member, write_member_renew},
                            {&script_release_member, add_field},
                            [OP_RESTORE] = {&script_restore_member, write_member_restore}},
  [KIND_YIELD] = {[OP_RELEASE] = {&script_yield, add_field}},
  [KIND_ADOPTION] = {[OP_ACQUIRE] = {&script_adopt, write_adopt},
                     [OP_RELEASE] = {&script_unadopt, write_unadopt},
                     [OP_RAISE_TOKEN] = {&script_raise_token, write_raise}},
  [KIND_WATCH_RELEASE] = {{&script_watch_release, write_nothing_more}},
  [KIND_WATCH_HOLDER] = {{&script_watch_holder, write_holder_watch}},
  [KIND_WATCH_LATCH] = {{&script_latch, write_latch_watch}},
  [KIND_WATCH_MEMBERS] = {{&script_watch_members, write_members_watch}},
  [KIND_QUESTION] = {[OP_LATCH] = {&script_latch, write_latch},
                     [OP_INSPECT] = {&script_inspect, write_inspect},
                     [OP_FORCE] = {&script_force, write_force},
                     [OP_RECOUNT] = {&script_recount_permits, write_recount},
                     [OP_HISTORY] = {&script_history, write_history},
                     [OP_JOBS] = {&script_jobs, write_job},
                     [OP_RELABEL] = {&script_relabel, write_relabel},
                     [OP_EVAL] = {&script_eval, write_eval},
                     [OP_PROBE] = {&script_diagnose, write_probe}},
};
// clang-format on

bool script_needs(const redis_script *script, bytes_view command) {
  const char *const *each = script->commands;
  while (*each != NULL && !views_are_equal(view_of_string(*each), command)) each++;
  return *each != NULL;
}

const redis_script *row_script(const store_request *request) {
  const redis_script *script = forms[request->kind][request->operation].script;
  return request->line_use == LINE_ENTERED ? script->in_line : script;
}

/* In the order in which scripts/redis/lib/line.lua reads them. */
static void write_line_terms(const writer *to, const store_request *request) {
  static const char *const wishes[] = {
      [WISH_LEAVE] = "leave", [WISH_STAY] = "stay", [WISH_POLL] = "poll", [WISH_TRY] = "try"};
  const line_terms *line = &to->terms.line;
  bytes_view label = request->operation == OP_ACQUIRE ? to->terms.acquire.label : VIEW_OF("");
  key_braces braces = braces_for(to->key);
  ADD_ARGUMENT(to, engine_digits(to->self));
  ADD_ARGUMENT(to, VIEW_OF(NAME_LOCK_CHANNEL), braces.open, to->key, braces.close, VIEW_OF(":"));
  ADD_ARGUMENT(to, view_of_string(to->self->owner_tail + strlen(":")), VIEW_OF(" "), label);
  if (request->kind == LEASEDOG_KIND_PERMIT) {
    add_number(to, to->terms.take);
  } else {
    ADD_ARGUMENT(to, request->kind == LEASEDOG_KIND_WRITE ? VIEW_OF("write") : VIEW_OF(""));
  }
  add_number(to, to->lines->has_claims);
  add_number(to, line->is_proven);
  ADD_ARGUMENT(to, view_of_string(wishes[line->wish]));
  add_number(to, line->claim_ms);
  add_number(to, line->gap_ms);
  add_number(to, (uint64_t)line->waited_us);
  if (line->ask_id == 0) {
    ADD_ARGUMENT(to, VIEW_OF(""));
  } else {
    add_number(to, line->ask_id);
  }
}

void row_write(const identity *self, const store_request *request, const line_site *lines,
               row *out) {
  writer to = {self, {request->key, request->key_len}, lines, .out = out};
  request->describe(request, &to.terms);
  ADD_KEY(&to, to.key);
  forms[request->kind][request->operation].write(&to);
  if (request->line_use == LINE_ENTERED) write_line_terms(&to, request);
}

bool row_is_plain_release(const store_request *request) {
  if (row_script(request) != &script_release) return false;
  store_terms terms;
  request->describe(request, &terms);
  return terms.release.cooldown_ms == 0;
}

void row_write_plain_release(const identity *self, const store_request *request,
                             const char *publish_command, buffer *out) {
  store_terms terms;
  request->describe(request, &terms);
  char space[OWNER_BYTES];
  bytes_view key = {request->key, request->key_len};
  key_braces braces = braces_for(key);
  append_views(out, VIEWS(VIEW_OF("*3\r\n$4\r\nHDEL\r\n")));
  resp_append_bulk(out, &key, 1);
  resp_append_bulk(out, VIEWS(owner_of(space, self, terms.serial)));
  resp_append_array_header(out, 3);
  resp_append_bulk(out, VIEWS(view_of_string(publish_command)));
  resp_append_bulk(out, VIEWS(VIEW_OF(NAME_LOCK_CHANNEL), braces.open, key, braces.close));
  resp_append_bulk(out, VIEWS(VIEW_OF("0")));
}
