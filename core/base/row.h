/* The keys and arguments of one lock in a script call, written as RESP bulk strings. */
#pragma once

#include "base/buffer.h"

typedef struct bytes_view {
  const char *bytes;
  size_t len;
} bytes_view;

#define VIEW_OF(literal) ((bytes_view){(literal), sizeof(literal) - 1})

static inline bytes_view view_of_string(const char *text) {
  return (bytes_view){text, strlen(text)};
}

static inline bool views_are_equal(bytes_view a, bytes_view b) {
  return a.len == b.len && (a.len == 0 || memcmp(a.bytes, b.bytes, a.len) == 0);
}

typedef struct row {
  buffer keys, arguments;
  size_t key_count, argument_count;
} row;

enum { DECIMAL_MAX_BYTES = 20 };

/* Writes `number` at the end of `space`, without a NUL. snprintf() would cost as much as all the
 * rest of a row. */
static inline bytes_view decimal(char space[DECIMAL_MAX_BYTES], uint64_t number) {
  char *start = space + DECIMAL_MAX_BYTES;
  do {
    *--start = (char)('0' + number % 10);
    number /= 10;
  } while (number != 0);
  return (bytes_view){start, (size_t)(space + DECIMAL_MAX_BYTES - start)};
}

/* Appends one bulk string: the parts, joined. */
void resp_append_bulk(buffer *out, const bytes_view *parts, size_t part_count);
void resp_append_number(buffer *out, uint64_t number);
void resp_append_array_header(buffer *out, size_t count);

#define VIEWS(...)                                                                                 \
  (bytes_view[]){__VA_ARGS__}, sizeof((bytes_view[]){__VA_ARGS__}) / sizeof(bytes_view)

/* ROW_KEY(out, view, ...) and ROW_ARGUMENT(out, view, ...) add one string, joined from the views.
 */
#define ROW_KEY(out, ...) ((out)->key_count++, resp_append_bulk(&(out)->keys, VIEWS(__VA_ARGS__)))
#define ROW_ARGUMENT(out, ...)                                                                     \
  ((out)->argument_count++, resp_append_bulk(&(out)->arguments, VIEWS(__VA_ARGS__)))

static inline void row_number(row *out, uint64_t number) {
  out->argument_count++;
  resp_append_number(&out->arguments, number);
}
