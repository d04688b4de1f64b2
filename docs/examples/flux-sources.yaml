# Where Flux finds the charts that you pushed.
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: cozymigrate
  namespace: cozy-system
spec:
  interval: 1h
  url: oci://registry.example.com/charts/cozymigrate
  ref: {tag: 0.2.0}
  layerSelector: {mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip, operation: copy}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: tenant-storage-classes
  namespace: cozy-system
spec:
  interval: 1h
  url: oci://registry.example.com/charts/tenant-storage-classes
  ref: {tag: 0.2.0}
  layerSelector: {mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip, operation: copy}
