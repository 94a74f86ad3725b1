#include "redis/net/stream.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/reserve.h"
#include "redis/net/tls.h"

enum { KEPT_OUTPUT_BYTES = 2 << 20 };

ssize_t stream_fail(stream *wire, store_code code, const char *cause) {
  if (wire->failure != STORE_OK) return -1;
  wire->failure = code;
  snprintf(wire->cause, sizeof wire->cause, "%s", cause);
  return -1;
}

static ssize_t fail_unless_blocked(stream *wire) {
  return errno == EAGAIN || errno == EINTR ? 0 : stream_fail(wire, STORE_UNAVAILABLE, CAUSE("%m"));
}

static ssize_t write_some(stream *wire, const char *bytes, size_t len) {
  if (wire->tls != NULL) return tls_write(wire, bytes, len);
  ssize_t count = send(wire->fd, bytes, len, MSG_NOSIGNAL);
  wire->wants_writable = count < (ssize_t)len;
  return count >= 0 ? count : fail_unless_blocked(wire);
}

/* Moves bytes only when that halves the buffer, so draining takes linear time. */
static void drop_written(stream *wire) {
  buffer *output = &wire->output;
  size_t left = output->len - wire->written_len;
  if (wire->written_len < left || wire->written_len == 0) return;
  memmove(output->bytes, output->bytes + wire->written_len, left);
  output->len = left;
  wire->written_len = 0;
  if (left > 0) return;
  if (output->capacity > KEPT_OUTPUT_BYTES || reserve_contains(output->bytes))
    buffer_destroy(output);
}

void stream_write(stream *wire) {
  const buffer *output = &wire->output;
  if (output->failed) stream_fail(wire, STORE_UNAVAILABLE, "out of memory");
  wire->wants_writable = false;
  while (wire->failure == STORE_OK && !wire->wants_writable && wire->written_len < output->len) {
    ssize_t count =
        write_some(wire, output->bytes + wire->written_len, output->len - wire->written_len);
    if (count <= 0) break;
    wire->written_len += (size_t)count;
  }
  /* This makes the socket readable, after whatever the server said before it hung up. */
  if (wire->failure != STORE_OK) shutdown(wire->fd, SHUT_RDWR);
  if (wire->failure == STORE_OK) drop_written(wire);
}

ssize_t stream_read(stream *wire, char *bytes, size_t capacity) {
  if (wire->tls != NULL) return tls_read(wire, bytes, capacity);
  ssize_t count = recv(wire->fd, bytes, capacity, 0);
  if (count == 0) return stream_fail(wire, STORE_UNAVAILABLE, "the server closed the connection");
  return count > 0 ? count : fail_unless_blocked(wire);
}

void stream_close(stream *wire, reactor *events) {
  if (wire->tls != NULL) tls_end(wire);
  if (wire->fd >= 0) reactor_close_socket(events, wire->fd);
  wire->fd = -1;
  buffer_destroy(&wire->output);
}
