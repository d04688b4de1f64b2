# Where Flux finds the charts that you pushed.
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: cozymigrate
  namespace: cozy-system
spec:
  interval: 1h
  url: oci://registry.example.com/charts/cozymigrate
  ref: {tag: 0.1.0}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: tenant-storage-classes
  namespace: cozy-system
spec:
  interval: 1h
  url: oci://registry.example.com/charts/tenant-storage-classes
  ref: {tag: 0.1.0}
