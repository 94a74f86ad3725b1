#include "inspect/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "quorum/quorum.h"
#include "redis/net/connection.h"
#include "redis/wire/reply.h"
#include "redis/wire/text.h"

enum { FIELD_BYTES = 64, SLOW_ROUND_TRIP_US = 20000, ROUND_TRIPS_PER_LEASE = 10 };

__attribute__((format(printf, 5, 6))) static void note(findings *out, doctor_check check,
                                                       severity level, const char *advice,
                                                       const char *format, ...) {
  if (level <= out->checks[check].level) return;
  out->checks[check].level = level;
  out->checks[check].advice = advice;
  char *summary = out->checks[check].summary;
  size_t size = sizeof out->checks[check].summary;
  size_t used = (size_t)snprintf(summary, size, "%s", level == SEVERITY_OK ? "" : out->node);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(summary + used, size - used, format, arguments);
  va_end(arguments);
}

static bytes_view field_of(const store_result *info, const char *name) {
  return info_text_field((bytes_view){info->text, info->text_len}, name);
}

static const char *read_field(char text[FIELD_BYTES], const store_result *info, const char *name) {
  bytes_view value = field_of(info, name);
  return printable(text, FIELD_BYTES, value.bytes, value.len);
}

/* "" if INFO has no such line. */
#define INFO_FIELD(info, name) read_field((char[FIELD_BYTES]){0}, (info), (name))
#define INFO_NUMBER(info, name) strtoll(INFO_FIELD(info, name), NULL, 10)

/* Hosted services and proxies leave lines out of INFO, and a missing line is not a zero. */
static bool is_unknown(findings *out, doctor_check check, const store_result *info,
                       const char *name) {
  if (field_of(info, name).len > 0) return false;
  if (info->code != STORE_OK) {
    note(out, check, SEVERITY_WARNING, "Allow +info, or run doctor as a user who has it.",
         "unknown, because Redis refuses INFO");
  } else {
    note(out, check, SEVERITY_WARNING, "Look it up in the settings of the server itself.",
         "unknown, because INFO does not give %s", name);
  }
  return true;
}

static void judge_version(findings *out, const store_result *info) {
  if (is_unknown(out, CHECK_VERSION, info, "redis_version")) return;
  const char *valkey = INFO_FIELD(info, "valkey_version");
  const char *redis = INFO_FIELD(info, "redis_version");
  if (*valkey == '\0' && strverscmp(redis, "6.2") < 0) {
    note(out, CHECK_VERSION, SEVERITY_PROBLEM, "Upgrade to Redis 6.2 or later, or to Valkey.",
         "Redis %s is too old", redis);
    return;
  }
  const char *cluster = INFO_FIELD(info, "cluster_enabled");
  note(out, CHECK_VERSION, SEVERITY_OK, "", "%s %s%s", *valkey ? "Valkey" : "Redis",
       *valkey ? valkey : redis,
       *cluster == '1'   ? ", cluster"
       : *cluster == '0' ? ", standalone"
                         : "");
}

static const char eviction_advice[] =
    "Set `maxmemory-policy noeviction`, or give locks a Redis of their own. If the locks only save "
    "work, put eviction=accept in the URL.";

static void judge_gate(findings *out, const leasedog_gate *door) {
  static const char unprotected[] = "locks are not protected against a restart";
  if (strcmp(door->state, "unreachable") == 0) return;
  out->accepts_eviction |= strcmp(door->eviction, "accept") == 0;
  out->is_eviction_unchecked |= strcmp(door->eviction, "unchecked") == 0;
  out->is_gate_shut |= door->opens_in_ms > 0 && !out->is_quorum;
  if (strcmp(door->state, "recovering") == 0) {
    note(out, CHECK_RECOVERY, out->is_gate_shut ? SEVERITY_PROBLEM : SEVERITY_WARNING, door->advice,
         "the gate is shut: %s", door->detail);
  } else if (strcmp(door->state, "evicting") == 0) {
    note(out, CHECK_EVICTION, SEVERITY_PROBLEM, eviction_advice,
         "Redis at %s is evicting keys, so its gate is shut and new locks are refused",
         door->address);
    note(out, CHECK_RECOVERY, SEVERITY_WARNING, "Stop the eviction, and ask again.",
         "unknown, because the gate is shut while Redis evicts keys");
  } else if (strcmp(door->state, "unknown") == 0) {
    note(out, CHECK_RECOVERY, SEVERITY_WARNING, door->advice, "unknown: %s", door->detail);
  } else if (strcmp(door->state, "off") == 0) {
    out->is_unprotected = true;
    bool says_so = strncmp(door->detail, unprotected, strlen(unprotected)) == 0;
    note(out, CHECK_RECOVERY, SEVERITY_WARNING, door->advice, "%s%s%s", says_so ? "" : unprotected,
         says_so ? "" : ": ", door->detail);
  } else {
    note(out, CHECK_RECOVERY, SEVERITY_OK, "",
         "locks are protected against a restart: their holders put them back");
  }
}

