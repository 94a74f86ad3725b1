/* The address of one server, as a URL, a sentinel or a cluster gives it. */
#pragma once

#include <stdint.h>

#include "base/view.h"

enum { HOST_MAX_BYTES = 255 };

/* Where one server listens. */
typedef struct address {
  char host[HOST_MAX_BYTES + 1]; /* a name, an IP address without brackets, or a socket's path */
  uint16_t port;                 /* 0 for a unix socket */
  char text[HOST_MAX_BYTES + sizeof "[]:65535"]; /* for messages */
} address;

/* False unless `host` could be a host name or an IP address, and `port` a port. */
bool address_of_host(address *out, bytes_view host, int64_t port);

/* False if the path is empty or too long for a socket. */
bool address_of_socket(address *out, const char *path);

bool address_equals(const address *a, const address *b);
