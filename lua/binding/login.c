/* Replaceable credentials. The library asks for them on a thread that must not run Lua and may
 * outlive the engine, so it is given a serial number to look up, and not a pointer. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/list.h"
#include "binding.h"

typedef struct login {
  list_node link;
  uintptr_t serial;
  leasedog_credentials credentials;
} login;

static pthread_mutex_t logins_mutex = PTHREAD_MUTEX_INITIALIZER;
static list logins;
static uintptr_t last_serial;

login *login_create(void) {
  login *created = calloc(1, sizeof *created);
  if (created == NULL) return NULL;
  pthread_mutex_lock(&logins_mutex);
  created->serial = ++last_serial;
  list_append(&logins, &created->link);
  pthread_mutex_unlock(&logins_mutex);
  return created;
}

void login_free(login *self) {
  if (self == NULL) return;
  pthread_mutex_lock(&logins_mutex);
  list_remove(&logins, &self->link);
  pthread_mutex_unlock(&logins_mutex);
  explicit_bzero(self, sizeof *self);
  free(self);
}

bool login_set(login *self, const char *username, const char *password) {
  leasedog_credentials *stored = &self->credentials;
  size_t username_size = strlen(username) + 1, password_size = strlen(password) + 1;
  if (username_size > sizeof stored->username || password_size > sizeof stored->password)
    return false;
  pthread_mutex_lock(&logins_mutex);
  memcpy(stored->username, username, username_size);
  memcpy(stored->password, password, password_size);
  pthread_mutex_unlock(&logins_mutex);
  return true;
}

void *login_key(const login *self) {
  return (void *)self->serial; /* NOLINT(performance-no-int-to-ptr): never dereferenced */
}

bool login_read(leasedog_credentials *credentials, void *data) {
  bool is_found = false;
  pthread_mutex_lock(&logins_mutex);
  LIST_FOR_EACH(node, &logins) {
    const login *candidate = CONTAINER_OF(node, login, link);
    if (candidate->serial != (uintptr_t)data) continue;
    *credentials = candidate->credentials;
    is_found = true;
  }
  pthread_mutex_unlock(&logins_mutex);
  return is_found;
}