static void judge_quorum(findings *out, const leasedog_gate *doors, size_t count) {
  char absent[sizeof out->checks[0].summary] = "";
  size_t vote_count = 0;
  for (const leasedog_gate *door = doors; door < doors + count; door++) {
    size_t len = strlen(absent);
    if (strcmp(door->state, "open") == 0 || strcmp(door->state, "off") == 0) {
      vote_count++;
    } else {
      snprintf(absent + len, sizeof absent - len, "; %s is %s", door->address, door->state);
    }
  }
  static const char advice[] = "`leasedog gate` says why. Restart no other server meanwhile.";
  size_t majority = quorum_majority(count);
  out->is_gate_shut = vote_count < majority;
  if (out->is_gate_shut) {
    return note(out, CHECK_QUORUM, SEVERITY_PROBLEM, advice,
                "%zu of %zu servers can vote, and a grant needs %zu%s", vote_count, count, majority,
                absent);
  }
  size_t spare_count = vote_count - majority;
  note(out, CHECK_QUORUM, vote_count == count ? SEVERITY_OK : SEVERITY_WARNING,
       vote_count == count ? "" : advice,
       "%zu of %zu servers can vote, so the quorum can take %zu more failure%s%s", vote_count,
       count, spare_count, spare_count == 1 ? "" : "s", absent);
}

void judge_gates(findings *out, const leasedog_gate *doors, size_t count) {
  static const leasedog_gate none = {
      .address = "",
      .state = "off",
      .detail = "the URL has restart_grace=0",
      .advice = "Remove restart_grace=0 from the URL, unless this is a test server.",
      .eviction = "accept"};
  if (out->is_quorum) judge_quorum(out, doors, count);
  if (count == 0) judge_gate(out, &none);
  for (size_t i = 0; i < count; i++) judge_gate(out, &doors[i]);
}

static void judge_eviction(findings *out, const store_result *info) {
  const char *advice = out->accepts_eviction
                           ? "Unless the locks only save work, set `maxmemory-policy noeviction`."
                           : eviction_advice;
  if (is_unknown(out, CHECK_EVICTION, info, "maxmemory_policy")) return;
  const char *policy = INFO_FIELD(info, "maxmemory_policy");
  long long limit = INFO_NUMBER(info, "maxmemory");
  long long used = INFO_NUMBER(info, "used_memory");
  bool evicts = strcmp(policy, "noeviction") != 0;
  if (evicts && limit > 0) {
    bool may_overlap = out->accepts_eviction || out->is_eviction_unchecked;
    note(out, CHECK_EVICTION, out->accepts_eviction ? SEVERITY_WARNING : SEVERITY_PROBLEM, advice,
         "maxmemory-policy %s can drop a held lock when memory is full, and %s (%lld keys evicted "
         "so far)",
         policy, may_overlap ? "two holders can then overlap" : "new locks are then refused",
         INFO_NUMBER(info, "evicted_keys"));
  } else if (evicts) {
    if (is_unknown(out, CHECK_EVICTION, info, "maxmemory")) return;
    note(out, CHECK_EVICTION, SEVERITY_WARNING, advice,
         "maxmemory-policy %s could drop a held lock once maxmemory is set", policy);
  } else if (limit > 0 && used > limit - limit / 10) {
    note(out, CHECK_EVICTION, SEVERITY_WARNING, "Raise maxmemory, or remove other data.",
         "%.0f%% of maxmemory is used, and a full server refuses new locks",
         100.0 * (double)used / (double)limit);
  } else {
    note(out, CHECK_EVICTION, SEVERITY_OK, "", "noeviction: lock keys are never dropped");
  }
}

