#include "redis/reply_reader.h"

#include <string.h>

static const char not_redis[] = "its answer is not in Redis's protocol";
static const char too_large[] = "it announced a reply that is too large";

bool reply_reader_init(reply_reader *reader) {
  *reader = (reply_reader){.parser = redisReaderCreate()};
  return reader->parser != NULL;
}

void reply_reader_destroy(reply_reader *reader) {
  if (reader->parser != NULL) redisReaderFree(reader->parser);
  reader->parser = NULL;
}

static void end_value(reply_guard *guard) {
  while (guard->depth > 0 && --guard->elements_left[guard->depth - 1] == 0) guard->depth--;
  if (guard->depth == 0) guard->reply_bytes = guard->reply_elements = 0;
}

static const char *begin_array(reply_guard *guard) {
  guard->reply_elements += guard->number;
  if (guard->reply_elements > REPLY_MAX_ELEMENTS) return too_large;
  if (guard->depth == REPLY_MAX_DEPTH) return "its reply is nested too deeply";
  guard->elements_left[guard->depth++] = guard->number;
  return NULL;
}

static const char *end_line(reply_guard *guard) {
  char type = guard->type;
  bool has_length = type == '$' || type == '*';
  guard->type = 0;
  if (has_length && (!guard->has_digit || (guard->is_negative && guard->number != 1))) {
    return not_redis;
  }
  bool has_content = has_length && !guard->is_negative;
  guard->reply_bytes += (int64_t)guard->line_len + (has_content ? guard->number : 0);
  if (guard->reply_bytes > REPLY_MAX_BYTES) return too_large;
  if (has_content && type == '$') {
    guard->bulk_bytes_left = (size_t)guard->number + 2;
  } else if (has_content && guard->number > 0) {
    return begin_array(guard);
  } else {
    end_value(guard);
  }
  return NULL;
}

static const char *begin_line(reply_guard *guard, char type) {
  guard->type = type;
  guard->is_negative = guard->has_digit = guard->has_return = false;
  guard->line_len = 0;
  guard->number = 0;
  return type == ':' || type == '*' || type == '$' || type == '+' || type == '-' ? NULL : not_redis;
}

static const char *add_to_length(reply_guard *guard, char byte) {
  if (byte == '-' && guard->line_len == 1) {
    guard->is_negative = true;
    return NULL;
  }
  if (byte < '0' || byte > '9') return not_redis;
  guard->has_digit = true;
  guard->number = guard->number * 10 + (byte - '0');
  return guard->number > REPLY_MAX_BYTES ? too_large : NULL;
}

static const char *check_byte(reply_guard *guard, char byte) {
  if (guard->type == 0) return begin_line(guard, byte);
  if (guard->has_return) return byte == '\n' ? end_line(guard) : not_redis;
  if (++guard->line_len > REPLY_MAX_LINE_BYTES) return too_large;
  guard->has_return = byte == '\r';
  bool is_length = guard->type == '$' || guard->type == '*';
  return is_length && !guard->has_return ? add_to_length(guard, byte) : NULL;
}

/* Returns how many of the bytes are sound. */
static size_t check(reply_reader *reader, const char *bytes, size_t len) {
  reply_guard *guard = &reader->guard;
  for (size_t at = 0; at < len;) {
    if (guard->bulk_bytes_left == 0) {
      reader->fault = check_byte(guard, bytes[at]);
      if (reader->fault != NULL) return at;
      at++;
      continue;
    }
    size_t step = guard->bulk_bytes_left < len - at ? guard->bulk_bytes_left : len - at;
    at += step;
    guard->bulk_bytes_left -= step;
    if (guard->bulk_bytes_left == 0) end_value(guard);
  }
  return len;
}

void reply_reader_feed(reply_reader *reader, const char *bytes, size_t len) {
  if (reader->fault != NULL) return;
  size_t sound_len = check(reader, bytes, len);
  if (redisReaderFeed(reader->parser, bytes, sound_len) != REDIS_OK) reader->fault = not_redis;
}

redisReply *reply_reader_next(reply_reader *reader) {
  void *reply = NULL;
  if (redisReaderGetReply(reader->parser, &reply) != REDIS_OK) reader->fault = not_redis;
  return reply;
}
