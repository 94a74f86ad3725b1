#include "redis/route/lone_replicas.h"

#include <stdlib.h>

#include "redis/route/batch.h"
#include "redis/route/router.h"

/* Pings set the pace. This lets one knock or redial through for each second of them. */
#define BRISK_GAP_US (900 * US_PER_MS)
#define CALM_GAP_US (10 * US_PER_S)
/* A replica that has been away so long, while another served, has been replaced. */
#define REPLACED_AFTER_US (30 * US_PER_S)
#define LONGEST_RIVAL_LEASE_US (300 * US_PER_S)

enum { MOST_KNOWN_REPLICAS = 2 * MOST_NAMED_REPLICAS };

typedef enum knock_result { KNOCK_UNANSWERED, KNOCK_ANSWERED, KNOCK_REFUSED } knock_result;

typedef struct known_replica {
  list_node link;
  node *server;
  address peer;
  bool is_attached;
  int64_t attached_us;
  bool has_answered; /* until then a refusal may come from a firewall, or from another host */
  knock_result latest;
  int64_t refused_us; /* when the latest knock that was refused began */

  bool is_knocking, was_away_at_knock;
  int64_t knocked_us;
  dialer dialer;
  ip_endpoint endpoint;
} known_replica;

#define KNOWN_OF(entry) CONTAINER_OF(entry, known_replica, link)

static replica_history *history_of(node *server) { return &server->replicas.history; }

static bool is_down(const known_replica *replica) {
  return !replica->is_attached && replica->has_answered && replica->latest == KNOCK_REFUSED;
}

static void weigh_evidence(node *server) {
  if (server->routes->topology != NULL) return;
  const replica_history *history = history_of(server);
  bool are_all_down = history->unnamed_seen_us == 0 && !list_is_empty(&history->known);
  int64_t oldest_us = NEVER_US;
  LIST_FOR_EACH(entry, &history->known) {
    are_all_down &= is_down(KNOWN_OF(entry));
    oldest_us = min_i64(oldest_us, KNOWN_OF(entry)->refused_us);
  }
  server->replicas.waived_until_us = are_all_down ? oldest_us + WAIVER_US : 0;
  network *net = &server->routes->net;
  if (!are_all_down) return network_allow_warning(net, WARNING_REPLICAS_DOWN);
  network_warn_once(net, WARNING_REPLICAS_DOWN,
                    "every replica of Redis at %s is down, so locks go on without confirmation",
                    server->link.peer.text);
}

/* ---- Knocking ---- */

static void end_knock(known_replica *replica, knock_result result) {
  dialer_stop(&replica->dialer);
  replica->is_knocking = false;
  replica->latest = result;
  replica->has_answered |= result == KNOCK_ANSWERED;
  if (result == KNOCK_REFUSED) replica->refused_us = replica->knocked_us;
  if (result == KNOCK_ANSWERED && replica->was_away_at_knock && !replica->is_attached) {
    history_of(replica->server)->rival_seen_us = leasedog_now_us();
  }
  weigh_evidence(replica->server);
}

static void on_answered(dialer *dialing, int fd) {
  reactor_close_socket(dialing->net->events, fd);
  end_knock(CONTAINER_OF(dialing, known_replica, dialer), KNOCK_ANSWERED);
}

static void on_unanswered(dialer *dialing, store_code code, const char *cause) {
  (void)code, (void)cause;
  end_knock(CONTAINER_OF(dialing, known_replica, dialer),
            dialer_was_refused(dialing) ? KNOCK_REFUSED : KNOCK_UNANSWERED);
}

static void knock_if_due(known_replica *replica, int64_t now_us) {
  if (replica->is_knocking || (replica->is_attached && replica->has_answered)) return;
  int64_t gap_us = replica->has_answered ? BRISK_GAP_US : CALM_GAP_US;
  if (replica->knocked_us != 0 && now_us < replica->knocked_us + gap_us) return;
  replica->is_knocking = true;
  replica->was_away_at_knock = !replica->is_attached;
  replica->knocked_us = now_us;
  replica->dialer = (dialer){
      .on_connected = on_answered, .on_failed = on_unanswered, .last_endpoint = &replica->endpoint};
  dialer_start(&replica->dialer, &replica->server->routes->net, &replica->peer, NULL, 0);
}

