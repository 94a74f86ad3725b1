# Alerts for Prometheus. Each clears when its trouble does. The last two need the text of
# `leasedog metrics`; the others also work on an engine's own.
groups:
  - name: leasedog
    rules:
      - alert: LeasedogLockLost
        expr: increase(leasedog_losses_total{reason!="closed"}[5m]) > 0
        labels: { severity: critical }
        annotations: { summary: Work may have run without its lock. }
      - alert: LeasedogLocksAtRisk
        expr: leasedog_at_risk > 0
        labels: { severity: warning }
        annotations: { summary: Renewals are failing now. }
      - alert: LeasedogRenewalsLate
        expr: increase(leasedog_late_renewals_total[10m]) > 0
        labels: { severity: warning }
        annotations: { summary: An outage or an overload came close to costing a lock. }
      - alert: LeasedogGateShut
        expr: leasedog_gate_shut > 0
        for: 10s
        labels: { severity: critical }
        annotations: { summary: A server grants no new locks. Run `leasedog gate`. }
      - alert: LeasedogQuorumDegraded
        expr: leasedog_quorum_votes < leasedog_quorum_servers
        for: 1m
        labels: { severity: warning }
        annotations: { summary: A server of the quorum has no vote. Run `leasedog doctor`. }
      - alert: LeasedogPolicyFailing
        expr: increase(leasedog_policy_faults_total[5m]) > 0
        labels: { severity: warning }
        annotations: { summary: A policy function is failing. }
      - alert: LeasedogEngineSilent
        expr: leasedog_fleet_silent_engines > 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: An engine does not answer. Run `leasedog fleet`. }
      - alert: LeasedogJobOverdue
        expr: >-
          time() - (leasedog_job_last_success_timestamp_seconds or leasedog_job_first_start_timestamp_seconds)
          > 2 * leasedog_job_period_seconds
        labels: { severity: warning }
        annotations:
          summary: A job has not succeeded for two of its periods.
          description: If it is no longer meant to run, `leasedog retire NAME` clears this.
