#include "redis/net/stream.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/reserve.h"

enum { KEPT_OUTPUT_BYTES = 2 << 20 };

ssize_t stream_fail(stream *self, store_code code, const char *cause) {
  if (self->failure != STORE_OK) return -1;
  self->failure = code;
  snprintf(self->cause, sizeof self->cause, "%s", cause);
  return -1;
}

static ssize_t fail_unless_blocked(stream *self) {
  return errno == EAGAIN || errno == EINTR ? 0 : stream_fail(self, STORE_UNAVAILABLE, CAUSE("%m"));
}

static ssize_t write_some(stream *self, const char *bytes, size_t len) {
  if (self->tls != NULL) return tls_write(self, bytes, len);
  ssize_t count = send(self->fd, bytes, len, MSG_NOSIGNAL);
  self->wants_writable = count < (ssize_t)len;
  return count >= 0 ? count : fail_unless_blocked(self);
}

/* Moves bytes only when that halves the buffer, so draining takes linear time. */
static void drop_written(stream *self) {
  buffer *output = &self->output;
  size_t left = output->len - self->written_len;
  if (self->written_len < left || self->written_len == 0) return;
  memmove(output->bytes, output->bytes + self->written_len, left);
  output->len = left;
  self->written_len = 0;
  if (left > 0) return;
  if (output->capacity > KEPT_OUTPUT_BYTES || reserve_contains(output->bytes))
    buffer_destroy(output);
}

void stream_write(stream *self) {
  const buffer *output = &self->output;
  if (output->failed) stream_fail(self, STORE_UNAVAILABLE, "out of memory");
  self->wants_writable = false;
  while (self->failure == STORE_OK && !self->wants_writable && self->written_len < output->len) {
    ssize_t count =
        write_some(self, output->bytes + self->written_len, output->len - self->written_len);
    if (count <= 0) break;
    self->written_len += (size_t)count;
  }
  /* This makes the socket readable, after whatever the server said before it hung up. */
  if (self->failure != STORE_OK) shutdown(self->fd, SHUT_RDWR);
  if (self->failure == STORE_OK) drop_written(self);
}

ssize_t stream_read(stream *self, char *bytes, size_t capacity) {
  if (self->tls != NULL) return tls_read(self, bytes, capacity);
  ssize_t count = recv(self->fd, bytes, capacity, 0);
  if (count == 0) return stream_fail(self, STORE_UNAVAILABLE, "the server closed the connection");
  return count > 0 ? count : fail_unless_blocked(self);
}

void stream_close(stream *self, reactor *events) {
  if (self->tls != NULL) tls_end(self);
  if (self->fd >= 0) reactor_close_socket(events, self->fd);
  self->fd = -1;
  buffer_destroy(&self->output);
}
