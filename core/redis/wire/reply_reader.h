/* Bytes in, replies out. A reply is checked and gathered as it arrives, and taken apart once it is
 * whole, in two buffers that serve the next one too. hiredis's own reader will not do: it believes
 * the lengths that a server announces, and aborts when memory runs out. No I/O here. */
#pragma once

#include <hiredis/hiredis.h>

#include "base/row.h"

enum {
  REPLY_MAX_BYTES = 64 << 20,
  REPLY_MAX_ELEMENTS = 1 << 20, /* over all the arrays of one reply */
  REPLY_MAX_LINE_BYTES = 64 << 10,
  REPLY_MAX_DEPTH = 7,
};

typedef struct reply_guard {
  char type; /* of the line being read; 0 between lines */
  bool is_negative, has_digit, has_return;
  size_t line_len;
  uint64_t number;
  size_t bulk_bytes_left; /* with the line end */
  size_t depth;
  uint64_t elements_left[REPLY_MAX_DEPTH];
  uint64_t reply_bytes, reply_elements;
  bool is_whole;
} reply_guard;

typedef struct reply_reader {
  buffer bytes, tree; /* of one reply */
  reply_guard guard;
  const char *fault;     /* once set, the stream is useless */
  bool is_out_of_memory; /* so the fault is not the server's */
} reply_reader;

void reply_reader_init(reply_reader *reader);
void reply_reader_destroy(reply_reader *reader);

/* Takes bytes off the front of `unread` until a reply is whole, and returns that. It lasts until
 * the next call. After NULL, either all the bytes are taken or there is a `fault`. */
const redisReply *reply_reader_next(reply_reader *reader, bytes_view *unread);
