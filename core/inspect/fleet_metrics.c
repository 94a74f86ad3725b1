/* The metrics of a whole fleet. Each engine keeps its own series, since a sum would fall whenever
 * one of them ended. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "inspect/fleet.h"
#include "inspect/metrics.h"

typedef struct engine_metrics {
  buffer labels;
  unpacked_metrics found;
} engine_metrics;

typedef struct gathered {
  const inquiry *fleet;
  metric known[MAX_METRICS];
  size_t known_count;
  engine_metrics *engines; /* one for each respondent */
  job_success *jobs;
  size_t job_count;
} gathered;

/* ---- Reading ---- */

/* By name, and then the latest first. */
static int compare_jobs(const void *left, const void *right) {
  const job_success *a = left;
  const job_success *b = right;
  size_t common_len = a->name.len < b->name.len ? a->name.len : b->name.len;
  int by_name = memcmp(a->name.bytes, b->name.bytes, common_len);
  if (by_name != 0) return by_name;
  if (a->name.len != b->name.len) return a->name.len < b->name.len ? -1 : 1;
  return (a->ended_ms < b->ended_ms) - (a->ended_ms > b->ended_ms);
}

static bool has_succeeded(const job_success *entry) { return entry->duration_ms != JOB_NO_SUCCESS; }
static bool is_retired(const job_success *entry) {
  return !has_succeeded(entry) && entry->period_ms <= 0;
}

static int64_t last_success_ms(const job_success *entry) {
  return has_succeeded(entry) ? entry->ended_ms : -1;
}
static int64_t first_start_ms(const job_success *entry) {
  return has_succeeded(entry) ? -1 : entry->ended_ms;
}

/* Of one job's entries on a quorum's servers, the latest counts. But a server that has missed a
 * start or a success takes the next start for the first. */
static const job_success *choose_entry(const job_success *entry, const job_success *end) {
  while (entry + 1 < end && !has_succeeded(entry) && !is_retired(entry) && !is_retired(entry + 1))
    entry++;
  return entry;
}

static bool read_jobs(gathered *self, bytes_view successes) {
  size_t count = 0;
  job_success next;
  for (bytes_view rest = successes; rest.len > 0 && job_success_read(&rest, &next);) count++;
  self->jobs = calloc(count + 1, sizeof *self->jobs);
  if (self->jobs == NULL) return false;
  for (size_t i = 0; i < count; i++) job_success_read(&successes, &self->jobs[i]);
  qsort(self->jobs, count, sizeof *self->jobs, compare_jobs);
  for (size_t first = 0, end = 0; first < count; first = end) {
    while (end < count && views_are_equal(self->jobs[end].name, self->jobs[first].name)) end++;
    const job_success *chosen = choose_entry(self->jobs + first, self->jobs + end);
    if (!is_retired(chosen)) self->jobs[self->job_count++] = *chosen;
  }
  return true;
}

static bool read_engines(gathered *self) {
  self->known_count = metrics_list_known(self->known);
  self->engines = calloc(self->fleet->respondent_count + 1, sizeof *self->engines);
  for (size_t i = 0; self->engines != NULL && i < self->fleet->respondent_count; i++) {
    const respondent *who = &self->fleet->respondents[i];
    engine_status status = engine_status_of(who);
    buffer *labels = &self->engines[i].labels;
    buffer_printf(labels, "engine=\"%016" PRIx64 "\"", who->engine_id);
    metrics_append_label(labels, VIEW_OF("host"), view_of_string(who->host));
    buffer_printf(labels, ",pid=\"%" PRId64 "\"", who->pid);
    metrics_append_own_labels(labels, status.labels);
    metrics_unpack(status.metrics, self->known, self->known_count, &self->engines[i].found);
  }
  return self->engines != NULL && self->known_count > 0;
}

/* ---- For Prometheus ---- */

static void write_fleet_size(buffer *out, const inquiry *fleet) {
  size_t silent_count = 0;
  for (size_t i = 0; i < fleet->respondent_count; i++)
    silent_count += fleet->respondents[i].state == RESPONDENT_SILENT;
  const metric sizes[] = {{"fleet_engines", METRIC_GAUGE, "Engines that answered.",
                           .value = (int64_t)(fleet->respondent_count - silent_count)},
                          {"fleet_silent_engines", METRIC_GAUGE,
                           "Engines that listen or hold locks, but did not answer.",
                           .value = (int64_t)(silent_count + fleet->unnamed_count)}};
  metrics_write_prometheus(out, sizes, sizeof sizes / sizeof *sizes, &(buffer){0});
}

static void write_presence(buffer *out, const gathered *self) {
  metric up = {"engine_up", METRIC_GAUGE, .help = "1 if it answered; 0 if it is a silent holder."};
  metrics_write_heading(out, &up);
  for (size_t i = 0; i < self->fleet->respondent_count; i++) {
    up.value = self->fleet->respondents[i].state != RESPONDENT_SILENT;
    metrics_write_series(out, &up, &self->engines[i].labels);
  }
}

