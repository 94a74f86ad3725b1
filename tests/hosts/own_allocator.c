/* Replaces only the four calls that glibc asks for. Like skynet's, it puts a header before each
 * block, and calloc() makes that header a whole number of elements. Link it into any host. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__libc_calloc(size_t count, size_t size);
void __libc_free(void *block);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

typedef struct header {
  size_t size, offset;
} header;

static void *allocate(size_t size, size_t offset) {
  char *start = __libc_calloc(1, offset + size);
  if (start == NULL) return NULL;
  memcpy(start + offset - sizeof(header), &(header){size, offset}, sizeof(header));
  return start + offset;
}

static header header_of(const char *block) {
  header found;
  memcpy(&found, block - sizeof found, sizeof found);
  return found;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
void *malloc(size_t size) { return allocate(size, sizeof(header)); }

void *calloc(size_t count, size_t size) {
  size_t offset = (sizeof(header) + size - 1) / size * size;
  /* Most processors would let a misaligned struct pass unnoticed. */
  if (offset % sizeof(void *) != 0 && size > sizeof(header))
    fprintf(stderr, "calloc(%zu, %zu) is misaligned\n", count, size);
  return allocate(count * size, offset);
}

void free(void *block) {
  if (block != NULL) __libc_free((char *)block - header_of(block).offset);
}

void *realloc(void *block, size_t size) {
  void *moved = allocate(size, sizeof(header));
  if (block == NULL || moved == NULL) return moved;
  size_t old_size = header_of(block).size;
  memcpy(moved, block, old_size < size ? old_size : size);
  free(block);
  return moved;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
