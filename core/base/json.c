#include "base/json.h"

#include <utf8proc.h>

#include "base/error.h"

enum { REPLACEMENT = 0xfffd, FIRST_PAIRED = 0x10000, HIGH_HALF = 0xd800, LOW_HALF = 0xdc00 };

static void append_escaped(buffer *out, utf8proc_int32_t code) {
  if (code < FIRST_PAIRED) {
    buffer_printf(out, "\\u%04x", (unsigned)code);
    return;
  }
  unsigned rest = (unsigned)(code - FIRST_PAIRED);
  buffer_printf(out, "\\u%04x\\u%04x", HIGH_HALF + (rest >> 10), LOW_HALF + (rest & 0x3ff));
}

bool json_append_string(buffer *out, const char *bytes, size_t len) {
  bool is_exact = true;
  buffer_append_string(out, "\"");
  for (size_t at = 0; at < len;) {
    utf8proc_int32_t code = 0;
    utf8proc_ssize_t step =
        utf8proc_iterate((const uint8_t *)bytes + at, (utf8proc_ssize_t)(len - at), &code);
    if (step <= 0) {
      is_exact = false;
      step = 1;
      append_escaped(out, REPLACEMENT);
    } else if (code == '\n') {
      buffer_append_string(out, "\\n");
    } else if (is_control_character(code)) {
      append_escaped(out, code);
    } else {
      if (code == '"' || code == '\\') buffer_append_string(out, "\\");
      buffer_append(out, bytes + at, (size_t)step);
    }
    at += (size_t)step;
  }
  buffer_append_string(out, "\"");
  return is_exact;
}
