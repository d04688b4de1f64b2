# Ready only once the counter has reached its target; make other Kustomizations depend on this one.
# A HelmRelease cannot hold this check: it waits only for what its chart renders, and the runner makes the MigrationStatus.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: migrations
  namespace: flux-system
spec:
  interval: 10m
  timeout: 15m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./migrations # holds flux-sources.yaml and flux-helmrelease.yaml
  prune: true
  healthChecks:
    - {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, name: cozymigrate, namespace: cozy-system}
    - {apiVersion: cozymigrate.cozystack.io/v1alpha1, kind: MigrationStatus, name: cozystack-version}
  # Optional: without this, Flux goes by the conditions Ready, Reconciling and Stalled.
  healthCheckExprs:
    - apiVersion: cozymigrate.cozystack.io/v1alpha1
      kind: MigrationStatus
      inProgress: status.conditions.exists(c, c.type == 'Progressing' && c.status == 'True')
      failed: status.conditions.exists(c, c.type == 'Degraded' && c.status == 'True')
      current: status.conditions.exists(c, c.type == 'Available' && c.status == 'True')
