/* Where a policy's source writes each `key =` of its tables. Lua keeps no line for a table's
 * fields, and silently keeps the last of two with one name; this is how messages know both. */
#pragma once

#include "base/buffer.h"
#include "base/view.h"

typedef struct outline_entry {
  bytes_view key;
  bytes_view text; /* its value, if that starts with a quoted string; escapes are left as written */
  int line, depth;
  size_t table; /* the same for the entries of one constructor */
} outline_entry;

typedef struct outline {
  outline_entry *entries; /* by table, then in the order written */
  size_t count;
} outline;

/* `text` has compiled, and outlives the outline. False if out of memory. */
bool outline_scan(const char *text, size_t text_len, outline *found);
void outline_destroy(outline *found);

/* Fills `strings` with the first quoted strings of the text, and returns how many. */
size_t outline_strings(const char *text, size_t text_len, bytes_view *strings, size_t max_count);

/* The first entry of the constructor of the rule with this glob, or with NULL for `glob`, of the
 * policy's own. NULL if that is not clear. The search for a rule starts after `previous`. */
const outline_entry *outline_find_table(const outline *found, const bytes_view *glob,
                                        const outline_entry *previous);

/* The line of `key` in the constructor that starts at `first`, which may be NULL; else 0. */
int outline_line(const outline *found, const outline_entry *first, bytes_view key);

/* The second of two entries of one constructor that set the same policy field, or NULL. */
const outline_entry *outline_find_repeat(const outline *found, int *first_line);
