#include "failing_allocator.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WRAP(name, parameters, arguments)                                                          \
  void *failing_##name parameters {                                                                \
    if (!allocation_fails()) return name arguments;                                                \
    errno = ENOMEM;                                                                                \
    return NULL;                                                                                   \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *old, size_t size), (old, size))
WRAP(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
WRAP(strdup, (const char *text), (text))
WRAP(strndup, (const char *text, size_t len), (text, len))
