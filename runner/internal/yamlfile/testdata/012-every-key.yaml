description: Size "small" is gone, même à Zürich.
deferrable: true
after: [010, 11]
in: cluster
steps:
  - resource: helmreleases.helm.toolkit.fluxcd.io
    optional: true
    labels: app=redis
    with:
      claims: {resource: persistentvolumeclaims}
    where: .spec.values.size == "small"
    require: {that: '$claims | length > 0', why: it has no volume yet, fix: wait for its first install}
    edit: |
      # jq has comments too.
      .spec.values.size = "medium"
      | del(.spec.values.old)
  - resource: helmreleases.helm.toolkit.fluxcd.io
    values: del(.legacy)
  - resource: secrets
    namespace: $NAMESPACE
    name: old
    copy: .metadata.name = "new"
  - resource: deployments.apps
    namespace: agents
    name: 007
    delete: orphan
  - resource: "*.example.com"
    wait: .status.ready
    timeout: 90s
  - resource: persistentvolumeclaims
    keep: true
  - resource: statefulsets.apps
    labels: app=db
    handOver: '"database"'
  - create:
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: done, labels: }
      immutable: yes
      data: {"on": 2024-01-01, mode: "0644"}
