/* A rule's glob, over bytes, as in Redis: `*`, `?`, `[a-z]`, `[^a-z]`, and `\` to escape. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* NULL if the glob is well formed, else a static phrase that says what is wrong. */
const char *glob_problem(const char *glob, size_t glob_len);

/* Never backtracks over a star. The time is linear in both lengths, except that a run between two
 * stars with `?`, `[` or `\` in it is tried at each offset. Safe for any glob. */
bool glob_matches(const char *glob, size_t glob_len, const char *name, size_t name_len);

/* Writes a name that a well-formed glob matches, of at most `glob_len` bytes; returns its length.
 */
size_t glob_example(const char *glob, size_t glob_len, char *name);

/* Where the item at `at` ends: a byte, an escaped byte, a wildcard or a set. */
const char *glob_item_end(const char *at, const char *end);

/* How many bytes at the start of the glob stand for themselves. */
size_t glob_literal_len(const char *glob, size_t glob_len);
