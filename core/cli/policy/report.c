#include "cli/policy/report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/duration.h"
#include "base/error.h"
#include "base/json.h"

enum { COLUMNS = 60, ROWS = 8, LABEL_COLUMNS = 10, EIGHTHS = 8, MAX_STORY_LINES = 24 };

#define MOMENT_NAME(constant, name, mark) name,
#define MOMENT_MARK(constant, name, mark) mark,
static const char *const moment_names[] = {MOMENT_TYPES(MOMENT_NAME)};
static const char moment_marks[] = {MOMENT_TYPES(MOMENT_MARK)};

#define TIME_TEXT(duration_us) DURATION_TEXT(in_ms(duration_us))

static double in_ms(int64_t duration_us) { return (double)duration_us / US_PER_MS; }

static int64_t lease_left_us(const moment *latest, int64_t at_us) {
  return max_i64(latest->deadline_us - at_us, 0);
}

/* Rounded down, as it is a promise. */
static int64_t whole_ms_us(int64_t duration_us) { return duration_us - duration_us % US_PER_MS; }

typedef struct chart {
  int64_t left_us[COLUMNS], most_us;
  moment_type marks[COLUMNS];
} chart;

static int64_t column_start_us(const scenario *plan, int column) {
  return plan->end_us * column / COLUMNS;
}

/* A column shows the lease that is left at its middle. */
static chart plot(const scenario *plan, const trace *run) {
  chart drawn = {.most_us = max_i64(run->most_ttl_us, 1)};
  size_t next = 0;
  for (int column = 0; column < COLUMNS; column++) {
    int64_t end_us = column_start_us(plan, column + 1);
    int64_t middle_us = (column_start_us(plan, column) + end_us) / 2;
    if (next > 0) drawn.left_us[column] = lease_left_us(&run->moments[next - 1], middle_us);
    for (; next < run->count && run->moments[next].at_us < end_us; next++) {
      const moment *step = &run->moments[next];
      if (step->at_us <= middle_us) drawn.left_us[column] = lease_left_us(step, middle_us);
      if (step->type > drawn.marks[column]) drawn.marks[column] = step->type;
    }
  }
  return drawn;
}

static void print_bars(const chart *drawn) {
  static const char *const blocks[EIGHTHS + 1] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  for (int row = ROWS - 1; row >= 0; row--) {
    bool has_label = (row + 1) % (ROWS / 2) == 0;
    printf("%*s │", LABEL_COLUMNS, has_label ? TIME_TEXT(drawn->most_us * (row + 1) / ROWS) : "");
    for (int column = 0; column < COLUMNS; column++) {
      double share = (double)drawn->left_us[column] / (double)drawn->most_us;
      int64_t height = (int64_t)ceil(share * ROWS * EIGHTHS) - (int64_t)row * EIGHTHS;
      fputs(blocks[min_i64(max_i64(height, 0), EIGHTHS)], stdout);
    }
    putchar('\n');
  }
}

static bool is_down_during(const scenario *plan, int64_t start_us, int64_t end_us) {
  for (const outage *gap = plan->outages; gap < plan->outages + plan->outage_count; gap++) {
    if (gap->start_us < end_us && gap->end_us > start_us) return true;
  }
  return false;
}

static void print_axis(const scenario *plan, const chart *drawn) {
  printf("%*s └", LABEL_COLUMNS, "0");
  for (int column = 0; column < COLUMNS; column++) {
    bool is_down =
        is_down_during(plan, column_start_us(plan, column), column_start_us(plan, column + 1));
    fputs(is_down ? "░" : "─", stdout);
  }
  printf("\n%*s  ", LABEL_COLUMNS, "");
  for (int column = 0; column < COLUMNS; column++) putchar(moment_marks[drawn->marks[column]]);
  printf("\n%*s  %-*s", LABEL_COLUMNS, "", COLUMNS / 4, "0");
  for (int quarter = 1; quarter < 4; quarter++) {
    printf("%-*s", COLUMNS / 4, TIME_TEXT(plan->end_us * quarter / 4));
  }
  puts(TIME_TEXT(plan->end_us));
  puts("  A acquired  ^ renewed  x no answer  ! at risk  R recovered  L lost  ░ outage\n");
}

static const moment *skip_sent(const moment *step, const moment *end) {
  while (step < end && step->type == MOMENT_SENT) step++;
  return step;
}