static void judge_persistence(findings *out, const store_result *info, const disk_settings *disk) {
  const char *advice =
      out->is_unprotected
          ? "Set `appendonly yes` and `appendfsync always`; or keep Redis down for one lease after "
            "a crash; or have the protected resource check fencing tokens."
          : "Set `appendonly yes` and `appendfsync always` if cooldowns and latches must outlast a "
            "crash. docs/recovery.md says what else a recovery leaves open.";
  if (strcmp(INFO_FIELD(info, "aof_last_write_status"), "err") == 0 ||
      strcmp(INFO_FIELD(info, "rdb_last_bgsave_status"), "err") == 0) {
    note(out, CHECK_PERSISTENCE, SEVERITY_PROBLEM, "Look at Redis's log and its free disk space.",
         "the latest write to disk failed, so Redis may refuse to grant or renew locks");
  } else if (out->is_quorum && !out->is_unprotected) {
    note(out, CHECK_PERSISTENCE, SEVERITY_OK, "",
         "locks need none: while a minority restarts, the others keep them");
  } else if (is_unknown(out, CHECK_PERSISTENCE, info, "aof_enabled")) {
    return;
  } else if (INFO_NUMBER(info, "aof_enabled") == 0) {
    note(out, CHECK_PERSISTENCE, SEVERITY_WARNING, advice, "no append-only file: %s",
         out->is_unprotected ? "a restart forgets locks, and two holders can overlap"
                             : "a restart keeps only the locks that their holders put back");
  } else if (disk->appendfsync[0] == '\0') {
    note(out, CHECK_PERSISTENCE, SEVERITY_WARNING, advice,
         "unknown, because CONFIG GET does not give appendfsync");
  } else if (strcmp(disk->appendfsync, "always") != 0) {
    note(out, CHECK_PERSISTENCE, SEVERITY_WARNING, advice,
         "appendfsync is %s: a power cut can forget the latest grants", disk->appendfsync);
  } else if (strcmp(disk->no_appendfsync_on_rewrite, "yes") == 0) {
    note(out, CHECK_PERSISTENCE, SEVERITY_WARNING, "Set `no-appendfsync-on-rewrite no`.",
         "while Redis saves, a power cut can forget the latest grants");
  } else {
    note(out, CHECK_PERSISTENCE, SEVERITY_OK, "", "every grant is on disk before it is confirmed");
  }
}

static void judge_replicas(findings *out, const store_result *info) {
  if (is_unknown(out, CHECK_REPLICAS, info, "connected_slaves")) return;
  replica_counts counts;
  replicas_read_info(&counts, (bytes_view){info->text, info->text_len});
  long long connected = counts.attached;
  long long online = counts.online;
  if (strcmp(INFO_FIELD(info, "role"), "slave") == 0) {
    note(out, CHECK_REPLICAS, SEVERITY_PROBLEM, "Name the primary, or use a redis+sentinel:// URL.",
         "this server is a replica, and cannot grant locks");
  } else if (online < connected) {
    note(out, CHECK_REPLICAS, SEVERITY_WARNING, "Let them finish syncing before any failover.",
         "%lld of %lld replicas are online", online, connected);
  } else if (connected == 0 && INFO_NUMBER(info, "cluster_enabled")) {
    note(out, CHECK_REPLICAS, SEVERITY_WARNING, "Give every primary a replica.",
         "no replica, so its locks are lost if it stays down for a lease");
  } else if (connected + counts.reader_count == 0 && INFO_NUMBER(info, "repl_backlog_active")) {
    note(out, CHECK_REPLICAS, SEVERITY_WARNING,
         "If running clients say that no replica confirms their locks, check that this server is "
         "still the primary. Then attach a replica, or restart those clients.",
         "none is connected, but it has replicated lately, and older clients may still wait for "
         "one");
  } else if (connected == 0) {
    note(out, CHECK_REPLICAS, SEVERITY_OK, "", "none is connected");
  } else {
    note(out, CHECK_REPLICAS, SEVERITY_OK, "", "%lld online", online);
  }
}

