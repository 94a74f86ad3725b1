#include "scripting.h"

#include <assert.h>
#include <lauxlib.h>
#include <luajit.h>
#include <lualib.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>

#include "commands.h"
#include "redis/wire/rows.h"

enum { MAX_WORDS = 512 };

fake_redis_settings fake_redis;

/* ---- redis.call and redis.pcall, whose upvalue is the table of commands ---- */

static bytes_view word_at(lua_State *lua, int index) {
  if (lua_type(lua, index) == LUA_TNUMBER) {
    char text[32];
    snprintf(text, sizeof text, "%.17g", lua_tonumber(lua, index));
    lua_pushstring(lua, text);
    lua_replace(lua, index);
  }
  bytes_view word = {0};
  word.bytes = luaL_checklstring(lua, index, &word.len);
  return word;
}

static const char *run_command(lua_State *lua) {
  static bytes_view words[MAX_WORDS];
  command_call call = {.lua = lua, .words = words, .count = (size_t)lua_gettop(lua) - 1};
  assert(call.count < MAX_WORDS);
  for (size_t i = 0; i < call.count; i++) words[i] = word_at(lua, (int)i + 2);
  lua_pushvalue(lua, 1);
  lua_rawget(lua, lua_upvalueindex(1));
  const command *wanted = lua_touserdata(lua, -1);
  /* Raised even from pcall, so that no script takes a fallback only because of the fake. */
  if (wanted == NULL) luaL_error(lua, "the fake Redis lacks %s", lua_tostring(lua, 1));
  assert(wanted != NULL);
  if (call.count < wanted->least_words) return "ERR Wrong number of args calling Redis command";
  if (wanted->type != NO_KEY) call.key = key_lookup(words[0]);
  if (call.key != NULL && wanted->type != ANY_TYPE && (int)call.key->type != wanted->type)
    return "WRONGTYPE Operation against a key holding the wrong kind of value";
  return wanted->run(&call);
}

static bool push_reply_or_error(lua_State *lua) {
  const char *error = run_command(lua);
  if (error == NULL) return true;
  lua_createtable(lua, 0, 1);
  lua_pushstring(lua, error);
  lua_setfield(lua, -2, "err");
  return false;
}

static int redis_call(lua_State *lua) { return push_reply_or_error(lua) ? 1 : lua_error(lua); }

static int redis_pcall(lua_State *lua) {
  push_reply_or_error(lua);
  return 1;
}

static int redis_sha1hex(lua_State *lua) {
  bytes_view text = word_at(lua, 1);
  unsigned char digest[SHA_DIGEST_LENGTH];
  char hex[2 * SHA_DIGEST_LENGTH + 1];
  SHA1((const unsigned char *)text.bytes, text.len, digest);
  for (size_t i = 0; i < sizeof digest; i++) snprintf(hex + 2 * i, 3, "%02x", digest[i]);
  lua_pushstring(lua, hex);
  return 1;
}

static void add_commands(lua_State *lua, const command *commands) {
  for (; commands->name != NULL; commands++) {
    lua_pushlightuserdata(lua, (void *)commands);
    lua_setfield(lua, -2, commands->name);
  }
}

/* ---- Lua's memory ---- */

/* Collecting the scripts' garbage would take a third of a simulation's time. They keep nothing
 * between calls, so now and then the whole heap is put back as it was when they had been loaded. */
enum { HEAP_BYTES = 64 << 20, MOST_GARBAGE_BYTES = 4 << 20 };

static struct {
  _Alignas(max_align_t) char bytes[HEAP_BYTES];
  char fresh[HEAP_BYTES];
  size_t used_bytes, fresh_bytes;
} heap;

static void *allocate(void *unused, void *old, size_t old_size, size_t size) {
  (void)unused;
  if (size <= old_size) return size > 0 ? old : NULL;
  char *block = heap.bytes + heap.used_bytes;
  heap.used_bytes += (size + sizeof(double) - 1) / sizeof(double) * sizeof(double);
  assert(heap.used_bytes <= HEAP_BYTES);
  return old_size > 0 ? memcpy(block, old, old_size) : block;
}

static void drop_garbage(void) {
  if (heap.fresh_bytes == 0) {
    heap.fresh_bytes = heap.used_bytes;
    memcpy(heap.fresh, heap.bytes, heap.fresh_bytes);
  } else if (heap.used_bytes - heap.fresh_bytes >= MOST_GARBAGE_BYTES) {
    heap.used_bytes = heap.fresh_bytes;
    memcpy(heap.bytes, heap.fresh, heap.fresh_bytes);
  }
}

/* ---- Starting Lua ---- */

static const char set_up_source[] =
    "local call, pcall, sha1hex = ...\n"
    "redis, KEYS, ARGV = { call = call, pcall = pcall, sha1hex = sha1hex }, {}, {}\n"
    "redis.REDIS_VERSION, redis.acl_check_cmd = '7.0.0', function() return true end\n"
    "io, os, jit, require = nil\n"
    "local function refuse(_, name) error('no such global variable: ' .. name, 2) end\n"
    "setmetatable(_G, { __index = refuse, __newindex = refuse })\n";

