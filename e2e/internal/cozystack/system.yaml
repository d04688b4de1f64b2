# By this object, the runner tells released Cozystack.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: applicationdefinitions.cozystack.io}
spec:
  group: cozystack.io
  names: {kind: ApplicationDefinition, plural: applicationdefinitions}
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: cozystack.io/v1alpha1
kind: ApplicationDefinition
metadata: {name: kubernetes}
spec: {application: {openAPISchema: '{"properties": {"storageClass": {"type": "string"}}}'}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: sidebars.dashboard.cozystack.io}
spec:
  group: dashboard.cozystack.io
  names: {kind: Sidebar, plural: sidebars}
  scope: Cluster
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: v1, kind: Namespace, metadata: {name: cozy-public}}
---
apiVersion: cdi.kubevirt.io/v1beta1
kind: DataVolume
metadata: {name: vm-image-ubuntu, namespace: cozy-public}
spec: {source: {http: {url: "https://example.com/ubuntu.img"}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: cozy-keycloak}}
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: keycloak-db, namespace: cozy-keycloak}
spec: {instances: 2, imageName: "ghcr.io/cloudnative-pg/postgresql:16.4"}
---
{apiVersion: v1, kind: Namespace, metadata: {name: cozy-fluxcd}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: flux-tenants, namespace: cozy-fluxcd}
spec:
  replicas: 0
  selector: {matchLabels: {app: flux-tenants}}
  template: {metadata: {labels: {app: flux-tenants}}, spec: {containers: [{name: main, image: none}]}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: cozy-linstor}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: linstor-scheduler-admission, namespace: cozy-linstor}
spec:
  replicas: 0
  selector: {matchLabels: {app: linstor-scheduler-admission}}
  template: {metadata: {labels: {app: linstor-scheduler-admission}}, spec: {containers: [{name: main, image: none}]}}
