/* Reading replies of any shape safely, and telling what an error reply means. */
#pragma once

#include <hiredis/hiredis.h>

#include "base/view.h"
#include "lock/store.h"
#include "redis/wire/address.h"

/* Each takes NULL, or a reply of another type, and then gives NULL, 0, "" or -1. */
bool reply_is_error(const redisReply *reply);
size_t reply_count(const redisReply *reply);
const redisReply *reply_at(const redisReply *reply, size_t index);
bytes_view reply_text(const redisReply *reply);
int64_t reply_number(const redisReply *reply); /* also of a string of digits */

/* A run id names one process of a server. Node and sentinel ids have the same form. */
enum { RUN_ID_BYTES = 41 };

void copy_run_id(char out[RUN_ID_BYTES], bytes_view id);

/* In an array of names and values by turns. */
const redisReply *reply_field(const redisReply *reply, const char *name);

/* The value of a "name:value" line of INFO. */
bytes_view info_field(const redisReply *info, const char *name);
bytes_view info_text_field(bytes_view rest, const char *name);

/* An error reply as printable text that lives to the end of the enclosing block. */
#define REPLY_ERROR_TEXT(reply)                                                                    \
  printable((char[320]){0}, 320, reply_text(reply).bytes, reply_text(reply).len)

typedef enum refusal {
  REFUSAL_OTHER, /* a script may have failed half way */
  REFUSAL_READONLY,
  REFUSAL_DENIED_IN_SCRIPT,
  /* After the rest, the command has certainly not run. */
  REFUSAL_NOT_NOW,
  REFUSAL_CLUSTERDOWN,
  REFUSAL_FORGOTTEN, /* our scripts' own: the engine's view of the gate is out of date */
  REFUSAL_NOSCRIPT,
  REFUSAL_MOVED,
  REFUSAL_ASK,
  REFUSAL_TRYAGAIN,
  REFUSAL_CROSSSLOT,
  REFUSAL_NOAUTH,
  REFUSAL_NOPERM,
  REFUSAL_UNKNOWN_COMMAND,
} refusal;

refusal refusal_of(const redisReply *error);

static inline bool refusal_may_have_run(refusal kind) { return kind < REFUSAL_NOT_NOW; }

/* Whether this is the reply to a command that an ACL forbids or the host has removed. */
bool reply_is_forbidden(const redisReply *reply);

/* Reads "MOVED slot host:port", or ASK. An empty host stands for `sender`'s. */
bool reply_read_redirect(const redisReply *error, const address *sender, address *target);

/* ---- Bytes in, replies out ---- */

/* A reply is checked and gathered as it arrives, and taken apart once it is
 * whole, in two buffers that serve the next one too. hiredis's own reader will not do: it believes
 * the lengths that a server announces, and aborts when memory runs out. */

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
