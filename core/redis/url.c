#include "redis/url.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/error.h"
#include "redis/text.h"

enum { REDIS_PORT = 6379, SENTINEL_PORT = 26379, MOST_REPLICAS = 1000 };

#define SCHEMES "redis://, rediss://, unix://, redis+sentinel:// or rediss+sentinel://"
#define BAD_URL(...) fail(LEASEDOG_INVALID, "bad Redis URL: " __VA_ARGS__)

typedef struct scheme {
  const char *prefix;
  bool uses_tls, is_sentinel, is_socket;
} scheme;

static const scheme schemes[] = {
    {.prefix = "redis://"},
    {.prefix = "rediss://", .uses_tls = true},
    {.prefix = "valkey://"},
    {.prefix = "valkeys://", .uses_tls = true},
    {.prefix = "unix://", .is_socket = true},
    {.prefix = "redis+unix://", .is_socket = true},
    {.prefix = "redis+sentinel://", .is_sentinel = true},
    {.prefix = "rediss+sentinel://", .is_sentinel = true, .uses_tls = true},
};

typedef struct parser {
  redis_url *url;
  const scheme *scheme;
  bool has_userinfo;
  bool may_be_in_password; /* an unescaped "?" or "&" may have cut a password in two */
  char shown[128];
} parser;

static const char *hidden(void) {
  return "(not shown: it may be part of a password, in which @ ? & and % must be percent-encoded)";
}

static const char *show(parser *state, bytes_view value) {
  bool is_suspect = view_contains(value, "@") || view_contains(value, "=");
  if (state->may_be_in_password || is_suspect) return hidden();
  char *end = stpcpy(stpcpy(state->shown, "\""), PRINTABLE(value.bytes, value.len));
  memcpy(end, "\"", sizeof "\"");
  return state->shown;
}

/* In "name:word" the word is a port, or the password of someone who forgot "@host". */
static const char *show_host(parser *state, bytes_view host) {
  bytes_view port = host;
  view_split(&port, host.len > 0 && host.bytes[0] == '[' ? ']' : ':');
  if (view_starts_with(port, ":")) port = view_after(port, 1);
  bool is_harmless = state->has_userinfo || port.len == 0 || count_of_digits(port, 99999) >= 0;
  return is_harmless ? show(state, host) : hidden();
}

static leasedog_outcome decode(bytes_view text, const char *what, char **out) {
  buffer decoded = {0};
  for (size_t i = 0; i < text.len; i++) {
    char byte = text.bytes[i];
    if (byte == '%') {
      bool is_escape = text.len - i > 2 && isxdigit((unsigned char)text.bytes[i + 1]) &&
                       isxdigit((unsigned char)text.bytes[i + 2]);
      byte = (char)(is_escape ? strtol((char[]){text.bytes[i + 1], text.bytes[i + 2], 0}, NULL, 16)
                              : 0);
      i += 2;
    }
    if (byte == 0) {
      buffer_destroy(&decoded);
      return BAD_URL("the %s has a %% that is not one of %%01 to %%FF; write %% as %%25", what);
    }
    buffer_append(&decoded, &byte, 1);
  }
  free(*out);
  *out = text.len == 0 ? NULL : buffer_take_string(&decoded);
  return text.len > 0 && *out == NULL ? fail_out_of_memory() : LEASEDOG_OK;
}

/* ---- Parameters ---- */

static leasedog_outcome read_count(parser *state, const char *what, bytes_view value, int64_t most,
                                   int64_t *out) {
  *out = count_of_digits(value, most);
  if (*out >= 0) return LEASEDOG_OK;
  return BAD_URL("the %s is %s; expected a number from 0 to %lld", what, show(state, value),
                 (long long)most);
}

static leasedog_outcome read_database(parser *state, bytes_view value) {
  return read_count(state, "database", value, INT32_MAX, &state->url->database);
}

static leasedog_outcome read_flag(parser *state, const char *name, bytes_view value, bool *out) {
  *out = view_equals(value, "true");
  if (*out || view_equals(value, "false")) return LEASEDOG_OK;
  return BAD_URL("%s is %s; expected true or false", name, show(state, value));
}

static leasedog_outcome read_pubsub(parser *state, bytes_view value) {
  static const char *const names[] = {"auto", "classic", "sharded", "both"};
  for (pubsub_mode mode = PUBSUB_MODE_AUTO; mode <= PUBSUB_MODE_BOTH; mode++) {
    state->url->pubsub = mode;
    if (view_equals(value, names[mode])) return LEASEDOG_OK;
  }
  return BAD_URL("pubsub is %s; expected auto, classic, sharded or both", show(state, value));
}

