/* The terminal's size and keys, and users' bytes made fit to show on it. */
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/error.h"
#include "base/json.h"
#include "cli/console/host.h"

enum { DEFAULT_COLUMNS = 80, DEFAULT_ROWS = 24, ESCAPED_BYTE_BYTES = 4, READ_BYTES = 4096 };

static struct termios saved_modes;
static bool has_saved_modes;

static struct winsize window_size(void) {
  struct winsize size = {0};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  if (size.ws_col == 0) size.ws_col = DEFAULT_COLUMNS;
  if (size.ws_row == 0) size.ws_row = DEFAULT_ROWS;
  return size;
}

int terminal_columns(void) { return window_size().ws_col; }

int character_width(int code) { return utf8proc_charwidth(code); }

static int size(lua_State *state) {
  struct winsize window = window_size();
  lua_pushinteger(state, window.ws_col);
  lua_pushinteger(state, window.ws_row);
  return 2;
}

static int is_terminal(lua_State *state) {
  lua_pushboolean(state, isatty(luaL_checkint(state, 1)));
  return 1;
}

void restore_terminal(void) {
  if (has_saved_modes) tcsetattr(STDIN_FILENO, TCSADRAIN, &saved_modes);
  has_saved_modes = false;
}

static int read_single_keys(lua_State *state) {
  restore_terminal();
  if (!lua_toboolean(state, 1) || tcgetattr(STDIN_FILENO, &saved_modes) != 0) return 0;
  has_saved_modes = true;
  struct termios modes = saved_modes;
  modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
  modes.c_cc[VMIN] = 1;
  /* Either would leave the shell on the alternate screen. */
  modes.c_cc[VSUSP] = modes.c_cc[VQUIT] = _POSIX_VDISABLE;
  tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
  return 0;
}

static int read_input(lua_State *state) {
  char bytes[READ_BYTES];
  ssize_t len = read(STDIN_FILENO, bytes, has_saved_modes ? 1 : sizeof bytes);
  if (len <= 0) return 0;
  lua_pushlstring(state, bytes, (size_t)len);
  return 1;
}

static int make_printable(lua_State *state) {
  size_t len = 0;
  const char *text = luaL_checklstring(state, 1, &len);
  size_t out_size = ESCAPED_BYTE_BYTES * (len + 2);
  lua_pushstring(state, printable(lua_newuserdata(state, out_size), out_size, text, len));
  return 1;
}

/* Of printable text: the start that fits in some columns, and how many it takes. */
static int fit(lua_State *state) {
  size_t len = 0;
  const char *text = luaL_checklstring(state, 1, &len);
  lua_Number limit = luaL_checknumber(state, 2);
  size_t used = 0;
  int width = 0;
  while (used < len) {
    utf8proc_int32_t code = 0;
    utf8proc_ssize_t step =
        utf8proc_iterate((const uint8_t *)text + used, (utf8proc_ssize_t)(len - used), &code);
    if (step <= 0 || width + character_width(code) > limit) break;
    width += character_width(code);
    used += (size_t)step;
  }
  lua_pushlstring(state, text, used);
  lua_pushinteger(state, width);
  return 2;
}

static int json_string(lua_State *state) {
  size_t len = 0;
  const char *text = luaL_checklstring(state, 1, &len);
  buffer out = {0};
  bool is_exact = json_append_string(&out, text, len);
  bool has_failed = out.failed;
  if (!has_failed) lua_pushlstring(state, out.bytes, out.len);
  buffer_destroy(&out);
  if (has_failed) return luaL_error(state, "out of memory");
  lua_pushboolean(state, is_exact);
  return 2;
}

void add_terminal_functions(lua_State *state) {
  static const luaL_Reg functions[] = {{"size", size},
                                       {"is_terminal", is_terminal},
                                       {"read_single_keys", read_single_keys},
                                       {"read_input", read_input},
                                       {"printable", make_printable},
                                       {"fit", fit},
                                       {"json_string", json_string},
                                       {NULL, NULL}};
  luaL_register(state, NULL, functions);
}
