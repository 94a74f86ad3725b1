/* A growing run of bytes; all zeroes is an empty one. A failed allocation sets `failed` and turns
 * later appends into no-ops, so a writer checks once, at the end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct buffer {
  char *bytes;
  size_t len, capacity;
  bool failed;
  bool
      is_vital; /* it may grow into the reserve, and so must not be given to buffer_take_string() */
} buffer;

bool buffer_grow(buffer *out, size_t extra);

/* Makes room for `extra` more bytes at bytes + len. */
static inline bool buffer_reserve(buffer *out, size_t extra) {
  return !out->failed && (out->capacity - out->len > extra || buffer_grow(out, extra));
}

static inline void buffer_append(buffer *out, const void *bytes, size_t len) {
  if (len == 0 || !buffer_reserve(out, len)) return;
  memcpy(out->bytes + out->len, bytes, len);
  out->len += len;
}

static inline void buffer_append_string(buffer *out, const char *text) {
  buffer_append(out, text, strlen(text));
}

static inline void buffer_clear(buffer *out) {
  out->len = 0;
  out->failed = false;
}

__attribute__((format(printf, 2, 3))) void buffer_printf(buffer *out, const char *format, ...);

/* Hands the bytes over as a string for free(), or NULL if an append failed. Empties the buffer. */
char *buffer_take_string(buffer *out);

/* Leaves it empty, and as vital as it was. */
void buffer_destroy(buffer *out);
