/* Any text gives a usable URL or a one-line reason, and the reason never shows a password. */
#include "redis/wire/url.h"

#include "fuzz.h"
#include "lock/store.h"

#define SECRET "hunter2"

static void parse(const char *text, bool has_secret) {
  redis_url url = {0};
  if (url_parse(text, &url) != LEASEDOG_OK) {
    HOLDS(is_one_printable_line(leasedog_last_error()));
    HOLDS(!has_secret || strstr(leasedog_last_error(), SECRET) == NULL);
    return;
  }
  HOLDS(url.host_count >= 1 && url.host_count <= URL_MAX_HOSTS && url.database >= 0);
  HOLDS(url.restart_grace_ms == GRACE_AUTO ||
        (url.restart_grace_ms >= 0 && url.restart_grace_ms <= 3600000));
  for (size_t i = 0; i < url.host_count; i++) {
    HOLDS(url.hosts[i].host[0] != '\0' && is_one_printable_line(url.hosts[i].text));
  }
  url_destroy(&url);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bytes_view input = {(const char *)data, size};
  char *first = (char *)take_line(&input, true).bytes;
  char *second = (char *)take_line(&input, true).bytes;
  parse(first, false);

  /* A password that goes on with anything at all, as when it is not escaped. */
  char *text = NULL;
  HOLDS(asprintf(&text, "redis://user:" SECRET "%s@%s", second, first) > 0);
  if (strstr(first, SECRET) == NULL && strstr(second, SECRET) == NULL) parse(text, true);
  free(text);
  free(first);
  free(second);
  return 0;
}
