/* The doctor's verdicts: what it makes of each thing that Redis has told it. */
#pragma once

#include "leasedog.h"
#include "lock/store.h"
#include "redis/client.h"

#define DOCTOR_CHECKS(X)                                                                           \
  X(QUORUM, "quorum")                                                                              \
  X(ROUND_TRIP, "round_trip")                                                                      \
  X(VERSION, "version")                                                                            \
  X(EVICTION, "eviction")                                                                          \
  X(PERSISTENCE, "persistence")                                                                    \
  X(RECOVERY, "recovery")                                                                          \
  X(REPLICAS, "replicas")                                                                          \
  X(RIGHTS, "rights")                                                                              \
  X(LOCKING, "locking")                                                                            \
  X(WAKE_UPS, "wake_ups")                                                                          \
  X(FLEET, "fleet")                                                                                \
  X(CLOCK, "clock")

typedef enum doctor_check {
#define DOCTOR_CHECK_CONSTANT(constant, name) CHECK_##constant,
  DOCTOR_CHECKS(DOCTOR_CHECK_CONSTANT)
#undef DOCTOR_CHECK_CONSTANT
      CHECK_COUNT
} doctor_check;

typedef enum severity { SEVERITY_NONE, SEVERITY_OK, SEVERITY_WARNING, SEVERITY_PROBLEM } severity;

/* All zeroes is empty. Of several primaries, each check keeps the worst. */
typedef struct findings {
  struct {
    severity level;
    char summary[768];
    const char *advice;
  } checks[CHECK_COUNT];
  char node[272]; /* put before a summary that is not ok; empty for a lone server */
  bool is_quorum;
  /* What the gates mean for the other checks. */
  bool is_gate_shut, is_unprotected, accepts_eviction, is_eviction_unchecked;
} findings;

/* This comes first. A gate's advice is a static string. A quorum has one gate for each server. */
void judge_gates(findings *out, const leasedog_gate *doors, size_t count);

/* `info` is the answer to OP_DESCRIBE. */
void judge_server(findings *out, const store_result *info, const disk_settings *disk,
                  bool is_one_of_many);
void judge_replica_report(findings *out, const replica_report *report);
void judge_round_trip(findings *out, int64_t median_us, int64_t lease_us);
/* `probe` is the answer to OP_PROBE, or its refusal. */
void judge_probe(findings *out, const store_result *probe, int64_t wall_clock_us);
/* `step` is "take", "renew" or "release", and `detail` says why it failed. */
void judge_failed_trial(findings *out, const char *step, leasedog_outcome outcome,
                        const char *detail);
void judge_trials(findings *out, size_t passed_count, size_t primary_count);
/* `delay_us` is negative if no message came. */
void judge_wake_up(findings *out, bool is_subscribed, int64_t delay_us);
void judge_fleet(findings *out, bool is_subscribed, bytes_view prefix);

/* Fills `shown`, which points into `all`, and returns how many there are. */
size_t findings_show(const findings *all, leasedog_finding *shown);
