#include "lock/hold.h"

#include <stdlib.h>

#include "base/clock.h"

static size_t size_with_nul(const char *text) { return text != NULL ? strlen(text) + 1 : 0; }

static bytes_view copy_text(char *space, const char *text) {
  if (text == NULL) return (bytes_view){0};
  return (bytes_view){space, (size_t)(stpcpy(space, text) - space)};
}

static bool add_terms(hold *held, const char *owner, const char *label, uint64_t parameter) {
  size_t owner_bytes = size_with_nul(owner);
  hold_terms *terms = malloc(sizeof *terms + owner_bytes + size_with_nul(label));
  if (terms == NULL) return false;
  char *space = (char *)(terms + 1);
  *terms = (hold_terms){.hold = held,
                        .owner = copy_text(space, owner),
                        .label = copy_text(space + owner_bytes, label),
                        .parameter = parameter};
  held->terms = terms;
  return true;
}

hold_terms *hold_need_terms(hold *held) {
  if (held->terms == NULL) add_terms(held, NULL, NULL, 0);
  return held->terms;
}

hold *hold_create(const hold_order *order, size_t header_bytes) {
  size_t key_len = order->prefix.len + order->name.len;
  size_t hold_bytes = offsetof(hold, key) + key_len + 1;
  char *memory = malloc(header_bytes + (hold_bytes > sizeof(hold) ? hold_bytes : sizeof(hold)));
  if (memory == NULL) return NULL;
  memset(memory, 0, header_bytes + offsetof(hold, key));

  hold *held = (hold *)(memory + header_bytes);
  held->kind = (uint8_t)order->kind;
  held->since_us = order->now_us;
  held->is_try = order->wait_ms == 0;
  held->wait_until_us = held->is_try ? NEVER_US : after_ms(order->now_us, order->wait_ms);
  held->has_fixed_lease = order->lease_ms != LEASEDOG_WATCHDOG;
  if (held->has_fixed_lease) atomic_init(&held->lease_ms, (uint32_t)order->lease_ms);
  held->key_len = (uint16_t)key_len;
  if (order->prefix.len > 0) memcpy(held->key, order->prefix.bytes, order->prefix.len);
  memcpy(held->key + order->prefix.len, order->name.bytes, order->name.len);
  held->key[key_len] = '\0';

  bool needs_terms = order->owner != NULL || order->label != NULL || order->parameter != 0 ||
                     order->release_after_ms != 0;
  if (needs_terms && !add_terms(held, order->owner, order->label, order->parameter)) {
    free(memory);
    return NULL;
  }
  if (needs_terms) atomic_init(&held->terms->limit_ms, order->release_after_ms);
  return held;
}

bool hold_move_limit(hold *held, int64_t now_us, int64_t limit_ms) {
  int64_t ends_us = held->terms->limit_ends_us;
  do {
    if (ends_us <= now_us || hold_live_deadline_us(held, now_us) == 0) return false;
  } while (!atomic_compare_exchange_weak(&held->terms->limit_ends_us, &ends_us,
                                         after_ms(now_us, limit_ms)));
  held->terms->limit_ms = limit_ms;
  return true;
}

void hold_destroy(hold *held, size_t header_bytes) {
  if (held->terms != NULL) free(held->terms->group);
  free(held->terms);
  free((char *)held - header_bytes);
}
