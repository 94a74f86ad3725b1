#include "policy/compile/syntax_advice.h"

#include "base/view.h"

/* Lua takes any byte above ASCII for a letter, so its own message about these is baffling. */
static const struct {
  const char *bytes, *advice;
} lookalikes[] = {
    {"\u00a0", "a no-break space; type a plain one"},
    {"\u3000", "a full-width space; type a plain one"},
    {"\u200b", "a zero-width space; delete it"},
    {"\ufeff", "a byte order mark; delete it"},
    {"\u201c", "curly quotes; type straight ones"},
    {"\u201d", "curly quotes; type straight ones"},
    {"\u2018", "curly quotes; type straight ones"},
    {"\u2019", "curly quotes; type straight ones"},
    {"\uff0c", "a full-width comma; type a plain one"},
    {"\uff1d", "a full-width equals sign; type a plain one"},
    {"\uff08", "a full-width bracket; type a plain one"},
    {"\uff09", "a full-width bracket; type a plain one"},
    {"\u2013", "a dash; a comment starts with two hyphens"},
    {"\u2014", "a dash; a comment starts with two hyphens"},
};

/* By a phrase of Lua's message; the first that fits. */
static const struct {
  const char *phrase, *advice;
} syntax_advice[] = {
    {"near '<eof>'", "the text stops short; is the file only half written?"},
    {"malformed number", "a duration with a unit needs quotes, as in \"30s\""},
    {"unexpected symbol near '{'", "is `return` missing? A policy looks like " POLICY_EXAMPLE},
    {"near ':'", "a policy is Lua, which looks like " POLICY_EXAMPLE},
    {"near '#'", "a comment starts with --"},
    {"near '/'", "a comment starts with --"},
    {"'}' expected", "is a comma missing before this?"},
    {"wrong mode", "a policy is Lua text, never bytecode"},
};

/* Up to its comment. */
static bytes_view code_of_line(const buffer *text, int line) {
  const char *at = text->bytes;
  const char *end = at + text->len;
  if (text->len >= 3 && memcmp(at, "\ufeff", 3) == 0) at += 3;
  for (; line > 1 && at < end; at++) line -= *at == '\n';
  const char *stop = at;
  while (stop < end && *stop != '\n' && !(*stop == '-' && stop + 1 < end && stop[1] == '-')) stop++;
  return (bytes_view){at, (size_t)(stop - at)};
}

bool advise_on_lookalike(buffer *out, const buffer *text, int line) {
  bytes_view code = code_of_line(text, line);
  for (size_t i = 0; line > 0 && i < sizeof lookalikes / sizeof *lookalikes; i++) {
    const char *bytes = lookalikes[i].bytes;
    if (memmem(code.bytes, code.len, bytes, strlen(bytes)) == NULL) continue;
    buffer_printf(out, "; this line has %s", lookalikes[i].advice);
    return true;
  }
  return false;
}

/* Lua reads `lease: 5` as the start of a method call, and complains of what follows. */
static bool has_colon_for_equals(bytes_view code) {
  size_t at = 0;
  for (; at < code.len && code.bytes[at] != ':'; at++) {
    if (code.bytes[at] == '=' || code.bytes[at] == '(') return false;
  }
  return at + 1 < code.len && code.bytes[at + 1] == ' ';
}

void advise_on_syntax(buffer *out, const buffer *text, const script_error *error) {
  if (advise_on_lookalike(out, text, error->line)) return;
  if (text->bytes[0] != LUA_SIGNATURE[0] && memchr(text->bytes, '\0', text->len) != NULL) {
    buffer_append_string(out, "; the file has NUL bytes: save it as UTF-8 text");
    return;
  }
  if (error->line > 0 && has_colon_for_equals(code_of_line(text, error->line))) {
    buffer_append_string(out,
                         "; a policy is Lua, not JSON or YAML, and looks like " POLICY_EXAMPLE);
    return;
  }
  for (size_t i = 0; i < sizeof syntax_advice / sizeof *syntax_advice; i++) {
    if (strstr(error->message, syntax_advice[i].phrase) == NULL) continue;
    buffer_printf(out, "; %s", syntax_advice[i].advice);
    return;
  }
}
