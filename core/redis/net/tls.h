/* TLS through OpenSSL, which is not touched unless a URL asks for it. */
#pragma once

#include "redis/net/stream.h"

typedef struct tls_context tls_context;

/* Reads the files that `url` names; it must outlive the context. OK, INVALID or EXHAUSTED. */
leasedog_outcome tls_context_open(const redis_url *url, tls_context **context);
void tls_context_close(tls_context *context);

/* Puts TLS on a connected stream. The handshake runs inside the first reads and writes. */
bool tls_begin(stream *wire, tls_context *context, const address *peer);
void tls_end(stream *wire);

/* As stream_read(). A read with room for 16 KB leaves nothing behind in OpenSSL's buffers. */
ssize_t tls_read(stream *wire, char *bytes, size_t capacity);
ssize_t tls_write(stream *wire, const char *bytes, size_t len);
