/* Comparing the names that people type, where case and underscores do not count. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool spelling_is_same(const char *typed, size_t typed_len, const char *name);

/* The one of `names` that `typed` is most likely a slip for, or NULL. */
const char *spelling_nearest(const char *typed, size_t typed_len, const char *const *names,
                             size_t name_count);
