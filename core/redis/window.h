/* How much may be on its way to one server. What has been sent cannot be overtaken, and its lease
 * is already running, so a window should fill the link and add only a short queue. Each one grows
 * while replies come promptly, and shrinks when they come late. No I/O here. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct window {
  int64_t growth_bytes; /* since the start; may be negative */
  bool is_full;         /* it kept something back at the latest flush */
} window;

/* All zeroes is a fresh pair. */
typedef struct windows {
  window renewals, others;
  int64_t base_us; /* the round trip with no queue of our making */
  int64_t sampled_us;
  bool are_renewals_late;      /* the latest one was */
  int64_t overloaded_since_us; /* 0 unless renewals are keeping new locks back */
} windows;

/* What the windows need to know about a call. */
typedef struct flight {
  size_t bytes;
  int64_t lease_us; /* the shortest of its rows; 0 if none has one */
  int64_t due_us;   /* for renewals: when the first should have gone */
  bool is_renewal;
  bool is_alone; /* nothing was ahead of it */
  bool is_light; /* nothing was ahead of it but renewals that keep up */
} flight;

enum { LEAST_WINDOW_BYTES = 4 << 10, FIRST_WINDOW_BYTES = 32 << 10 };

static inline size_t window_bytes(const window *of) {
  return (size_t)(FIRST_WINDOW_BYTES + of->growth_bytes);
}

void windows_note_reply(windows *link, const flight *call, int64_t sent_us, int64_t now_us);