#define TEXT_PARAMETERS(X)                                                                         \
  X(username)                                                                                      \
  X(password)                                                                                      \
  X(sentinel_username) X(sentinel_password) X(tls_ca) X(tls_cert) X(tls_key) X(tls_server_name)

static leasedog_outcome read_parameter(parser *state, bytes_view name, bytes_view value) {
  redis_url *url = state->url;
  if (view_starts_with(name, "tls_") && !state->scheme->uses_tls) {
    return BAD_URL("%s needs TLS; use rediss:// or rediss+sentinel://", show(state, name));
  }
  if (view_starts_with(name, "sentinel_") && !state->scheme->is_sentinel) {
    return BAD_URL("%s needs redis+sentinel:// or rediss+sentinel://", show(state, name));
  }
#define READ_TEXT(field)                                                                           \
  if (view_equals(name, #field)) return decode(value, #field, &url->field);
  TEXT_PARAMETERS(READ_TEXT)
  if (view_equals(name, "db")) return read_database(state, value);
  if (view_equals(name, "pubsub")) return read_pubsub(state, value);
  if (view_equals(name, "min_replicas")) {
    return read_count(state, "min_replicas", value, MOST_REPLICAS, &url->min_replicas);
  }
  if (view_equals(name, "tls_verify")) {
    return read_flag(state, "tls_verify", value, &url->verifies_tls);
  }
  if (view_equals(name, "sentinel_tls")) {
    return read_flag(state, "sentinel_tls", value, &url->sentinel_uses_tls);
  }
#define NAME_OF(field) #field ", "
  return BAD_URL("unknown parameter %s; expected db, min_replicas, pubsub, " TEXT_PARAMETERS(
                     NAME_OF) "tls_verify or sentinel_tls",
                 show(state, name));
}

static leasedog_outcome read_query(parser *state, bytes_view query) {
  while (query.len > 0) {
    bytes_view value = view_split(&query, '&');
    if (value.len == 0) continue;
    bytes_view name = view_split(&value, '=');
    leasedog_outcome outcome = read_parameter(state, name, value);
    if (outcome != LEASEDOG_OK) return outcome;
    state->may_be_in_password |= view_contains(name, "password");
  }
  if (state->url->tls_key == NULL || state->url->tls_cert != NULL) return LEASEDOG_OK;
  return BAD_URL("tls_key needs tls_cert, the certificate that goes with it");
}

/* ---- What precedes the parameters ---- */

/* Up to the last "@", so that passwords with "@", "/" or "#" work as people paste them. */
static leasedog_outcome read_userinfo(parser *state, bytes_view *rest) {
  if (!view_contains(*rest, "@") || (state->scheme->is_socket && rest->bytes[0] == '/')) {
    return LEASEDOG_OK;
  }
  state->has_userinfo = true;
  bytes_view password = view_split_last(rest, '@');
  state->url->is_password_alone = !view_contains(password, ":");
  bytes_view username = state->url->is_password_alone ? VIEW_OF("") : view_split(&password, ':');
  leasedog_outcome outcome = decode(username, "username", &state->url->username);
  return outcome != LEASEDOG_OK ? outcome : decode(password, "password", &state->url->password);
}

static leasedog_outcome read_host(parser *state, bytes_view text, address *out) {
  bytes_view rest = text;
  bytes_view host = view_split(&rest, ':');
  bool is_sound = !view_contains(host, "%");
  if (view_starts_with(text, "[")) {
    rest = view_after(text, 1);
    host = view_split(&rest, ']');
    is_sound = view_contains(text, "]") && view_split(&rest, ':').len == 0;
  }
  int64_t usual_port = state->scheme->is_sentinel ? SENTINEL_PORT : REDIS_PORT;
  int64_t port = rest.len == 0 ? usual_port : count_of_digits(rest, UINT16_MAX);
  if (is_sound && address_of_host(out, host, port)) return LEASEDOG_OK;
  return BAD_URL("the host is %s; expected HOST, HOST:PORT or [IPV6]:PORT, with a port from 1 to "
                 "65535",
                 show_host(state, text));
}

static leasedog_outcome read_hosts(parser *state, bytes_view hosts) {
  size_t count = 1;
  for (size_t i = 0; i < hosts.len; i++) count += hosts.bytes[i] == ',';
  if (count > URL_MAX_HOSTS) return BAD_URL("%zu hosts; expected at most %d", count, URL_MAX_HOSTS);
  state->url->hosts = calloc(count, sizeof(address));
  if (state->url->hosts == NULL) return fail_out_of_memory();
  state->url->host_count = count;
  leasedog_outcome outcome = LEASEDOG_OK;
  for (size_t i = 0; i < count && outcome == LEASEDOG_OK; i++) {
    outcome = read_host(state, view_split(&hosts, ','), &state->url->hosts[i]);
  }
  return outcome;
}

static leasedog_outcome read_hosts_and_path(parser *state, bytes_view rest) {
  leasedog_outcome outcome = read_hosts(state, view_split(&rest, '/'));
  if (outcome == LEASEDOG_OK && state->scheme->is_sentinel) {
    bytes_view service = view_split(&rest, '/');
    if (service.len == 0) return BAD_URL("no service; expected redis+sentinel://HOST:PORT/SERVICE");
    outcome = decode(service, "service", &state->url->service);
  }
  if (rest.len > 0 && rest.bytes[rest.len - 1] == '/') rest.len--;
  return outcome != LEASEDOG_OK || rest.len == 0 ? outcome : read_database(state, rest);
}

static leasedog_outcome read_socket(parser *state, bytes_view text) {
  state->url->hosts = calloc(1, sizeof(address));
  if (state->url->hosts == NULL) return fail_out_of_memory();
  state->url->host_count = 1;
  char *path = NULL;
  leasedog_outcome outcome = decode(text, "socket path", &path);
  bool is_sound = path != NULL && path[0] == '/' && address_of_socket(state->url->hosts, path);
  free(path);
  if (outcome != LEASEDOG_OK || is_sound) return outcome;
  return BAD_URL("the socket path is %s; expected unix:///PATH, absolute and of at most 107 bytes",
                 show_host(state, text));
}

static leasedog_outcome read_scheme(parser *state, bytes_view *rest) {
  for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++) {
    size_t len = strlen(schemes[i].prefix);
    if (rest->len < len || strncasecmp(rest->bytes, schemes[i].prefix, len) != 0) continue;
    state->scheme = &schemes[i];
    state->url->uses_tls = state->url->sentinel_uses_tls = schemes[i].uses_tls;
    *rest = view_after(*rest, len);
    return LEASEDOG_OK;
  }
  bytes_view after_name = *rest;
  bytes_view name = view_split(&after_name, ':');
  if (view_starts_with(after_name, "//") && !view_contains(after_name, "://") && name.len < 20) {
    state->may_be_in_password = false;
    return BAD_URL("the scheme is %s; expected " SCHEMES, show(state, name));
  }
  return BAD_URL("%s has no scheme; expected " SCHEMES, show_host(state, *rest));
}

static bytes_view trimmed(bytes_view text) {
  while (text.len > 0 && isspace((unsigned char)text.bytes[0])) text = view_after(text, 1);
  while (text.len > 0 && isspace((unsigned char)text.bytes[text.len - 1])) text.len--;
  return text;
}

static leasedog_outcome read_url(parser *state, bytes_view query) {
  if (query.len > URL_MAX_BYTES) return BAD_URL("longer than %d bytes", URL_MAX_BYTES);
  bytes_view rest = view_split(&query, '?');
  state->may_be_in_password = view_contains(query, "@");
  leasedog_outcome outcome = read_scheme(state, &rest);
  if (outcome == LEASEDOG_OK) outcome = read_userinfo(state, &rest);
  if (outcome != LEASEDOG_OK) return outcome;
  outcome = state->scheme->is_socket ? read_socket(state, rest) : read_hosts_and_path(state, rest);
  return outcome != LEASEDOG_OK ? outcome : read_query(state, query);
}

leasedog_outcome url_parse(const char *text, redis_url *url) {
  *url = (redis_url){.verifies_tls = true, .min_replicas = MIN_REPLICAS_AUTO};
  leasedog_outcome outcome = read_url(&(parser){.url = url}, trimmed(view_of_string(text)));
  if (outcome != LEASEDOG_OK) url_destroy(url);
  return outcome;
}

static const char *variable(const char *name) {
  const char *value = secure_getenv(name);
  return value != NULL && value[0] != '\0' ? value : NULL;
}

static bool default_to(char **field, const char *value) {
  if (*field != NULL || value == NULL) return true;
  *field = strdup(value);
  return *field != NULL;
}

leasedog_outcome url_add_environment(redis_url *url) {
  const char *password = variable("LEASEDOG_PASSWORD");
  if (password != NULL && url->is_password_alone && url->username == NULL) {
    url->username = url->password;
    url->password = NULL;
  }
  bool is_copied = default_to(&url->username, variable("LEASEDOG_USERNAME")) &&
                   default_to(&url->password, password) &&
                   default_to(&url->sentinel_username, variable("LEASEDOG_SENTINEL_USERNAME")) &&
                   default_to(&url->sentinel_password, variable("LEASEDOG_SENTINEL_PASSWORD"));
  return is_copied ? LEASEDOG_OK : fail_out_of_memory();
}

void url_destroy(redis_url *url) {
#define FREE_TEXT(field) free(url->field);
  TEXT_PARAMETERS(FREE_TEXT)
  free(url->hosts);
  free(url->service);
  *url = (redis_url){0};
}
