# What the built-in set cozystack needs. Upstream's scripts need more, which rbac.clusterRole grants.
- apiGroups: [helm.toolkit.fluxcd.io]
  resources: [helmreleases]
  verbs: [get, list, patch, delete]
- apiGroups: [""]
  resources: [namespaces, persistentvolumeclaims]
  verbs: [get, list, patch]
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [flux-tenants, linstor-scheduler-admission]
  verbs: [get, delete]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - breadcrumbs.dashboard.cozystack.io
    - breadcrumbsinside.dashboard.cozystack.io
    - cfomappings.dashboard.cozystack.io
    - customcolumnsoverrides.dashboard.cozystack.io
    - customformsoverrides.dashboard.cozystack.io
    - customformsprefills.dashboard.cozystack.io
    - factories.dashboard.cozystack.io
    - marketplacepanels.dashboard.cozystack.io
    - navigations.dashboard.cozystack.io
    - sidebars.dashboard.cozystack.io
    - tableurimappings.dashboard.cozystack.io
  verbs: [delete]
- apiGroups: [operator.victoriametrics.com]
  resources: [vlogs]
  verbs: [get, list, patch]
- apiGroups: [operator.victoriametrics.com]
  resources: [vlclusters, vmclusters]
  verbs: [list]
- apiGroups: [postgresql.cnpg.io]
  resources: [clusters]
  verbs: [get, list, patch]
- apiGroups: [cdi.kubevirt.io]
  resources: [datavolumes]
  verbs: [get, list, create, delete]
# CDI admits the copy of a cloned image only from someone who may clone its source.
- apiGroups: [cdi.kubevirt.io]
  resources: [datavolumes/source]
  verbs: [create]
- apiGroups: [bootstrap.cluster.x-k8s.io]
  resources: [kubeadmconfigs, kubeadmconfigtemplates]
  verbs: [get, list, patch]
- apiGroups: [clickhouse-keeper.altinity.com]
  resources: [clickhousekeeperinstallations]
  verbs: [list]
- apiGroups: [etcd.aenix.io]
  resources: [etcdclusters]
  verbs: [list]
- apiGroups: [databases.spotahome.com]
  resources: [redisfailovers]
  verbs: [get, list, patch]
