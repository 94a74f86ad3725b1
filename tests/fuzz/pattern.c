/* The rehearsal of a Lua pattern stays inside both strings, and more steps never make it fail. */
#include "fuzz.h"
#include "policy/sandbox/pattern_cost.h"

enum { FEW_STEPS = 200, MANY_STEPS = 20000 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 2) return 0;
  bytes_view input = {(const char *)data + 2, size - 2};
  bytes_view pattern = take_line(&input, true);
  bytes_view subject = take_line(&input, true);
  pattern_search search = {.subject = subject.bytes,
                           .pattern = pattern.bytes,
                           .subject_len = subject.len,
                           .pattern_len = pattern.len,
                           .start = (int8_t)data[0],
                           .plain_unless_special = data[1] & 1,
                           .finds_all = data[1] & 2,
                           .has_no_anchor = data[1] & 4};
  HOLDS(pattern_fits(&search, MANY_STEPS) || !pattern_fits(&search, FEW_STEPS));
  free((char *)pattern.bytes);
  free((char *)subject.bytes);
  return 0;
}
