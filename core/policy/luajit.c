#include "policy/luajit.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

#define LUAJIT_SONAME "libluajit-5.1.so.2"
/* Before it, the unwinder behind Lua's errors sees only the frames of its own namespace. */
#define MIN_GLIBC_VERSION "2.35"

luajit_api lua;
static char load_problem[256];

static void *find_symbol(void *library, const char *name) {
  void *symbol = dlsym(library, name);
  if (symbol == NULL) snprintf(load_problem, sizeof load_problem, "it has no %s", name);
  return symbol;
}

static void load_library(void) {
  if (strverscmp(gnu_get_libc_version(), MIN_GLIBC_VERSION) < 0) {
    snprintf(load_problem, sizeof load_problem, "glibc " MIN_GLIBC_VERSION " or later is needed");
    return;
  }
  void *library = dlmopen(LM_ID_NEWLM, LUAJIT_SONAME, RTLD_LAZY | RTLD_LOCAL);
  if (library == NULL) {
    snprintf(load_problem, sizeof load_problem, "%s", dlerror());
    return;
  }
#define LOAD(member, symbol) lua.member = (__typeof__(lua.member))find_symbol(library, symbol);
#define LOAD_CORE(name) LOAD(name, "lua_" #name)
#define LOAD_AUXILIARY(name) LOAD(name, "luaL_" #name)
#define LOAD_LIBRARY(name) LOAD(open_##name, "luaopen_" #name)
  LUAJIT_CORE_FUNCTIONS(LOAD_CORE)
  LUAJIT_AUXILIARY_FUNCTIONS(LOAD_AUXILIARY)
  LUAJIT_LIBRARIES(LOAD_LIBRARY)
}

leasedog_outcome luajit_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_library);
  if (load_problem[0] == '\0') return LEASEDOG_OK;
  return fail(LEASEDOG_INVALID, "cannot load " LUAJIT_SONAME ": %s", load_problem);
}
