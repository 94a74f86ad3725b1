#include "policy/sandbox/luajit.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <string.h>

#include "base/error.h"
#include "base/shared_library.h"

#define LUAJIT_SONAME "libluajit-5.1.so.2"
/* Before it, the unwinder behind Lua's errors sees only the frames of its own namespace. */
#define MIN_GLIBC_VERSION "2.35"

luajit_api lua;

static void *find_symbol(void *library, const char *name, const char **missing) {
  void *symbol = dlsym(library, name);
  if (symbol == NULL) *missing = name;
  return symbol;
}

static leasedog_outcome load_library(void) {
  if (strverscmp(gnu_get_libc_version(), MIN_GLIBC_VERSION) < 0) {
    return fail(LEASEDOG_INVALID,
                "cannot load " LUAJIT_SONAME ": glibc " MIN_GLIBC_VERSION " or later is needed");
  }
  void *library = dlmopen(LM_ID_NEWLM, LUAJIT_SONAME, RTLD_LAZY | RTLD_LOCAL);
  if (library == NULL) return fail_to_load(LUAJIT_SONAME);
  const char *missing = NULL;
#define LOAD(member, symbol)                                                                       \
  lua.member = (__typeof__(lua.member))find_symbol(library, symbol, &missing);
#define LOAD_CORE(name) LOAD(name, "lua_" #name)
#define LOAD_AUXILIARY(name) LOAD(name, "luaL_" #name)
#define LOAD_LIBRARY(name) LOAD(open_##name, "luaopen_" #name)
  LUAJIT_CORE_FUNCTIONS(LOAD_CORE)
  LUAJIT_AUXILIARY_FUNCTIONS(LOAD_AUXILIARY)
  LUAJIT_LIBRARIES(LOAD_LIBRARY)
  if (missing == NULL) return LEASEDOG_OK;
  dlclose(library);
  return fail(LEASEDOG_INVALID, "cannot load " LUAJIT_SONAME ": it has no %s", missing);
}

leasedog_outcome luajit_load(void) {
  static _Atomic bool is_loaded;
  return shared_library_load(&is_loaded, load_library);
}
