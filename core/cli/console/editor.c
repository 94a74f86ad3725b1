/* Line editing, by libedit. It gets its characters from us, so events are shown even in the middle
 * of an escape sequence or a history search. */
#include <histedit.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>

#include "cli/console/host.h"

enum { HISTORY_LINES = 1000 };

/* The arguments of read_line, which stay on the stack while libedit calls back. */
enum { PROMPT_INDEX = 1, EVENTS_FD_INDEX, COLLECT_INDEX, COMPLETE_INDEX };

static struct {
  EditLine *line;
  History *history;
  lua_State *state;
  bool was_interrupted;
} editor;

static const char *prompt(EditLine *line) {
  (void)line;
  return lua_tostring(editor.state, PROMPT_INDEX);
}

/* How many rows the cursor is below the start of the prompt. */
static int cursor_row(void) {
  const LineInfoW *typed = el_wline(editor.line);
  int columns = terminal_columns();
  int cells = (int)lua_objlen(editor.state, PROMPT_INDEX);
  for (const wchar_t *at = typed->buffer; at < typed->cursor; at++) {
    int width = *at < ' ' ? 2 : character_width((int)*at);
    bool is_wrapped_whole = cells % columns + width > columns && *at >= ' ';
    if (*at == '\n' || is_wrapped_whole) cells += columns - cells % columns;
    if (*at != '\n') cells += width;
  }
  return cells / columns;
}

static void print_above(const char *text) {
  int row = cursor_row();
  if (row > 0) printf("\033[%dA", row);
  printf("\r\033[J%s", text);
  el_set(editor.line, EL_REFRESH);
  fflush(stdout);
}

/* Calls back into Lua for `count` results. An error there must not unwind through libedit. */
static void call_back(int index, const char *argument, int count) {
  lua_State *state = editor.state;
  lua_settop(state, COMPLETE_INDEX);
  lua_pushvalue(state, index);
  lua_pushstring(state, argument);
  if (lua_pcall(state, 1, count, 0) != 0) {
    lua_pushfstring(state, "%s\n", lua_tostring(state, -1));
    lua_remove(state, -2);
  }
  lua_settop(state, COMPLETE_INDEX + count);
}

/* The first result of a callback is text to show. */
static void show_result(void) {
  const char *text = lua_tostring(editor.state, COMPLETE_INDEX + 1);
  if (text != NULL && *text != '\0') print_above(text);
}

/* False if the line is to be given up. */
static bool await_input(void) {
  struct termios modes;
  tcgetattr(STDIN_FILENO, &modes);
  for (;;) {
    call_back(COLLECT_INDEX, NULL, 2);
    show_result();
    int timeout_ms = lua_isnumber(editor.state, -1) ? (int)lua_tointeger(editor.state, -1) : -1;
    int events_fd = (int)lua_tointeger(editor.state, EVENTS_FD_INDEX);
    wake_cause cause = await_wake(events_fd, true, timeout_ms);
    if (cause == WAKE_INPUT) return true;
    if (cause == WAKE_INTERRUPT) return false;
    if (cause == WAKE_REDRAW) {
      tcsetattr(STDIN_FILENO, TCSADRAIN, &modes); /* a shell resets them after Ctrl-Z */
      el_resize(editor.line);
      print_above("");
    }
  }
}

static int read_character(EditLine *line, wchar_t *character) {
  (void)line;
  mbstate_t decoder = {0};
  for (;;) {
    char byte = 0;
    editor.was_interrupted = !await_input();
    if (editor.was_interrupted || read(STDIN_FILENO, &byte, 1) != 1) return 0;
    size_t used = mbrtowc(character, &byte, 1, &decoder);
    if (used <= 1) return 1;
    if (used == (size_t)-1) decoder = (mbstate_t){0};
  }
}

/* Lua gives text to show, the end of the line that is to go, and what replaces it. */
static unsigned char complete(EditLine *line, int key) {
  (void)key;
  const LineInfo *typed = el_line(line);
  char before[4096];
  if (typed->cursor - typed->buffer >= (ptrdiff_t)sizeof before) return CC_ERROR;
  snprintf(before, sizeof before, "%.*s", (int)(typed->cursor - typed->buffer), typed->buffer);
  call_back(COMPLETE_INDEX, before, 3);
  show_result();
  const char *old = lua_tostring(editor.state, -2);
  const char *new = lua_tostring(editor.state, -1);
  if (old == NULL || new == NULL) return CC_ERROR;
  el_deletestr(line, (int)mbstowcs(NULL, old, 0));
  el_insertstr(line, new);
  return CC_REFRESH;
}

static void bind_keys(EditLine *line) {
  static const char *const bindings[][2] = {
      {"^I", "complete"},
      {"^R", "em-inc-search-prev"},
      {"^W", "ed-delete-prev-word"},
      {"\\e[3~", "ed-delete-next-char"},
      {"\\e[1~", "ed-move-to-beg"},
      {"\\e[4~", "ed-move-to-end"},
      {"\\e[1;5C", "em-next-word"},
      {"\\e[1;5D", "ed-prev-word"},
  };
  /* The narrow form of this call leaks its copies of the strings. */
  el_wset(line, EL_ADDFN, L"complete", L"complete a command or a lock's name", complete);
  for (size_t i = 0; i < sizeof bindings / sizeof *bindings; i++) {
    el_set(line, EL_BIND, bindings[i][0], bindings[i][1], NULL);
  }
}

static int open_editor(lua_State *state) {
  setlocale(LC_CTYPE, "C.UTF-8");
  editor.line = el_init("leasedog", stdin, stdout, stderr);
  editor.history = history_init();
  if (editor.line == NULL || editor.history == NULL) return luaL_error(state, "out of memory");
  HistEvent event;
  history(editor.history, &event, H_SETSIZE, HISTORY_LINES);
  history(editor.history, &event, H_SETUNIQUE, 1);
  if (lua_isstring(state, 1)) history(editor.history, &event, H_LOAD, lua_tostring(state, 1));
  el_set(editor.line, EL_EDITOR, "emacs");
  el_set(editor.line, EL_HIST, history, editor.history);
  el_set(editor.line, EL_PROMPT, prompt);
  el_wset(editor.line, EL_GETCFN, read_character);
  bind_keys(editor.line);
  el_source(editor.line, NULL);
  return 0;
}

void close_editor(void) {
  if (editor.line != NULL) el_end(editor.line);
  if (editor.history != NULL) history_end(editor.history);
  memset(&editor, 0, sizeof editor);
}

static int read_line(lua_State *state) {
  luaL_checkstring(state, PROMPT_INDEX);
  editor.state = state;
  editor.was_interrupted = false;
  int count = 0;
  el_resize(editor.line);
  const char *text = el_gets(editor.line, &count);
  if (text != NULL && count > 0 && !editor.was_interrupted) {
    lua_pushlstring(state, text, strcspn(text, "\n"));
    return 1;
  }
  /* libedit leaves the terminal in its own mode after an end of input. */
  el_set(editor.line, EL_PREP_TERM, 0);
  return 0;
}

static int remember(lua_State *state) {
  HistEvent event;
  history(editor.history, &event, H_ENTER, luaL_checkstring(state, 1));
  if (lua_isstring(state, 2)) history(editor.history, &event, H_SAVE, lua_tostring(state, 2));
  return 0;
}

void add_editor_functions(lua_State *state) {
  static const luaL_Reg functions[] = {
      {"open_editor", open_editor}, {"read_line", read_line}, {"remember", remember}, {NULL, NULL}};
  luaL_register(state, NULL, functions);
}
