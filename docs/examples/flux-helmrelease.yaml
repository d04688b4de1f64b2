apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: cozymigrate
  namespace: cozy-system
spec:
  interval: 10m
  chartRef:
    kind: OCIRepository
    name: cozymigrate
  # At least 90 seconds above migrations.timeoutSeconds.
  timeout: 10m
  # A rollback undoes no migration, so retry in place.
  install:
    strategy: {name: RetryOnFailure}
  upgrade:
    strategy: {name: RetryOnFailure}
  values:
    image:
      repository: registry.example.com/cozymigrate
    migrations:
      timeoutSeconds: 480
    cronJob:
      schedule: "17 * * * *"
