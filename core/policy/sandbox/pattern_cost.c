#include "policy/sandbox/pattern_cost.h"

#include <string.h>

#include "base/clock.h"

/* The first two are above Lua's own limits, so Lua gives up no later than the rehearsal. */
enum { MAX_DEPTH = 210, MAX_CAPTURES = 33, BYTES_PER_COMPARE_STEP = 32 };

typedef struct capture {
  const char *start, *end; /* `end` is NULL while it is open */
  bool is_position;
} capture;

typedef struct rehearsal {
  const char *subject, *subject_end;
  int64_t steps_left;
  bool is_malformed;
  int depth, capture_count;
  capture captures[MAX_CAPTURES];
} rehearsal;

static const char *walk(rehearsal *run, const char *at, const char *item);

static bool is_over(const rehearsal *run) { return run->steps_left < 0 || run->is_malformed; }

static const char *malformed(rehearsal *run) {
  run->is_malformed = true;
  return NULL;
}

static bool is_between(int byte, int low, int high) { return byte >= low && byte <= high; }

/* %a, %D and so on, in ASCII whatever the locale; any other `letter` stands for itself. */
static bool is_in_class(int byte, int letter) {
  bool is_letter = is_between(byte | 0x20, 'a', 'z');
  bool is_digit = is_between(byte, '0', '9');
  bool is_visible = is_between(byte, '!', '~');
  bool is_member = false;
  // clang-format off
  switch (is_between(letter, 'A', 'Z') ? letter | 0x20 : letter) {
  case 'a': is_member = is_letter; break;
  case 'c': is_member = byte < ' ' || byte == 0x7f; break;
  case 'd': is_member = is_digit; break;
  case 'g': is_member = is_visible; break;
  case 'l': is_member = is_between(byte, 'a', 'z'); break;
  case 'p': is_member = is_visible && !is_letter && !is_digit; break;
  case 's': is_member = byte == ' ' || is_between(byte, '\t', '\r'); break;
  case 'u': is_member = is_between(byte, 'A', 'Z'); break;
  case 'w': is_member = is_letter || is_digit; break;
  case 'x': is_member = is_digit || is_between(byte | 0x20, 'a', 'f'); break;
  case 'z': is_member = byte == 0; break;
  default: return byte == letter;
  }
  // clang-format on
  return is_member != is_between(letter, 'A', 'Z');
}

static bool is_in_set(int byte, const char *open, const char *close) {
  bool is_negated = open[1] == '^';
  const unsigned char *end = (const unsigned char *)close;
  for (const unsigned char *at = (const unsigned char *)open + 1 + is_negated; at < end; at++) {
    bool is_member = *at == byte;
    if (*at == '%') {
      is_member = is_in_class(byte, *++at);
    } else if (at[1] == '-' && at + 2 < end) {
      is_member = is_between(byte, at[0], at[2]);
      at += 2;
    }
    if (is_member) return !is_negated;
  }
  return is_negated;
}

/* The end of the one-byte item at `item`, before any repetition mark. */
static const char *end_of_item(rehearsal *run, const char *item) {
  if (*item == '%') return item[1] == '\0' ? malformed(run) : item + 2;
  if (*item != '[') return item + 1;
  const char *at = item + 1 + (item[1] == '^');
  do {
    if (*at == '\0') return malformed(run);
    at += at[0] == '%' && at[1] != '\0' ? 2 : 1;
  } while (*at != ']');
  run->steps_left -= (at - item) / 4;
  return at + 1;
}

static bool accepts(rehearsal *run, const char *at, const char *item, const char *item_end) {
  run->steps_left -= 1 + (item_end - item) / 4;
  if (at == run->subject_end || is_over(run)) return false;
  if (*item == '%') return is_in_class((unsigned char)*at, (unsigned char)item[1]);
  if (*item == '[') return is_in_set((unsigned char)*at, item, item_end - 1);
  return *item == '.' || *item == *at;
}

static const char *walk_longest(rehearsal *run, const char *at, const char *item,
                                const char *mark) {
  size_t count = 0;
  while (accepts(run, at + count, item, mark)) count++;
  const char *end = walk(run, at + count, mark + 1);
  while (end == NULL && count > 0 && !is_over(run)) end = walk(run, at + --count, mark + 1);
  return end;
}

static const char *walk_shortest(rehearsal *run, const char *at, const char *item,
                                 const char *mark) {
  const char *end = walk(run, at, mark + 1);
  while (end == NULL && accepts(run, at, item, mark)) end = walk(run, ++at, mark + 1);
  return end;
}

static const char *open_capture(rehearsal *run, const char *at, const char *rest) {
  if (run->capture_count == MAX_CAPTURES) return malformed(run);
  bool is_position = *rest == ')';
  run->captures[run->capture_count++] = (capture){at, is_position ? at : NULL, is_position};
  const char *end = walk(run, at, rest + is_position);
  if (end == NULL) run->capture_count--;
  return end;
}

static const char *close_capture(rehearsal *run, const char *at, const char *rest) {
  int index = run->capture_count - 1;
  while (index >= 0 && run->captures[index].end != NULL) index--;
  if (index < 0) return malformed(run);
  run->captures[index].end = at;
  const char *end = walk(run, at, rest);
  if (end == NULL) run->captures[index].end = NULL;
  return end;
}

