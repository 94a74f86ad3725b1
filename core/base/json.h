/* Users' bytes as JSON. */
#pragma once

#include "base/buffer.h"

/* Appends `bytes` as a quoted string that is also safe on a terminal. JSON cannot hold broken
 * UTF-8: each such byte becomes U+FFFD, and the result is false. */
bool json_append_string(buffer *out, const char *bytes, size_t len);