/* ---- Who the replicas are ---- */

static void forget_replica(known_replica *replica) {
  if (replica->is_knocking) dialer_stop(&replica->dialer);
  free(replica);
}

void lone_replicas_forget(node *server) {
  for (list_node *entry; (entry = list_shift(&history_of(server)->known)) != NULL;) {
    forget_replica(KNOWN_OF(entry));
  }
}

void lone_replicas_note_run(node *server, const connection *conn) {
  const char *run_id = conn->facts.run_id;
  replica_history *history = history_of(server);
  if (run_id[0] == '\0' || strcmp(run_id, history->run_id) == 0) return;
  if (history->run_id[0] != '\0') {
    lone_replicas_forget(server);
    replica_need fresh = {0};
    size_t kept_count = 0;
    if (server->replicas.has_had_replica) {
      memcpy(fresh.history.former_run_ids[kept_count++], history->run_id, RUN_ID_BYTES);
    }
    for (size_t i = 0; i < REMEMBERED_RUN_COUNT; i++) {
      if (strcmp(history->former_run_ids[i], run_id) == 0) {
        fresh.has_had_replica = true;
        fresh.history.unnamed_seen_us = leasedog_now_us();
      } else if (kept_count < REMEMBERED_RUN_COUNT) {
        memcpy(fresh.history.former_run_ids[kept_count++], history->former_run_ids[i],
               RUN_ID_BYTES);
      }
    }
    server->replicas = fresh;
  }
  memcpy(history->run_id, run_id, RUN_ID_BYTES);
}

