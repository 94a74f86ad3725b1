/* How much may be on its way to one server. What has been sent cannot be overtaken, and its lease
 * is already running, so a window should fill the link and add only a short queue. Each one grows
 * while replies come promptly, and shrinks when they come late. No I/O here. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct window {
  int64_t growth_bytes;   /* since the start; may be negative */
  size_t elsewhere_bytes; /* on the connections that are not being written to */
  bool is_full;           /* it kept something back at the latest flush */
} window;

/* All zeroes is a fresh pair. */
typedef struct windows {
  window renewals, others;
  int64_t base_us;                      /* the round trip with no queue of our making */
  int64_t base_wait_us, latest_wait_us; /* the part of a trip that is spent on replicas */
  int64_t sampled_us;
  int64_t shortest_lease_us, shortest_lease_ends_us; /* of those that are running */
  int64_t coming_upkeep;                             /* of the calls that are out */
  int64_t answered_weight;                           /* of all calls so far */
  bool are_renewals_late;                            /* the latest one was */
  bool are_renewals_behind;    /* that, or some are waiting for their window */
  int64_t overloaded_since_us; /* 0 unless renewals are keeping new locks back */
  /* How long the narrowest part of the way was busy with recent calls, and with how much. */
  double busy_us, carried_weight;
  double us_per_weight; /* 0 until the link has been seen full */
} windows;

/* What the windows need to know about a call. */
typedef struct flight {
  size_t bytes;
  int64_t weight;   /* see store_row_weight() */
  int64_t upkeep;   /* of the locks that it asks for */
  int64_t lease_us; /* the shortest of its rows; 0 if none has one */
  int64_t due_us;   /* for renewals: when the first should have gone */
  int64_t sent_us, replied_us;
  int64_t answered_weight; /* the link's, when this was sent */
  bool is_renewal;
  bool skips_replicas; /* unlike other calls to this server, so its trip is no measure */
  bool shares_wait; /* with so much else that the time for replicas says little about the route */
  bool is_alone;    /* nothing was ahead of it */
  bool is_light;    /* nothing was ahead of it but renewals that keep up */
} flight;

enum { LEAST_WINDOW_BYTES = 4 << 10, FIRST_WINDOW_BYTES = 32 << 10 };

static inline size_t window_bytes(const window *of) {
  return (size_t)(FIRST_WINDOW_BYTES + of->growth_bytes);
}

/* A call's trip ends with its reply, or else when replicas confirm it or take too long. */
void windows_note_trip(windows *link, const flight *call, int64_t now_us);

/* Whether the link has time for more locks, beside those whose store_upkeep() adds up to this. */
bool windows_can_keep_more(const windows *link, int64_t upkeep);
