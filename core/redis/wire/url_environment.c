/* The credentials that a URL leaves to the environment. */
#include <stdlib.h>

#include "base/error.h"
#include "redis/wire/url.h"

static const char *variable(const char *name) {
  const char *value = secure_getenv(name);
  return value != NULL && value[0] != '\0' ? value : NULL;
}

static bool default_to(char **field, const char *value) {
  if (*field != NULL || value == NULL) return true;
  *field = strdup(value);
  return *field != NULL;
}

static bool complete_account(account *who, const char *username, const char *password,
                             const char *password_file) {
  bool has_other_password = password != NULL || password_file != NULL || who->password_file != NULL;
  if (has_other_password && who->is_password_alone && who->username == NULL) {
    who->username = who->password;
    who->password = NULL;
  }
  if (!default_to(&who->username, username)) return false;
  if (who->password != NULL) return true;
  return default_to(&who->password_file, password_file) &&
         (who->password_file != NULL || default_to(&who->password, password));
}

leasedog_outcome url_add_environment(redis_url *url) {
  bool is_copied =
      complete_account(&url->data, variable("LEASEDOG_USERNAME"), variable("LEASEDOG_PASSWORD"),
                       variable("LEASEDOG_PASSWORD_FILE")) &&
      (url->service == NULL ||
       complete_account(&url->sentinels, variable("LEASEDOG_SENTINEL_USERNAME"),
                        variable("LEASEDOG_SENTINEL_PASSWORD"),
                        variable("LEASEDOG_SENTINEL_PASSWORD_FILE")));
  if (!is_copied) return fail_out_of_memory();
  bool has_two = (url->data.password != NULL && url->data.password_file != NULL) ||
                 (url->sentinels.password != NULL && url->sentinels.password_file != NULL);
  return has_two ? BAD_URL("it has both a password and a password file; give one") : LEASEDOG_OK;
}
