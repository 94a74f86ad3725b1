/* What the commands for pushed policies print. Nearly all of it is other people's text. */
#include <inttypes.h>
#include <time.h>

#include "base/clock.h"
#include "base/json.h"
#include "cli/policy/pushing.h"

enum { MAX_SHOWN_ENGINES = 20, MAX_SHOWN_LINES = 200 };

#define FOR_EACH_REPORT(each, reports)                                                             \
  for (const engine_report *(each) = (reports)->items;                                             \
       (each) != NULL && (each) < (reports)->items + (reports)->count; (each)++)

#define SHOWN(view) printable((char[400]){0}, 400, (view).bytes, (view).len)

/* ---- Sorting the engines ---- */

/* What an engine has to say about a trial, and then about the change itself. */
typedef enum verdict { UNCHANGED, HARMLESS, ENDING, TOOK, REFUSED, SILENT } verdict;

static verdict verdict_of(const policy_change *change, const engine_reports *reports,
                          const engine_report *each) {
  if (each->is_silent) return SILENT;
  if (each->problem.len > 0) return REFUSED;
  if (reports == &change->told) return each->number == change->to ? TOOK : UNCHANGED;
  return each->ending_count > 0 ? ENDING : each->changes ? HARMLESS : UNCHANGED;
}

static size_t count_with(const policy_change *change, const engine_reports *reports, verdict sort) {
  size_t count = 0;
  FOR_EACH_REPORT(each, reports) count += verdict_of(change, reports, each) == sort;
  return count;
}

size_t count_refusals(const policy_change *change) {
  return count_with(change, &change->told, REFUSED);
}

trial_totals totals_of(const engine_reports *tried) {
  trial_totals totals = {0};
  FOR_EACH_REPORT(each, tried) {
    totals.follower_count += !each->is_silent;
    totals.changing_count += each->changes != 0;
    totals.troubled_count += each->problem.len > 0;
    totals.ending_count += each->ending_count;
  }
  return totals;
}

/* ---- For people ---- */

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

static void write_version(buffer *out, ledger *versions, int64_t number) {
  const pushed_version *version = ledger_find(versions, number);
  if (version == NULL) return buffer_append_string(out, "the default policy");
  buffer_printf(out, "version %" PRId64, number);
  if (version->label.len > 0) buffer_printf(out, " (%s)", SHOWN(version->label));
}

static void write_canary(buffer *out, const ledger *terms) {
  if (terms->canary_hosts.len > 0) return buffer_printf(out, "on %s", SHOWN(terms->canary_hosts));
  buffer_printf(out, "for %" PRId64 "%%", terms->canary_percent);
}

void write_aim(buffer *out, policy_change *change) {
  write_version(out, &change->after, change->to);
  if (change->after.canary == 0) return;
  buffer_append_string(out, ", as a canary ");
  write_canary(out, &change->after);
}

static void write_engines(buffer *out, const policy_change *change, const engine_reports *reports,
                          verdict sort, const char *words) {
  size_t count = 0;
  FOR_EACH_REPORT(each, reports) {
    if (verdict_of(change, reports, each) != sort || ++count > MAX_SHOWN_ENGINES) continue;
    buffer_printf(out, "  pid %" PRId64 " on %s %s", each->who->pid,
                  SHOWN(view_of_string(each->who->host)), words);
    if (sort == ENDING) buffer_printf(out, " %" PRId64, each->ending_count);
    buffer_printf(out, "%s%s\n", sort == REFUSED ? ": " : "", SHOWN(each->problem));
  }
  if (count > MAX_SHOWN_ENGINES) buffer_printf(out, "  and %zu more\n", count - MAX_SHOWN_ENGINES);
}

static void write_lines(buffer *out, const buffer *lines) {
  size_t count = 0;
  for (size_t at = 0; at < lines->len; at++) {
    if (count < MAX_SHOWN_LINES) buffer_append(out, &lines->bytes[at], 1);
    count += lines->bytes[at] == '\n';
  }
  if (count > MAX_SHOWN_LINES) buffer_printf(out, "and %zu more lines\n", count - MAX_SHOWN_LINES);
}

static bool write_if_unasked(buffer *out, const engine_reports *reports) {
  if (reports->asked.outcome == LEASEDOG_OK) return false;
  buffer_printf(out, "The engines could not be asked: %s\n", reports->asked.detail);
  return true;
}

