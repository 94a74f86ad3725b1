/* What the stress programs share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "leasedog.h"

#define REQUIRE(condition)                                                                         \
  ((condition) ? (void)0                                                                           \
               : (fprintf(stderr, "%s:%d: not so: %s (last error: %s)\n", __FILE__, __LINE__,      \
                          #condition, leasedog_last_error()),                                      \
                  _exit(1)))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define TEXT(literal) (literal), sizeof(literal) - 1

/* Follows one lock's events, and requires the order that leasedog.h promises. */
typedef struct event_order {
  enum { AWAITS_OUTCOME, IS_SAFE, IS_AT_RISK, IS_OVER, IS_RELEASED } stage;
} event_order;

static inline void event_order_add(event_order *order, const leasedog_event *event) {
  static const struct {
    unsigned from_stages, to_stage;
  } moves[] = {
      [LEASEDOG_EVENT_ACQUIRED] = {1 << AWAITS_OUTCOME, IS_SAFE},
      [LEASEDOG_EVENT_REFUSED] = {1 << AWAITS_OUTCOME, IS_OVER},
      [LEASEDOG_EVENT_AT_RISK] = {1 << IS_SAFE, IS_AT_RISK},
      [LEASEDOG_EVENT_RECOVERED] = {1 << IS_AT_RISK, IS_SAFE},
      [LEASEDOG_EVENT_LOST] = {1 << IS_SAFE | 1 << IS_AT_RISK, IS_OVER},
      [LEASEDOG_EVENT_RELEASED] = {1 << IS_SAFE | 1 << IS_AT_RISK | 1 << IS_OVER, IS_RELEASED}};
  REQUIRE(moves[event->type].from_stages & (1U << order->stage));
  REQUIRE(event->detail != NULL);
  order->stage = moves[event->type].to_stage;
}
