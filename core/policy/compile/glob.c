#include "policy/compile/glob.h"

#include <string.h>

/* The items between two stars. Each matches one byte. */
typedef struct run {
  const char *start, *end;
  size_t width;
  bool is_literal;
} run;

static bool is_wildcard(char byte) {
  return byte == '*' || byte == '?' || byte == '[' || byte == '\\';
}

/* Reads one byte, which may be escaped. */
static unsigned char take_byte(const char **at, const char *end) {
  if (**at == '\\' && *at + 1 < end) ++*at;
  return (unsigned char)*(*at)++;
}

/* Reads a set from after its `[` up to its `]`, or to `end` if it has none. */
static bool take_set(const char **at, const char *end, unsigned char byte) {
  bool is_negated = *at < end && **at == '^';
  bool is_member = false;
  *at += is_negated;
  while (*at < end && **at != ']') {
    unsigned char first = take_byte(at, end);
    unsigned char last = first;
    if (end - *at >= 2 && (*at)[0] == '-' && (*at)[1] != ']') {
      ++*at;
      last = take_byte(at, end);
    }
    is_member |= (byte >= first && byte <= last) || (byte >= last && byte <= first);
  }
  return is_member != is_negated;
}

/* Reads one item, and says whether it matches `byte`. */
static bool take_item(const char **at, const char *end, unsigned char byte) {
  if (**at != '?' && **at != '[') return take_byte(at, end) == byte;
  if (*(*at)++ == '?') return true;
  bool is_member = take_set(at, end, byte);
  if (*at < end) ++*at;
  return is_member;
}

const char *glob_item_end(const char *at, const char *end) {
  take_item(&at, end, 0);
  return at;
}

static run take_run(const char *at, const char *end) {
  run items = {.start = at, .is_literal = true};
  for (; at < end && *at != '*'; items.width++) {
    items.is_literal &= !is_wildcard(*at);
    take_item(&at, end, 0);
  }
  items.end = at;
  return items;
}

static bool run_matches_at(const run *items, const char *name) {
  for (const char *at = items->start; at < items->end;) {
    if (!take_item(&at, items->end, (unsigned char)*name++)) return false;
  }
  return true;
}

static const char *find_run(const run *items, const char *name, size_t name_len) {
  if (items->is_literal) return memmem(name, name_len, items->start, items->width);
  for (size_t offset = 0; offset + items->width <= name_len; offset++) {
    if (run_matches_at(items, name + offset)) return name + offset;
  }
  return NULL;
}

/* Taking each run at its first occurrence leaves the most room for those after it. */
bool glob_matches(const char *glob, size_t glob_len, const char *name, size_t name_len) {
  const char *at = glob;
  const char *glob_end = glob + glob_len;
  const char *name_end = name + name_len;
  while (at < glob_end && *at != '*') {
    if (name == name_end || !take_item(&at, glob_end, (unsigned char)*name++)) return false;
  }
  if (at == glob_end) return name == name_end;
  for (;;) {
    run items = take_run(at + 1, glob_end);
    size_t left = (size_t)(name_end - name);
    if (items.width > left) return false;
    if (items.end == glob_end) return run_matches_at(&items, name_end - items.width);
    const char *found = find_run(&items, name, left);
    if (found == NULL) return false;
    name = found + items.width;
    at = items.end;
  }
}

const char *glob_problem(const char *glob, size_t glob_len) {
  const char *end = glob + glob_len;
  if (glob_len == 0) return "it is empty";
  for (const char *at = glob; at < end;) {
    if (*at == '\\' && at + 1 == end) return "it ends in a backslash";
    if (*at != '[') {
      take_byte(&at, end);
      continue;
    }
    const char *members = ++at;
    take_set(&at, end, 0);
    if (at == end) return "a [ is not closed";
    if (at == members + (*members == '^')) return "a [] is empty";
    at++;
  }
  return NULL;
}

size_t glob_literal_len(const char *glob, size_t glob_len) {
  size_t len = 0;
  while (len < glob_len && !is_wildcard(glob[len])) len++;
  return len;
}

static char take_example_byte(const char **at, const char *end) {
  const char *item = *at;
  unsigned char byte = '1';
  for (int tries = 0; !take_item(at, end, byte) && tries < 255; tries++, byte++) *at = item;
  return (char)byte;
}

size_t glob_example(const char *glob, size_t glob_len, char *name) {
  const char *end = glob + glob_len;
  size_t len = 0;
  for (const char *at = glob; at < end; len++) {
    bool is_star = *at == '*';
    at += is_star;
    name[len] = (char)(is_star ? '1' : take_example_byte(&at, end));
  }
  return len;
}
