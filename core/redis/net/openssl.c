#include "redis/net/openssl.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/shared_library.h"

struct openssl_functions openssl;

static void *find(void *library, const char *name, const char **missing) {
  void *function = dlsym(library, name);
  if (function == NULL) *missing = name;
  return function;
}

static leasedog_outcome load(void) {
  void *library = dlopen(OPENSSL_SONAME, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == NULL) return fail_to_load(OPENSSL_SONAME);
  const char *missing = NULL;
#define LOAD(name) openssl.name = (__typeof__(name) *)find(library, #name, &missing);
  OPENSSL_FUNCTIONS(LOAD)
  if (missing == NULL) return LEASEDOG_OK;
  return fail(LEASEDOG_INVALID, "cannot load " OPENSSL_SONAME ": it has no %s", missing);
}

leasedog_outcome openssl_load(void) {
  static _Atomic bool is_loaded;
  return shared_library_load(&is_loaded, load);
}
