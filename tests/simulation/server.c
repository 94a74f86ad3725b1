/* A call through the real encoder, the real script and the real decoder. */
#include <inttypes.h>

#include "checks.h"
#include "claims.h"
#include "fake_redis/scripting.h"
#include "handover.h"
#include "redis/wire/era.h"
#include "redis/wire/reply.h"

static const void *keep(const void *bytes, size_t len) {
  return memcpy(run_allocate(len + 1), bytes, len);
}

const redis_script *server_script(const store_request *request) {
  return request->operation != OP_TELL_FORCED ? row_script(request) : NULL;
}

static sim_row describe_row(sim_process *process, store_request *base) {
  const lock_request *request = CONTAINER_OF(base, lock_request, base);
  sim_row described = {.request = base,
                       .name = name_of_key(base->key),
                       .operation = base->operation,
                       .kind = base->kind,
                       .lease_ms = request->lease_ms,
                       .needs_replica = base->needs_replica};
  if (base->kind == KIND_QUESTION) {
    bool is_errand = base->operation == OP_EVAL || base->operation == OP_RELABEL;
    if (!is_errand) described.asker = queries_note_sent(process, described.name, base->operation);
    base->describe(base, &described.terms);
    described.errand = handover_errand_of(&described);
  } else {
    described.caller = request_of(request->hold);
    if (request->hold->asks) described.ask_id = request->hold->terms->ask_id;
    described.field = (field_id){process->sender.engine_id, request->serial};
  }
  return described;
}

static const char *encode(const sim_process *process, store_request *const *requests,
                          size_t count) {
  static call_encoder encoder;
  static buffer command;
  buffer_clear(&command);
  encoder.sender = process->sender;
  char guard[ERA_GUARD_BYTES];
  call_header header = {
      .counter_key = VIEW_OF(COUNTER_KEY),
      .lines = {VIEW_OF(COUNTER_KEY), true},
      .wall_clock_us = EPOCH_US + true_now_us,
      .guard = era_write_guard(guard, process->link->gate, requests[0]->operation, false)};
  call_encode(&encoder, &header, requests, count, &command);
  return keep(command.bytes, command.len);
}

static const char *label_of(const sim_row *shown) {
  if (shown->asker != NULL) return query_label(shown->asker);
  if (shown->kind == KIND_QUESTION) return "an errand";
  return shown->caller != NULL ? shown->caller->label : "a dropped member";
}

sim_call *server_prepare_call(sim_process *process, store_request *const *requests, size_t count) {
  sim_call *call = run_allocate(sizeof *call + count * sizeof(sim_row));
  call->number = ++world.call_count;
  call->script = server_script(requests[0]);
  if (call->script != NULL) call->command = encode(process, requests, count);
  call->results = run_allocate(count * sizeof(store_result));
  call->row_count = count;
  for (size_t i = 0; i < count; i++) {
    const sim_row *added = &call->rows[i];
    call->rows[i] = describe_row(process, requests[i]);
    TRACE(process->label, "sends call %u: %s %s for %s, field %" PRIx64 ", lease %u", call->number,
          call->script != NULL ? call->script->name : "notice", added->name->key, label_of(added),
          added->field.serial, added->lease_ms);
  }
  seen.happenings[SEEN_CALL]++;
  seen.happenings[SEEN_BATCH] += count > 1;
  return call;
}

sim_call *server_prepare_check(sim_process *process, store_request *request) {
  static buffer bytes;
  era_command command;
  era_write_check(&process->sender, request, false, &command);
  /* Compiling the source at each thorough check would take most of a run's time. */
  command.words[0] = VIEW_OF("EVALSHA");
  command.words[1] = view_of_string(script_era.sha1);
  buffer_clear(&bytes);
  run_as(NULL);
  append_command(&bytes, command.words, command.word_count);
  sim_call *call = run_allocate(sizeof *call + sizeof(sim_row));
  call->number = ++world.call_count;
  call->command = keep(bytes.bytes, bytes.len);
  call->results = run_allocate(sizeof(store_result));
  call->row_count = 1;
  call->rows[0] = (sim_row){request, .operation = OP_CHECK_ERA};
  TRACE(process->label, "makes call %u: a check of the era", call->number);
  seen.happenings[SEEN_ERA_CHECK]++;
  recovery_note_prepared(call, process);
  return call;
}

static redisReply *ask(const sim_call *call) {
  static buffer bytes;
  static redisReader *reader;
  if (reader == NULL) reader = redisReaderCreate();
  buffer_clear(&bytes);
  fake_redis_evaluate(call->command, &bytes);
  redisReply *reply = NULL;
  redisReaderFeed(reader, bytes.bytes, bytes.len);
  redisReaderGetReply(reader, (void **)&reply);
  return reply;
}

