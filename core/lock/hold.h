/* A hold is one request for one name, from its wait to its release. Every kind of lock goes through
 * the same states; the table in lifecycle.c says what each one does, and what may follow it. */
#pragma once

#include <stdatomic.h>

#include "base/list.h"
#include "base/table.h"
#include "base/view.h"
#include "leasedog.h"

typedef enum hold_state {
  /* Waiting */
  HOLD_NEW,         /* about to queue or to ask */
  HOLD_QUEUED,      /* behind other holds of this engine */
  HOLD_ASKING,      /* a request for the lock is on its way */
  HOLD_SLEEPING,    /* the lock was taken; a message or its timer wakes it */
  HOLD_ASK_BACKOFF, /* its request failed; only its timer or a reconnect wakes it */
  /* Holding */
  HOLD_HELD,          /* until its next renewal is due */
  HOLD_RENEWING,      /* a renewal, or a hand-over's token, is on its way */
  HOLD_RENEW_BACKOFF, /* its renewal failed */
  /* Leaving */
  HOLD_ENDED,         /* its wait or its hold is over, and it is about to clear up */
  HOLD_RELEASING,     /* its first release is on its way, and local waiters wait for the answer */
  HOLD_STANDING_BACK, /* released; keeps local waiters back while other processes have their turn */
  HOLD_KEEPING_PLACE, /* released; has kept a place in line for the engine's next waiter */
  HOLD_LAPSING,       /* lost; leaves its field in Redis until the drift margin has passed */
  HOLD_CLEARING,      /* a later release is on its way, which nobody waits for */
  HOLD_DETACHING,     /* asks Redis to swap its field for a reservation */
  HOLD_DETACH_BACKOFF, /* that request failed */
  HOLD_CLEAR_BACKOFF,  /* its release failed */
  /* A group stands for other holds, its members, which go through the states above. */
  HOLD_GROUP_GATHERING,
  HOLD_GROUP_HELD,
  HOLD_GROUP_LOST, /* its other members last until it is given back, or their leases end */
  HOLD_GROUP_RELEASING,
  /* A query's holds take nothing: see query.h. */
  HOLD_QUESTION,
  HOLD_QUESTION_BACKOFF,
  HOLD_ALARM, /* only waits for a time */
  /* A follower reads a group's members, and takes nothing either: see following.h. */
  HOLD_FOLLOWER_READING,
  HOLD_FOLLOWER_RESTING,
  HOLD_FOLLOWER_BACKOFF,
  HOLD_DONE,
  HOLD_STATE_COUNT,
} hold_state;

typedef struct hold hold;

/* How a hold stands to the field that its owner has, or hopes to get. */
typedef enum owner_standing {
  STANDING_NONE,
  STANDING_STRANGER,   /* waits for a field of its own */
  STANDING_REENTERING, /* asks Redis to prolong the field */
  STANDING_HOLDER,
  STANDING_LEAVING,   /* its hold is over, and it may have to remove the field */
  STANDING_DETACHING, /* its hold is over, but the field must stay until it has been swapped */
} owner_standing;

/* After a hand-over, Redis still shows the token of an earlier holder of the field. */
typedef enum token_state {
  TOKEN_STORED,
  TOKEN_DUE,       /* to be stored as soon as the name's turn comes */
  TOKEN_POSTPONED, /* has been sent; if that fails, it is due again after the next renewal */
} token_state;

/* One of several callers that share an engine. Each has its own owners and its own progress. */
typedef struct lock_port {
  _Atomic int64_t last_progress_us; /* 0 before the first */
} lock_port;

enum { HEARD_ASK_COUNT = 4 };

