/* The findings of `why`, for a person and as JSON. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "inspect/why.h"

enum { MOST_SHOWN_HOLDERS = 20, MOST_SHOWN_WAITS = 10, MOST_SHOWN_WAITERS = 50 };

/* ---- Who waits ---- */

typedef struct waiter {
  const respondent *who;
  told_wait told;
} waiter;

typedef struct waiter_list {
  buffer items; /* of waiter, the longest wait first */
  size_t count;
  bool has_more;
  int64_t unknown_count; /* of processes that only Redis tells of */
} waiter_list;

static int compare_waiters(const void *left, const void *right) {
  int64_t a = ((const waiter *)left)->told.waited_ms;
  int64_t b = ((const waiter *)right)->told.waited_ms;
  return (a < b) - (a > b);
}

/* Redis does not see the requests that queue behind their own engine's exclusive hold. */
static bool queues_inside(const leasedog_status *status, const respondent *who) {
  char id[sizeof "0123456789abcdef"];
  snprintf(id, sizeof id, "%016" PRIx64, who->engine_id);
  return status->holder_count == 1 && strcmp(status->kind, "exclusive") == 0 &&
         strstr(status->holders[0].id, id) != NULL;
}

static waiter_list list_waiters(const why_findings *found) {
  const leasedog_status *status = &found->names[0]->status;
  waiter_list listed = {.unknown_count = status->waiting};
  bool counts_requests = strcmp(status->kind, "fair") == 0;
  for (size_t i = 0; i < found->waiters.respondent_count; i++) {
    waiter next = {.who = &found->waiters.respondents[i]};
    bytes_view answer = next.who->answer;
    listed.has_more |= why_take_has_more(&answer);
    for (bool is_first = true; why_take_wait(&answer, &next.told); is_first = false) {
      buffer_append(&listed.items, &next, sizeof next);
      listed.unknown_count -= (is_first && !queues_inside(status, next.who)) || counts_requests;
    }
  }
  listed.count = listed.items.len / sizeof(waiter);
  if (listed.count > 0) qsort(listed.items.bytes, listed.count, sizeof(waiter), compare_waiters);
  listed.unknown_count = counts_requests && listed.has_more ? 0 : max_i64(listed.unknown_count, 0);
  return listed;
}

static const waiter *waiter_at(const waiter_list *listed, size_t index) {
  return (const waiter *)(const void *)listed->items.bytes + index;
}

/* A semaphore lists each permit. Those of one request have its token, and so stand together. */
static bool repeats_request(const leasedog_status *status, size_t index) {
  return index > 0 && strcmp(status->kind, "permit") == 0 && status->holders[index].token != 0 &&
         status->holders[index].token == status->holders[index - 1].token;
}

/* ---- For a person ---- */

static void append_process(buffer *out, const char *host, int64_t pid, bytes_view label) {
  report_append_printable(out, view_of_string(host));
  buffer_printf(out, " pid %" PRId64 "%s", pid, label.len > 0 ? " " : "");
  if (label.len > 0) report_append_quoted(out, label);
}

static void append_holder(buffer *out, const leasedog_holder *holder) {
  if (holder->pid != 0)
    return append_process(out, holder->host, holder->pid, view_of_string(holder->label));
  buffer_append_string(out, strcmp(holder->client, "redisson") == 0 ? "Redisson " : "leasedog ");
  report_append_printable(out, view_of_string(holder->id));
}

static void append_time(buffer *out, const char *before, int64_t duration_ms) {
  if (duration_ms < 0) return;
  buffer_append_string(out, before);
  report_append_duration(out, duration_ms);
}

static void append_wait(buffer *out, const why_findings *found, const process_wait *wait) {
  buffer_append_string(out, "    waits for ");
  report_append_name(out, wait->told.name);
  append_time(out, ", since ", wait->told.waited_ms);
  buffer_append_string(out, " ago");
  const leasedog_status *status =
      wait->name_index >= 0 ? &found->names[wait->name_index]->status : NULL;
  if (status != NULL && status->holder_count == 0) buffer_printf(out, "; it is %s", status->state);
  if (status != NULL && status->holder_count > 0) {
    buffer_append_string(out, "; held by ");
    append_holder(out, &status->holders[0]);
    if (status->holder_count > 1) buffer_printf(out, " and %zu more", status->holder_count - 1);
  }
  buffer_append_string(out, "\n");
}

