description: Helm would delete the kubeadm configurations that old workers need until they have rolled over.
steps:
  - resource: kubeadmconfigtemplates.bootstrap.cluster.x-k8s.io
    optional: true
    labels: app.kubernetes.io/managed-by=Helm
    edit: .metadata.annotations["helm.sh/resource-policy"] = "keep"
  - resource: kubeadmconfigs.bootstrap.cluster.x-k8s.io
    optional: true
    labels: app.kubernetes.io/managed-by=Helm
    edit: .metadata.annotations["helm.sh/resource-policy"] = "keep"
