# The chart puts the counter's name in place of COUNTER, and alerts.runbookURL before each runbook_url.
# Every rule takes the maximum, so that a restart or a second replica of kube-state-metrics makes no new alert.
name: cozymigrate
rules:
  - alert: CozymigrateSomethingIsDown
    expr: max by (counter) (cozymigrate_status_urgent{counter="COUNTER"}) > 0
    labels: {severity: critical}
    annotations:
      summary: A migration took a PVC or a workload down, and has not brought it back.
      description: "`kubectl get migrationstatus {{ $labels.counter }} -o yaml` lists what is down, with a remedy."
      runbook_url: "#something-is-down"

  - alert: CozymigrateMigrationFailed
    # Degraded is also true while something is down, which has its own alert.
    expr: >-
      max by (counter) (cozymigrate_status_condition{counter="COUNTER", type="Degraded"}) == 1
      unless max by (counter) (cozymigrate_status_urgent{counter="COUNTER"}) > 0
    # The Job's own retries end within this time.
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A migration failed, or the runner refused to start.
      description: "`kubectl get migrationstatus {{ $labels.counter }} -o wide` gives the cause."
      runbook_url: "#a-migration-failed"

  - alert: CozymigrateBehindTarget
    expr: >-
      max by (counter) (cozymigrate_status_target_version{counter="COUNTER"})
      - max by (counter) (cozymigrate_status_version{counter="COUNTER"}) > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: The cluster has been behind its target version for an hour.
      description: "Migrations of counter {{ $labels.counter }} that have yet to run: {{ $value }}."
      runbook_url: "#the-counter-is-behind-the-target"

  - alert: CozymigratePendingForADay
    expr: >-
      max by (counter) (cozymigrate_status_pending{counter="COUNTER"}) > 0
      and time() - (max by (counter) (cozymigrate_status_pending_since_seconds{counter="COUNTER"}) > 0) > 86400
    labels: {severity: warning}
    annotations:
      summary: Migration work has been pending for over a day.
      description: "Changes of counter {{ $labels.counter }} that are pending: {{ $value }}."
      runbook_url: "#work-is-pending"

  - alert: CozymigrateRunOverdue
    expr: time() - (max by (counter) (cozymigrate_status_deadline_seconds{counter="COUNTER"}) > 0) > 0
    # A retry of a killed run starts within this time, and sets a new deadline.
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: A run of the migrations was killed or is stuck, and may have left something down.
      description: "The run of counter {{ $labels.counter }} should have ended {{ $value | humanizeDuration }} ago."
      runbook_url: "#a-run-is-overdue"
