#include "base/shared_library.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>

#include "base/error.h"

leasedog_outcome shared_library_load(_Atomic bool *is_loaded, leasedog_outcome (*load)(void)) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  if (*is_loaded) return LEASEDOG_OK;
  pthread_mutex_lock(&mutex);
  leasedog_outcome outcome = *is_loaded ? LEASEDOG_OK : load();
  *is_loaded = outcome == LEASEDOG_OK;
  pthread_mutex_unlock(&mutex);
  return outcome;
}

leasedog_outcome fail_to_load(const char *soname) {
  errno = 0;
  const char *cause = dlerror(); /* which also sets errno */
  return fail(is_shortage(errno) ? LEASEDOG_EXHAUSTED : LEASEDOG_INVALID, "cannot load %s: %s",
              soname, cause);
}