/* What most holds do without, kept apart so that a million of them stay small. */
typedef struct hold_terms {
  hold *hold;
  bytes_view owner, label; /* `bytes` is NULL if there is none */
  uint64_t known_token;    /* for a watch of the holder */
  uint64_t via_serial;     /* of the same owner's hold that lets this one in; else 0 */
  int64_t shared_until_us; /* re-entering: the deadline that the holder had */
  list_node ring;      /* of the same owner's holds that have the same standing: see reentry.c */
  table_node by_owner; /* only if it is the oldest of its ring */
  struct channel *channel; /* where it listens for wake-ups */
  list_node listening;
  list_node behind_scout;   /* these three are for scouts.c */
  int64_t joined_us;        /* when it took its place, on Redis's clock; 0 if that is not known */
  uint64_t heir_serial;     /* whose place its release keeps alive; or 0 */
  struct line_place *place; /* while it waits in line */
  uint32_t ask_id;          /* of its own ask */
  uint32_t heard_asks[HEARD_ASK_COUNT]; /* the ids of the latest */
  void *owed_ask; /* the host's, for the label of an ask that it has yet to show */
  uint32_t permits;
  uint16_t take; /* 0 stands for one permit */
  unsigned wakes_to_skip;
  uint8_t standing; /* an owner_standing */
  bool is_oldest;
  bool met_read_write_lock;      /* at its latest refusal, so it listens on that channel */
  const struct ticket *ticket;   /* by which it was to adopt the lock; or NULL */
  struct detachment *detachment; /* while it is detaching */
  struct obstacle *obstacle;     /* while waiting: who Redis last said was in the way */
  char *changed_label;           /* what `label` points to after a change */
  struct group *group;           /* if it stands for several names */
  struct follower *follower;     /* that it stands for; or that of its share, while that lasts */
  uint32_t partition_index;      /* 0 unless a share asked for it */
  _Atomic uint8_t revocation;    /* a leasedog_reason, once its share wants it released */
  _Atomic bool is_stuck;
  bool was_shown_revoked, was_shown_stuck; /* the host's */
  int64_t max_hold_ms;                     /* 0: the policy's */
  const lock_port *port; /* NULL unless the engine is shared; to be read only while it holds */
  list_node port_link;   /* the host's */
  /* Other threads move these two: how long it may be held (0 if it has no such limit), and when
   * that time ends (0 before the grant, and once it has ended). */
  _Atomic int64_t limit_ms, limit_ends_us;
} hold_terms;

struct hold {
  /* Other threads read these three, and `reason`. */
  _Atomic int64_t deadline_us; /* 0 unless held */
  _Atomic uint64_t token;
  _Atomic uint32_t lease_ms;

  uint32_t schedule_index;
  struct lock_name *name; /* NULL while no other hold has its name */
  /* The unions keep a held lock small. */
  union {
    list_node link;       /* with a name: in one of its lists */
    table_node lone_node; /* without one: in the engine's table of lone holds */
  };
  struct lock_request *request; /* in the states that have one on its way; else NULL */
  hold_terms *_Atomic terms;    /* may be made while other threads read it */
  uint64_t serial;              /* with the engine's id, names its field in Redis */
  int64_t since_us;             /* when the wait, the hold or the release began */
  union {
    int64_t wait_until_us; /* while waiting */
    int64_t confirmed_us;  /* while holding: when Redis last answered for it */
    int64_t held_until_us; /* while leaving: the deadline that it had */
  };
  uint32_t cooldown_ms;
  uint16_t attempt;          /* failures in a row if `has_failed`, else refusals */
  uint16_t unanswered_count; /* requests, late ones included */
  uint16_t key_len;
  uint8_t spare_tokens;     /* reserved after `token`, for hand-overs */
  uint8_t kind;             /* indexes lock_kinds */
  uint8_t state;            /* a hold_state */
  _Atomic uint8_t reason;   /* a leasedog_reason: why it is at risk, or was lost */
  uint8_t lacking;          /* the servers of a quorum where its field may be put back */
  uint8_t suspects;         /* those that join them if the next renewal is confirmed without them */
  unsigned token_state : 2; /* a token_state */
  unsigned role : 2;        /* a name_role, which follows from its state and its kind */

  /* What was asked for. These never change. */
  bool is_try : 1;
  bool has_fixed_lease : 1;
  bool asks : 1, hears_asks : 1;
  bool is_member : 1;   /* of a group, which hears its events in place of the host */
  bool is_in_share : 1; /* its membership, or a partition: see share.h */

  /* What has happened to it. */
  bool is_adopting : 1;      /* it has a ticket, and has not been granted */
  bool has_waited : 1;       /* for another holder */
  bool has_failed : 1;       /* the latest request that ended got no answer from Redis */
  bool is_failing_alone : 1; /* its name's is_failing, while it has no name */
  bool is_on_last_lease : 1; /* its group is lost, so it is no longer renewed */
  bool may_be_in_redis : 1;  /* a request with an unknown result may have left something */
  bool may_be_released : 1;  /* a release with an unknown result may have removed its field */
  bool is_in_line : 1;       /* its acquires and its release go through the name's line */
  bool is_looping : 1;       /* it was asked for right after a release of the name */
  bool is_wanted : 1;        /* its latest renewal found a line */
  bool has_lengthened : 1;   /* it has sent a longer lease, perhaps one that is unconfirmed */
  bool is_in_history : 1;    /* its grant has been recorded, and its end is to be */
  bool is_yielding : 1, has_yielded : 1; /* its next release is to pass it on; one has been sent */

