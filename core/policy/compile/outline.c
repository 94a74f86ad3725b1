#include "policy/compile/outline.h"

#include <stdlib.h>

#include "policy/compile/fields.h"

enum { MAX_NESTING = 256 /* above what Lua compiles */, MAX_RULES_SKIPPED_ENTRIES = 256 };

typedef struct token {
  char kind; /* 'w' a word, '"' a string, '\0' the end, 'e' the operator ==, else the byte itself */
  bytes_view text;
  int line;
} token;

typedef struct lexer {
  const char *at, *end;
  int line;
} lexer;

static char peek(const lexer *in, size_t ahead) {
  return (char)((size_t)(in->end - in->at) > ahead ? in->at[ahead] : '\0');
}

static void advance(lexer *in, size_t count) {
  for (; count > 0 && in->at < in->end; count--, in->at++) {
    in->line += *in->at == '\n' || (*in->at == '\r' && peek(in, 1) != '\n');
  }
}

/* The length of a [==[ or ]==] at the cursor, or 0. */
static size_t long_bracket_len(const lexer *in, char bracket) {
  if (peek(in, 0) != bracket) return 0;
  size_t len = 1;
  while (peek(in, len) == '=') len++;
  return peek(in, len) == bracket ? len + 1 : 0;
}

static bool skip_long_text(lexer *in) {
  size_t len = long_bracket_len(in, '[');
  if (len == 0) return false;
  while (in->at < in->end && long_bracket_len(in, ']') != len) advance(in, 1);
  advance(in, len);
  return true;
}

static void skip_blanks(lexer *in) {
  while (in->at < in->end) {
    if (peek(in, 0) == '-' && peek(in, 1) == '-') {
      advance(in, 2);
      if (skip_long_text(in)) continue;
      while (in->at < in->end && *in->at != '\n' && *in->at != '\r') in->at++;
    } else if ((unsigned char)*in->at <= ' ') {
      advance(in, 1);
    } else {
      return;
    }
  }
}

static bool is_word_byte(char byte) {
  return (byte >= '0' && byte <= '9') || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') ||
         byte == '_' || (unsigned char)byte >= 0x80;
}

static token next_token(lexer *in) {
  skip_blanks(in);
  token next = {.kind = peek(in, 0), .text = {in->at, 0}, .line = in->line};
  if (next.kind == '"' || next.kind == '\'') {
    next.text.bytes = ++in->at;
    while (in->at < in->end && *in->at != next.kind) advance(in, *in->at == '\\' ? 2 : 1);
    next.text.len = (size_t)(in->at - next.text.bytes);
    next.kind = '"';
    advance(in, 1);
  } else if (is_word_byte(next.kind)) {
    while (is_word_byte(peek(in, 0))) in->at++;
    next.text.len = (size_t)(in->at - next.text.bytes);
    next.kind = 'w';
  } else if (skip_long_text(in)) {
    next.kind = '"';
  } else {
    if (next.kind == '=' && peek(in, 1) == '=') next.kind = 'e';
    advance(in, next.kind == 'e' ? 2 : 1);
  }
  return next;
}

static bool is_same_text(bytes_view a, bytes_view b) {
  return a.len == b.len && (a.len == 0 || memcmp(a.bytes, b.bytes, a.len) == 0);
}

static bool is_word(const token *item, const char *word) {
  return item->kind == 'w' && is_same_text(item->text, view_of_string(word));
}

static int nesting_change(const token *item) {
  if (item->kind == '{' || is_word(item, "function") || is_word(item, "if") ||
      is_word(item, "do") || is_word(item, "repeat")) {
    return 1;
  }
  return item->kind == '}' || is_word(item, "end") || is_word(item, "until") ? -1 : 0;
}

/* Whether `key =` or `["key"] =` comes next. It reads a copy of the lexer. */
static bool peek_entry(lexer in, outline_entry *entry) {
  token key = next_token(&in);
  if (key.kind == '[') {
    key = next_token(&in);
    if (key.kind != '"' || next_token(&in).kind != ']') return false;
  } else if (key.kind != 'w') {
    return false;
  }
  if (next_token(&in).kind != '=') return false;
  token value = next_token(&in);
  entry->key = key.text;
  entry->line = key.line;
  if (value.kind == '"') entry->text = value.text;
  return true;
}