void judge_replica_report(findings *out, const replica_report *report) {
  switch (report->outlook) {
  case REPLICAS_UNWATCHED:
    return note(out, CHECK_REPLICAS, SEVERITY_WARNING,
                "Let clients connect to the replica's port, through address_map if need be. Or "
                "use Sentinel, or put min_replicas=0 in the URL.",
                "%s, so running clients stop granting if the replicas go and this server stays",
                report->cause);
  case REPLICAS_DOWN:
    return note(out, CHECK_REPLICAS, SEVERITY_WARNING, "Start a replica before any failover.",
                "all are down, so locks go on without confirmation");
  case REPLICAS_MISSING:
    return note(out, CHECK_REPLICAS, SEVERITY_PROBLEM,
                "Check that this server is still the primary, and get a replica online. If none "
                "is wanted, restart this client or put min_replicas=0 in the URL.",
                "none confirms locks: %s", report->cause);
  case REPLICAS_FINE:
    return;
  }
}

void judge_server(findings *out, const store_result *info, const disk_settings *disk,
                  bool is_one_of_many) {
  if (is_one_of_many && !out->is_quorum && field_of(info, "tcp_port").len > 0) {
    snprintf(out->node, sizeof out->node, "primary on port %lld: ", INFO_NUMBER(info, "tcp_port"));
  }
  judge_version(out, info);
  judge_eviction(out, info);
  judge_persistence(out, info, disk);
  if (!out->is_quorum) judge_replicas(out, info);
}

void judge_round_trip(findings *out, int64_t median_us, int64_t lease_us) {
  double median_ms = (double)median_us / US_PER_MS;
  if (median_us * ROUND_TRIPS_PER_LEASE > lease_us) {
    note(out, CHECK_ROUND_TRIP, SEVERITY_PROBLEM, "Lengthen the policy's lease, or move closer.",
         "%.2f ms leaves little time to retry a renewal within the lease of %lld ms", median_ms,
         (long long)(lease_us / US_PER_MS));
  } else if (median_us > SLOW_ROUND_TRIP_US) {
    note(out, CHECK_ROUND_TRIP, SEVERITY_WARNING,
         "Move closer to Redis, or look for slow commands with SLOWLOG GET.",
         "%.2f ms, which every acquire waits at least", median_ms);
  } else {
    note(out, CHECK_ROUND_TRIP, SEVERITY_OK, "", "%.2f ms", median_ms);
  }
}

static void judge_rights(findings *out, bytes_view lines) {
  static const char advice[] = "Grant them with ACL SETUSER; docs/deployment.md has the full rule.";
  char rules[384];
  bytes_view needed = view_split(&lines, '\n');
  bytes_view useful = view_split(&lines, '\n');
  bytes_view unchecked = lines;
  if (needed.len > 0) {
    note(out, CHECK_RIGHTS, SEVERITY_PROBLEM, advice, "locks need what this user lacks: %s",
         printable(rules, sizeof rules, needed.bytes, needed.len));
  } else if (useful.len > 0) {
    note(out, CHECK_RIGHTS, SEVERITY_WARNING, advice,
         "other kinds of lock, inspecting or replica checks need: %s",
         printable(rules, sizeof rules, useful.bytes, useful.len));
  } else if (unchecked.len > 0) {
    note(out, CHECK_RIGHTS, SEVERITY_WARNING,
         "If the server has renamed or removed them, restore them.",
         "unknown for commands that Redis lacks or cannot be asked about: %s",
         printable(rules, sizeof rules, unchecked.bytes, unchecked.len));
  } else {
    note(out, CHECK_RIGHTS, SEVERITY_OK, "", "this user may run the commands that locks need");
  }
}

static void judge_clock(findings *out, int64_t server_us, int64_t counter, int64_t wall_clock_us) {
  double skew_s = ((double)server_us - (double)wall_clock_us) / US_PER_S;
  if (server_us <= 0) {
    note(out, CHECK_CLOCK, SEVERITY_WARNING, "Allow +time, or keep every client's clock on NTP.",
         "TIME is denied, so tokens rest on the clients' clocks, and could repeat after Redis "
         "loses its data");
  } else if (counter - US_PER_S > server_us) {
    note(out, CHECK_CLOCK, SEVERITY_WARNING,
         "Keep Redis's data until its clock has caught up, and let NTP slew it, never step it.",
         "tokens are %.0f s ahead of Redis's clock, and would fall back if it lost its data",
         (double)(counter - server_us) / US_PER_S);
  } else if (skew_s > 2 || skew_s < -2) {
    note(out, CHECK_CLOCK, SEVERITY_WARNING,
         "Run NTP on Redis and its replicas: a step of that clock ends leases early.",
         "tokens rest on Redis's clock, which is %+.1f s from this host's", skew_s);
  } else {
    note(out, CHECK_CLOCK, SEVERITY_OK, "", "tokens rest on Redis's clock, which agrees with ours");
  }
}