  /* Its part in a recovery. */
  bool has_sat_out : 1;   /* its wait was prolonged while a gate settled */
  bool needs_restore : 1; /* its field may be missing, so its next request is a restore */
  bool is_forgotten : 1;  /* by a new era, whose gate waits for that restore */
  bool was_restored : 1;  /* in this era, so if it goes again it has been deleted */

  /* On a quorum: see votes.c. */
  unsigned split_count : 3;     /* rises with each attempt that got too few votes, and decays */
  bool is_token_uneven : 1;     /* some servers show another, until its next renewal */
  bool has_tried_repair : 1;    /* and some server that it can reach still lacks its field */
  bool is_release_unproven : 1; /* it found no field, but not every server answered */

  /* Where it stands with its caller. */
  bool is_given_back : 1;
  bool owes_release_event : 1;
  char key[]; /* the prefix, the name and a NUL */
};

/* What a caller asks for, already checked. */
typedef struct hold_order {
  bytes_view prefix, name;
  unsigned kind;
  int64_t now_us, wait_ms, lease_ms, release_after_ms, max_hold_ms;
  bool asks, hears_asks;
  const lock_port *port;
  const char *owner, *label;
  uint32_t permits, take;
  uint64_t known_token;
  const struct ticket *ticket;
} hold_order;

/* Allocates `header_bytes` for the caller, zeroed, with a hold straight after them. Needs no
 * engine, so any thread may call it. NULL if memory ran out. */
hold *hold_create(const hold_order *order, size_t header_bytes);
void hold_destroy(hold *lock, size_t header_bytes);

/* Its terms, made now if it has none. NULL if memory ran out. */
hold_terms *hold_need_terms(hold *lock);

/* False if memory ran out. */
bool hold_set_label(hold *lock, bytes_view label);

static inline bool is_waiting(const hold *lock) { return lock->state <= HOLD_ASK_BACKOFF; }

static inline bool is_holding(const hold *lock) {
  return lock->state >= HOLD_HELD && lock->state <= HOLD_RENEW_BACKOFF;
}

static inline bool is_leaving(const hold *lock) {
  return lock->state >= HOLD_ENDED && lock->state <= HOLD_CLEAR_BACKOFF;
}

static inline bool is_detaching(const hold *lock) {
  return lock->state == HOLD_DETACHING || lock->state == HOLD_DETACH_BACKOFF;
}

/* Whether the watchdog prolongs its lease. */
static inline bool is_renewed(const hold *lock) {
  return !lock->has_fixed_lease && !lock->is_on_last_lease;
}

/* Whether it asks by prolonging the field that its owner already has. */
static inline bool is_reentering(const hold *lock) {
  return lock->terms != NULL && lock->terms->standing == STANDING_REENTERING;
}

static inline bytes_view hold_key(const hold *lock) {
  return (bytes_view){lock->key, lock->key_len};
}

static inline bytes_view hold_label(const hold *lock) {
  return lock->terms != NULL ? lock->terms->label : (bytes_view){0};
}

/* How many permits it asks for. */
static inline uint16_t hold_take(const hold *lock) {
  return lock->terms != NULL && lock->terms->take != 0 ? lock->terms->take : 1;
}

static inline bool hold_has_owner(const hold *lock) {
  return lock->terms != NULL && lock->terms->owner.bytes != NULL;
}

/* Restarts the time limit of a hold that has one. Any thread; locks_on_limit_moved() must follow.
 * False if the hold has not begun or has ended. */
bool hold_move_limit(hold *lock, int64_t now_us, int64_t limit_ms);

/* The deadline if it is after `now_us`, else 0. Any thread. Whoever finds it passed clears it, so
 * that a renewal in progress on another thread cannot bring back a lock that was seen to end. */
static inline int64_t hold_live_deadline_us(hold *lock, int64_t now_us) {
  int64_t deadline_us = lock->deadline_us;
  while (deadline_us != 0 && deadline_us <= now_us) {
    if (atomic_compare_exchange_weak(&lock->deadline_us, &deadline_us, 0)) return 0;
  }
  return deadline_us;
}
