/* What to add to Lua's own message about a policy's text. Each appends "; advice", if it has any.
 */
#pragma once

#include "policy/sandbox/sandbox.h"

#define POLICY_EXAMPLE "return { lease = \"30s\" }"

void advise_on_syntax(buffer *out, const buffer *text, const script_error *error);

/* About a character on `line` that only looks like Lua's punctuation. False if there is none. */
bool advise_on_lookalike(buffer *out, const buffer *text, int line);
