#include "cli/policy/difference.h"

#include <stdlib.h>

#include "base/error.h"
#include "redis/wire/text.h"

/* Beyond this, the lines between the first and the last change count as all replaced. */
enum { MAX_COMPARISONS = 4 << 20, SHOWN_LINE_BYTES = 400 };

static bytes_view without_byte_order_mark(bytes_view text) {
  static const char mark[] = "\xef\xbb\xbf";
  return view_starts_with(text, mark) ? view_after(text, strlen(mark)) : text;
}

static bytes_view take_line(bytes_view *text) {
  const char *end = memchr(text->bytes, '\n', text->len);
  size_t taken = end != NULL ? (size_t)(end + 1 - text->bytes) : text->len;
  bytes_view line = {text->bytes, taken - (end != NULL)};
  line.len -= line.len > 0 && line.bytes[line.len - 1] == '\r';
  *text = view_after(*text, taken);
  return line;
}

bool have_same_lines(bytes_view one, bytes_view other) {
  one = without_byte_order_mark(one);
  other = without_byte_order_mark(other);
  while (one.len > 0 && other.len > 0) {
    if (!views_are_equal(take_line(&one), take_line(&other))) return false;
  }
  return one.len == other.len;
}

static buffer split_lines(bytes_view text) {
  buffer lines = {0};
  for (text = without_byte_order_mark(text); text.len > 0;) {
    bytes_view line = take_line(&text);
    buffer_append(&lines, &line, sizeof line);
  }
  return lines;
}

static void write_line(buffer *out, char mark, bytes_view line) {
  buffer_printf(out, "%c ", mark);
  for (; line.len > 0 && line.bytes[0] == '\t'; line.bytes++, line.len--)
    buffer_append_string(out, "  ");
  char space[SHOWN_LINE_BYTES];
  buffer_printf(out, "%s\n", printable(space, sizeof space, line.bytes, line.len));
}

/* Entry (i, j) is the length of the longest subsequence that the lines from there on share. NULL if
 * that is too much work. */
static uint16_t *count_shared(const bytes_view *old, size_t old_count, const bytes_view *new,
                              size_t new_count) {
  size_t width = new_count + 1;
  if ((old_count + 1) * width > MAX_COMPARISONS) return NULL;
  uint16_t *shared = calloc((old_count + 1) * width, sizeof *shared);
  for (size_t i = old_count; shared != NULL && i-- > 0;) {
    for (size_t j = new_count; j-- > 0;) {
      uint16_t *at = &shared[i * width + j];
      *at = at[1] > at[width] ? at[1] : at[width];
      if (views_are_equal(old[i], new[j])) *at = at[width + 1] + 1;
    }
  }
  return shared;
}

static void write_lines(buffer *out, const bytes_view *old, size_t old_count, const bytes_view *new,
                        size_t new_count) {
  while (old_count > 0 && new_count > 0 && views_are_equal(*old, *new))
    old++, new ++, old_count--, new_count--;
  while (old_count > 0 && new_count > 0 && views_are_equal(old[old_count - 1], new[new_count - 1]))
    old_count--, new_count--;
  uint16_t *shared = count_shared(old, old_count, new, new_count);
  size_t width = new_count + 1;
  for (size_t i = 0, j = 0; i < old_count || j < new_count;) {
    bool may_choose = shared != NULL && i < old_count && j < new_count;
    if (may_choose && views_are_equal(old[i], new[j])) {
      i++, j++;
    } else if (may_choose ? shared[(i + 1) * width + j] >= shared[i * width + j + 1]
                          : i < old_count) {
      write_line(out, '-', old[i++]);
    } else {
      write_line(out, '+', new[j++]);
    }
  }
  free(shared);
}

void write_difference(buffer *out, bytes_view before, bytes_view after) {
  buffer old = split_lines(before);
  buffer new = split_lines(after);
  out->failed |= old.failed || new.failed;
  write_lines(out, (bytes_view *)old.bytes, old.len / sizeof(bytes_view), (bytes_view *)new.bytes,
              new.len / sizeof(bytes_view));
  buffer_destroy(&old);
  buffer_destroy(&new);
}
