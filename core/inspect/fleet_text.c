/* The engines of a fleet, as a table and as JSON. */
#include <inttypes.h>

#include "inspect/fleet.h"
#include "runtime/metric_labels.h"

enum column { HOST, PID, VERSION, POLICY, HELD, WAITING, CONTACT, LABELS, COLUMN_COUNT };
enum { WIDEST_ALIGNED_COLUMN = 48 };

static void append_count(buffer *out, int64_t count) {
  if (count < 0) buffer_append_string(out, "?");
  if (count >= 0) buffer_printf(out, "%" PRId64, count);
}

static void append_policy(buffer *out, const engine_status *status) {
  report_append_printable(out, status->policy.len > 0 ? status->policy : VIEW_OF("?"));
  if (status->policy_version.len == 0) return;
  buffer_append_string(out, " ");
  report_append_quoted(out, status->policy_version);
}

static void append_contact(buffer *out, const respondent *who) {
  if (who->state != RESPONDENT_SILENT) return buffer_append_string(out, "now");
  report_append_duration(out, who->silent_ms);
  buffer_append_string(out, " ago, silent");
}

/* With NULL for `who`, the heading. */
static void append_cell(buffer *out, const respondent *who, enum column column) {
  static const char *const headings[] = {"HOST", "PID",     "VERSION",      "POLICY",
                                         "HELD", "WAITING", "LAST CONTACT", "LABELS"};
  if (who == NULL) return buffer_append_string(out, headings[column]);
  engine_status status = engine_status_of(who);
  switch (column) {
  case HOST:
    return report_append_printable(out, view_of_string(who->host));
  case PID:
    return append_count(out, who->pid);
  case VERSION:
    return report_append_printable(out, status.version.len > 0 ? status.version : VIEW_OF("?"));
  case POLICY:
    return append_policy(out, &status);
  case HELD:
    append_count(out, status.held_count);
    if (status.at_risk_count > 0)
      buffer_printf(out, " (%" PRId64 " at risk)", status.at_risk_count);
    return;
  case WAITING:
    return append_count(out, status.waiting_count);
  case CONTACT:
    return append_contact(out, who);
  default:
    return report_append_printable(out, status.labels);
  }
}

static size_t characters_since(const buffer *out, size_t start) {
  size_t count = 0;
  for (size_t i = start; i < out->len; i++) count += (out->bytes[i] & 0xc0) != 0x80;
  return count;
}

/* It also widens the columns to fit. */
static void append_row(buffer *out, const respondent *who, size_t widths[COLUMN_COUNT]) {
  for (enum column column = 0; column < COLUMN_COUNT; column++) {
    size_t start = out->len;
    append_cell(out, who, column);
    size_t width = characters_since(out, start);
    if (width > widths[column] && width <= WIDEST_ALIGNED_COLUMN) widths[column] = width;
    buffer_printf(out, "%*s  ", width < widths[column] ? (int)(widths[column] - width) : 0, "");
  }
  while (out->len > 0 && out->bytes[out->len - 1] == ' ') out->len--;
  buffer_append_string(out, "\n");
}

static void append_rows(buffer *out, const inquiry *fleet, size_t widths[COLUMN_COUNT]) {
  append_row(out, NULL, widths);
  for (size_t i = 0; i < fleet->respondent_count; i++)
    append_row(out, &fleet->respondents[i], widths);
}

static bool has_silent(const inquiry *fleet) {
  for (size_t i = 0; i < fleet->respondent_count; i++) {
    if (fleet->respondents[i].state == RESPONDENT_SILENT) return true;
  }
  return false;
}

void fleet_write_table(buffer *out, const inquiry *fleet) {
  if (fleet->respondent_count > 0) {
    size_t widths[COLUMN_COUNT] = {0};
    size_t start = out->len;
    append_rows(out, fleet, widths);
    out->len = start;
    append_rows(out, fleet, widths);
  } else {
    buffer_append_string(out, "no engine answered; check the key prefix and the database, and run "
                              "`leasedog doctor` as the engines' user\n");
  }
  if (has_silent(fleet)) {
    buffer_append_string(out, "if a silent engine is running, `leasedog doctor` as its user shows "
                              "whether it may listen\n");
  }
  if (fleet->unnamed_count == 0) return;
  buffer_printf(out, "%zu more listened but did not answer, and had no locks on record\n",
                fleet->unnamed_count);
}

static void put_labels(buffer *out, bytes_view labels) {
  json_open(out, "labels", "{");
  for (bytes_view name, value; metric_labels_take(&labels, &name, &value);) {
    char word[LEASEDOG_MAX_METRIC_LABELS_BYTES + 1] = "";
    memcpy(word, name.bytes, name.len);
    json_put_text(out, word, value);
  }
  buffer_append_string(out, "}");
}

void fleet_put_engine(buffer *out, const respondent *who) {
  engine_status status = engine_status_of(who);
  json_put_respondent(out, who);
  json_open(out, "is_silent", who->state == RESPONDENT_SILENT ? "true" : "false");
  json_put_number(out, "last_contact_ms", who->silent_ms);
  json_put_text(out, "version", status.version);
  json_put_text(out, "policy", status.policy);
  json_put_text(out, "policy_version", status.policy_version);
  json_put_number(out, "held", status.held_count);
  json_put_number(out, "waiting", status.waiting_count);
  json_put_number(out, "at_risk", status.at_risk_count);
  put_labels(out, status.labels);
}

void fleet_write_json(buffer *out, const inquiry *fleet) {
  buffer_append_string(out, "{\"engines\":[");
  for (size_t i = 0; i < fleet->respondent_count; i++) {
    json_open(out, NULL, "\n{");
    fleet_put_engine(out, &fleet->respondents[i]);
    buffer_append_string(out, "}");
  }
  buffer_printf(out, "],\"unnamed_count\":%zu}\n", fleet->unnamed_count);
}
