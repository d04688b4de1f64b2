# Unit tests for promtool. rules.yaml is the spec of the chart's PrometheusRule. Time starts at 0.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy cluster, beside a broken counter that is another release's
    interval: 1m
    input_series:
      - {series: 'cozymigrate_status_urgent{counter="cozystack-version"}', values: 0x1600}
      - {series: 'cozymigrate_status_pending{counter="cozystack-version"}', values: 0x1600}
      - {series: 'cozymigrate_status_pending_since_seconds{counter="cozystack-version"}', values: 0x1600}
      - {series: 'cozymigrate_status_deadline_seconds{counter="cozystack-version"}', values: 0x1600}
      - {series: 'cozymigrate_status_version{counter="cozystack-version"}', values: 40x1600}
      - {series: 'cozymigrate_status_target_version{counter="cozystack-version"}', values: 38x1600}
      - {series: 'cozymigrate_status_condition{counter="cozystack-version",type="Degraded"}', values: 0x1600}
      - {series: 'cozymigrate_status_condition{counter="cozystack-version",type="Ready"}', values: 1x1600}
      - {series: 'cozymigrate_status_urgent{counter="other"}', values: 1x1600}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS[26h])', eval_time: 26h, exp_samples: []}

  - name: something is down, as two replicas of kube-state-metrics say
    interval: 1m
    input_series:
      - {series: 'cozymigrate_status_urgent{counter="cozystack-version",pod="a"}', values: 0 2 0}
      - {series: 'cozymigrate_status_urgent{counter="cozystack-version",pod="b"}', values: 0 2 0}
    alert_rule_test:
      - alertname: CozymigrateSomethingIsDown
        eval_time: 1m
        exp_alerts:
          - exp_labels: {counter: cozystack-version, severity: critical, team: platform}
            exp_annotations:
              summary: A migration took a PVC or a workload down, and has not brought it back.
              description: "`kubectl get migrationstatus cozystack-version -o yaml` lists what is down, with a remedy."
              runbook_url: https://example.com/recovery#something-is-down
      - {alertname: CozymigrateSomethingIsDown, eval_time: 2m}

  - name: something that stays down makes the status Degraded, and is no failed migration
    interval: 1m
    input_series:
      - {series: 'cozymigrate_status_urgent{counter="cozystack-version"}', values: 1x20 0x20}
      - {series: 'cozymigrate_status_condition{counter="cozystack-version",type="Degraded"}', values: 1x40}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="CozymigrateMigrationFailed"})', eval_time: 20m, exp_samples: []}
      - expr: 'count(ALERTS{alertname="CozymigrateMigrationFailed", alertstate="firing"})'
        eval_time: 35m
        exp_samples: [{labels: '{}', value: 1}]

  - name: a migration fails, and the counter stays behind
    interval: 1m
    input_series:
      - {series: 'cozymigrate_status_condition{counter="cozystack-version",type="Degraded"}', values: 1x70 0x9}
      - {series: 'cozymigrate_status_version{counter="cozystack-version"}', values: 36x70 38x9}
      - {series: 'cozymigrate_status_target_version{counter="cozystack-version"}', values: 38x80}
    alert_rule_test:
      - {alertname: CozymigrateMigrationFailed, eval_time: 9m}
      - alertname: CozymigrateMigrationFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {counter: cozystack-version, severity: warning, team: platform}
            exp_annotations:
              summary: A migration failed, or the runner refused to start.
              description: "`kubectl get migrationstatus cozystack-version -o wide` gives the cause."
              runbook_url: https://example.com/recovery#a-migration-failed
      - {alertname: CozymigrateBehindTarget, eval_time: 59m}
      - alertname: CozymigrateBehindTarget
        eval_time: 60m
        exp_alerts:
          - exp_labels: {counter: cozystack-version, severity: warning, team: platform}
            exp_annotations:
              summary: The cluster has been behind its target version for an hour.
              description: "Migrations of counter cozystack-version that have yet to run: 2."
              runbook_url: https://example.com/recovery#the-counter-is-behind-the-target
      - {alertname: CozymigrateMigrationFailed, eval_time: 75m}
      - {alertname: CozymigrateBehindTarget, eval_time: 75m}

  - name: work is pending from the first hour on
    interval: 1m
    input_series:
      - {series: 'cozymigrate_status_pending{counter="cozystack-version"}', values: 0x59 7x1500}
      - {series: 'cozymigrate_status_pending_since_seconds{counter="cozystack-version"}', values: 0x59 3600x1500}
    alert_rule_test:
      - {alertname: CozymigratePendingForADay, eval_time: 25h}
      - alertname: CozymigratePendingForADay
        eval_time: 25h1m
        exp_alerts:
          - exp_labels: {counter: cozystack-version, severity: warning, team: platform}
            exp_annotations:
              summary: Migration work has been pending for over a day.
              description: "Changes of counter cozystack-version that are pending: 7."
              runbook_url: https://example.com/recovery#work-is-pending

  - name: a run that should end after five minutes is killed, and another finishes after twenty
    interval: 1m
    input_series:
      - {series: 'cozymigrate_status_deadline_seconds{counter="cozystack-version"}', values: 300x19 0x9}
    alert_rule_test:
      - {alertname: CozymigrateRunOverdue, eval_time: 10m}
      - alertname: CozymigrateRunOverdue
        eval_time: 11m
        exp_alerts:
          - exp_labels: {counter: cozystack-version, severity: critical, team: platform}
            exp_annotations:
              summary: A run of the migrations was killed or is stuck, and may have left something down.
              description: The run of counter cozystack-version should have ended 6m 0s ago.
              runbook_url: https://example.com/recovery#a-run-is-overdue
      - {alertname: CozymigrateRunOverdue, eval_time: 21m}
