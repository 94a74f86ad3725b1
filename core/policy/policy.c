#include "policy/policy.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/duration.h"
#include "base/error.h"
#include "policy/reader.h"
#include "policy/rules.h"
#include "policy/syntax_advice.h"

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
  if (outcome == LEASEDOG_BAD_POLICY && built->box != NULL && built->box->has_run_short)
    outcome = fail_out_of_memory();
  if (outcome == LEASEDOG_OK) {
    *compiled = built;
  } else {
    policy_free(built);
  }
  return outcome;
}

leasedog_outcome policy_compile_if_read(leasedog_outcome outcome, policy_source *source,
                                        uint64_t seed, policy **compiled) {
  if (outcome == LEASEDOG_OK) return policy_compile(source, seed, compiled);
  source_destroy(source);
  return outcome;
}

leasedog_outcome policy_compile_override(const char *field, const char *value, uint64_t seed,
                                         int *key, policy **compiled) {
  buffer text = {0};
  *key = key_find(field, strlen(field));
  if (*key == KEY_UNKNOWN || *key == KEY_MATCH) {
    key_explain_unknown(&text, field, strlen(field));
    return fail_with_problem("policy set", 0, &text);
  }
  int64_t unused = 0;
  bool needs_quotes =
      duration_read(value, strlen(value), 0, &unused) == NULL || strcmp(value, "none") == 0;
  buffer_printf(&text, needs_quotes ? "return { %s = [[%s]] }" : "return { %s = %s\n}",
                key_names[*key], value);
  char origin[ORIGIN_BYTES];
  snprintf(origin, sizeof origin, "override of %s", key_names[*key]);
  policy_source source = {.path = NULL};
  leasedog_outcome outcome =
      text.failed ? fail_out_of_memory() : source_of_text(origin, text.bytes, text.len, &source);
  buffer_destroy(&text);
  return policy_compile_if_read(outcome, &source, seed, compiled);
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
