#include "redis/net/command.h"

#include "base/reserve.h"

typedef struct plain_command {
  awaited sent; /* its link also serves while it waits */
  buffer encoded;
  redis_reply_fn *done;
  void *data;
} plain_command;

static void finish(awaited *sent, const redisReply *reply, const store_result *failure) {
  plain_command *command = CONTAINER_OF(sent, plain_command, sent);
  command->done(reply, failure, command->data);
  buffer_destroy(&command->encoded);
  reserve_free(command);
}

static void on_reply(awaited *sent, connection *from, const redisReply *reply) {
  store_result failure = failure_of(STORE_UNAVAILABLE, from->cause, true);
  finish(sent, reply, reply == NULL ? &failure : NULL);
}

bool commands_add(list *commands, const bytes_view *arguments, size_t count, redis_reply_fn *done,
                  void *data) {
  buffer encoded = {.is_vital = true};
  append_command(&encoded, arguments, count);
  plain_command *command = encoded.failed ? NULL : reserve_allocate(RESERVE_LINK, sizeof *command);
  if (command == NULL) {
    buffer_destroy(&encoded);
    return false;
  }
  *command = (plain_command){{.on_reply = on_reply}, encoded, done, data};
  list_append(commands, &command->sent.link);
  return true;
}

void commands_send(list *commands, connection *conn) {
  for (list_node *first; (first = list_shift(commands)) != NULL;) {
    plain_command *command = CONTAINER_OF(first, plain_command, sent.link);
    buffer_append(&conn->wire.output, command->encoded.bytes, command->encoded.len);
    command->sent.sent_us = leasedog_now_us();
    connection_await(conn, &command->sent);
  }
}

bool command_ask(connection *conn, const bytes_view *arguments, size_t count, redis_reply_fn *done,
                 void *data) {
  list one = {0};
  bool is_added = commands_add(&one, arguments, count, done, data);
  commands_send(&one, conn);
  return is_added;
}

void commands_fail(list *commands, const store_result *failure) {
  list before = *commands;
  *commands = (list){0};
  for (list_node *first; (first = list_shift(&before)) != NULL;) {
    finish(CONTAINER_OF(first, awaited, link), NULL, failure);
  }
}
