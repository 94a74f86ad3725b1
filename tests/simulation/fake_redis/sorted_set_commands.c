/* Commands on sorted sets. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "commands.h"

#define NOT_A_BOUND "ERR min or max is not a float"

static bool read_score(const char *text, double *score) {
  char *end = NULL;
  *score = strtod(text, &end);
  return end != text && *end == '\0' && !isnan(*score);
}

static const char *push_score(const command_call *call, double score) {
  char text[32];
  snprintf(text, sizeof text, "%.17g", score);
  lua_pushstring(call->lua, text);
  return NULL;
}

static bool comes_before(const entry *member, double score, bytes_view name) {
  if (member->score != score) return member->score < score;
  size_t shared_len = member->name.len < name.len ? member->name.len : name.len;
  int order = memcmp(member->name.bytes, name.bytes, shared_len);
  return order != 0 ? order < 0 : member->name.len < name.len;
}

static void place_member(stored_key *key, bytes_view name, double score) {
  size_t index = 0;
  while (index < key->count && comes_before(&key->entries[index], score, name)) index++;
  entry_insert(key, index, name)->score = score;
}

/* For one member. */
static const char *zadd(command_call *call) {
  bytes_view name = call->words[call->count - 1];
  double score = 0;
  if (!read_score(call->words[call->count - 2].bytes, &score))
    return "ERR value is not a valid float";
  bool is_allowed = true;
  bool counts_changes = false;
  const entry *old = entry_find(call->key, name);
  for (size_t i = 1; i < call->count - 2; i++) {
    if (is_word(call->words[i], "NX") || is_word(call->words[i], "XX")) {
      is_allowed &= (old == NULL) == is_word(call->words[i], "NX");
    } else if (is_word(call->words[i], "GT")) {
      is_allowed &= old == NULL || score > old->score;
    } else if (is_word(call->words[i], "CH")) {
      counts_changes = true;
    } else {
      return SYNTAX_ERROR;
    }
  }
  if (!is_allowed) return push_number(call, 0);
  push_number(call, old == NULL || (counts_changes && old->score != score));
  if (old != NULL) entry_remove(call->key, (entry *)old);
  place_member(need_key(call, TYPE_ZSET), name, score);
  return NULL;
}

static const char *zscore(command_call *call) {
  const entry *member = entry_find(call->key, call->words[1]);
  return member != NULL ? push_score(call, member->score) : push_text(call, NULL);
}

static bool read_bound(bytes_view word, double inward, double *bound) {
  bool is_open = word.bytes[0] == '(';
  if (!read_score(word.bytes + is_open, bound)) return false;
  if (is_open) *bound = nextafter(*bound, inward);
  return true;
}

/* As read_ranks(), from a range of scores. */
static bool read_scores(const command_call *call, int64_t *first, int64_t *last) {
  double lowest = 0;
  double highest = 0;
  if (!read_bound(call->words[1], INFINITY, &lowest)) return false;
  if (!read_bound(call->words[2], -INFINITY, &highest)) return false;
  *first = 0;
  *last = -1;
  for (size_t i = 0; call->key != NULL && i < call->key->count; i++) {
    *first += call->key->entries[i].score < lowest;
    *last += call->key->entries[i].score <= highest;
  }
  if (*last < *first) *last = *first - 1;
  return true;
}

static const char *push_members(const command_call *call, int64_t first, int64_t last) {
  bool has_scores = false;
  for (size_t i = 3; i < call->count; i++) {
    int64_t offset = 0;
    int64_t limit = 0;
    if (is_word(call->words[i], "WITHSCORES")) {
      has_scores = true;
    } else if (is_word(call->words[i], "LIMIT") && (i += 2) < call->count &&
               read_integer(call->words[i - 1], &offset) && read_integer(call->words[i], &limit)) {
      first += offset;
      if (limit >= 0 && first + limit <= last) last = first + limit - 1;
    } else {
      return SYNTAX_ERROR;
    }
  }
  lua_newtable(call->lua);
  for (int64_t i = first; i <= last; i++) {
    push_text(call, &call->key->entries[i].name);
    append_to_reply(call);
    if (!has_scores) continue;
    push_score(call, call->key->entries[i].score);
    append_to_reply(call);
  }
  return NULL;
}

static const char *zrange(command_call *call) {
  int64_t first = 0;
  int64_t last = 0;
  return read_ranks(call, &first, &last) ? push_members(call, first, last) : NOT_AN_INTEGER;
}

static const char *zrangebyscore(command_call *call) {
  int64_t first = 0;
  int64_t last = 0;
  return read_scores(call, &first, &last) ? push_members(call, first, last) : NOT_A_BOUND;
}

static const char *zcount(command_call *call) {
  int64_t first = 0;
  int64_t last = 0;
  return read_scores(call, &first, &last) ? push_number(call, last + 1 - first) : NOT_A_BOUND;
}

static const char *zremrangebyscore(command_call *call) {
  int64_t first = 0;
  int64_t last = 0;
  if (!read_scores(call, &first, &last)) return NOT_A_BOUND;
  for (int64_t i = last; i >= first; i--) entry_remove(call->key, &call->key->entries[i]);
  key_delete_if_empty(call->key);
  return push_number(call, last + 1 - first);
}

const command sorted_set_commands[] = {
    {"ZADD", zadd, TYPE_ZSET, 3},
    {"ZSCORE", zscore, TYPE_ZSET, 2},
    {"ZREM", command_remove_entries, TYPE_ZSET, 2},
    {"ZCARD", command_count_entries, TYPE_ZSET, 1},
    {"ZCOUNT", zcount, TYPE_ZSET, 3},
    {"ZRANGE", zrange, TYPE_ZSET, 3},
    {"ZRANGEBYSCORE", zrangebyscore, TYPE_ZSET, 3},
    {"ZREMRANGEBYSCORE", zremrangebyscore, TYPE_ZSET, 3},
    {NULL, NULL, 0, 0},
};
