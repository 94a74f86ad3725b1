#include "redis/route/window.h"

#include "base/clock.h"
#include "lock/store.h"

/* A shorter queue could not be told from the jitter of a busy machine. */
#define SHORT_QUEUE_US (20 * US_PER_MS)
#define SHORTEST_QUEUE_US (2 * US_PER_MS)
#define LONGEST_RENEWAL_TRIP_US (2 * US_PER_S)

enum { MOST_WINDOW_BYTES = 32 << 20, RENEWAL_TRIPS_PER_LEASE = 8, MEASURED_WINDOWS = 4 };

/* Renewing every lock once may take this much of a lease. At the default ratio, the link is then
 * busy for three quarters of the time, and there is time to renew them all again after a reconnect.
 */
#define MOST_LEASE_SHARE 0.25

/* Well under 1, since the known cost of a call lags behind a link that slows down. */
#define QUEUED_TRIP_SHARE 0.4

/* A route can also get longer, and only a call with little beside it can tell that from a queue. */
static void follow(int64_t *least_us, int64_t sample_us, bool is_alone, int64_t light_us) {
  if (is_alone || sample_us <= *least_us) {
    *least_us = sample_us;
  } else {
    double share = (double)min_i64(light_us, sample_us) / (double)sample_us / 2;
    *least_us += (int64_t)((double)(sample_us - *least_us) * share);
  }
}

/* Renewals can keep up and still stand in a queue. If that passed for a longer route, the window
 * would grow with it, until every lease ran out on the way. */
static bool has_queued(const windows *link, const flight *call, int64_t now_us) {
  double ahead_us = (double)(link->answered_weight - call->answered_weight) * link->us_per_weight;
  return ahead_us > QUEUED_TRIP_SHARE * (double)(now_us - call->sent_us);
}

static void update_base(windows *link, const flight *call, int64_t now_us) {
  bool is_light = call->is_light && !has_queued(link, call, now_us);
  int64_t light_us = is_light ? now_us - link->sampled_us : 0;
  int64_t reply_us = link->base_us - link->base_wait_us;
  follow(&reply_us, call->replied_us - call->sent_us, call->is_alone, light_us);
  follow(&link->base_wait_us, now_us - call->replied_us, call->is_alone && !call->shares_wait,
         call->shares_wait ? 0 : light_us);
  link->base_us = reply_us + link->base_wait_us;
}

/* All calls stand in one queue, so the shortest lease says how long that may be. One that could not
 * be renewed even without a queue has no say. */
static void update_shortest_lease(windows *link, const flight *call, int64_t now_us) {
  if (now_us >= link->shortest_lease_ends_us) link->shortest_lease_us = NEVER_US;
  if (call->lease_us <= 2 * link->base_us || call->lease_us > link->shortest_lease_us) return;
  link->shortest_lease_us = call->lease_us;
  link->shortest_lease_ends_us = now_us + call->lease_us;
}

/* A call may have to sit through the WAIT before its own. But a grant and its first renewal must
 * both return within one lease, so a queue may take only a part of what two trips leave of it. */
static int64_t allowed_queue_us(const windows *link) {
  int64_t queue_us = max_i64(link->base_us / 2, SHORT_QUEUE_US) + link->base_wait_us;
  return max_i64(min_i64(queue_us, (link->shortest_lease_us / 2 - link->base_us) / 4),
                 SHORTEST_QUEUE_US);
}

/* Over one round trip, this at most doubles or halves the window. */
static void resize(window *changed, const flight *call, double share) {
  if (share > 0 && !changed->is_full) return;
  share = share > 1 ? 1 : share < -0.5 ? -0.5 : share;
  int64_t bytes = (int64_t)window_bytes(changed) + (int64_t)((double)call->bytes * share);
  changed->growth_bytes =
      max_i64(LEAST_WINDOW_BYTES, min_i64(bytes, MOST_WINDOW_BYTES)) - FIRST_WINDOW_BYTES;
}

/* A call occupies the link from when the one before it left, or from when it arrived itself. Light
 * traffic shows mostly jitter, so only a full link can raise the cost. */
static void measure_cost(windows *link, const flight *call, const window *own, int64_t now_us) {
  if (call->is_alone && !call->shares_wait && call->bytes < LEAST_WINDOW_BYTES / 2) return;
  int64_t queue_us = allowed_queue_us(link);
  int64_t busy_us = now_us - max_i64(link->sampled_us, call->sent_us + link->base_us);
  double kept = 1 / (1 + (double)call->bytes / (double)(MEASURED_WINDOWS * window_bytes(own)));
  /* Any longer, and it was a stall, which says nothing about the pace. */
  busy_us = min_i64(max_i64(busy_us, 0), 4 * (link->base_us + queue_us));
  link->busy_us = link->busy_us * kept + (double)busy_us;
  /* Taking a lock may be one command, and renewing it is two. */
  double weight = (double)call->weight / (call->is_renewal ? 1 : 2);
  link->carried_weight = link->carried_weight * kept + weight;
  double us_per_weight = link->busy_us / link->carried_weight;
  bool is_link_full = (own->is_full || link->overloaded_since_us != 0) &&
                      now_us - call->sent_us > link->base_us + queue_us / 2;
  if (is_link_full || us_per_weight < link->us_per_weight) link->us_per_weight = us_per_weight;
}

bool windows_can_keep_more(const windows *link, int64_t upkeep) {
  return (double)(upkeep + link->coming_upkeep) * link->us_per_weight <=
         MOST_LEASE_SHARE * STORE_UPKEEP_PERIOD_MS * US_PER_MS;
}

void windows_note_trip(windows *link, const flight *call, int64_t now_us) {
  int64_t sent_us = call->sent_us;
  int64_t trip_us = max_i64(now_us - sent_us, 1);
  if (!call->skips_replicas) update_base(link, call, now_us);
  link->answered_weight += call->weight;
  update_shortest_lease(link, call, now_us);
  int64_t queue_us = allowed_queue_us(link);
  int64_t grow_below_us = link->base_us + queue_us;
  int64_t shrink_above_us = grow_below_us;
  window *own = call->is_renewal ? &link->renewals : &link->others;
  if (!call->skips_replicas) {
    measure_cost(link, call, own, now_us);
    link->sampled_us = now_us;
  }
  if (call->is_renewal) {
    /* Renewals yield last. The later they are, the longer a queue they accept, so that a wrong
     * idea of the base cannot hold them back. */
    shrink_above_us = max_i64(
        grow_below_us + queue_us - link->base_wait_us,
        min_i64(link->shortest_lease_us / RENEWAL_TRIPS_PER_LEASE, LONGEST_RENEWAL_TRIP_US));
    grow_below_us = min_i64(grow_below_us + max_i64(sent_us - call->due_us, 0), shrink_above_us);
    link->are_renewals_late = now_us - call->due_us > link->base_us + shrink_above_us;
  }
  if (trip_us > shrink_above_us) {
    resize(own, call, (double)shrink_above_us / (double)trip_us - 1);
  } else if (trip_us < grow_below_us) {
    resize(own, call, (double)(grow_below_us - trip_us) / (double)queue_us);
  }
  /* What is granted at some pace comes up for renewal at the same pace. */
  if (!call->is_renewal && !link->are_renewals_late) {
    link->renewals.growth_bytes = max_i64(link->renewals.growth_bytes, link->others.growth_bytes);
  }
}
