/* The matcher, which never backtracks, agrees with one that tries every length for every star. */
#include "policy/compile/glob.h"

#include "fuzz.h"

enum { MAX_NAME_BYTES = 256 };

static size_t item_len(const char *glob, size_t len) {
  if (glob[0] != '[') return glob[0] == '\\' ? 2 : 1;
  size_t at = 1;
  while (at < len && glob[at] != ']') at += glob[at] == '\\' ? 2 : 1;
  return at + 1;
}

static bool matches_exhaustively(bytes_view glob, bytes_view name) {
  bool reaches[MAX_NAME_BYTES + 1] = {true}; /* the glob so far can match this many bytes */
  for (size_t at = 0, len; at < glob.len; at += len) {
    const char *item = glob.bytes + at;
    len = item_len(item, glob.len - at);
    if (*item == '*') {
      for (size_t i = 1; i <= name.len; i++) reaches[i] |= reaches[i - 1];
      continue;
    }
    for (size_t i = name.len; i > 0; i--) {
      reaches[i] = reaches[i - 1] && glob_matches(item, len, name.bytes + i - 1, 1);
    }
    reaches[0] = false;
  }
  return reaches[name.len];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bytes_view name = {(const char *)data, size};
  bytes_view glob = take_line(&name, false);
  bool matches = glob_matches(glob.bytes, glob.len, name.bytes, name.len);
  if (glob_problem(glob.bytes, glob.len) == NULL && name.len <= MAX_NAME_BYTES) {
    HOLDS(matches == matches_exhaustively(glob, name));
    size_t literal_len = glob_literal_len(glob.bytes, glob.len);
    HOLDS(!matches || memcmp(glob.bytes, name.bytes, literal_len) == 0);
  }
  free((char *)glob.bytes);
  return 0;
}
