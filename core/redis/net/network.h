/* What all the connections of one client share. */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "redis/client.h"
#include "redis/net/login.h"

enum { CAUSE_BYTES = 768 };

/* Each is given once, until it is allowed again. */
typedef enum warning {
  WARNING_EVICTION,
  WARNING_REPLICAS_HIDDEN,
  WARNING_PUBSUB_DENIED,
  WARNING_SLOT_MAP_DENIED,
  WARNING_VOTE_DENIED,
  WARNING_PASSWORD_FILE,
  WARNING_NEW_LOGIN_REFUSED,
} warning;

typedef struct network {
  reactor *events;
  redis_listener listener;
  redis_url url;
  struct tls_context *tls;
  login data_login, sentinel_login;
  char *counter_key; /* the token counter of a server without slots */
  list unwritten;    /* connections with output for the next flush */
  list closed;       /* connections to free at the next flush, when no callback is using them */
  unsigned warnings_given;
  bool is_cluster, was_standalone;
  bool is_closing;
} network;

static inline int64_t network_command_timeout_us(const network *net) {
  return net->listener.command_timeout_us(net->listener.self);
}

__attribute__((format(printf, 3, 4))) void network_warn_once(network *net, warning which,
                                                             const char *format, ...);

static inline void network_allow_warning(network *net, warning which) {
  net->warnings_given &= ~(1U << which);
}

/* A formatted message that lives to the end of the enclosing block. */
#define CAUSE(...) format_cause((char[CAUSE_BYTES]){0}, __VA_ARGS__)
__attribute__((format(printf, 2, 3))) const char *format_cause(char out[CAUSE_BYTES],
                                                               const char *format, ...);

static inline store_result failure_of(store_code code, const char *cause, bool may_have_run) {
  return (store_result){
      .code = code, .text = cause, .text_len = strlen(cause), .may_have_run = may_have_run};
}
