/* Reading replies of any shape safely, and telling what an error reply means. No I/O here. */
#pragma once

#include <hiredis/hiredis.h>

#include "lock/store.h"
#include "redis/wire/address.h"

/* Each takes NULL, or a reply of another type, and then gives NULL, 0, "" or -1. */
bool reply_is_error(const redisReply *reply);
size_t reply_count(const redisReply *reply);
const redisReply *reply_at(const redisReply *reply, size_t index);
bytes_view reply_text(const redisReply *reply);
int64_t reply_number(const redisReply *reply); /* also of a string of digits */

/* In an array of names and values by turns. */
const redisReply *reply_field(const redisReply *reply, const char *name);

/* The value of a "name:value" line of INFO. */
bytes_view info_field(const redisReply *info, const char *name);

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
