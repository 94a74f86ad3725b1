/* One request for one name, from its wait to its release. Every kind of lock has this lifecycle:
 *
 *   QUEUED -> ASKING -> HELD -> RELEASING -> STANDING_BACK -> DONE
 *
 * A refusal or a loss joins it at RELEASING, to clear whatever Redis may still have. */
#pragma once

#include <stdatomic.h>

#include "base/list.h"
#include "base/row.h"
#include "base/table.h"
#include "leasedog.h"

typedef enum hold_state {
  HOLD_NEW,
  HOLD_QUEUED,        /* behind others in this engine */
  HOLD_ASKING,        /* waiting for Redis's answer, or asleep until the next attempt */
  HOLD_HELD,          /* granted, and not yet lost or given back */
  HOLD_RELEASING,     /* removing its field from Redis */
  HOLD_STANDING_BACK, /* released; keeps local waiters back while other processes have their turn */
  HOLD_GROUP,         /* stands for other holds, which go through these states: see group.h */
  HOLD_DONE,
} hold_state;

typedef struct hold hold;

/* How a hold stands to the field that its owner has, or hopes to get. */
typedef enum owner_standing {
  STANDING_NONE,
  STANDING_STRANGER,   /* waits for a field of its own */
  STANDING_REENTERING, /* asks Redis to prolong the field */
  STANDING_HOLDER,
  STANDING_LEAVING, /* its hold is over, and it may have to remove the field */
} owner_standing;

/* After a hand-over, Redis still shows the token of an earlier holder of the field. */
typedef enum token_state {
  TOKEN_STORED,
  TOKEN_DUE,       /* to be stored as soon as the name's turn comes */
  TOKEN_POSTPONED, /* has been sent; if that fails, it is due again after the next renewal */
} token_state;

/* What most holds do without, kept apart so that a million of them stay small. */
typedef struct hold_terms {
  hold *hold;
  bytes_view owner, label; /* `bytes` is NULL if there is none */
  uint64_t parameter;      /* the kind's: a total of permits, a known token */
  uint64_t via_serial;     /* of the same owner's hold that lets this one in; else 0 */
  int64_t shared_until_us; /* re-entering: the deadline that the holder had */
  list_node ring;      /* of the same owner's holds that have the same standing: see reentry.c */
  table_node by_owner; /* only if it is the oldest of its ring */
  struct channel *channel; /* where it listens for wake-ups */
  list_node listening;
  unsigned wakes_to_skip;
  uint8_t standing; /* an owner_standing */
  bool is_oldest;
  uint8_t channel_hint; /* from its latest refusal */
  struct group *group;  /* if it stands for several names */
  /* Other threads move these two: how long it may be held (0 if it has no such limit), and when
   * that time ends (0 before the grant, and once it has ended). */
  _Atomic int64_t limit_ms, limit_ends_us;
} hold_terms;

struct hold {
  /* Other threads read these three. */
  _Atomic int64_t deadline_us; /* 0 unless held */
  _Atomic uint64_t token;
  _Atomic uint32_t lease_ms;

  uint32_t schedule_index;
  struct lock_name *name; /* NULL while no other hold has its name */
  union {
    list_node link;       /* in one of the name's lists */
    table_node lone_node; /* without a name */
  };
  struct lock_request *request; /* the attempt that the timer is waiting for */
  hold_terms *terms;
  uint64_t serial;  /* with the engine's id, names its field in Redis */
  int64_t since_us; /* when the wait, the hold or the release began */
  union {
    int64_t wait_until_us; /* QUEUED, ASKING */
    int64_t confirmed_us;  /* HELD: when Redis last answered for it */
    int64_t held_until_us; /* RELEASING: the deadline that it had */
  };
  uint32_t cooldown_ms;
  uint16_t attempt;
  uint16_t unanswered_count; /* requests, late ones included */
  uint16_t key_len;
  uint8_t spare_tokens;     /* reserved after `token`, for hand-overs */
  uint8_t kind;             /* indexes lock_kinds */
  uint8_t state;            /* a hold_state */
  uint8_t reason;           /* a leasedog_reason: why it is at risk, or was lost */
  unsigned token_state : 2; /* a token_state */
  unsigned role : 2;        /* a name_role */
  bool is_try : 1;
  bool has_fixed_lease : 1;
  bool is_reentering : 1;    /* asks by extending its owner's field */
  bool is_backing_off : 1;   /* its last attempt failed, so wake-ups do not hurry it */
  bool may_be_in_redis : 1;  /* a request with an unknown result may have left something */
  bool may_be_released : 1;  /* a release with an unknown result may have removed its field */
  bool is_member : 1;        /* of a group, which hears its events in place of the host */
  bool is_failing_alone : 1; /* its name's is_failing, while it has none */
  bool has_waited : 1;       /* for another holder */
  bool was_lost : 1;
  bool is_given_back : 1;
  bool owes_release_event : 1;
  char key[]; /* the prefix, the name and a NUL */
};

/* What a caller asks for, already checked. */
typedef struct hold_order {
  bytes_view prefix, name;
  unsigned kind;
  int64_t now_us, wait_ms, lease_ms, release_after_ms;
  const char *owner, *label;
  uint64_t parameter;
} hold_order;

/* Allocates `header_bytes` for the caller, zeroed, with a hold straight after them. Needs no
 * engine, so any thread may call it. NULL if memory ran out. */
hold *hold_create(const hold_order *order, size_t header_bytes);
void hold_destroy(hold *held, size_t header_bytes);

/* Its terms, made now if it has none. NULL if memory ran out. */
hold_terms *hold_need_terms(hold *held);

static inline bytes_view hold_key(const hold *held) {
  return (bytes_view){held->key, held->key_len};
}

static inline bytes_view hold_label(const hold *held) {
  return held->terms != NULL ? held->terms->label : (bytes_view){0};
}

static inline bool hold_has_owner(const hold *held) {
  return held->terms != NULL && held->terms->owner.bytes != NULL;
}

/* Restarts the time limit of a hold that has one. Any thread; locks_on_limit_moved() must follow.
 * False if the hold has not begun or has ended. */
bool hold_move_limit(hold *held, int64_t now_us, int64_t limit_ms);

/* The deadline if it is after `now_us`, else 0. Any thread. Whoever finds it passed clears it, so
 * that a renewal in progress on another thread cannot bring back a lock that was seen to end. */
static inline int64_t hold_live_deadline_us(hold *held, int64_t now_us) {
  int64_t deadline_us = held->deadline_us;
  while (deadline_us != 0 && deadline_us <= now_us) {
    if (atomic_compare_exchange_weak(&held->deadline_us, &deadline_us, 0)) return 0;
  }
  return deadline_us;
}