static void append_waits_of(buffer *out, const why_findings *found, const leasedog_holder *holder) {
  const holding_process *process = why_process_of(found, holder);
  size_t count = process != NULL ? process->wait_count : 0;
  for (size_t i = 0; i < count && i < MOST_SHOWN_WAITS; i++)
    append_wait(out, found, &process->waits[i]);
  if (count > MOST_SHOWN_WAITS || (process != NULL && process->has_more)) {
    buffer_append_string(out, "    and waits for more names\n");
  } else if (!why_has_heard(process)) {
    buffer_append_string(out, "    has not said what it waits for\n");
  } else if (count == 0) {
    buffer_append_string(out, "    waits for no lock\n");
  }
}

static void append_holders(buffer *out, const why_findings *found) {
  const leasedog_status *status = &found->names[0]->status;
  for (size_t i = 0, shown_count = 0; i < status->holder_count; i++) {
    const leasedog_holder *holder = &status->holders[i];
    if (repeats_request(status, i)) continue;
    if (shown_count++ == MOST_SHOWN_HOLDERS)
      return buffer_printf(out, "  holder  and %zu more\n", status->holder_count - i);
    buffer_append_string(out, "  holder  ");
    append_holder(out, holder);
    append_time(out, ", for ", holder->age_ms);
    if (holder->token != 0) buffer_printf(out, ", token %" PRIu64, holder->token);
    buffer_append_string(out, "\n");
    append_waits_of(out, found, holder);
  }
}

static void append_waiters(buffer *out, const why_findings *found) {
  waiter_list listed = list_waiters(found);
  for (size_t i = 0; i < listed.count && i < MOST_SHOWN_WAITERS; i++) {
    const waiter *next = waiter_at(&listed, i);
    buffer_append_string(out, "  waiter  ");
    append_process(out, next->who->host, next->who->pid, next->told.label);
    append_time(out, ", for ", next->told.waited_ms);
    append_time(out, ", gives up in ", next->told.left_ms);
    buffer_append_string(out, "\n");
  }
  if (listed.has_more || listed.count > MOST_SHOWN_WAITERS)
    buffer_append_string(out, "  waiter  and more\n");
  if (listed.unknown_count > 0)
    buffer_printf(
        out, "  waiter  %" PRId64 " that Redis sees, but that did not answer; Java never does\n",
        listed.unknown_count);
  if (found->waiters.outcome != LEASEDOG_OK) {
    buffer_append_string(out, "  the engines could not be asked: ");
    report_append_printable(out, view_of_string(found->waiters.detail));
    buffer_append_string(out, "\n");
  } else if (listed.count == 0 && listed.unknown_count == 0) {
    buffer_append_string(out, "  no waiter is seen; one without pub/sub would not be\n");
  }
  out->failed |= listed.items.failed;
  buffer_destroy(&listed.items);
}

/* The command may be pasted into a shell, so it shows only a name that is harmless there. */
static void append_cure(buffer *out, const cycle_step *step) {
  static const char harmless[] =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/@";
  const leasedog_status *status = &step->held->status;
  bool is_harmless = status->name[0] != '-' && strspn(status->name, harmless) == status->name_len;
  buffer_append_string(out,
                       "  To break it, stop a process, or take a lock from it: leasedog unlock "
                       "--force");
  if (step->holder->token != 0) buffer_printf(out, " --token %" PRIu64, step->holder->token);
  buffer_printf(out, " %s\n", is_harmless ? status->name : "NAME");
}

static void append_verdict(buffer *out, const why_findings *found) {
  why_verdict verdict = why_judge(found);
  buffer_printf(out, "deadlock: %s\n", verdict.deadlock);
  for (size_t i = 0; verdict.has_cycle && i < found->cycle_length; i++) {
    const cycle_step *step = &found->cycle[i];
    buffer_append_string(out, "  ");
    append_holder(out, step->holder);
    buffer_append_string(out, " holds ");
    report_append_name(out, why_name_of(step->held));
    buffer_append_string(out, " and waits for ");
    report_append_name(out, step->wait->name);
    buffer_append_string(out, "\n");
  }
  buffer_printf(out, "  %s\n", verdict.reason);
  append_time(out, "  A time limit will end it in ", verdict.ends_in_ms);
  if (verdict.ends_in_ms >= 0) buffer_append_string(out, ".\n");
  if (verdict.has_cycle && strcmp(verdict.deadlock, "possible") != 0)
    append_cure(out, &found->cycle[0]);
}

void why_write_table(buffer *out, const why_findings *found) {
  const leasedog_status *status = &found->names[0]->status;
  report_append_name(out, why_name_of(found->names[0]));
  buffer_printf(out, ": %s%s%s", status->state, status->kind[0] != '\0' ? ", " : "", status->kind);
  if (status->holder_count == 0) append_time(out, ", for another ", status->lease_left_ms);
  buffer_append_string(out, "\n");
  if (found->gate_cause[0] != '\0') {
    buffer_append_string(out, "  the gate is shut: ");
    report_append_printable(out, view_of_string(found->gate_cause));
    buffer_append_string(out, "\n");
  }
  append_holders(out, found);
  append_waiters(out, found);
  append_verdict(out, found);
}

