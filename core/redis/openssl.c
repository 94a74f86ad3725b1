#include "redis/openssl.h"

#include <dlfcn.h>
#include <pthread.h>

struct openssl_functions openssl;

static size_t missing_count = 1;

static void *find(void *library, const char *name) {
  void *function = dlsym(library, name);
  missing_count += function == NULL;
  return function;
}

static void load(void) {
  void *library = dlopen(OPENSSL_SONAME, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == NULL) return;
  missing_count = 0;
#define LOAD(name) openssl.name = (__typeof__(name) *)find(library, #name);
  OPENSSL_FUNCTIONS(LOAD)
}

bool openssl_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return missing_count == 0;
}
