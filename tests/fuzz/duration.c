/* Whatever reads as a duration is within range, and is written in a form that reads back. */
#include "base/duration.h"

#include "fuzz.h"
#include "leasedog.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  int64_t duration_ms = -1;
  if (leasedog_parse_duration((const char *)data, size, 1000, &duration_ms) != LEASEDOG_OK) {
    HOLDS(is_one_printable_line(leasedog_last_error()));
    return 0;
  }
  HOLDS(duration_ms >= 0);
  const char *text = DURATION_TEXT((double)duration_ms);
  int64_t again_ms = -1;
  HOLDS(duration_read(text, strlen(text), 0, &again_ms) == NULL && again_ms == duration_ms);
  return 0;
}
