/* Where one server listens. */
#pragma once

#include <stdint.h>

#include "base/row.h"

enum { HOST_MAX_BYTES = 255 };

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

/* Decimal digits as a number up to `most`, or -1. */
int64_t count_of_digits(bytes_view digits, int64_t most);
