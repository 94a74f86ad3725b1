/* The commands that scripts/redis uses, as Redis 7.0 answers them inside a script. */
#pragma once

#include <lua.h>

#include "keyspace.h"

typedef struct command_call {
  lua_State *lua;
  const bytes_view *words; /* after the command's name */
  size_t count;
  stored_key *key; /* the first word's, of the command's type; NULL if it is absent */
} command_call;

/* Pushes the reply and returns NULL, or returns an error's text. */
typedef const char *command_fn(command_call *call);

enum { ANY_TYPE = -1, NO_KEY = -2 };

typedef struct command {
  const char *name;
  command_fn *run;
  int type; /* a key_type, ANY_TYPE or NO_KEY */
  size_t least_words;
} command;

/* Each ends with a NULL name. */
extern const command key_commands[], collection_commands[], sorted_set_commands[];

#define NOT_AN_INTEGER "ERR value is not an integer or out of range"
#define SYNTAX_ERROR "ERR syntax error"

bool read_integer(bytes_view word, int64_t *number);
bool is_word(bytes_view word, const char *expected);

const char *push_number(const command_call *call, int64_t number);
const char *push_text(const command_call *call, const short_text *text); /* false for NULL */
const char *push_status(const command_call *call, const char *status);

/* Moves the top of the stack to the end of the array below it. */
void append_to_reply(const command_call *call);

/* Reads the second and third words as an inclusive range of ranks, and clips it to the key. */
bool read_ranks(const command_call *call, int64_t *first, int64_t *last);

static inline stored_key *need_key(command_call *call, key_type type) {
  if (call->key == NULL) call->key = key_create(call->words[0], type);
  return call->key;
}

const char *command_count_entries(command_call *call);
const char *command_remove_entries(command_call *call);
