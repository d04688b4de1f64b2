description: The Kubernetes chart refuses v1.30, so those clusters move to v1.31.
deferrable: true
steps:
  - resource: helmreleases.helm.toolkit.fluxcd.io
    optional: true
    labels: apps.cozystack.io/application.kind=Kubernetes
    where: .spec.values.version == "v1.30"
    edit: .spec.values.version = "v1.31"