static bool is_on_this_host(const ip_endpoint *endpoint) {
  if (endpoint->any.sa_family == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&endpoint->v6.sin6_addr);
  return endpoint->any.sa_family != AF_INET ||
         ntohl(endpoint->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* False if there is none. To a server on another host, a loopback address means that host. */
static bool find_address(const node *server, const named_replica *named, address *out) {
  address announced;
  if (!address_of_host(&announced, view_of_string(named->host), named->port)) return false;
  const address *reachable = url_reachable_address(&server->routes->net.url, &announced);
  *out = *reachable;
  bool is_loopback = view_starts_with(view_of_string(named->host), "127.") ||
                     strcmp(named->host, "::1") == 0 || strcmp(named->host, "localhost") == 0;
  return reachable != &announced || !is_loopback || is_on_this_host(&server->link.last_endpoint);
}

/* False if the replica has to be known and cannot be. */
static bool note_attached(node *server, const named_replica *named, int64_t now_us) {
  /* One that joins later has nothing to serve until it is online. */
  bool could_be_promoted = named->is_online || !server->replicas.has_looked;
  address peer;
  if (!find_address(server, named, &peer)) return !could_be_promoted;
  list *known = &history_of(server)->known;
  known_replica *replica = NULL;
  size_t count = 0;
  LIST_FOR_EACH(entry, known) {
    if (address_equals(&KNOWN_OF(entry)->peer, &peer)) replica = KNOWN_OF(entry);
    count++;
  }
  if (replica == NULL) {
    if (!could_be_promoted) return true;
    replica = count < MOST_KNOWN_REPLICAS ? calloc(1, sizeof *replica) : NULL;
    if (replica == NULL) return false;
    replica->server = server;
    replica->peer = peer;
    list_append(known, &replica->link);
  }
  replica->is_attached = true;
  replica->attached_us = now_us;
  if (replica->latest == KNOCK_REFUSED) replica->latest = KNOCK_UNANSWERED;
  return true;
}

static void note_all_attached(node *server, const replica_counts *shown, int64_t now_us) {
  replica_history *history = history_of(server);
  LIST_FOR_EACH(entry, &history->known) KNOWN_OF(entry)->is_attached = false;
  bool has_unnamed = max_i64(shown->attached, shown->online) > (int64_t)shown->named_count;
  for (size_t i = 0; i < shown->named_count; i++) {
    has_unnamed |= !note_attached(server, &shown->named[i], now_us);
  }
  if (has_unnamed) history->unnamed_seen_us = now_us;
}

static void forget_replaced(node *server, int64_t now_us) {
  replica_history *history = history_of(server);
  if (now_us - history->unnamed_seen_us > REPLACED_AFTER_US) history->unnamed_seen_us = 0;
  bool are_all_attached = history->unnamed_seen_us == 0;
  list kept = {0};
  for (list_node *entry; (entry = list_shift(&history->known)) != NULL;) {
    are_all_attached &= KNOWN_OF(entry)->is_attached;
    if (now_us - KNOWN_OF(entry)->attached_us > REPLACED_AFTER_US) {
      forget_replica(KNOWN_OF(entry));
    } else {
      list_append(&kept, entry);
    }
  }
  history->known = kept;
  if (are_all_attached) history->rival_seen_us = 0;
}

/* A failover may point the address at the new primary, and leave our connections to the old. */
static void redial_if_due(node *server, int64_t now_us) {
  replica_history *history = history_of(server);
  int64_t gap_us = replicas_needed(server) > 0 ? BRISK_GAP_US : CALM_GAP_US;
  if (history->run_id[0] == '\0' || now_us < history->redialed_us + gap_us) return;
  history->redialed_us = now_us;
  link_scout(&server->link);
}

void lone_replicas_note_facts(node *server, const connection *conn) {
  int64_t now_us = leasedog_now_us();
  note_all_attached(server, &conn->facts.replicas, now_us);
  if (!replicas_are_missing(server) && conn->facts.replicas.online > 0) {
    forget_replaced(server, now_us);
  }
  LIST_FOR_EACH(entry, &history_of(server)->known) knock_if_due(KNOWN_OF(entry), now_us);
  weigh_evidence(server);
  if (conn->is_adopted && replicas_are_missing(server)) redial_if_due(server, now_us);
}

int64_t lone_replicas_rival_lease_left_us(const node *server, int64_t lease_us) {
  int64_t seen_us = server->replicas.history.rival_seen_us;
  if (seen_us == 0 || server->replicas.waived_until_us == 0) return 0;
  /* It may have run until just before the next knock. */
  int64_t ended_us = seen_us + 2 * BRISK_GAP_US;
  return max_i64(ended_us + min_i64(lease_us, LONGEST_RIVAL_LEASE_US) - leasedog_now_us(), 0);
}

/* ---- Causes and cures ---- */

bool lone_replicas_find_blind_spot(const node *server, char cause[CAUSE_BYTES]) {
  LIST_FOR_EACH(entry, &server->replicas.history.known) {
    if (KNOWN_OF(entry)->has_answered) continue;
    format_cause(cause, "the replica at %s has never answered this client",
                 KNOWN_OF(entry)->peer.text);
    return true;
  }
  format_cause(cause, "the server has had a replica whose address is unknown");
  return server->replicas.history.unnamed_seen_us != 0;
}

const char *lone_replicas_explain(const node *server, char cause[CAUSE_BYTES]) {
  const known_replica *doubtful = NULL;
  LIST_FOR_EACH(entry, &server->replicas.history.known) {
    const known_replica *replica = KNOWN_OF(entry);
    if (replica->is_attached) {
      format_cause(cause, "the replica at %s is stalled or synchronizing", replica->peer.text);
      return "let it catch up, or stop it";
    }
    if (!is_down(replica)) doubtful = replica;
  }
  if (lone_replicas_find_blind_spot(server, cause)) {
    return "attach a replica, or restart this client if the server is still the primary";
  }
  if (doubtful != NULL && doubtful->latest == KNOCK_ANSWERED) {
    format_cause(cause, "the replica at %s has left but still runs, and may be the primary now",
                 doubtful->peer.text);
    return "point the URL's address at the primary, or attach that replica again, or stop it";
  }
  format_cause(cause, "the replica%s%s has left, and may only be cut off",
               doubtful != NULL ? " at " : "", doubtful != NULL ? doubtful->peer.text : "");
  return "attach a replica, or restart this client if the server is still the primary";
}