static int compare_entries(const void *left, const void *right) {
  const outline_entry *a = left;
  const outline_entry *b = right;
  if (a->table != b->table) return a->table < b->table ? -1 : 1;
  return a->key.bytes < b->key.bytes ? -1 : a->key.bytes > b->key.bytes;
}

bool outline_scan(const char *text, size_t text_len, outline *found) {
  lexer in = {text, text + text_len, 1};
  size_t tables[MAX_NESTING] = {0}; /* by depth; 0 for a block of statements */
  size_t table_count = 0;
  int depth = 0;
  buffer entries = {0};
  for (token item = next_token(&in); item.kind != '\0'; item = next_token(&in)) {
    int change = nesting_change(&item);
    if (depth + change < 0 || depth + change >= MAX_NESTING) break;
    depth += change;
    if (change > 0) tables[depth] = item.kind == '{' ? ++table_count : 0;
    outline_entry entry = {.depth = depth, .table = tables[depth]};
    bool starts_field = item.kind == '{' || item.kind == ',' || item.kind == ';';
    if (entry.table != 0 && starts_field && peek_entry(in, &entry)) {
      buffer_append(&entries, &entry, sizeof entry);
    }
  }
  *found = (outline){(outline_entry *)entries.bytes, entries.len / sizeof(outline_entry)};
  if (found->count > 0) qsort(found->entries, found->count, sizeof(outline_entry), compare_entries);
  return !entries.failed;
}

void outline_destroy(outline *found) { free(found->entries); }

size_t outline_strings(const char *text, size_t text_len, bytes_view *strings, size_t max_count) {
  lexer in = {text, text + text_len, 1};
  size_t count = 0;
  for (token item = next_token(&in); item.kind != '\0' && count < max_count;
       item = next_token(&in)) {
    if (item.kind == '"' && item.text.len > 0) strings[count++] = item.text;
  }
  return count;
}

static int key_of(const outline_entry *entry) { return key_find(entry->key.bytes, entry->key.len); }

static const outline_entry *start_of_table(const outline *found, const outline_entry *entry) {
  while (entry > found->entries && entry[-1].table == entry->table) entry--;
  return entry;
}

/* The last of the outermost constructors that is no rule, for `return` comes last. */
static const outline_entry *find_top_table(const outline *found) {
  const outline_entry *top = NULL;
  for (size_t start = 0, end = 0; start < found->count; start = end) {
    const outline_entry *first = &found->entries[start];
    bool is_rule = false;
    for (; end < found->count && found->entries[end].table == first->table; end++) {
      is_rule |= key_of(&found->entries[end]) == KEY_MATCH;
    }
    if (top == NULL || first->depth < top->depth || (first->depth == top->depth && !is_rule)) {
      top = first;
    }
  }
  return top;
}

const outline_entry *outline_find_table(const outline *found, const bytes_view *glob,
                                        const outline_entry *previous) {
  if (glob == NULL) return find_top_table(found);
  size_t start = previous == NULL ? 0 : (size_t)(previous - found->entries);
  size_t end = previous == NULL ? found->count : start + MAX_RULES_SKIPPED_ENTRIES;
  for (size_t i = start; i < found->count && i < end; i++) {
    const outline_entry *entry = &found->entries[i];
    if (previous != NULL && entry->table == previous->table) continue;
    if (is_same_text(entry->text, *glob) && key_of(entry) == KEY_MATCH) {
      return start_of_table(found, entry);
    }
  }
  return NULL;
}

int outline_line(const outline *found, const outline_entry *first, bytes_view key) {
  if (first == NULL) return 0;
  const outline_entry *end = found->entries + found->count;
  for (const outline_entry *entry = first; entry < end && entry->table == first->table; entry++) {
    if (is_same_text(entry->key, key)) return entry->line;
  }
  return 0;
}

const outline_entry *outline_find_repeat(const outline *found, int *first_line) {
  const outline_entry *seen[KEY_COUNT] = {NULL};
  for (size_t i = 0; i < found->count; i++) {
    const outline_entry *entry = &found->entries[i];
    int key = key_of(entry);
    if (key == KEY_UNKNOWN) continue;
    if (seen[key] != NULL && seen[key]->table == entry->table &&
        is_same_text(seen[key]->key, entry->key)) {
      *first_line = seen[key]->line;
      return entry;
    }
    seen[key] = entry;
  }
  return NULL;
}
