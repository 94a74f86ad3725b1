#include "base/spelling.h"

#include <string.h>

#include "base/clock.h"

enum { MAX_WORD_BYTES = 40, MIN_PART_BYTES = 4, UNRELATED = 99 };

typedef struct word {
  char letters[MAX_WORD_BYTES];
  size_t len;
} word;

static word fold(const char *text, size_t len) {
  word folded = {.len = 0};
  for (size_t i = 0; i < len && folded.len < MAX_WORD_BYTES; i++) {
    if (text[i] == '_') continue;
    bool is_upper = text[i] >= 'A' && text[i] <= 'Z';
    folded.letters[folded.len++] = (char)(is_upper ? text[i] - 'A' + 'a' : text[i]);
  }
  return folded;
}

bool spelling_is_same(const char *typed, size_t typed_len, const char *name) {
  word a = fold(typed, typed_len);
  word b = fold(name, strlen(name));
  return a.len == b.len && memcmp(a.letters, b.letters, a.len) == 0;
}

/* Insertions, deletions, changes and swaps of neighbours. */
static int64_t edit_distance(const word *a, const word *b) {
  int64_t edits[MAX_WORD_BYTES + 1][MAX_WORD_BYTES + 1];
  for (size_t i = 0; i <= a->len; i++) {
    for (size_t j = 0; j <= b->len; j++) {
      edits[i][j] = (int64_t)(i + j);
      if (i == 0 || j == 0) continue;
      int64_t least = min_i64(edits[i - 1][j], edits[i][j - 1]) + 1;
      least = min_i64(least, edits[i - 1][j - 1] + (a->letters[i - 1] != b->letters[j - 1]));
      bool is_swap = i > 1 && j > 1 && a->letters[i - 1] == b->letters[j - 2] &&
                     a->letters[i - 2] == b->letters[j - 1];
      edits[i][j] = is_swap ? min_i64(least, edits[i - 2][j - 2] + 1) : least;
    }
  }
  return edits[a->len][b->len];
}

static bool contains(const word *whole, const word *part) {
  return part->len >= MIN_PART_BYTES &&
         memmem(whole->letters, whole->len, part->letters, part->len) != NULL;
}

const char *spelling_nearest(const char *typed, size_t typed_len, const char *const *names,
                             size_t name_count) {
  word slip = fold(typed, typed_len);
  const char *nearest = NULL;
  int64_t least = UNRELATED;
  for (size_t i = 0; i < name_count; i++) {
    word name = fold(names[i], strlen(names[i]));
    int64_t distance = edit_distance(&slip, &name);
    bool is_related =
        distance <= 1 + (int64_t)name.len / 5 || contains(&slip, &name) || contains(&name, &slip);
    if (!is_related || distance >= least) continue;
    least = distance;
    nearest = names[i];
  }
  return nearest;
}
