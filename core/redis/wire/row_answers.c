/* What the numbers in a row's answer mean. scripts/redis/lib/batch.lua numbers its codes as
 * store_code does. */
#include <stdlib.h>

#include "base/clock.h"
#include "redis/wire/rows.h"

static void read_acquire(unsigned kind, const row_answer *answer, store_result *result) {
  if (answer->code == STORE_BUSY) {
    result->refusal.left_ms = answer->number;
    result->refusal.is_read_write = kind == KIND_WATCH_RELEASE && answer->extra != 0;
    result->refusal.is_by_java = kind < LEASEDOG_KIND_COUNT && (answer->extra & 1) != 0;
    result->refusal.joined_us = answer->extra / 2;
    return;
  }
  if (answer->code == STORE_CONFLICT) {
    result->is_full = kind == LEASEDOG_KIND_MEMBER && answer->number != 0;
    return;
  }
  if (kind == KIND_WATCH_MEMBERS) {
    result->members.version = (uint64_t)answer->number;
    result->members.left_ms = answer->extra;
    return;
  }
  if (answer->code == STORE_GONE) {
    result->reservation.clock_ms = answer->number;
    return;
  }
  int64_t extra = max_i64(answer->extra, 0);
  result->grant.token = (uint64_t)answer->number;
  if (kind == LEASEDOG_KIND_EXCLUSIVE)
    result->grant.spare_token_count = (uint8_t)min_i64(extra, UINT8_MAX);
  if (kind != LEASEDOG_KIND_PERMIT) return;
  result->grant.free_count = (uint16_t)extra;
  result->grant.permits = (uint32_t)(extra >> 16);
}

/* The text is "<engine id>:<serial>" if nobody heard the notice. */
static void read_force(const row_answer *answer, store_result *result) {
  char *end = NULL;
  result->forced.engine_id = strtoull(answer->text, &end, 16);
  result->forced.serial = *end == ':' ? strtoull(end + 1, NULL, 16) : 0;
}

store_result row_read(store_operation operation, unsigned kind, const row_answer *answer) {
  store_result result = {.code = answer->code,
                         .may_have_run = true,
                         .text = answer->text,
                         .text_len = answer->text_len,
                         .line = answer->line};
  if (operation == OP_RENEW) result.line.is_wanted = answer->number > 0;
  if (operation == OP_RENEW &&
      row_script(&(store_request){.operation = OP_RENEW, .kind = kind}) == &script_renew)
    result.line.ask_id = (uint32_t)answer->extra;
  switch (operation) {
  case OP_ACQUIRE:
    read_acquire(kind, answer, &result);
    break;
  case OP_RENEW:
    if (kind == LEASEDOG_KIND_PERMIT) read_acquire(kind, answer, &result);
    break;
  case OP_RELEASE:
    result.release.woken_count = answer->number;
    break;
  case OP_DETACH:
    result.reservation.clock_ms = answer->number;
    result.reservation.left_ms = answer->extra;
    break;
  case OP_EVAL:
    result.script.value_count = result.script.hold_index = (size_t)answer->number;
    break;
  case OP_LATCH:
    result.latch.count = answer->number;
    result.latch.clock_ms = answer->extra;
    break;
  case OP_HISTORY:
    result.last_id = (stream_id){(uint64_t)answer->number, (uint64_t)answer->extra};
    break;
  case OP_JOBS:
    result.period.last_start_ms = answer->number;
    result.period.clock_ms = answer->extra;
    break;
  case OP_INSPECT:
    result.page.lease_left_ms = answer->number;
    result.page.cursor = (uint64_t)answer->extra;
    break;
  case OP_FORCE:
    read_force(answer, &result);
    break;
  case OP_RECOUNT:
    result.recount.free_count = answer->number;
    result.recount.used_count = answer->extra;
    break;
  case OP_PROBE:
    result.probe.clock_us = answer->number;
    result.probe.token_counter = answer->extra;
    break;
  default:
    break;
  }
  return result;
}
