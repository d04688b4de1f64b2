# One class for each entry `name: {infraStorageClass: …, default: …}`. Empty means `replicated` alone.
storageClasses: {}

legacyClass:
  # Delete the `kubevirt` class. Until then, one that exists stays as it is, but not as the default.
  retire: false
  # Render a `kubevirt` class on this infra class if the lookup finds none, as under `helm template` and Argo CD.
  infraStorageClass: ""

infraCluster:
  # The tenant's namespace in the management cluster.
  namespace: ""
  # The labels that the driver gives infra volumes, as `key=value,key=value`.
  labels: ""
