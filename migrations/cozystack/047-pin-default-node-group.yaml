description: The chart no longer adds the node group md0 to an app's own, so its live nodes would be deleted.
steps:
  # This does not come after 41: a release that is pending there must not lose its nodes for it.
  - resource: helmreleases.helm.toolkit.fluxcd.io
    optional: true
    labels: apps.cozystack.io/application.kind=Kubernetes
    where: .spec.values.nodeGroups | type == "object" and (has("md0") | not)
    edit: |
      .spec.values.nodeGroups.md0 = {
        minReplicas: 0, maxReplicas: 10, instanceType: "u1.medium", diskSize: "20Gi", storageClass: "",
        roles: ["ingress-nginx"], resources: {}, gpus: [], kubelet: {}
      }