static void write_versions(buffer *out, const gathered *self) {
  const metric info = {"engine_info", METRIC_GAUGE, "Its version and its policy.", .value = 1};
  metrics_write_heading(out, &info);
  for (size_t i = 0; i < self->fleet->respondent_count; i++) {
    if (self->fleet->respondents[i].state != RESPONDENT_ANSWERED) continue;
    engine_status status = engine_status_of(&self->fleet->respondents[i]);
    buffer labels = {0};
    buffer_append(&labels, self->engines[i].labels.bytes, self->engines[i].labels.len);
    metrics_append_label(&labels, VIEW_OF("version"), status.version);
    metrics_append_label(&labels, VIEW_OF("policy"), status.policy);
    metrics_append_label(&labels, VIEW_OF("policy_version"), status.policy_version);
    metrics_write_series(out, &info, &labels);
    buffer_destroy(&labels);
  }
}

static void write_family(buffer *out, const gathered *self, const metric *known) {
  bool has_heading = false;
  for (size_t i = 0; i < self->fleet->respondent_count; i++) {
    const unpacked_metrics *found = &self->engines[i].found;
    for (const metric *own = found->metrics; own < found->metrics + found->count; own++) {
      if (own->name != known->name) continue;
      if (!has_heading) metrics_write_heading(out, known);
      has_heading = true;
      metrics_write_series(out, own, &self->engines[i].labels);
    }
  }
}

static void write_jobs(buffer *out, const gathered *self) {
  metric families[] = {
      {"job_last_success_timestamp", METRIC_DURATION, .help = "When a run last ended well."},
      {"job_last_duration", METRIC_DURATION, .help = "How long that run took."},
      {"job_period", METRIC_DURATION, .help = "Its --every, if it had one."},
      {"job_first_start_timestamp", METRIC_DURATION,
       .help = "When a job that has yet to succeed first started."}};
  for (size_t family = 0; family < sizeof families / sizeof *families; family++) {
    metrics_write_heading(out, &families[family]);
    for (const job_success *each = self->jobs; each < self->jobs + self->job_count; each++) {
      int64_t times_ms[] = {last_success_ms(each), each->duration_ms,
                            each->period_ms > 0 ? each->period_ms : -1, first_start_ms(each)};
      if (times_ms[family] < 0 || times_ms[family] > INT64_MAX / US_PER_MS) continue;
      families[family].value = times_ms[family] * US_PER_MS;
      buffer labels = {0};
      metrics_append_label(&labels, VIEW_OF("name"), each->name);
      metrics_write_series(out, &families[family], &labels);
      buffer_destroy(&labels);
    }
  }
}

static void write_prometheus(buffer *out, const gathered *self) {
  write_fleet_size(out, self->fleet);
  write_jobs(out, self);
  write_presence(out, self);
  write_versions(out, self);
  for (size_t i = 0; i < self->known_count; i++) write_family(out, self, &self->known[i]);
}

/* ---- As JSON ---- */

static void write_json(buffer *out, const gathered *self) {
  buffer_append_string(out, "{\"engines\":[");
  for (size_t i = 0; i < self->fleet->respondent_count; i++) {
    const unpacked_metrics *found = &self->engines[i].found;
    json_open(out, NULL, "\n{");
    fleet_put_engine(out, &self->fleet->respondents[i]);
    json_open(out, "metrics", found->count == 0 ? "null" : "");
    if (found->count > 0) metrics_write_json(out, found->metrics, found->count);
    buffer_append_string(out, "}");
  }
  buffer_printf(out, "],\"unnamed_count\":%zu,\"jobs\":[", self->fleet->unnamed_count);
  for (const job_success *each = self->jobs; each < self->jobs + self->job_count; each++) {
    json_open(out, NULL, "\n{");
    json_put_text(out, "name", each->name);
    json_put_number(out, "last_success_ms", last_success_ms(each));
    json_put_number(out, "last_duration_ms", each->duration_ms);
    json_put_number(out, "period_ms", each->period_ms > 0 ? each->period_ms : -1);
    json_put_number(out, "first_start_ms", first_start_ms(each));
    buffer_append_string(out, "}");
  }
  buffer_append_string(out, "]}\n");
}

void fleet_write_metrics(buffer *out, leasedog_format format, const inquiry *fleet,
                         bytes_view successes) {
  gathered self = {.fleet = fleet};
  if (read_jobs(&self, successes) && read_engines(&self)) {
    (format == LEASEDOG_FORMAT_JSON ? write_json : write_prometheus)(out, &self);
  } else {
    out->failed = true;
  }
  for (size_t i = 0; self.engines != NULL && i < fleet->respondent_count; i++)
    buffer_destroy(&self.engines[i].labels);
  free(self.engines);
  free(self.jobs);
}
