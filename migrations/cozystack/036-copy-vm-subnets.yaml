description: VMInstance apps now call their subnets networks.
steps:
  # The old key stays, because the deployed chart still reads it.
  - resource: helmreleases.helm.toolkit.fluxcd.io
    optional: true
    labels: apps.cozystack.io/application.kind=VMInstance
    where: .spec.values | (.subnets | length > 0) and (.networks | length == 0)
    edit: .spec.values.networks = .spec.values.subnets
