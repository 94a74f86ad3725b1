/* Commands on keys of any type, on strings, and on the server. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "commands.h"
#include "scripting.h"

/* Words come from Lua, so they end in NUL. Redis takes no "+1", "01" or " 1". */
bool read_integer(bytes_view word, int64_t *number) {
  const char *digits = word.bytes + (word.bytes[0] == '-');
  if (word.len != 1 && digits[0] == '0') return false;
  char *end = NULL;
  errno = 0;
  *number = strtoll(word.bytes, &end, 10);
  return digits[0] >= '0' && digits[0] <= '9' && end == word.bytes + word.len && errno == 0;
}

bool is_word(bytes_view word, const char *expected) {
  return strcasecmp(word.bytes, expected) == 0;
}

const char *push_number(const command_call *call, int64_t number) {
  lua_pushnumber(call->lua, (lua_Number)number);
  return NULL;
}

const char *push_text(const command_call *call, const short_text *text) {
  if (text != NULL) {
    lua_pushlstring(call->lua, text->bytes, text->len);
  } else {
    lua_pushboolean(call->lua, false);
  }
  return NULL;
}

const char *push_status(const command_call *call, const char *status) {
  lua_createtable(call->lua, 0, 1);
  lua_pushstring(call->lua, status);
  lua_setfield(call->lua, -2, "ok");
  return NULL;
}

void append_to_reply(const command_call *call) {
  lua_rawseti(call->lua, -2, (int)lua_objlen(call->lua, -2) + 1);
}

static const char *exists(command_call *call) {
  int64_t count = 0;
  for (size_t i = 0; i < call->count; i++) count += key_lookup(call->words[i]) != NULL;
  return push_number(call, count);
}

static const char *del(command_call *call) {
  int64_t count = 0;
  for (size_t i = 0; i < call->count; i++) {
    const stored_key *key = key_lookup(call->words[i]);
    if (key != NULL) key_delete(key);
    count += key != NULL;
  }
  return push_number(call, count);
}

static const char *type(command_call *call) {
  static const char *const names[] = {"string", "hash", "list", "zset"};
  return push_status(call, call->key != NULL ? names[call->key->type] : "none");
}

static const char *pttl(command_call *call) {
  if (call->key == NULL) return push_number(call, -2);
  int64_t expires_ms = call->key->expires_ms;
  return push_number(call, expires_ms == NEVER_MS ? -1 : expires_ms - database_now_ms());
}

static const char *pexpire(command_call *call) {
  int64_t expires_ms = 0;
  bytes_view option = call->count > 2 ? call->words[2] : VIEW_OF("");
  if (option.len > 0 && !is_word(option, "GT") && !is_word(option, "NX")) return SYNTAX_ERROR;
  if (!read_integer(call->words[1], &expires_ms)) return NOT_AN_INTEGER;
  expires_ms += database_now_ms();
  stored_key *key = call->key;
  if (key == NULL || (is_word(option, "GT") && expires_ms <= key->expires_ms) ||
      (is_word(option, "NX") && key->expires_ms != NEVER_MS)) {
    return push_number(call, 0);
  }
  key->expires_ms = expires_ms;
  if (expires_ms <= database_now_ms()) key_delete(key);
  return push_number(call, 1);
}

static void duplicate(const stored_key *key, bytes_view name) {
  stored_key *twin = key_create(name, key->type);
  twin->expires_ms = key->expires_ms;
  twin->count = key->count;
  memcpy(twin->entries, key->entries, key->count * sizeof(entry));
}

static const char *copy(command_call *call) {
  if (views_are_equal(call->words[0], call->words[1]))
    return "ERR source and destination objects are the same";
  bool is_possible = call->key != NULL && key_lookup(call->words[1]) == NULL;
  if (is_possible) duplicate(call->key, call->words[1]);
  return push_number(call, is_possible);
}

static const char *rename_key(command_call *call) {
  if (call->key == NULL) return "ERR no such key";
  const stored_key *replaced = key_lookup(call->words[1]);
  if (replaced != NULL && replaced != call->key) key_delete(replaced);
  text_set(&call->key->name, call->words[1]);
  return push_status(call, "OK");
}

static const char *string_length(command_call *call) {
  return push_number(call, call->key != NULL ? call->key->entries[0].name.len : 0);
}

static const char *get(command_call *call) {
  return push_text(call, call->key != NULL ? &call->key->entries[0].name : NULL);
}

static void store_string(command_call *call, bytes_view value) {
  stored_key *key = need_key(call, TYPE_STRING);
  key->type = TYPE_STRING;
  key->count = 0;
  entry_insert(key, 0, value);
}

