#include "redis/wire/reply.h"

#include "redis/wire/text.h"

bool reply_is_error(const redisReply *reply) {
  return reply != NULL && reply->type == REDIS_REPLY_ERROR;
}

size_t reply_count(const redisReply *reply) {
  return reply != NULL && reply->type == REDIS_REPLY_ARRAY ? reply->elements : 0;
}

const redisReply *reply_at(const redisReply *reply, size_t index) {
  return index < reply_count(reply) ? reply->element[index] : NULL;
}

bytes_view reply_text(const redisReply *reply) {
  return reply != NULL && reply->str != NULL ? (bytes_view){reply->str, reply->len} : VIEW_OF("");
}

int64_t reply_number(const redisReply *reply) {
  if (reply != NULL && reply->type == REDIS_REPLY_INTEGER) return reply->integer;
  return count_of_digits(reply_text(reply), INT64_MAX);
}

const redisReply *reply_field(const redisReply *reply, const char *name) {
  for (size_t i = 0; i < reply_count(reply); i += 2) {
    if (view_equals(reply_text(reply_at(reply, i)), name)) return reply_at(reply, i + 1);
  }
  return NULL;
}

bytes_view info_field(const redisReply *info, const char *name) {
  for (bytes_view rest = reply_text(info); rest.len > 0;) {
    bytes_view line = view_split(&rest, '\n');
    if (view_equals(view_split(&line, ':'), name)) return view_split(&line, '\r');
  }
  return VIEW_OF("");
}

static const struct {
  const char *start;
  refusal kind;
} refusals[] = {
    {"NOSCRIPT", REFUSAL_NOSCRIPT},
    {"MOVED ", REFUSAL_MOVED},
    {"ASK ", REFUSAL_ASK},
    {"TRYAGAIN", REFUSAL_TRYAGAIN},
    {"CROSSSLOT", REFUSAL_CROSSSLOT},
    {"ERR CROSSSLOT", REFUSAL_CROSSSLOT},
    {"NOAUTH", REFUSAL_NOAUTH},
    {"WRONGPASS", REFUSAL_NOAUTH},
    {"DENIED", REFUSAL_NOAUTH},
    {"NOPERM", REFUSAL_NOPERM},
    {"BUSY ", REFUSAL_NOT_NOW},
    {"LOADING", REFUSAL_NOT_NOW},
    {"MASTERDOWN", REFUSAL_READONLY},
    {"CLUSTERDOWN", REFUSAL_CLUSTERDOWN},
    {"UNBLOCKED", REFUSAL_READONLY},
    {"ERR unknown command", REFUSAL_UNKNOWN_COMMAND},
};

refusal refusal_of(const redisReply *error) {
  bytes_view text = reply_text(error);
  /* These can come from inside a script, wrapped in words that differ between versions. */
  if (view_contains(text, "READONLY ")) return REFUSAL_READONLY;
  if (view_contains(text, "ACL failure in script") ||
      view_contains(text, "user executing the script") ||
      view_contains(text, "command called from script")) {
    return REFUSAL_DENIED_IN_SCRIPT;
  }
  if (view_contains(text, "user_script:")) return REFUSAL_OTHER;
  for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
    if (view_starts_with(text, refusals[i].start)) return refusals[i].kind;
  }
  return REFUSAL_OTHER;
}

bool reply_is_forbidden(const redisReply *reply) {
  if (!reply_is_error(reply)) return false;
  refusal kind = refusal_of(reply);
  return kind == REFUSAL_NOPERM || kind == REFUSAL_UNKNOWN_COMMAND;
}

bool reply_read_redirect(const redisReply *error, const address *sender, address *target) {
  bytes_view port = reply_text(error);
  view_split_last(&port, ' ');
  bytes_view host = view_split_last(&port, ':');
  if (host.len == 0) host = view_of_string(sender->host);
  return address_of_host(target, host, count_of_digits(port, UINT16_MAX));
}
