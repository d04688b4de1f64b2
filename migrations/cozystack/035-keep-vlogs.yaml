description: The new chart has no VLogs, so Helm would delete them with their logs.
steps:
  - resource: vlogs.operator.victoriametrics.com
    optional: true
    edit: .metadata.annotations["helm.sh/resource-policy"] = "keep"
