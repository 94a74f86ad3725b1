#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/reserve.h"

enum { FIRST_CAPACITY_BYTES = 256 };

bool buffer_grow(buffer *out, size_t extra) {
  size_t capacity = out->capacity == 0 ? FIRST_CAPACITY_BYTES : out->capacity * 2;
  if (capacity <= out->len + extra) capacity = out->len + extra + 1;
  char *bytes =
      out->is_vital ? reserve_grow(out->bytes, out->len, capacity) : realloc(out->bytes, capacity);
  if (bytes == NULL) {
    out->failed = true;
    return false;
  }
  out->bytes = bytes;
  out->capacity = capacity;
  return true;
}

void buffer_printf(buffer *out, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int len = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  if (len <= 0 || !buffer_reserve(out, (size_t)len)) return;
  va_start(arguments, format);
  out->len += (size_t)vsnprintf(out->bytes + out->len, (size_t)len + 1, format, arguments);
  va_end(arguments);
}

char *buffer_take_string(buffer *out) {
  buffer_append(out, "", 1);
  char *text = out->failed ? NULL : out->bytes;
  if (text != NULL) out->bytes = NULL;
  buffer_destroy(out);
  return text;
}

void buffer_destroy(buffer *out) {
  reserve_free(out->bytes);
  *out = (buffer){.is_vital = out->is_vital};
}
