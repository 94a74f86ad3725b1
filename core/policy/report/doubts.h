/* Values and globs that are legal, but are probably not what their author meant. */
#pragma once

#include "policy/live/decider.h"

/* Appends a warning for each, which says how it is read and ends in a NUL. */
void doubts_note(buffer *notes, const layers *in_force);
