description: RabbitMQ apps that name no version would jump from v3.13 to v4.2.
steps:
  - resource: helmreleases.helm.toolkit.fluxcd.io
    optional: true
    labels: apps.cozystack.io/application.kind=RabbitMQ
    where: .spec.values.version | IN(null, "")
    edit: .spec.values.version = "v3.13"
