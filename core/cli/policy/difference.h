/* What changes from one policy's text to another's. */
#pragma once

#include "base/view.h"

/* However an editor has begun the file, and ended its lines. */
bool have_same_lines(bytes_view one, bytes_view other);

/* Appends each line that goes as "- LINE" and each that comes as "+ LINE", made printable and ended
 * by a newline. */
void write_difference(buffer *out, bytes_view before, bytes_view after);