static const char *set(command_call *call) {
  int64_t expires_ms = NEVER_MS;
  bool gives_old_value = false;
  bool is_skipped = false;
  for (const bytes_view *word = call->words + 2, *end = call->words + call->count; word < end;
       word++) {
    if (is_word(*word, "GET")) {
      gives_old_value = true;
    } else if (is_word(*word, "XX") || is_word(*word, "NX")) {
      is_skipped = is_word(*word, "XX") == (call->key == NULL);
    } else if (is_word(*word, "PX") && ++word < end) {
      if (!read_integer(*word, &expires_ms)) return NOT_AN_INTEGER;
      if (expires_ms <= 0) return "ERR invalid expire time in 'set' command";
      expires_ms += database_now_ms();
    } else {
      return SYNTAX_ERROR;
    }
  }
  if (gives_old_value) {
    if (call->key != NULL && call->key->type != TYPE_STRING)
      return "WRONGTYPE Operation against a key holding the wrong kind of value";
    get(call);
  }
  if (is_skipped) return gives_old_value ? NULL : push_text(call, NULL);
  store_string(call, call->words[1]);
  call->key->expires_ms = expires_ms;
  return gives_old_value ? NULL : push_status(call, "OK");
}

static const char *incrby(command_call *call) {
  int64_t value = 0;
  int64_t step = 0;
  if (!read_integer(call->words[1], &step) ||
      (call->key != NULL && !read_integer(view_of_text(&call->key->entries[0].name), &value))) {
    return NOT_AN_INTEGER;
  }
  char digits[DECIMAL_MAX_BYTES + 2];
  snprintf(digits, sizeof digits, "%" PRId64, value + step);
  store_string(call, view_of_string(digits));
  return push_number(call, value + step);
}

static const char *deny(command_call *call) {
  (void)call;
  return "ERR The user executing the script can't run this command or subcommand";
}

static const char *server_time(command_call *call) {
  if (fake_redis.denies_time) return deny(call);
  int64_t parts[] = {database.now_us / 1000000, database.now_us % 1000000};
  lua_createtable(call->lua, 2, 0);
  for (int i = 0; i < 2; i++) {
    bytes_view digits = decimal((char[DECIMAL_MAX_BYTES]){0}, (uint64_t)parts[i]);
    lua_pushlstring(call->lua, digits.bytes, digits.len);
    append_to_reply(call);
  }
  return NULL;
}

/* The same lines, whichever sections are asked for. */
static const char *info(command_call *call) {
  char text[512];
  int64_t uptime_s = (database.now_us - fake_redis.started_us) / 1000000;
  int len = snprintf(text, sizeof text,
                     "# Server\r\nrun_id:%040x\r\nuptime_in_seconds:%" PRId64 "\r\n"
                     "maxmemory:0\r\nmaxmemory_policy:noeviction\r\nevicted_keys:0\r\n"
                     "role:master\r\nmaster_replid:%040x\r\nmaster_replid2:%040x\r\n",
                     fake_redis.run_id, uptime_s, fake_redis.replication_id,
                     fake_redis.earlier_replication_id);
  if (fake_redis.flush_count > 0) {
    snprintf(text + len, sizeof text - (size_t)len, "cmdstat_flushall:calls=%u,usec=1\r\n",
             fake_redis.flush_count);
  }
  lua_pushstring(call->lua, text);
  return NULL;
}

static const char *publish(command_call *call) {
  return push_number(call, fake_redis.publish(call->words[0], call->words[1]));
}

const command key_commands[] = {
    {"PTTL", pttl, ANY_TYPE, 1},
    {"PEXPIRE", pexpire, ANY_TYPE, 2},
    {"EXISTS", exists, NO_KEY, 1},
    {"DEL", del, NO_KEY, 1},
    {"TYPE", type, ANY_TYPE, 1},
    {"COPY", copy, ANY_TYPE, 2},
    {"RENAME", rename_key, ANY_TYPE, 2},
    {"GET", get, TYPE_STRING, 1},
    {"STRLEN", string_length, TYPE_STRING, 1},
    {"SET", set, ANY_TYPE, 2},
    {"INCRBY", incrby, TYPE_STRING, 2},
    {"TIME", server_time, NO_KEY, 0},
    {"PUBLISH", publish, NO_KEY, 2},
    {"PUBSUB", deny, NO_KEY, 1},
    {"INFO", info, NO_KEY, 0},
    {NULL, NULL, 0, 0},
};