static void evaluate(sim_call *call, row_answer *answers) {
  redisReply *reply = ask(call);
  call->is_forgotten = reply_is_error(reply) && refusal_of(reply) == REFUSAL_FORGOTTEN;
  if (call->is_forgotten) {
    TRACE("redis", "refuses call %u: %s", call->number, reply->str);
    seen.happenings[SEEN_FORGOTTEN]++;
    return freeReplyObject(reply);
  }
  EXPECT(call_decode(reply, answers, call->row_count), "the call format", "%s answered %s",
         call->script->name, reply->str != NULL ? reply->str : "nonsense");
  for (row_answer *result = answers; result < answers + call->row_count; result++) {
    result->text = result->text_len > 0 ? keep(result->text, result->text_len) : "";
  }
  freeReplyObject(reply);
}

static void run_check(sim_call *call) {
  redisReply *reply = ask(call);
  era_report *report = run_allocate(sizeof *report);
  store_code code = era_read_report(reply, report);
  EXPECT(code == STORE_OK || code == STORE_GONE, "the call format", "the era answered %s",
         reply->str != NULL ? reply->str : "nonsense");
  report->memory.bytes =
      report->memory.len > 0 ? keep(report->memory.bytes, report->memory.len) : "";
  report->missing.bytes =
      report->missing.len > 0 ? keep(report->missing.bytes, report->missing.len) : "";
  freeReplyObject(reply);
  call->results[0] = (store_result){code, .may_have_run = true, .text = "", .era = report};
  if (code == STORE_GONE) return TRACE("redis", "runs call %u: ask again", call->number);
  TRACE("redis", "runs call %u: the era of %.3f opens in %" PRId64 ", missing: %s", call->number,
        trace_ms((int64_t)report->era_id - EPOCH_US), report->opens_in_ms, report->missing.bytes);
  recovery_note_check_run(call);
}

static void tell_forced(sim_call *call, row_answer *answers) {
  for (size_t i = 0; i < call->row_count; i++) {
    const sim_row *told = &call->rows[i];
    static buffer message;
    char space[ENGINE_CHANNEL_BYTES];
    buffer_clear(&message);
    forced_notice_write(told->terms.serial, view_of_string(told->name->key), &message);
    pubsub_publish(engine_channel(space, told->terms.tell_forced.engine_id),
                   (bytes_view){message.bytes, message.len});
    answers[i] = (row_answer){STORE_OK, .text = ""};
  }
}

static void spoil(sim_call *call, row_answer *answers, size_t index, store_code code,
                  const char *cause) {
  call->results[index] = (store_result){code, .may_have_run = code == STORE_UNCONFIRMED,
                                        .text = cause, .text_len = strlen(cause)};
  answers[index] = (row_answer){code, .text = cause};
  process_trouble(call->connection->process, call->reply_us);
}

static void trace_results(const sim_call *call, const row_answer *answers) {
  static const char *const codes[] = {"ok",       "busy",        "gone",       "taken",
                                      "conflict", "unavailable", "unconfirmed"};
  for (size_t i = 0; i < call->row_count; i++) {
    const row_answer *result = &answers[i];
    trace_line("redis", "runs call %u for %s: %s %" PRId64 " %" PRId64 " %s", call->number,
               label_of(&call->rows[i]), codes[result->code], result->number, result->extra,
               result->text);
  }
}

void server_run(sim_call *call) {
  row_answer answers[CALL_MAX_ROWS];
  if (fault_strikes(FAULT_REFUSAL)) {
    for (size_t i = 0; i < call->row_count; i++) spoil(call, answers, i, STORE_UNAVAILABLE, "BUSY");
    TRACE("redis", "refuses call %u", call->number);
    return;
  }
  if (call->rows[0].operation == OP_CHECK_ERA) return run_check(call);
  (call->script != NULL ? evaluate : tell_forced)(call, answers);
  if (call->is_forgotten) return claims_after_call(call);
  bool is_unconfirmed = fault_strikes(FAULT_UNCONFIRMED);
  for (size_t i = 0; i < call->row_count; i++) {
    sim_row *current = &call->rows[i];
    call->results[i] = row_read(current->operation, current->kind, &answers[i]);
    if (current->asker != NULL) queries_note_run(current, answers[i].code);
    if (current->errand != NULL && answers[i].code == STORE_OK)
      handover_check_write(current->errand);
    if (call->results[i].code == STORE_BUSY && current->caller != NULL &&
        call->results[i].refusal.left_ms != LEFT_HAS_LINE && current->caller->joined_us == 0)
      current->caller->joined_us = true_now_us;
    check_asks(current, &call->results[i]);
    check_turns(call, current, &call->results[i]);
    if (is_unconfirmed && current->needs_replica && call->results[i].code == STORE_OK)
      spoil(call, answers, i, STORE_UNCONFIRMED, "no replica confirmed it");
  }
  if (is_tracing) trace_results(call, answers);
  claims_after_call(call);
  for (size_t i = 0; i < call->row_count; i++) {
    if (call->rows[i].asker != NULL) queries_note_sighting(call->rows[i].asker);
  }
}