static const char *pass_balanced(rehearsal *run, const char *at, const char *pair) {
  if (pair[0] == '\0' || pair[1] == '\0') return malformed(run);
  if (*at != pair[0]) return NULL;
  for (int open = 1; ++at < run->subject_end; run->steps_left--) {
    if (*at == pair[1] && --open == 0) return at + 1;
    if (*at != pair[1] && *at == pair[0]) open++;
  }
  return NULL;
}

static const char *pass_repeat_of_capture(rehearsal *run, const char *at, int index) {
  if (index < 0 || index >= run->capture_count || run->captures[index].end == NULL) {
    return malformed(run);
  }
  const capture *earlier = &run->captures[index];
  ptrdiff_t len = earlier->end - earlier->start;
  if (earlier->is_position || run->subject_end - at < len) return NULL;
  run->steps_left -= len / BYTES_PER_COMPARE_STEP;
  return memcmp(at, earlier->start, (size_t)len) == 0 ? at + len : NULL;
}

/* %bxy, %f[set] or %1. Moves `*item` past it, and returns where the subject goes on, or NULL. */
static const char *pass_special(rehearsal *run, const char *at, const char **item) {
  const char *argument = *item + 2;
  if ((*item)[1] == 'f') {
    *item = *argument == '[' ? end_of_item(run, argument) : malformed(run);
    if (*item == NULL) return NULL;
    int before = at == run->subject ? 0 : (unsigned char)at[-1];
    bool is_frontier = !is_in_set(before, argument, *item - 1) &&
                       is_in_set((unsigned char)*at, argument, *item - 1);
    return is_frontier ? at : NULL;
  }
  bool is_balance = (*item)[1] == 'b';
  at = is_balance ? pass_balanced(run, at, argument)
                  : pass_repeat_of_capture(run, at, (*item)[1] - '1');
  if (at != NULL) *item = is_balance ? argument + 2 : argument;
  return at;
}

static bool is_special(const char *item) {
  return item[0] == '%' && (item[1] == 'b' || item[1] == 'f' || is_between(item[1], '0', '9'));
}

static const char *walk_items(rehearsal *run, const char *at, const char *item) {
  for (; at != NULL && !is_over(run); run->steps_left--) {
    if (*item == '\0') return at;
    if (*item == '(') return open_capture(run, at, item + 1);
    if (*item == ')') return close_capture(run, at, item + 1);
    if (item[0] == '$' && item[1] == '\0') return at == run->subject_end ? at : NULL;
    if (is_special(item)) {
      at = pass_special(run, at, &item);
      continue;
    }
    const char *mark = end_of_item(run, item);
    if (mark == NULL) return NULL;
    if (*mark == '*') return walk_longest(run, at, item, mark);
    if (*mark == '-') return walk_shortest(run, at, item, mark);
    bool is_accepted = accepts(run, at, item, mark);
    if (*mark == '+') return is_accepted ? walk_longest(run, at + 1, item, mark) : NULL;
    if (*mark == '?') {
      const char *end = is_accepted ? walk(run, at + 1, mark + 1) : NULL;
      if (end != NULL) return end;
      item = mark + 1;
    } else {
      at = is_accepted ? at + 1 : NULL;
      item = mark;
    }
  }
  return NULL;
}

/* The end of the match of the pattern from `item` on, or NULL. */
static const char *walk(rehearsal *run, const char *at, const char *item) {
  if (run->depth == MAX_DEPTH) return malformed(run);
  run->steps_left--;
  run->depth++;
  const char *end = walk_items(run, at, item);
  run->depth--;
  return end;
}

/* A plain search compares the whole needle wherever its first byte is found. */
static bool plain_search_fits(const pattern_search *search, int64_t max_steps) {
  int64_t steps_per_try = 1 + (int64_t)search->pattern_len / BYTES_PER_COMPARE_STEP;
  if ((int64_t)search->subject_len * steps_per_try <= max_steps) return true;
  for (size_t i = 0; i + search->pattern_len <= search->subject_len; i++) {
    if (search->subject[i] == search->pattern[0]) max_steps -= steps_per_try;
  }
  return max_steps >= 0;
}

static bool is_plain(const pattern_search *search) {
  if (search->is_plain || !search->plain_unless_special) return search->is_plain;
  for (const char *special = "^$*+?.([%-"; *special != '\0'; special++) {
    if (memchr(search->pattern, *special, search->pattern_len) != NULL) return false;
  }
  return true;
}

bool pattern_fits(const pattern_search *search, int64_t max_steps) {
  if (is_plain(search)) return plain_search_fits(search, max_steps);
  int64_t len = (int64_t)search->subject_len;
  int64_t start = (int32_t)search->start;
  int64_t offset = min_i64(max_i64(start < 0 ? len + start : start - 1, 0), len);
  bool is_anchored = search->pattern[0] == '^' && !search->has_no_anchor;
  rehearsal run; /* not zeroed: the captures are large, and written before they are read */
  run.subject = search->subject;
  run.subject_end = search->subject + len;
  run.steps_left = max_steps;
  run.is_malformed = false;
  run.depth = 0;
  while (offset <= len && !is_over(&run)) {
    run.capture_count = 0;
    const char *end = walk(&run, run.subject + offset, search->pattern + is_anchored);
    if (end != NULL) run.steps_left -= search->steps_per_match;
    if (is_anchored || (end != NULL && !search->finds_all)) break;
    offset = max_i64(offset + 1, end == NULL ? 0 : end - run.subject);
  }
  return run.steps_left >= 0;
}
