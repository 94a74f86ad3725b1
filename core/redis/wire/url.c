#include "redis/wire/url.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/clock.h"
#include "base/duration.h"
#include "base/error.h"
#include "base/spelling.h"
#include "lock/store.h"
#include "redis/wire/text.h"

enum { REDIS_PORT = 6379, SENTINEL_PORT = 26379, MOST_REPLICAS = 1000 };

#define SCHEMES                                                                                    \
  "redis://, rediss://, unix://, redis+sentinel://, rediss+sentinel://, redis+quorum:// or "       \
  "rediss+quorum://"
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { USES_TLS = 1, IS_SENTINEL = 2, IS_SOCKET = 4, IS_QUORUM = 8 };

/* A scheme is one or more of these, joined by "+" or "-". */
static const struct {
  const char *word;
  int traits;
} scheme_words[] = {
    {"redis", 0},        {"valkey", 0},         {"tcp", 0},
    {"cluster", 0},      {"rediss", USES_TLS},  {"valkeys", USES_TLS},
    {"tls", USES_TLS},   {"ssl", USES_TLS},     {"sentinel", IS_SENTINEL},
    {"unix", IS_SOCKET}, {"socket", IS_SOCKET}, {"quorum", IS_QUORUM},
};

typedef enum answer { UNSAID, NO, YES } answer;

