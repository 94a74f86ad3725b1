/* The values of options. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "cli/options.h"

leasedog_outcome parse_flag(const char *text, void *target) {
  (void)text;
  *(bool *)target = true;
  return LEASEDOG_OK;
}

leasedog_outcome parse_text(const char *text, void *target) {
  *(const char **)target = text;
  return LEASEDOG_OK;
}

/* Only before exactly three digits: "1,5" may well mean one and a half. */
static bool is_thousands_separator(const char *at) {
  return (*at == ',' || *at == '_') && strspn(at + 1, "0123456789") == 3;
}

leasedog_outcome parse_integer(const char *text, int64_t least, int64_t most, int64_t *number) {
  int64_t value = 0;
  const char *at = text;
  for (; isdigit((unsigned char)*at) && value <= most; at += is_thousands_separator(at)) {
    value = value * 10 + (*at++ - '0');
  }
  if (at == text || *at != '\0' || value < least || value > most) {
    return fail(LEASEDOG_INVALID, "\"%s\" is not a whole number from %" PRId64 " to %" PRId64,
                PRINTABLE(text, strlen(text)), least, most);
  }
  *number = value;
  return LEASEDOG_OK;
}

leasedog_outcome parse_count(const char *text, void *target) {
  return parse_integer(text, 1, INT64_C(1) << 53, target);
}

leasedog_outcome parse_seconds(const char *text, void *target) {
  return leasedog_parse_duration(text, strlen(text), 1000, target);
}

leasedog_outcome parse_kind(const char *text, void *target) {
  return leasedog_parse_kind(text, target);
}
