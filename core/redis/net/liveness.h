/* Whether a connection is alive. Only silence counts against it, so a slow link keeps working:
 * after a command's patience it is marked silent, and after the command timeout it is closed. */
#pragma once

#include "redis/net/connection.h"

/* No patience is shorter: a busy machine or Redis's fork() stops any link for this long. */
#define LEAST_PATIENCE_US (50 * US_PER_MS)

void liveness_start(connection *conn);
void liveness_note_sent(connection *conn, const awaited *command);
void liveness_note_reply(connection *conn, const awaited *command);
void liveness_end_silence(connection *conn);