typedef struct parser {
  redis_url *url;
  int traits;
  bool is_sentinel;
  bool is_service_first;      /* in the path, even if it is a number, as in redis+sentinel:// */
  bool has_service_elsewhere; /* than in the path, where a number is then the database */
  bool has_userinfo;
  bool is_later_url;       /* of a list, which must agree with those before it */
  bool may_be_in_password; /* an unescaped "?" or "&" may have cut a password in two */
  answer tls, sentinel_tls, verifies_tls, verifies_name;
  bytes_view tls_parameter; /* one that was given, and makes no sense without TLS */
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

/* A later value replaces an earlier one, but the URLs of a list may not disagree. */
static leasedog_outcome read_text(parser *state, bytes_view text, const char *what, char **out) {
  char *earlier = *out;
  *out = NULL;
  leasedog_outcome outcome = decode(text, what, out);
  bool must_agree = state->is_later_url || out == &state->url->service;
  if (outcome == LEASEDOG_OK && must_agree && earlier != NULL &&
      (*out == NULL || strcmp(earlier, *out) != 0)) {
    outcome = BAD_URL("the %s is given twice, and differently", what);
  }
  free(earlier);
  return outcome;
}

static leasedog_outcome read_count(parser *state, const char *what, bytes_view value, int64_t most,
                                   int64_t *out) {
  *out = count_of_digits(value, most);
  if (*out >= 0) return LEASEDOG_OK;
  return BAD_URL("the %s is %s; expected a number from 0 to %lld", what, show(state, value),
                 (long long)most);
}

static leasedog_outcome read_database(parser *state, bytes_view value) {
  int64_t earlier = state->url->database;
  leasedog_outcome outcome = read_count(state, "database", value, INT32_MAX, &state->url->database);
  bool agrees = !state->is_later_url || earlier < 0 || earlier == state->url->database;
  return outcome != LEASEDOG_OK || agrees ? outcome
                                          : BAD_URL("the database is given twice, and differently");
}

/* ---- Hosts ---- */

static leasedog_outcome read_host(parser *state, bytes_view text, int64_t usual_port,
                                  address *out) {
  bytes_view rest = text;
  bytes_view host = view_split(&rest, ':');
  bool is_sound = !view_contains(host, "%");
  if (view_starts_with(text, "[")) {
    rest = view_after(text, 1);
    host = view_split(&rest, ']');
    is_sound = view_contains(text, "]") && view_split(&rest, ':').len == 0;
  }
  int64_t port = rest.len == 0 ? usual_port : count_of_digits(rest, UINT16_MAX);
  if (is_sound && address_of_host(out, host, port)) return LEASEDOG_OK;
  return BAD_URL("the host is %s; expected HOST, HOST:PORT or [IPV6]:PORT, with a port from 1 to "
                 "65535",
                 show_host(state, text));
}

static leasedog_outcome append(address **all, size_t *count, const address *added) {
  address *grown = realloc(*all, (*count + 1) * sizeof *grown);
  if (grown == NULL) return fail_out_of_memory();
  grown[(*count)++] = *added;
  *all = grown;
  return LEASEDOG_OK;
}

static leasedog_outcome read_hosts(parser *state, bytes_view hosts) {
  redis_url *url = state->url;
  size_t count = url->host_count + 1;
  for (size_t i = 0; i < hosts.len; i++) count += hosts.bytes[i] == ',';
  if (count > URL_MAX_HOSTS) return BAD_URL("%zu hosts; expected at most %d", count, URL_MAX_HOSTS);
  leasedog_outcome outcome = LEASEDOG_OK;
  while (url->host_count < count && outcome == LEASEDOG_OK) {
    address host;
    outcome = read_host(state, view_split(&hosts, ','),
                        state->is_sentinel ? SENTINEL_PORT : REDIS_PORT, &host);
    if (outcome == LEASEDOG_OK) outcome = append(&url->hosts, &url->host_count, &host);
  }
  return outcome;
}

static leasedog_outcome read_address_map(parser *state, bytes_view pairs) {
  redis_url *url = state->url;
  leasedog_outcome outcome = LEASEDOG_OK;
  while (pairs.len > 0 && outcome == LEASEDOG_OK) {
    bytes_view pair = view_split(&pairs, ',');
    if (!view_contains(pair, "=")) {
      return BAD_URL("address_map has %s; expected ANNOUNCED:PORT=REACHABLE:PORT",
                     show_host(state, pair));
    }
    bytes_view announced = view_split(&pair, '=');
    for (int side = 0; side < 2 && outcome == LEASEDOG_OK; side++) {
      address host;
      outcome = read_host(state, side == 0 ? announced : pair, REDIS_PORT, &host);
      if (outcome == LEASEDOG_OK) outcome = append(&url->address_map, &url->mapped_count, &host);
    }
  }
  return outcome;
}

/* For a parameter that holds addresses, which some clients percent-encode. */
static leasedog_outcome read_decoded(parser *state, bytes_view value, const char *what,
                                     leasedog_outcome (*read)(parser *, bytes_view)) {
  char *text = NULL;
  leasedog_outcome outcome = decode(value, what, &text);
  if (outcome == LEASEDOG_OK) outcome = read(state, view_of_string(text != NULL ? text : ""));
  free(text);
  return outcome;
}

/* ---- Parameters ---- */

typedef enum meaning {
  TEXT,
  TLS_TEXT,
  SENTINEL_TEXT,
  SERVICE,
  DATABASE,
  MIN_REPLICAS,
  RESTART_GRACE,
  EVICTION,
  PUBSUB,
  MORE_HOSTS,
  ADDRESS_MAP,
  TLS,
  SENTINEL_TLS,
  VERIFY,
  SKIP_VERIFY,
  VERIFY_NAME,
  VERIFY_MODE,
  KEY_PREFIX,
  TUNING,
} meaning;

typedef struct parameter {
  const char *names; /* ours first, and then other clients' */
  meaning means;
  size_t text_offset;
} parameter;

#define IN(field) offsetof(redis_url, field)

static const parameter parameters[] = {
    {"db database virtual_host", DATABASE, 0},
    {"username user", TEXT, IN(data.username)},
    {"password pass", TEXT, IN(data.password)},
    {"password_file", TEXT, IN(data.password_file)},
    {"min_replicas", MIN_REPLICAS, 0},
    {"restart_grace", RESTART_GRACE, 0},
    {"eviction", EVICTION, 0},
    {"pubsub", PUBSUB, 0},
    {"address_map", ADDRESS_MAP, 0},
    {"addr node", MORE_HOSTS, 0},
    {"tls ssl", TLS, 0},
    {"tls_ca ssl_ca_certs ssl_ca_path", TLS_TEXT, IN(tls_ca)},
    {"tls_cert ssl_certfile", TLS_TEXT, IN(tls_cert)},
    {"tls_key ssl_keyfile", TLS_TEXT, IN(tls_key)},
    {"tls_server_name servername sni", TLS_TEXT, IN(tls_server_name)},
    {"tls_verify rejectUnauthorized", VERIFY, 0},
    {"skip_verify insecure_skip_verify", SKIP_VERIFY, 0},
    {"ssl_check_hostname", VERIFY_NAME, 0},
    {"ssl_cert_reqs verifyPeer", VERIFY_MODE, 0},
    {"service service_name master_name master_set sentinelMasterId sentinelServiceName", SERVICE,
     0},
    {"sentinel_username", SENTINEL_TEXT, IN(sentinels.username)},
    {"sentinel_password", SENTINEL_TEXT, IN(sentinels.password)},
    {"sentinel_password_file", SENTINEL_TEXT, IN(sentinels.password_file)},
    {"sentinel_tls enableTLSForSentinelMode", SENTINEL_TLS, 0},
    {"keyPrefix prefix global_keyprefix", KEY_PREFIX, 0},
    /* These tune another client's pools, timers and replies. None says where the keys are, or how
     * the way there is protected. */
    {"protocol family client_name connectionName lib_name lib_version libraryName libraryVersion "
     "timeout connect_timeout command_timeout dial_timeout read_timeout write_timeout idle_timeout "
     "socket_timeout socket_connect_timeout socket_keepalive socket_read_size keepAlive noDelay "
     "health_check_interval retry_on_timeout retry_on_error max_retries maxRetriesPerRequest "
     "min_retry_backoff max_retry_backoff max_redirects dialer_retries dialer_retry_timeout "
     "context_timeout_enabled max_connections pool_size pool_fifo pool_timeout min_idle_conns "
     "max_idle_conns max_active_conns max_concurrent_dials conn_max_idle_time conn_max_lifetime "
     "conn_max_lifetime_jitter max_conn_age idle_check_frequency read_buffer_size "
     "write_buffer_size route_by_latency route_randomly decode_responses encoding encoding_errors "
     "lazyConnect enableReadyCheck enableOfflineQueue enableAutoPipelining abortConnect",
     TUNING, 0},
};

/* The one of `words` that `typed` spells, or an empty view. */
static bytes_view find_word(bytes_view typed, const char *words) {
  for (bytes_view rest = view_of_string(words); rest.len > 0;) {
    bytes_view word = view_split(&rest, ' ');
    if (spelling_is_same(typed.bytes, typed.len, PRINTABLE(word.bytes, word.len))) return word;
  }
  return VIEW_OF("");
}

static bool is_one_of(bytes_view typed, const char *words) {
  return find_word(typed, words).len > 0;
}

static const parameter *find_parameter(bytes_view name) {
  for (size_t i = 0; i < COUNT_OF(parameters); i++) {
    if (is_one_of(name, parameters[i].names)) return &parameters[i];
  }
  return NULL;
}

/* Of two answers that disagree, the laxer must not win in silence. */
static leasedog_outcome note_answer(const char *name, bool is_yes, answer *out) {
  if (*out == (is_yes ? NO : YES)) return BAD_URL("%s contradicts what comes before it", name);
  *out = is_yes ? YES : NO;
  return LEASEDOG_OK;
}

static leasedog_outcome read_flag(parser *state, const char *name, bytes_view value,
                                  bool is_negated, answer *out) {
  bool is_true = is_one_of(value, "true 1");
  if (is_true || is_one_of(value, "false 0")) return note_answer(name, is_true != is_negated, out);
  return BAD_URL("%s is %s; expected true or false", name, show(state, value));
}

/* A server always shows a certificate, so "optional" verifies it too. */
static leasedog_outcome read_verify_mode(parser *state, const char *name, bytes_view value) {
  if (is_one_of(value, "none cert_none")) return note_answer(name, false, &state->verifies_tls);
  if (!is_one_of(value, "required cert_required optional cert_optional full ca")) {
    return BAD_URL("%s is %s; expected required or none", name, show(state, value));
  }
  leasedog_outcome outcome = note_answer(name, true, &state->verifies_tls);
  if (outcome != LEASEDOG_OK || !is_one_of(value, "full ca")) return outcome;
  return note_answer(name, is_one_of(value, "full"), &state->verifies_name);
}

static leasedog_outcome read_pubsub(parser *state, bytes_view value) {
  static const char *const names[] = {"auto", "classic", "sharded", "both"};
  for (pubsub_mode mode = PUBSUB_MODE_AUTO; mode <= PUBSUB_MODE_BOTH; mode++) {
    state->url->pubsub = mode;
    if (view_equals(value, names[mode])) return LEASEDOG_OK;
  }
  return BAD_URL("pubsub is %s; expected auto, classic, sharded or both", show(state, value));
}

static leasedog_outcome read_restart_grace(parser *state, bytes_view value) {
  enum { MOST_GRACE_MS = 3600000 };
  int64_t *grace_ms = &state->url->restart_grace_ms;
  *grace_ms = view_equals(value, "0") ? 0 : GRACE_AUTO;
  if (view_equals(value, "auto") || view_equals(value, "0")) return LEASEDOG_OK;
  if (duration_read(value.bytes, value.len, 0, grace_ms) == NULL && *grace_ms <= MOST_GRACE_MS)
    return LEASEDOG_OK;
  return BAD_URL("restart_grace is %s; expected auto, 0, or a duration of up to 1h with its unit, "
                 "such as 30s",
                 show(state, value));
}

static leasedog_outcome read_eviction(parser *state, bytes_view value) {
  state->url->accepts_eviction = view_equals(value, "accept");
  if (state->url->accepts_eviction || view_equals(value, "refuse")) return LEASEDOG_OK;
  return BAD_URL("eviction is %s; expected refuse or accept", show(state, value));
}

static leasedog_outcome read_value(parser *state, const parameter *known, const char *name,
                                   bytes_view value) {
  switch (known->means) {
  case DATABASE:
    return read_database(state, value);
  case MIN_REPLICAS:
    return read_count(state, name, value, MOST_REPLICAS, &state->url->min_replicas);
  case RESTART_GRACE:
    return read_restart_grace(state, value);
  case EVICTION:
    return read_eviction(state, value);
  case PUBSUB:
    return read_pubsub(state, value);
  case MORE_HOSTS:
    return read_decoded(state, value, name, read_hosts);
  case ADDRESS_MAP:
    return read_decoded(state, value, name, read_address_map);
  case TLS:
    return read_flag(state, name, value, false, &state->tls);
  case SENTINEL_TLS:
    return read_flag(state, name, value, false, &state->sentinel_tls);
  case VERIFY:
  case SKIP_VERIFY:
    return read_flag(state, name, value, known->means == SKIP_VERIFY, &state->verifies_tls);
  case VERIFY_NAME:
    return read_flag(state, name, value, false, &state->verifies_name);
  case VERIFY_MODE:
    return read_verify_mode(state, name, value);
  case KEY_PREFIX:
    return BAD_URL("%s would change every lock's key; give it as the prefix option, or in "
                   "LEASEDOG_PREFIX",
                   name);
  case SERVICE:
    return read_text(state, value, "service", &state->url->service);
  case TUNING:
    return LEASEDOG_OK;
  default:
    return read_text(state, value, name, (char **)((char *)state->url + known->text_offset));
  }
}

static leasedog_outcome read_parameter(parser *state, bytes_view typed, bytes_view value) {
  const parameter *known = find_parameter(typed);
  if (known == NULL) {
    return BAD_URL(
        "unknown parameter %s; expected db, min_replicas, restart_grace, eviction, pubsub, "
        "address_map, username, "
        "password, password_file, sentinel_username, sentinel_password, "
        "sentinel_password_file, sentinel_tls, tls_ca, tls_cert, tls_key, "
        "tls_server_name or tls_verify",
        show(state, typed));
  }
  bytes_view word = find_word(typed, known->names);
  const char *name = PRINTABLE(word.bytes, word.len);
  if ((known->means == SENTINEL_TEXT || known->means == SENTINEL_TLS) && !state->is_sentinel) {
    return BAD_URL("%s needs redis+sentinel:// or rediss+sentinel://", name);
  }
  bool is_for_tls =
      known->means == TLS_TEXT || (known->means >= VERIFY && known->means <= VERIFY_MODE);
  if (is_for_tls) state->tls_parameter = word;
  leasedog_outcome outcome = read_value(state, known, name, value);
  state->may_be_in_password |= view_contains(word, "pass");
  return outcome;
}

static leasedog_outcome read_query(parser *state, bytes_view query) {
  leasedog_outcome outcome = LEASEDOG_OK;
  while (query.len > 0 && outcome == LEASEDOG_OK) {
    bytes_view value = view_split(&query, '&');
    if (value.len == 0) continue;
    bytes_view name = view_split(&value, '=');
    outcome = read_parameter(state, name, value);
  }
  return outcome;
}

static bool has_service_parameter(bytes_view text) {
  for (view_split(&text, '?'); text.len > 0;) {
    bytes_view value = view_split(&text, '&');
    const parameter *known = find_parameter(view_split(&value, '='));
    if (known != NULL && known->means == SERVICE) return true;
  }
  return false;
}

/* ---- What precedes the parameters ---- */

/* Up to the last "@", so that passwords with "@", "/" or "#" work as people paste them. */
static leasedog_outcome read_userinfo(parser *state, bytes_view *rest) {
  if (!view_contains(*rest, "@") || (state->traits & IS_SOCKET && rest->bytes[0] == '/')) {
    return LEASEDOG_OK;
  }
  state->has_userinfo = true;
  /* In go-redis's form, redis://SENTINEL?master_name=SERVICE, they are the sentinels'. */
  bool is_for_sentinels = state->is_sentinel && !(state->traits & IS_SENTINEL);
  account *who = is_for_sentinels ? &state->url->sentinels : &state->url->data;
  bytes_view password = view_split_last(rest, '@');
  who->is_password_alone = !view_contains(password, ":");
  bytes_view username = who->is_password_alone ? VIEW_OF("") : view_split(&password, ':');
  leasedog_outcome outcome = read_text(state, username, "username", &who->username);
  return outcome != LEASEDOG_OK ? outcome : read_text(state, password, "password", &who->password);
}

static bool is_database(bytes_view path) {
  bytes_view number = view_split(&path, '/');
  return path.len == 0 && (number.len == 0 || count_of_digits(number, INT32_MAX) >= 0);
}

/* Lettuce ends a Sentinel URL with "#SERVICE", after the parameters too. Where a service is named
 * otherwise, "#" stays part of that name or of a password. */
static bytes_view take_service_fragment(const parser *state, bytes_view *rest, bytes_view *query) {
  bytes_view fragment = *rest;
  bytes_view before = view_split(&fragment, '#');
  bytes_view path = before;
  view_split(&path, '/');
  if (!is_database(path)) return VIEW_OF("");
  *rest = before;
  if (fragment.len > 0 || state->has_service_elsewhere || !view_contains(*query, "#")) {
    return fragment;
  }
  fragment = *query;
  *query = view_split_last(&fragment, '#');
  return fragment;
}

static leasedog_outcome read_fragment(parser *state, bytes_view *rest, bytes_view *query) {
  if (state->is_sentinel) {
    bytes_view service = take_service_fragment(state, rest, query);
    state->has_service_elsewhere |= service.len > 0;
    return service.len > 0 ? read_text(state, service, "service", &state->url->service)
                           : LEASEDOG_OK;
  }
  bytes_view fragment = *rest;
  *rest = view_split(&fragment, '#');
  if (fragment.len == 0) return LEASEDOG_OK;
  if (!view_equals(fragment, "insecure")) {
    return BAD_URL("a name after # is a Sentinel service, which needs redis-sentinel://");
  }
  state->tls_parameter = fragment;
  return note_answer("#insecure", false, &state->verifies_tls);
}

static leasedog_outcome read_hosts_and_path(parser *state, bytes_view rest) {
  leasedog_outcome outcome = read_hosts(state, view_split(&rest, '/'));
  bool may_be_number = state->is_service_first && !state->has_service_elsewhere;
  bool has_service = rest.len > 0 && (may_be_number || !is_database(rest));
  if (outcome == LEASEDOG_OK && state->traits & IS_SENTINEL && has_service) {
    outcome = read_text(state, view_split(&rest, '/'), "service", &state->url->service);
  }
  if (rest.len > 0 && rest.bytes[rest.len - 1] == '/') rest.len--;
  return outcome != LEASEDOG_OK || rest.len == 0 ? outcome : read_database(state, rest);
}

static leasedog_outcome read_socket(parser *state, bytes_view text) {
  char *path = NULL;
  leasedog_outcome outcome = decode(text, "socket path", &path);
  address socket;
  bool is_sound = path != NULL && path[0] == '/' && address_of_socket(&socket, path);
  free(path);
  if (outcome != LEASEDOG_OK) return outcome;
  if (is_sound) return append(&state->url->hosts, &state->url->host_count, &socket);
  return BAD_URL("the socket path is %s; expected unix:///PATH, absolute and of at most 107 bytes",
                 show_host(state, text));
}

static int traits_of_word(const char *word, size_t len) {
  for (size_t i = 0; i < COUNT_OF(scheme_words); i++) {
    const char *known = scheme_words[i].word;
    if (strlen(known) == len && strncasecmp(word, known, len) == 0) return scheme_words[i].traits;
  }
  return -1;
}

/* The traits of the scheme that `text` begins with, or -1. */
static int traits_of(bytes_view text) {
  for (int traits = 0;; text = view_after(text, 1)) {
    size_t len = 0;
    while (len < text.len && isalpha((unsigned char)text.bytes[len])) len++;
    int added = traits_of_word(text.bytes, len);
    if (added < 0) return -1;
    traits |= added;
    text = view_after(text, len);
    if (view_starts_with(text, "://")) return traits;
    if (!view_starts_with(text, "+") && !view_starts_with(text, "-")) return -1;
  }
}

static leasedog_outcome refuse_scheme(parser *state, bytes_view text) {
  bytes_view after_name = text;
  bytes_view name = view_split(&after_name, ':');
  if (view_starts_with(after_name, "//") && !view_contains(after_name, "://") && name.len < 20) {
    state->may_be_in_password = false;
    return BAD_URL("the scheme is %s; expected " SCHEMES, show(state, name));
  }
  if (view_contains(text, ",password=") || view_contains(text, ",ssl=")) {
    return BAD_URL("this is a .NET connection string; write it as rediss://:PASSWORD@HOST:PORT, or "
                   "with redis:// if it has no ssl=True");
  }
  return BAD_URL("%s has no scheme; expected " SCHEMES, show_host(state, text));
}

static leasedog_outcome read_url(parser *state, bytes_view query) {
  if (traits_of(query) != state->traits) return BAD_URL("the URLs of a list must have one scheme");
  bytes_view rest = view_split(&query, '?');
  state->may_be_in_password |= view_contains(query, "@");
  view_split(&rest, ':');
  rest = view_after(rest, strlen("//"));
  leasedog_outcome outcome = read_userinfo(state, &rest);
  if (outcome == LEASEDOG_OK && state->traits & IS_SOCKET) {
    outcome = read_socket(state, rest);
  } else if (outcome == LEASEDOG_OK) {
    outcome = read_fragment(state, &rest, &query);
    if (outcome == LEASEDOG_OK) outcome = read_hosts_and_path(state, rest);
  }
  return outcome != LEASEDOG_OK ? outcome : read_query(state, query);
}

/* Celery lists whole URLs with ";" between them, and some cluster clients with ",". */
static bytes_view take_url(bytes_view *urls) {
  for (size_t i = 0; i < urls->len; i++) {
    bool is_separator = urls->bytes[i] == ';' || urls->bytes[i] == ',';
    if (is_separator && traits_of(view_after(*urls, i + 1)) >= 0) {
      return view_split_at(urls, urls->bytes + i);
    }
  }
  return view_split_at(urls, NULL);
}

static leasedog_outcome conclude_quorum(const parser *state) {
  redis_url *url = state->url;
  if (state->is_sentinel || state->traits & IS_SOCKET)
    return BAD_URL("a quorum goes with neither sentinels nor a unix socket");
  if (url->host_count < QUORUM_LEAST_SERVERS || url->host_count > QUORUM_MOST_SERVERS) {
    return BAD_URL("a quorum has from %d to %d servers, and this has %zu", QUORUM_LEAST_SERVERS,
                   QUORUM_MOST_SERVERS, url->host_count);
  }
  for (const address *host = url->hosts; host < url->hosts + url->host_count; host++) {
    for (const address *other = url->hosts; other < host; other++) {
      if (address_equals(url_reachable_address(url, host), url_reachable_address(url, other)))
        return BAD_URL("it names one server twice; a quorum needs servers that are independent");
    }
  }
  url->quorum_size = url->host_count;
  return LEASEDOG_OK;
}

/* What can be judged only once every parameter is known. */
static leasedog_outcome conclude(parser *state) {
  redis_url *url = state->url;
  url->database = max_i64(url->database, 0);
  url->uses_tls = state->tls == YES;
  url->sentinel_uses_tls =
      state->sentinel_tls == UNSAID ? url->uses_tls : state->sentinel_tls == YES;
  url->verifies_tls = state->verifies_tls != NO;
  url->verifies_name = state->verifies_name != NO;
  if (state->traits & IS_QUORUM && conclude_quorum(state) != LEASEDOG_OK) return LEASEDOG_INVALID;
  if (state->is_sentinel && url->service == NULL) {
    return BAD_URL("no service; expected redis+sentinel://HOST:PORT/SERVICE, or ?service=SERVICE");
  }
  if (state->traits & IS_SOCKET && (url->uses_tls || state->is_sentinel || url->host_count > 1)) {
    return BAD_URL("a unix socket goes with neither TLS, sentinels nor other hosts");
  }
  if (state->tls_parameter.len > 0 && !url->uses_tls && !url->sentinel_uses_tls) {
    return BAD_URL("%s needs TLS; use rediss:// or rediss+sentinel://",
                   PRINTABLE(state->tls_parameter.bytes, state->tls_parameter.len));
  }
  if (state->verifies_name == YES && !url->verifies_tls) {
    return BAD_URL("it asks both to check the host name and not to verify the certificate");
  }
  if (url->tls_key == NULL || url->tls_cert != NULL) return LEASEDOG_OK;
  return BAD_URL("tls_key needs tls_cert, the certificate that goes with it");
}

static leasedog_outcome read_list(parser *state, bytes_view urls) {
  if (urls.len > URL_MAX_BYTES) return BAD_URL("longer than %d bytes", URL_MAX_BYTES);
  state->traits = traits_of(urls);
  if (state->traits < 0) {
    bytes_view before_query = view_split(&urls, '?');
    state->may_be_in_password = view_contains(urls, "@");
    return refuse_scheme(state, before_query);
  }
  state->tls = state->traits & USES_TLS ? YES : UNSAID;
  state->has_service_elsewhere = has_service_parameter(urls);
  state->is_sentinel = state->traits & IS_SENTINEL || state->has_service_elsewhere;
  bytes_view after_scheme = urls;
  state->is_service_first = view_contains(view_split(&after_scheme, ':'), "+");
  leasedog_outcome outcome = LEASEDOG_OK;
  for (; urls.len > 0 && outcome == LEASEDOG_OK; state->is_later_url = true) {
    bytes_view one = take_url(&urls);
    state->may_be_in_password |= view_contains(urls, "@") && !view_contains(one, "@");
    outcome = read_url(state, one);
  }
  return outcome != LEASEDOG_OK ? outcome : conclude(state);
}

static bytes_view trimmed(bytes_view text) {
  while (text.len > 0 && isspace((unsigned char)text.bytes[0])) text = view_after(text, 1);
  while (text.len > 0 && isspace((unsigned char)text.bytes[text.len - 1])) text.len--;
  return text;
}

leasedog_outcome url_parse(const char *text, redis_url *url) {
  *url = (redis_url){
      .database = -1, .min_replicas = MIN_REPLICAS_AUTO, .restart_grace_ms = GRACE_AUTO};
  leasedog_outcome outcome = read_list(&(parser){.url = url}, trimmed(view_of_string(text)));
  if (outcome != LEASEDOG_OK) url_destroy(url);
  return outcome;
}

const address *url_reachable_address(const redis_url *url, const address *announced) {
  for (size_t i = 0; i < url->mapped_count; i += 2) {
    if (address_equals(&url->address_map[i], announced)) return &url->address_map[i + 1];
  }
  return announced;
}

void url_narrow_to(redis_url *url, const address *name) {
  url->hosts[0] = *url_reachable_address(url, name);
  url->host_count = 1;
  /* The other servers do what a replica would, and cannot do it without an era. */
  if (url->min_replicas == MIN_REPLICAS_AUTO) url->min_replicas = 0;
  if (url->restart_grace_ms == 0) url->restart_grace_ms = 1;
}

bool url_names_host(const redis_url *url, const address *peer) {
  for (size_t i = 0; i < url->host_count; i++) {
    if (address_equals(&url->hosts[i], peer)) return true;
  }
  return false;
}

static void destroy_account(account *who) {
  free(who->username);
  free(who->password);
  free(who->password_file);
}

void url_destroy(redis_url *url) {
  destroy_account(&url->data);
  destroy_account(&url->sentinels);
  free(url->tls_ca);
  free(url->tls_cert);
  free(url->tls_key);
  free(url->tls_server_name);
  free(url->hosts);
  free(url->address_map);
  free(url->service);
  *url = (redis_url){0};
}
