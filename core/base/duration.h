/* Durations as people write them. leasedog_parse_duration() is the public face. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { DURATION_TEXT_BYTES = 48 };

/* NULL on success, else a static phrase that says what is wrong. Leaves the last error alone. */
const char *duration_read(const char *text, size_t text_len, int64_t bare_unit_ms,
                          int64_t *duration_ms);

/* Writes "250ms", "1.5s" or "1h30m", which read back to the nearest millisecond. Returns `out`. */
const char *duration_write(char out[DURATION_TEXT_BYTES], double duration_ms);

/* The text lives to the end of the enclosing block. */
#define DURATION_TEXT(duration_ms) duration_write((char[DURATION_TEXT_BYTES]){0}, (duration_ms))