void write_plan(buffer *out, policy_change *change) {
  buffer_printf(out, "fleet:%s: from ", change->remote.name);
  write_version(out, &change->before, change->from);
  buffer_append_string(out, " to ");
  write_aim(out, change);
  buffer_append_string(out, "\n");
  write_lines(out, &change->difference);
  const buffer *notes = &change->notes;
  for (size_t at = 0; at < notes->len; at += strlen(notes->bytes + at) + 1)
    buffer_printf(out, "%s\n", notes->bytes + at);
  int64_t canary = change->before.canary;
  if (canary != 0 && canary != change->to && canary != change->from)
    buffer_printf(out, "This also ends the canary of version %" PRId64 ".\n", canary);
  const engine_reports *tried = &change->tried;
  if (write_if_unasked(out, tried)) return;
  trial_totals totals = totals_of(tried);
  buffer_printf(out, "It changes %zu of %zu engine%s, and would end %" PRId64 " held lock%s.\n",
                totals.changing_count, totals.follower_count,
                plural((int64_t)totals.follower_count), totals.ending_count,
                plural(totals.ending_count));
  if (totals.follower_count == 0 && tried->silent_count == 0) {
    buffer_printf(out,
                  "No engine follows it yet. Start them with the policy fleet:%s.\n"
                  "If some do, they cannot hear this: run `leasedog doctor` as their user.\n",
                  change->remote.name);
  }
  if (tried->silent_count > 0)
    buffer_printf(out, "That leaves out %zu that did not answer.\n", tried->silent_count);
  write_engines(out, change, tried, ENDING, "would lose");
  write_engines(out, change, tried, REFUSED, "had trouble");
  write_engines(out, change, tried, SILENT, "did not answer");
}

void write_result(buffer *out, const policy_change *change) {
  const engine_reports *told = &change->told;
  buffer_append_string(out, change->is_rollback ? "Rolled back. " : "Pushed. ");
  if (write_if_unasked(out, told)) return;
  buffer_printf(out, "%zu took it, %zu refused it, and %zu did not answer.\n",
                count_with(change, told, TOOK), count_refusals(change), told->silent_count);
  if (change->after.canary != 0) write_engines(out, change, told, TOOK, "took it");
  write_engines(out, change, told, REFUSED, "refused it");
  write_engines(out, change, told, SILENT, "did not answer");
}

/* ---- For programs ---- */

static void write_text(buffer *out, const char *before, bytes_view text) {
  buffer_append_string(out, before);
  json_append_string(out, text.bytes, text.len);
}

static void write_pieces(buffer *out, const char *key, const buffer *pieces, char end) {
  buffer_printf(out, ",\"%s\":[", key);
  for (size_t at = 0; at < pieces->len;) {
    const char *start = pieces->bytes + at;
    size_t len = (size_t)((const char *)memchr(start, end, pieces->len - at) - start);
    write_text(out, at == 0 ? "" : ",", (bytes_view){start, len});
    at += len + 1;
  }
  buffer_append_string(out, "]");
}

static void write_json_head(buffer *out, const char *name, const ledger *terms) {
  buffer_printf(out, "{\"name\":\"%s\",\"stable\":%" PRId64 ",\"canary\":", name, terms->stable);
  if (terms->canary == 0) return buffer_append_string(out, "null");
  buffer_printf(out, "{\"number\":%" PRId64, terms->canary);
  if (terms->canary_hosts.len > 0) write_text(out, ",\"hosts\":", terms->canary_hosts);
  if (terms->canary_hosts.len == 0)
    buffer_printf(out, ",\"percent\":%" PRId64, terms->canary_percent);
  buffer_append_string(out, "}");
}

static void write_json_engines(buffer *out, const char *key, const policy_change *change,
                               const engine_reports *reports, verdict sort) {
  const char *comma = "";
  buffer_printf(out, ",\"%s\":[", key);
  FOR_EACH_REPORT(each, reports) {
    if (verdict_of(change, reports, each) != sort) continue;
    buffer_printf(out, "%s{\"pid\":%" PRId64, comma, each->who->pid);
    write_text(out, ",\"host\":", view_of_string(each->who->host));
    if (sort == ENDING) buffer_printf(out, ",\"locks\":%" PRId64, each->ending_count);
    if (sort == REFUSED) write_text(out, ",\"problem\":", each->problem);
    buffer_append_string(out, "}");
    comma = ",";
  }
  buffer_append_string(out, "]");
}

static void write_json_silence(buffer *out, const engine_reports *reports) {
  buffer_printf(out, ",\"silent_count\":%zu", reports->silent_count);
  if (reports->asked.outcome != LEASEDOG_OK)
    write_text(out, ",\"unasked\":", view_of_string(reports->asked.detail));
}