/* ---- As JSON ---- */

static void put_holder(buffer *out, const leasedog_holder *holder) {
  char digits[DECIMAL_MAX_BYTES];
  json_put_text(out, "client", view_of_string(holder->client));
  json_put_text(out, "id", view_of_string(holder->id));
  json_put_text(out, "host", view_of_string(holder->host));
  json_put_number(out, "pid", holder->pid != 0 ? holder->pid : -1);
  json_put_text(out, "label", view_of_string(holder->label));
  json_put_text(out, "token", holder->token != 0 ? decimal(digits, holder->token) : VIEW_OF(""));
  json_put_number(out, "age_ms", holder->age_ms);
}

static void put_wait(buffer *out, const told_wait *told) {
  json_put_text(out, "kind", told->kind);
  json_put_text(out, "label", told->label);
  json_put_number(out, "waited_ms", told->waited_ms);
  json_put_number(out, "gives_up_in_ms", told->left_ms);
}

/* Each process stands once, however many of the name's holds it has. */
static void put_processes(buffer *out, const why_findings *found) {
  json_open(out, "processes", "[");
  for (size_t i = 0; i < found->process_count; i++) {
    const holding_process *process = &found->processes[i];
    json_open(out, NULL, "\n{");
    json_put_text(out, "host", view_of_string(process->host));
    json_put_number(out, "pid", process->pid);
    json_open(out, "has_answered", why_has_heard(process) ? "true" : "false");
    json_open(out, "has_more_waits", process->has_more ? "true" : "false");
    json_open(out, "waits", "[");
    for (size_t k = 0; k < process->wait_count; k++) {
      json_open(out, NULL, "{");
      json_put_text(out, "name", process->waits[k].told.name);
      put_wait(out, &process->waits[k].told);
      buffer_append_string(out, "}");
    }
    buffer_append_string(out, "]}");
  }
  buffer_append_string(out, "]");
}

static void put_waiters(buffer *out, const why_findings *found) {
  waiter_list listed = list_waiters(found);
  json_open(out, "waiters", "[");
  for (size_t i = 0; i < listed.count; i++) {
    json_open(out, NULL, "\n{");
    json_put_respondent(out, waiter_at(&listed, i)->who);
    put_wait(out, &waiter_at(&listed, i)->told);
    buffer_append_string(out, "}");
  }
  buffer_append_string(out, "]");
  json_open(out, "has_more_waiters", listed.has_more ? "true" : "false");
  json_put_number(out, "unnamed_waiter_count", listed.unknown_count);
  json_put_text(out, "asking_failure", view_of_string(found->waiters.detail));
  out->failed |= listed.items.failed;
  buffer_destroy(&listed.items);
}

static void put_verdict(buffer *out, const why_findings *found) {
  why_verdict verdict = why_judge(found);
  json_put_text(out, "deadlock", view_of_string(verdict.deadlock));
  json_put_text(out, "reason", view_of_string(verdict.reason));
  json_put_number(out, "ends_in_ms", verdict.ends_in_ms);
  json_open(out, "cycle", "[");
  for (size_t i = 0; verdict.has_cycle && i < found->cycle_length; i++) {
    json_open(out, NULL, "\n{");
    put_holder(out, found->cycle[i].holder);
    json_put_text(out, "holds", why_name_of(found->cycle[i].held));
    json_put_text(out, "waits_for", found->cycle[i].wait->name);
    json_put_number(out, "waited_ms", found->cycle[i].wait->waited_ms);
    buffer_append_string(out, "}");
  }
  buffer_append_string(out, "]");
}

void why_write_json(buffer *out, const why_findings *found) {
  const leasedog_status *status = &found->names[0]->status;
  buffer_append_string(out, "{");
  json_put_text(out, "name", why_name_of(found->names[0]));
  json_put_text(out, "state", view_of_string(status->state));
  json_put_text(out, "kind", view_of_string(status->kind));
  json_put_text(out, "gate_shut", view_of_string(found->gate_cause));
  json_open(out, "holders", "[");
  for (size_t i = 0; i < status->holder_count; i++) {
    if (repeats_request(status, i)) continue;
    json_open(out, NULL, "\n{");
    put_holder(out, &status->holders[i]);
    buffer_append_string(out, "}");
  }
  buffer_append_string(out, "]");
  put_waiters(out, found);
  put_processes(out, found);
  put_verdict(out, found);
  buffer_append_string(out, "}\n");
}
