#include "policy/policy.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/row.h"
#include "policy/reader.h"
#include "policy/rules.h"

#define POLICY_EXAMPLE "return { lease = \"30s\" }"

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

static bool advise_on_lookalike(buffer *out, const buffer *text, int line) {
  bytes_view code = code_of_line(text, line);
  for (size_t i = 0; line > 0 && i < sizeof lookalikes / sizeof *lookalikes; i++) {
    const char *bytes = lookalikes[i].bytes;
    if (memmem(code.bytes, code.len, bytes, strlen(bytes)) == NULL) continue;
    buffer_printf(out, "; this line has %s", lookalikes[i].advice);
    return true;
  }
  return false;
}

static void advise_on_syntax(buffer *out, const buffer *text, const script_error *error) {
  if (advise_on_lookalike(out, text, error->line)) return;
  if (text->bytes[0] != LUA_SIGNATURE[0] && memchr(text->bytes, '\0', text->len) != NULL) {
    buffer_append_string(out, "; the file has NUL bytes: save it as UTF-8 text");
    return;
  }
  for (size_t i = 0; i < sizeof syntax_advice / sizeof *syntax_advice; i++) {
    if (strstr(error->message, syntax_advice[i].phrase) == NULL) continue;
    buffer_printf(out, "; %s", syntax_advice[i].advice);
    return;
  }
}

/* `lease = thirty` would leave the field out without a word. `count = count or 0` is fine. */
static bool has_undefined_name(const sandbox *box) {
  if (box->undefined_name[0] == '\0') return false;
  for (lua.pushnil(box->state); lua.next(box->state, LUA_GLOBALSINDEX);) {
    script_value name = sandbox_value_at(box, -2);
    bool is_defined = name.type == LUA_TSTRING && strcmp(name.text, box->undefined_name) == 0;
    lua.settop(box->state, is_defined ? -3 : -2);
    if (is_defined) return false;
  }
  return true;
}

/* Leaves the policy's table on the stack, or writes the problem and its line. */
static bool evaluate(sandbox *box, const buffer *text, buffer *problem, int *line) {
  bool is_compiled = sandbox_compile(box, text->bytes, text->len);
  if (!is_compiled || !sandbox_run(box)) {
    *line = box->error.line;
    buffer_append_string(problem, box->error.message);
    if (!is_compiled) advise_on_syntax(problem, text, &box->error);
    return false;
  }
  if (has_undefined_name(box)) {
    *line = box->undefined_line;
    buffer_printf(problem, "%s is not defined",
                  PRINTABLE(box->undefined_name, strlen(box->undefined_name)));
    if (advise_on_lookalike(problem, text, *line)) return false;
    buffer_append_string(problem, "; text needs quotes, and a variable needs a value first");
    return false;
  }
  script_value result = sandbox_value_at(box, -1);
  if (result.type == LUA_TTABLE) return true;
  buffer_append_string(problem, "the policy returns ");
  write_script_value(problem, &result);
  buffer_printf(problem, ", not a table; %s" POLICY_EXAMPLE,
                result.type == LUA_TNIL ? "is `return` missing? It should end like " : "write ");
  return false;
}

static leasedog_outcome build(policy *built, uint64_t seed) {
  const policy_source *source = &built->source;
  if (source->text.len == 0) {
    return fail_in_policy(source->origin, 0, "the policy is empty; write one like " POLICY_EXAMPLE);
  }
  leasedog_outcome outcome = sandbox_open(seed, &built->box);
  if (outcome != LEASEDOG_OK) return outcome;
  buffer problem = {0};
  int line = 0;
  if (evaluate(built->box, &source->text, &problem, &line)) return policy_read_table(built);
  return fail_with_problem(source->origin, line, &problem);
}

leasedog_outcome policy_compile(policy_source *source, uint64_t seed, policy **compiled) {
  policy *built = calloc(1, sizeof *built);
  if (built == NULL) {
    source_destroy(source);
    return fail_out_of_memory();
  }
  built->source = *source;
  *source = (policy_source){.path = NULL};
  leasedog_outcome outcome = build(built, seed);
  if (outcome == LEASEDOG_OK) {
    *compiled = built;
  } else {
    policy_free(built);
  }
  return outcome;
}

void policy_free(policy *compiled) {
  if (compiled == NULL) return;
  rules_destroy(&compiled->rules);
  sandbox_close(compiled->box);
  source_destroy(&compiled->source);
  free(compiled);
}

void write_field_name(buffer *out, const rule *where, int key) {
  buffer_append_string(out, key_names[key]);
  if (where == NULL || where->match == NULL) return;
  buffer_printf(out, " of rule \"%s\"", PRINTABLE(where->match, where->match_len));
}
