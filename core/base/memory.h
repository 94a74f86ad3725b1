/* Allocation that suits any host's allocator. */
#pragma once

#include <stdlib.h>

/* For a struct with further bytes after it. calloc(1, size) will not do: skynet's aligns a block
 * only to the size of its element, and a mutex or an atomic that is misaligned breaks. */
static inline void *allocate_zeroed(size_t size) { return calloc(size, 1); }
