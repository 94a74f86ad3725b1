# For `promtool test rules`. Each alert is quiet, then fires, and then clears.
rule_files: [../../scripts/prometheus/leasedog.rules.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'leasedog_losses_total{reason="forced"}', values: 0x9 1x50 }
      - { series: 'leasedog_losses_total{reason="closed"}', values: 0+1x60 }
    alert_rule_test:
      - { alertname: LeasedogLockLost, eval_time: 8m }
      - alertname: LeasedogLockLost
        eval_time: 12m
        exp_alerts:
          - exp_labels: { reason: forced, severity: critical }
            exp_annotations: { summary: Work may have run without its lock. }
      - { alertname: LeasedogLockLost, eval_time: 25m }
  - interval: 1m
    input_series:
      - { series: 'leasedog_at_risk', values: 0x9 2x4 0x45 }
    alert_rule_test:
      - { alertname: LeasedogLocksAtRisk, eval_time: 8m }
      - alertname: LeasedogLocksAtRisk
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: Renewals are failing now. }
      - { alertname: LeasedogLocksAtRisk, eval_time: 25m }
  - interval: 1m
    input_series:
      - { series: 'leasedog_late_renewals_total', values: 0x9 3x50 }
    alert_rule_test:
      - { alertname: LeasedogRenewalsLate, eval_time: 8m }
      - alertname: LeasedogRenewalsLate
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: An outage or an overload came close to costing a lock. }
      - { alertname: LeasedogRenewalsLate, eval_time: 25m }
  - interval: 1m
    input_series:
      - { series: 'leasedog_gate_shut', values: 0x9 1x4 0x45 }
    alert_rule_test:
      - { alertname: LeasedogGateShut, eval_time: 8m }
      - alertname: LeasedogGateShut
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: A server grants no new locks. Run `leasedog gate`. }
      - { alertname: LeasedogGateShut, eval_time: 25m }
  - interval: 1m
    input_series:
      - { series: 'leasedog_quorum_votes', values: 3x9 2x4 3x45 }
      - { series: 'leasedog_quorum_servers', values: 3x60 }
    alert_rule_test:
      - { alertname: LeasedogQuorumDegraded, eval_time: 8m }
      - alertname: LeasedogQuorumDegraded
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: A server of the quorum has no vote. Run `leasedog doctor`. }
      - { alertname: LeasedogQuorumDegraded, eval_time: 25m }
  - interval: 1m
    input_series:
      - { series: 'leasedog_policy_faults_total', values: 0x9 1+1x4 5x45 }
    alert_rule_test:
      - { alertname: LeasedogPolicyFailing, eval_time: 8m }
      - alertname: LeasedogPolicyFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: A policy function is failing. }
      - { alertname: LeasedogPolicyFailing, eval_time: 25m }
  - interval: 1m
    input_series:
      - { series: 'leasedog_fleet_silent_engines', values: 0x9 1x4 0x45 }
    alert_rule_test:
      - { alertname: LeasedogEngineSilent, eval_time: 8m }
      - alertname: LeasedogEngineSilent
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: An engine does not answer. Run `leasedog fleet`. }
      - { alertname: LeasedogEngineSilent, eval_time: 25m }
  - interval: 1m
    input_series:
      - { series: 'leasedog_job_last_success_timestamp_seconds{name="backup"}', values: 0x19 1200+60x40 }
      - { series: 'leasedog_job_period_seconds{name="backup"}', values: 300x60 }
    alert_rule_test:
      - { alertname: LeasedogJobOverdue, eval_time: 8m }
      - alertname: LeasedogJobOverdue
        eval_time: 12m
        exp_alerts:
          - exp_labels: { name: backup, severity: warning }
            exp_annotations: &overdue
              summary: A job has not succeeded for two of its periods.
              description: If it is no longer meant to run, `leasedog retire NAME` clears this.
      - { alertname: LeasedogJobOverdue, eval_time: 25m }
  - interval: 1m
    input_series:
      - { series: 'leasedog_job_last_success_timestamp_seconds{name="retired"}', values: 0x19 stale }
      - { series: 'leasedog_job_period_seconds{name="retired"}', values: 300x19 stale }
    alert_rule_test:
      - alertname: LeasedogJobOverdue
        eval_time: 19m
        exp_alerts:
          - exp_labels: { name: retired, severity: warning }
            exp_annotations: *overdue
      - { alertname: LeasedogJobOverdue, eval_time: 21m }
  - interval: 1m
    input_series:
      - { series: 'leasedog_job_first_start_timestamp_seconds{name="new"}', values: 0x19 stale }
      - { series: 'leasedog_job_last_success_timestamp_seconds{name="new"}', values: _x20 1200+60x40 }
      - { series: 'leasedog_job_period_seconds{name="new"}', values: 300x60 }
    alert_rule_test:
      - { alertname: LeasedogJobOverdue, eval_time: 8m }
      - alertname: LeasedogJobOverdue
        eval_time: 12m
        exp_alerts:
          - exp_labels: { name: new, severity: warning }
            exp_annotations: *overdue
      - { alertname: LeasedogJobOverdue, eval_time: 21m }
