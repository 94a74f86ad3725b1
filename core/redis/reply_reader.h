/* Bytes in, replies out. hiredis's reader believes the lengths that a server announces, so a guard
 * goes over the bytes first. No I/O here. */
#pragma once

#include <hiredis/hiredis.h>
#include <stdbool.h>
#include <stdint.h>

enum {
  REPLY_MAX_BYTES = 64 << 20,
  REPLY_MAX_ELEMENTS = 1 << 20, /* over all the arrays of one reply */
  REPLY_MAX_LINE_BYTES = 64 << 10,
  REPLY_MAX_DEPTH = 7,
  READER_PIECE_BYTES = 16 << 10, /* hiredis slows down when it is fed more at once */
};

typedef struct reply_guard {
  char type; /* of the line being read; 0 between lines */
  bool is_negative, has_digit, has_return;
  size_t line_len;
  int64_t number;
  size_t bulk_bytes_left; /* with the line end */
  size_t depth;
  int64_t elements_left[REPLY_MAX_DEPTH];
  int64_t reply_bytes, reply_elements;
} reply_guard;

typedef struct reply_reader {
  redisReader *parser;
  reply_guard guard;
  const char *fault; /* once set, the stream is useless */
} reply_reader;

bool reply_reader_init(reply_reader *reader);
void reply_reader_destroy(reply_reader *reader);

/* Takes the bytes up to the first fault, if there is one. */
void reply_reader_feed(reply_reader *reader, const char *bytes, size_t len);

/* The next whole reply, for freeReplyObject(), or NULL. After NULL, look at `fault`. */
redisReply *reply_reader_next(reply_reader *reader);
