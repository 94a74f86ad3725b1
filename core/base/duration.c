#include "base/duration.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/error.h"

enum { SECOND_MS = 1000, MINUTE_MS = 60000, HOUR_MS = 3600000, DAY_MS = 86400000 };
enum { MAX_TEXT_BYTES = 128, MAX_SPELLINGS = 8 };
#define MAX_DURATION_MS (36500.0 * DAY_MS)

static const struct unit {
  int64_t length_ms;
  const char *spellings[MAX_SPELLINGS];
} units[] = {
    {1, {"ms", "msec", "msecs", "millis", "millisecond", "milliseconds", "毫秒"}},
    {SECOND_MS, {"s", "sec", "secs", "second", "seconds", "秒"}},
    {MINUTE_MS, {"m", "min", "mins", "minute", "minutes", "分", "分钟"}},
    {HOUR_MS, {"h", "hr", "hrs", "hour", "hours", "小时"}},
    {DAY_MS, {"d", "day", "days", "天"}},
};

typedef struct cursor {
  const char *at, *end;
} cursor;

static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
static bool is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

static void skip_spaces(cursor *text) {
  while (text->at < text->end && is_space(*text->at)) text->at++;
}

/* By hand, because strtod() follows the host's locale and takes "nan" and hex. */
static bool read_number(cursor *text, double *number) {
  double digits = 0;
  double scale = 1;
  const char *start = text->at;
  while (text->at < text->end && is_digit(*text->at)) digits = digits * 10 + (*text->at++ - '0');
  if (text->end - text->at >= 2 && text->at[0] == '.' && is_digit(text->at[1])) {
    for (text->at++; text->at < text->end && is_digit(*text->at); text->at++) {
      digits = digits * 10 + (*text->at - '0');
      scale *= 10;
    }
  }
  *number = digits / scale;
  return text->at > start;
}

static bool spells(const char *word, size_t len, const char *spelling) {
  for (size_t i = 0; i < len; i++) {
    int lower = word[i] >= 'A' && word[i] <= 'Z' ? word[i] - 'A' + 'a' : word[i];
    if (spelling[i] == '\0' || spelling[i] != lower) return false;
  }
  return spelling[len] == '\0';
}

/* 0 if the word at the cursor is no unit. */
static int64_t read_unit_ms(cursor *text) {
  const char *word = text->at;
  while (text->at < text->end && !is_digit(*text->at) && !is_space(*text->at)) text->at++;
  for (size_t rank = 0; rank < MAX_SPELLINGS; rank++) {
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
      const char *spelling = units[i].spellings[rank];
      if (spelling != NULL && spells(word, (size_t)(text->at - word), spelling)) {
        return units[i].length_ms;
      }
    }
  }
  return 0;
}

static const char *read_terms(cursor text, int64_t bare_unit_ms, double *total_ms) {
  int64_t previous_unit_ms = INT64_MAX;
  skip_spaces(&text);
  if (text.at == text.end) return "it is empty";
  if (*text.at == '-') return "it is negative";
  for (; text.at < text.end; skip_spaces(&text)) {
    double number = 0;
    if (!read_number(&text, &number)) return "a number must come before each unit";
    skip_spaces(&text);
    bool is_bare = text.at == text.end;
    if (is_bare && previous_unit_ms != INT64_MAX) return "its last number has no unit";
    if (!is_bare && *text.at == ',') return "a comma is ambiguous (decimals take a point)";
    int64_t unit_ms = is_bare ? bare_unit_ms : read_unit_ms(&text);
    if (unit_ms <= 0) return "the units are ms, s, m, h and d";
    if (unit_ms >= previous_unit_ms) return "its units must go from large to small";
    *total_ms += number * (double)unit_ms;
    previous_unit_ms = unit_ms;
  }
  return NULL;
}

/* NFKC turns no-break spaces and full-width digits into the plain ones. */
static const char *read_normalized(const char *text, size_t len, int64_t bare_unit_ms,
                                   double *total_ms) {
  utf8proc_uint8_t *plain = NULL;
  utf8proc_ssize_t plain_len = utf8proc_map((const uint8_t *)text, (utf8proc_ssize_t)len, &plain,
                                            UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_IGNORE);
  if (plain_len < 0) return "it is not UTF-8 text";
  const char *problem =
      read_terms((cursor){(char *)plain, (char *)plain + plain_len}, bare_unit_ms, total_ms);
  free(plain);
  return problem;
}

const char *duration_read(const char *text, size_t text_len, int64_t bare_unit_ms,
                          int64_t *duration_ms) {
  if (text_len == 0) return "it is empty";
  if (text_len > MAX_TEXT_BYTES) return "it has more than 128 bytes";
  bool is_ascii = true;
  for (size_t i = 0; i < text_len; i++) is_ascii &= (unsigned char)text[i] < 0x80;
  double total_ms = 0;
  const char *problem = is_ascii
                            ? read_terms((cursor){text, text + text_len}, bare_unit_ms, &total_ms)
                            : read_normalized(text, text_len, bare_unit_ms, &total_ms);
  if (problem != NULL) return problem;
  if (!(total_ms <= MAX_DURATION_MS)) return "it is longer than 100 years";
  /* Zero has meanings of its own, so nothing else rounds to it. */
  *duration_ms = total_ms > 0 && total_ms < 1 ? 1 : (int64_t)(total_ms + 0.5);
  return NULL;
}

leasedog_outcome leasedog_parse_duration(const char *text, size_t text_len, int64_t bare_unit_ms,
                                         int64_t *duration_ms) {
  if (text == NULL) text_len = 0;
  const char *problem = duration_read(text, text_len, bare_unit_ms, duration_ms);
  if (problem == NULL) return LEASEDOG_OK;
  return fail(LEASEDOG_INVALID,
              "\"%s\" is not a duration: %s; write one like 250ms, 1.5s, 2m or 1m30s",
              PRINTABLE(text, text_len), problem);
}

static int write_seconds(char *out, size_t size, int64_t ms) {
  int len = snprintf(out, size, "%d.%03d", (int)(ms / SECOND_MS), (int)(ms % SECOND_MS));
  while (out[len - 1] == '0') len--;
  if (out[len - 1] == '.') len--;
  return len + snprintf(out + len, size - (size_t)len, "s");
}

const char *duration_write(char out[DURATION_TEXT_BYTES], double duration_ms) {
  int64_t left_ms = llround(fmin(fmax(duration_ms, 0), MAX_DURATION_MS));
  if (left_ms < SECOND_MS) {
    snprintf(out, DURATION_TEXT_BYTES, "%dms", (int)left_ms);
    return out;
  }
  size_t len = 0;
  for (const struct unit *unit = &units[sizeof units / sizeof *units - 1];
       unit->length_ms > SECOND_MS; unit--) {
    if (left_ms < unit->length_ms) continue;
    len += (size_t)snprintf(out + len, DURATION_TEXT_BYTES - len, "%d%s",
                            (int)(left_ms / unit->length_ms), unit->spellings[0]);
    left_ms %= unit->length_ms;
  }
  if (left_ms > 0) write_seconds(out + len, DURATION_TEXT_BYTES - len, left_ms);
  return out;
}
