/* What to do when Redis answers a whole call with an error. Only what certainly did not run is sent
 * again from here, and at once; any retry that needs a pause is the submitter's. */
#include "redis/batch.h"
#include "redis/state.h"

enum { MOST_REDIRECTS = 8 };

static void fail_with(const batch *sent, const connection *conn, store_code code,
                      const redisReply *error) {
  batch_fail(sent, code,
             CAUSE("Redis at %s answered: %s", conn->peer.text, REPLY_ERROR_TEXT(error)),
             refusal_may_have_run(refusal_of(error)));
}

static void send_again(const batch *sent, node *target, unsigned lane_index,
                       const redisReply *error) {
  node_mark_busy(target);
  for (size_t i = sent->count; i-- > 0;) {
    store_request *request = sent->requests[i];
    if (request->redirects++ < MOST_REDIRECTS) {
      backlog_add_first(&target->requests, request, lane_index);
      continue;
    }
    const char *cause = CAUSE("too many redirects; the last was: %s", REPLY_ERROR_TEXT(error));
    store_result failure = failure_of(STORE_UNAVAILABLE, cause, false);
    request->done(request, &failure);
  }
}

void batch_handle_refusal(const batch *sent, connection *conn, const redisReply *error) {
  unsigned script_index = sent->requests[0]->script->index;
  refusal kind = refusal_of(error);
  if (kind == REFUSAL_NOPERM && sent->count > 1) {
    return send_again(sent, sent->server, LANE_ALONE, error);
  }
  switch (kind) {
  case REFUSAL_NOSCRIPT:
    return send_again(sent, sent->server, script_index, error);
  case REFUSAL_READONLY:
    connection_close(conn, STORE_UNAVAILABLE, "it has become a read-only replica");
    return fail_with(sent, conn, STORE_UNAVAILABLE, error);
  case REFUSAL_NOAUTH:
    connection_close(conn, STORE_DENIED, REPLY_ERROR_TEXT(error));
    return fail_with(sent, conn, STORE_DENIED, error);
  case REFUSAL_NOPERM:
  case REFUSAL_UNKNOWN_COMMAND:
  case REFUSAL_DENIED_IN_SCRIPT:
    return fail_with(sent, conn, STORE_DENIED, error);
  default:
    return fail_with(sent, conn, STORE_UNAVAILABLE, error);
  }
}
