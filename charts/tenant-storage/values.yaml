# The name of the tenant's HelmRelease in this namespace, such as `kubernetes-alpha`, as in its Secret
# `<cluster>-admin-kubeconfig`. Empty means the release's name.
cluster: ""

filter:
  # Offer only the classes with these names. Empty means all.
  include: []
  # Never offer the classes with these names.
  exclude: []
  # Offer only the classes of these provisioners. Empty means all.
  provisioners: []
  # Offer node-local LINSTOR classes too. Their volumes cannot follow a live-migrated VM.
  nodeLocal: true

# The tenant's default class. Empty keeps the infra class behind its `kubevirt` class.
defaultClass: ""
# The classes to offer when the lookup finds none, as under `helm template` and Argo CD.
fallbackClasses: [replicated]

legacyClass:
  # The infra class behind the tenant's `kubevirt` class. Empty reads it from the tenant's HelmReleases, else takes `replicated`.
  infraStorageClass: ""
  # Delete the tenant's `kubevirt` class, and stop allowing its infra class for its sake.
  retire: false

driverConfig:
  # The ConfigMap that the CSI controller reads. Empty means `driver-config`, or `<cluster>-driver-config` if that is taken.
  name: ""
  # The management cluster's VolumeSnapshotClasses that a tenant's own may name. The default one is always allowed.
  snapshotClasses: []

helmRelease:
  # The Flux source of the `tenant-storage-classes` chart.
  chartRef: {kind: OCIRepository, name: tenant-storage-classes, namespace: cozy-system}
  # The namespace of the CSI driver in the tenant.
  targetNamespace: cozy-csi
  # The HelmReleases to wait for, each named without its `<cluster>-` prefix.
  dependsOn: [csi]
  # How often Flux reconciles it.
  interval: 5m
  # Further labels. They win over Cozystack's two, and an empty `sharding.fluxcd.io/key` removes that one.
  labels: {}