/* One line for a run of moments of one type. Returns the moment after it. */
static const moment *print_story_line(const moment *first, const moment *end) {
  const moment *last = first;
  const moment *next = skip_sent(first + 1, end);
  size_t count = 1;
  for (; next < end && next->type == first->type; next = skip_sent(next + 1, end), count++) {
    last = next;
  }
  printf("%*s  %s", LABEL_COLUMNS, TIME_TEXT(first->at_us), moment_names[first->type]);
  if (count > 1) printf(" %zu times, until %s", count, TIME_TEXT(last->at_us));
  if (first->reason != LEASEDOG_REASON_NONE) printf(": %s", leasedog_reason_text(first->reason));
  if (last->deadline_us != 0) printf(" (%s left)", TIME_TEXT(lease_left_us(last, last->at_us)));
  putchar('\n');
  return next;
}

static void print_story(const trace *run) {
  const moment *end = run->moments + run->count;
  const moment *step = skip_sent(run->moments, end);
  for (int line = 0; step < end && line < MAX_STORY_LINES; line++) {
    step = print_story_line(step, end);
  }
  if (step < end) printf("%*s  --json lists the rest\n", LABEL_COLUMNS, "...");
}

static void print_figures(const figures *measured) {
  if (measured->is_renewed) {
    printf("\nLongest outage always survived   %s (the worst start is %s)\n",
           TIME_TEXT(whole_ms_us(measured->survived_us)), TIME_TEXT(measured->worst_start_us));
  } else {
    puts("\nLongest outage always survived   unknown: the lock is never renewed in this run");
  }
  printf("A crashed holder blocks others   %s to %s\n", TIME_TEXT(measured->least_blocked_us),
         TIME_TEXT(measured->most_blocked_us));
  printf("Redis calls for 10,000 locks     %.1f a second, carrying %.1f renewals\n",
         measured->calls_per_s, measured->renewals_per_s);
}

void report_timeline(const scenario *plan, const trace *run, const figures *measured) {
  printf("%s: the lease left on \"%s\", with a round trip of %s\n\n", plan->policy->origin,
         PRINTABLE(plan->name, strlen(plan->name)), TIME_TEXT(plan->round_trip_us));
  chart drawn = plot(plan, run);
  print_bars(&drawn);
  print_axis(plan, &drawn);
  print_story(run);
  print_figures(measured);
}

static void write_events(buffer *out, const trace *run) {
  for (const moment *step = run->moments; step < run->moments + run->count; step++) {
    buffer_printf(out, "%s{\"at_ms\":%.3f,\"event\":\"%s\",\"lease_left_ms\":%.3f",
                  step == run->moments ? "" : ",", in_ms(step->at_us), moment_names[step->type],
                  in_ms(lease_left_us(step, step->at_us)));
    if (step->reason != LEASEDOG_REASON_NONE) {
      buffer_printf(out, ",\"reason\":\"%s\"", leasedog_reason_name(step->reason));
    }
    buffer_append_string(out, "}");
  }
}

static void write_figures(buffer *out, const figures *measured) {
  if (measured->is_renewed) {
    buffer_printf(out, "\"longest_outage_survived_ms\":%.0f,\"worst_outage_start_ms\":%.0f",
                  in_ms(whole_ms_us(measured->survived_us)), in_ms(measured->worst_start_us));
  } else {
    buffer_append_string(out, "\"longest_outage_survived_ms\":null,\"worst_outage_start_ms\":null");
  }
  buffer_printf(out,
                ",\"crash_blocks_min_ms\":%.0f,\"crash_blocks_max_ms\":%.0f,\"locks\":%d,"
                "\"calls_per_s\":%.1f,\"renewals_per_s\":%.1f",
                in_ms(measured->least_blocked_us), in_ms(measured->most_blocked_us),
                CROWD_LOCK_COUNT, measured->calls_per_s, measured->renewals_per_s);
}

leasedog_outcome report_json(const scenario *plan, const trace *run, const figures *measured) {
  buffer out = {0};
  buffer_append_string(&out, "{\"policy\":");
  json_append_string(&out, plan->policy->origin, strlen(plan->policy->origin));
  buffer_append_string(&out, ",\"name\":");
  json_append_string(&out, plan->name, strlen(plan->name));
  buffer_printf(&out, ",\"rtt_ms\":%.0f,\"hold_ms\":%.0f,\"lost\":%s,", in_ms(plan->round_trip_us),
                in_ms(plan->end_us), trace_find(run, MOMENT_LOST) != NULL ? "true" : "false");
  write_figures(&out, measured);
  buffer_append_string(&out, ",\"events\":[");
  write_events(&out, run);
  buffer_append_string(&out, "]}");
  char *text = buffer_take_string(&out);
  if (text == NULL) return fail_out_of_memory();
  puts(text);
  free(text);
  return LEASEDOG_OK;
}