static lua_State *open_lua(void) {
  lua_State *lua = lua_newstate(allocate, NULL);
  lua_gc(lua, LUA_GCSTOP, 0);
  luaL_openlibs(lua);
  luaJIT_setmode(lua, 0, LUAJIT_MODE_ENGINE | LUAJIT_MODE_OFF); /* nearly every line calls C */
  luaL_loadstring(lua, set_up_source);
  lua_newtable(lua);
  add_commands(lua, key_commands);
  add_commands(lua, collection_commands);
  add_commands(lua, sorted_set_commands);
  lua_pushvalue(lua, -1);
  lua_pushcclosure(lua, redis_call, 1);
  lua_insert(lua, -2);
  lua_pushcclosure(lua, redis_pcall, 1);
  lua_pushcfunction(lua, redis_sha1hex);
  lua_call(lua, 3, 0);
  for (size_t i = 0; i < REDIS_SCRIPT_COUNT; i++) {
    const redis_script *script = redis_scripts[i];
    luaL_loadbuffer(lua, script->source, strlen(script->source), script->name);
    lua_setfield(lua, LUA_REGISTRYINDEX, script->sha1);
  }
  return lua;
}

/* ---- The protocol ---- */

static size_t read_length(const char **at) {
  size_t length = 0;
  for (++*at; **at != '\r'; ++*at) length = length * 10 + (size_t)(**at - '0');
  *at += 2;
  return length;
}

static bytes_view read_bulk(const char **at) {
  size_t len = read_length(at);
  *at += len + 2;
  return (bytes_view){*at - len - 2, len};
}

static void read_array(lua_State *lua, const char **at, size_t count, const char *global) {
  lua_createtable(lua, (int)count, 0);
  for (size_t i = 1; i <= count; i++) {
    bytes_view word = read_bulk(at);
    lua_pushlstring(lua, word.bytes, word.len);
    lua_rawseti(lua, -2, (int)i);
  }
  lua_setglobal(lua, global);
}

static void write_line(buffer *out, const char *start, bytes_view rest) {
  buffer_append_string(out, start);
  buffer_append(out, rest.bytes, rest.len);
  buffer_append(out, "\r\n", 2);
}

static bool write_field(lua_State *lua, const char *field, const char *start, buffer *out) {
  lua_getfield(lua, -1, field);
  const char *text = lua_tostring(lua, -1);
  if (text != NULL) write_line(out, start, view_of_string(text));
  lua_pop(lua, 1);
  return text != NULL;
}

/* Pops the value. */
static void write_value(lua_State *lua, buffer *out) {
  int type = lua_type(lua, -1);
  if (type == LUA_TSTRING) {
    resp_append_bulk(out, VIEWS(word_at(lua, -1)));
  } else if (type == LUA_TNUMBER || (type == LUA_TBOOLEAN && lua_toboolean(lua, -1))) {
    int64_t number = type == LUA_TNUMBER ? (int64_t)lua_tonumber(lua, -1) : 1;
    write_line(out, number < 0 ? ":-" : ":",
               decimal((char[DECIMAL_MAX_BYTES]){0}, (uint64_t)llabs(number)));
  } else if (type != LUA_TTABLE) {
    write_line(out, "$-1", VIEW_OF(""));
  } else if (lua_objlen(lua, -1) > 0 ||
             !(write_field(lua, "err", "-", out) || write_field(lua, "ok", "+", out))) {
    int count = 0; /* an array ends at its first nil */
    for (; lua_rawgeti(lua, -1, count + 1), !lua_isnil(lua, -1); count++) lua_pop(lua, 1);
    lua_pop(lua, 1);
    resp_append_array_header(out, (size_t)count);
    for (int i = 1; i <= count; i++) {
      lua_rawgeti(lua, -1, i);
      write_value(lua, out);
    }
  }
  lua_pop(lua, 1);
}

const char *fake_redis_evaluate(const char *command_bytes, buffer *reply) {
  static lua_State *lua;
  if (lua == NULL) lua = open_lua();
  drop_garbage();
  const char *at = command_bytes;
  size_t word_count = read_length(&at);
  bool has_source = views_are_equal(read_bulk(&at), VIEW_OF("EVAL"));
  bytes_view script = read_bulk(&at);
  size_t key_count = strtoul(read_bulk(&at).bytes, NULL, 10);
  read_array(lua, &at, key_count, "KEYS");
  read_array(lua, &at, word_count - 3 - key_count, "ARGV");
  if (has_source) {
    luaL_loadbuffer(lua, script.bytes, script.len, "script");
  } else {
    lua_pushlstring(lua, script.bytes, script.len);
    lua_rawget(lua, LUA_REGISTRYINDEX);
  }
  if (lua_pcall(lua, 0, 1, 0) != 0 && lua_isstring(lua, -1)) {
    write_line(reply, "-ERR ", word_at(lua, -1));
    lua_pop(lua, 1);
  } else {
    write_value(lua, reply);
  }
  return at;
}
