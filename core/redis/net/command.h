/* Plain commands, which wait in a list until there is a connection for them. */
#pragma once

#include "redis/net/connection.h"

/* On true, `done` runs exactly once, after the list is sent or failed. */
bool commands_add(list *commands, const bytes_view *arguments, size_t count, redis_reply_fn *done,
                  void *data);

void commands_send(list *commands, connection *conn);

/* Sends one command at once. On true, `done` runs exactly once, later. */
bool command_ask(connection *conn, const bytes_view *arguments, size_t count, redis_reply_fn *done,
                 void *data);

/* Leaves those that the callbacks add. */
void commands_fail(list *commands, const store_result *failure);
