/* Lua's pattern matcher backtracks and cannot be interrupted. This rehearses a search with a step
 * counter, so that a runaway pattern is refused and no ordinary one is. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct pattern_search {
  const char *subject, *pattern; /* each followed by a NUL, as Lua's strings are */
  size_t subject_len, pattern_len;
  int64_t start; /* as Lua counts: from 1, or back from the end */
  bool is_plain, plain_unless_special;
  bool finds_all;
  bool has_no_anchor; /* a leading ^ is an ordinary byte */
  int64_t steps_per_match;
} pattern_search;

/* Whether the search ends, in a result or in one of Lua's errors, within `max_steps`. */
bool pattern_fits(const pattern_search *search, int64_t max_steps);
