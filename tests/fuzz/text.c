/* Any bytes become one printable line that fits its space, and one well-formed JSON string. */
#include "base/error.h"
#include "base/json.h"
#include "fuzz.h"

static bool is_one_json_string(const char *text) {
  if (*text++ != '"') return false;
  for (; *text != '"'; text++) {
    if (*text == '\0' || (*text == '\\' && strchr("\"\\/bfnrtu", *++text) == NULL)) return false;
  }
  return text[1] == '\0';
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  size_t out_size = 8 + size % 61;
  char *line = malloc(out_size);
  HOLDS(line != NULL && is_one_printable_line(printable(line, out_size, (const char *)data, size)));
  free(line);

  buffer out = {0};
  json_append_string(&out, (const char *)data, size);
  char *json = buffer_take_string(&out);
  HOLDS(json != NULL && is_one_printable_line(json) && is_one_json_string(json));
  free(json);
  return 0;
}
