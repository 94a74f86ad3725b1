/* A file that scripts/build/embed.lua compiled in. A table of them ends with a NULL path. */
#pragma once

#include <stddef.h>

typedef struct embedded_file {
  const char *path; /* from the top of the source tree */
  const char *text;
  size_t text_len;
} embedded_file;
