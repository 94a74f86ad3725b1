/* Bytes over one connected socket, in the clear or through TLS. Never blocks or raises SIGPIPE. */
#pragma once

#include <sys/types.h>

#include "redis/net/network.h"

typedef struct stream {
  int fd; /* -1 until connected */
  struct ssl_st *tls;
  buffer output;
  size_t written_len; /* of `output`; kept apart so that a partial write moves no bytes */
  bool wants_writable;
  store_code failure; /* STORE_OK until something fails */
  char cause[256];
} stream;

/* Writes what the socket takes of `output`. A failure shows in the next stream_read(). */
void stream_write(stream *wire);

/* How many bytes were read: 0 if there are none for now, and -1 after a failure or the end. */
ssize_t stream_read(stream *wire, char *bytes, size_t capacity);

/* The first failure stands. Returns -1. */
ssize_t stream_fail(stream *wire, store_code code, const char *cause);

void stream_close(stream *wire, reactor *events);
