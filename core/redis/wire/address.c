#include "redis/wire/address.h"

#include <stdio.h>
#include <strings.h>
#include <sys/un.h>

#include "base/error.h"

static const char host_characters[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:%";

bool address_of_host(address *out, bytes_view host, int64_t port) {
  if (host.len == 0 || host.len > HOST_MAX_BYTES || port < 1 || port > UINT16_MAX) return false;
  char name[sizeof out->host] = {0};
  memcpy(name, host.bytes, host.len);
  if (strspn(name, host_characters) != host.len) return false;
  memcpy(out->host, name, sizeof name);
  out->port = (uint16_t)port;
  snprintf(out->text, sizeof out->text, strchr(name, ':') ? "[%s]:%hu" : "%s:%hu", name, out->port);
  return true;
}

bool address_of_socket(address *out, const char *path) {
  size_t len = strlen(path);
  if (len == 0 || len >= sizeof((struct sockaddr_un){0}.sun_path)) return false;
  *out = (address){0};
  memcpy(out->host, path, len);
  printable(out->text, sizeof out->text, path, len);
  return true;
}

bool address_equals(const address *a, const address *b) {
  return a->port == b->port && strcasecmp(a->host, b->host) == 0;
}
