/* What the libFuzzer targets share. Each <name>.c is one, and <name>.dict holds its vocabulary. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "base/view.h"

#define HOLDS(property) ((property) ? (void)0 : (fputs("not so: " #property "\n", stderr), abort()))

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input up to its first newline, or all of it, with a NUL only if `adds_nul`. It gets a block
 * of its own, for free(), so that a read past its end is seen. */
static inline bytes_view take_line(bytes_view *input, bool adds_nul) {
  const char *end = input->len > 0 ? memchr(input->bytes, '\n', input->len) : NULL;
  size_t len = end != NULL ? (size_t)(end - input->bytes) : input->len;
  char *copy = calloc(1, len + adds_nul); /* NOLINT(clang-analyzer-optin.portability.UnixAPI) */
  HOLDS(copy != NULL);
  memcpy(copy, input->bytes, len);
  size_t used = len + (end != NULL);
  *input = (bytes_view){input->bytes + used, input->len - used};
  return (bytes_view){copy, len};
}

static inline bool is_one_printable_line(const char *text) {
  for (; *text != '\0'; text++) {
    if ((unsigned char)*text < ' ' || *text == 0x7f) return false;
  }
  return true;
}