void judge_probe(findings *out, const store_result *probe, int64_t wall_clock_us) {
  if (probe->code != STORE_OK) {
    note(out, CHECK_RIGHTS, SEVERITY_PROBLEM,
         "Allow +eval +evalsha, and the keys of the locks and of leasedog:tokens.",
         "the lock scripts cannot run: %s", probe->text);
    for (doctor_check check = CHECK_WAKE_UPS; check <= CHECK_CLOCK; check++) {
      note(out, check, SEVERITY_WARNING, "Let the scripts run, and ask again.",
           "unknown, because the lock scripts cannot run");
    }
    return;
  }
  judge_rights(out, (bytes_view){probe->text, probe->text_len});
  judge_clock(out, probe->probe.clock_us, probe->probe.token_counter, wall_clock_us);
}

void judge_failed_trial(findings *out, const char *step, leasedog_outcome outcome,
                        const char *detail) {
  if (outcome == LEASEDOG_DENIED && strstr(detail, "permissions to access") != NULL) {
    note(out, CHECK_LOCKING, SEVERITY_WARNING, "Allow the keys leasedog:tokens*, after any prefix.",
         "unknown, because this user may not touch the test lock's key");
    return;
  }
  note(out, CHECK_LOCKING, SEVERITY_PROBLEM,
       "Remove that cause: until then, your own locks fail in the same way.",
       "could not %s a test lock: %s", step, detail);
}

void judge_trials(findings *out, size_t passed_count, size_t primary_count) {
  if (out->is_gate_shut) {
    note(out, CHECK_LOCKING, SEVERITY_WARNING, "Ask again when it has opened.",
         "unknown, because no test lock can be taken while the gate is shut");
  } else if (passed_count == 0) {
    note(out, CHECK_LOCKING, SEVERITY_WARNING, "Check that the cluster serves every slot.",
         "unknown, because no primary takes the test lock's key");
  } else if (primary_count == 1) {
    note(out, CHECK_LOCKING, SEVERITY_OK, "", "took, renewed and released a test lock");
  } else {
    note(out, CHECK_LOCKING, SEVERITY_OK, "",
         "took, renewed and released a test lock on %zu of %zu primaries", passed_count,
         primary_count);
  }
}

void judge_wake_up(findings *out, bool is_subscribed, int64_t delay_us) {
  if (delay_us >= 0) {
    note(out, CHECK_WAKE_UPS, SEVERITY_OK, "", "a test message arrived in %.2f ms",
         (double)delay_us / US_PER_MS);
    return;
  }
  note(out, CHECK_WAKE_UPS, SEVERITY_WARNING,
       "Allow +@pubsub &redisson_* &leasedog:*, and check any proxy on the way. Failing that, "
       "lower the policy's retry_interval.",
       "%s, so waiters notice a release only when they poll",
       is_subscribed ? "a test message did not arrive" : "subscribing failed");
}

void judge_fleet(findings *out, bool is_subscribed, bytes_view prefix) {
  if (is_subscribed) {
    note(out, CHECK_FLEET, SEVERITY_OK, "", "this user's engines can hear `fleet` and pushes");
    return;
  }
  note(out, CHECK_FLEET, SEVERITY_WARNING,
       "Locks do not need this. To have it, allow that right, and restart the engines.",
       "this user's engines do not answer `fleet`, `why` or `metrics`, and hear of no push: "
       "that needs +subscribe &%sleasedog:fleet:*",
       PRINTABLE(prefix.bytes, prefix.len));
}

size_t findings_show(const findings *all, leasedog_finding *shown) {
#define DOCTOR_CHECK_NAME(constant, name) name,
  static const char *const names[] = {DOCTOR_CHECKS(DOCTOR_CHECK_NAME)};
  static const char *const severities[] = {"", "ok", "warning", "problem"};
  size_t count = 0;
  for (size_t i = 0; i < CHECK_COUNT; i++) {
    if (all->checks[i].level == SEVERITY_NONE) continue;
    shown[count++] = (leasedog_finding){names[i], severities[all->checks[i].level],
                                        all->checks[i].summary, all->checks[i].advice};
  }
  return count;
}
