# Makes metrics of every MigrationStatus. Pass it to kube-state-metrics with --custom-resource-state-config-file.
kind: CustomResourceStateMetrics
spec:
  resources:
    - groupVersionKind: {group: cozymigrate.cozystack.io, version: v1alpha1, kind: MigrationStatus}
      metricNamePrefix: cozymigrate_status
      labelsFromPath:
        counter: [metadata, name]
      metrics:
        - name: version
          help: The counter's version, or 0 if it has none.
          each: {type: Gauge, gauge: {path: [status, versions, "[name=current]", version], nilIsZero: true}}
        - name: target_version
          help: The version that the latest run was to reach.
          each: {type: Gauge, gauge: {path: [status, versions, "[name=target]", version], nilIsZero: true}}
        - name: condition
          help: 1 if the condition is True.
          each: {type: Gauge, gauge: {path: [status, conditions], labelsFromPath: {type: [type]}, valueFrom: [status]}}
        - name: pending
          help: Changes that are left for later.
          each: {type: Gauge, gauge: {path: [status, pending], nilIsZero: true}}
        - name: urgent
          help: Pending changes that have left something down.
          each: {type: Gauge, gauge: {path: [status, urgent], nilIsZero: true}}
        - name: pending_since_seconds
          help: Since when work has been pending, in Unix time, or 0.
          each: {type: Gauge, gauge: {path: [status, pendingSince], nilIsZero: true}}
        - name: deadline_seconds
          help: When the run that is under way is overdue, in Unix time, or 0.
          each: {type: Gauge, gauge: {path: [status, deadline], nilIsZero: true}}