void write_change_json(buffer *out, policy_change *change) {
  write_json_head(out, change->remote.name, &change->after);
  trial_totals totals = totals_of(&change->tried);
  buffer_printf(out,
                ",\"is_made\":%s,\"from\":%" PRId64 ",\"to\":%" PRId64
                ",\"engines\":%zu,\"changing\":%zu,\"would_end\":%" PRId64,
                change->is_made ? "true" : "false", change->from, change->to, totals.follower_count,
                totals.changing_count, totals.ending_count);
  write_pieces(out, "difference", &change->difference, '\n');
  write_pieces(out, "notes", &change->notes, '\0');
  write_json_engines(out, "losing", change, &change->tried, ENDING);
  write_json_engines(out, "troubled", change, &change->tried, REFUSED);
  write_json_engines(out, "took", change, &change->told, TOOK);
  write_json_engines(out, "refused", change, &change->told, REFUSED);
  const engine_reports *latest = change->is_made ? &change->told : &change->tried;
  write_json_engines(out, "silent", change, latest, SILENT);
  write_json_silence(out, latest);
  buffer_append_string(out, "}\n");
}

/* ---- versions ---- */

static bool is_ahead(const engine_report *each, const ledger *found) {
  return each->stamp > found->stamp;
}

static size_t count_running(const engine_reports *state, const ledger *found, int64_t number) {
  size_t count = 0;
  FOR_EACH_REPORT(each, state)
  count += !each->is_silent && !is_ahead(each, found) && each->number == number;
  return count;
}

static void write_version_row(buffer *out, const ledger *found, const pushed_version *shown,
                              size_t engine_count) {
  char when[32] = "";
  time_t pushed_s = shown->stamp / US_PER_S;
  strftime(when, sizeof when, "%Y-%m-%d %H:%M:%S", gmtime_r(&pushed_s, &(struct tm){0}));
  buffer_printf(out, "%7" PRId64 "  %7zu  %s  %s", shown->number, engine_count, when,
                SHOWN(shown->author));
  if (shown->label.len > 0) buffer_printf(out, "  (%s)", SHOWN(shown->label));
  if (shown->number == found->stable) buffer_append_string(out, "  in force");
  if (shown->number == found->canary) buffer_append_string(out, "  canary ");
  if (shown->number == found->canary) write_canary(out, found);
  buffer_append_string(out, "\n");
}

static void write_version_json(buffer *out, const pushed_version *shown, size_t engine_count) {
  buffer_printf(out, "{\"number\":%" PRId64 ",\"engines\":%zu,\"pushed_at_ms\":%" PRId64,
                shown->number, engine_count, shown->stamp / US_PER_MS);
  write_text(out, ",\"by\":", shown->author);
  write_text(out, ",\"version\":", shown->label);
  write_text(out, ",\"source\":", shown->text);
  buffer_append_string(out, "}");
}

void write_versions(buffer *out, const char *name, const ledger *found, const engine_reports *state,
                    bool as_json) {
  size_t default_count = count_running(state, found, 0);
  size_t ahead_count = 0;
  FOR_EACH_REPORT(each, state) ahead_count += is_ahead(each, found);
  const policy_change no_change = {0};
  if (as_json) {
    write_json_head(out, name, found);
    buffer_append_string(out, ",\"versions\":[");
    for (size_t i = found->count; i-- > 0;) {
      const pushed_version *shown = &found->versions[i];
      write_version_json(out, shown, count_running(state, found, shown->number));
      buffer_append_string(out, i > 0 ? "," : "");
    }
    buffer_printf(out, "],\"on_default\":%zu,\"on_forgotten\":%zu", default_count, ahead_count);
    write_json_engines(out, "refused", &no_change, state, REFUSED);
    write_json_engines(out, "silent", &no_change, state, SILENT);
    write_json_silence(out, state);
    return buffer_append_string(out, "}\n");
  }
  if (found->count == 0) buffer_printf(out, "Redis has no version of fleet:%s.\n", name);
  if (found->count > 0) buffer_append_string(out, "VERSION  ENGINES  PUSHED (UTC)         BY\n");
  for (size_t i = found->count; i-- > 0;) {
    const pushed_version *shown = &found->versions[i];
    write_version_row(out, found, shown, count_running(state, found, shown->number));
  }
  if (write_if_unasked(out, state)) return;
  if (default_count > 0) buffer_printf(out, "Engines on the default policy: %zu\n", default_count);
  if (ahead_count > 0) {
    buffer_printf(out,
                  "Engines on a version that Redis has forgotten: %zu. Push it again, or new "
                  "engines will not have it.\n",
                  ahead_count);
  }
  if (state->silent_count > 0)
    buffer_printf(out, "Engines that did not answer: %zu\n", state->silent_count);
  write_engines(out, &no_change, state, REFUSED, "refused its version");
  write_engines(out, &no_change, state, SILENT, "did not answer");
}
