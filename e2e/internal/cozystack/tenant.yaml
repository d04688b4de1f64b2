{apiVersion: v1, kind: Namespace, metadata: {name: $TENANT}}
---
# Migrations 39, 41, 46 and 47 all edit this release.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: kubernetes-dev, namespace: $TENANT, labels: {apps.cozystack.io/application.kind: Kubernetes}}
spec:
  interval: 5m
  chartRef: {kind: ExternalArtifact, name: kubernetes}
  values:
    version: v1.30
    controlPlane: {apiServer: {resourcesPreset: large}}
    nodeGroups: {gpu: {maxReplicas: 2, ephemeralStorage: 50Gi}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: kubernetes-dev-fluxcd
  namespace: $TENANT
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: kubernetes-dev, meta.helm.sh/release-namespace: $TENANT}
  finalizers: [finalizers.fluxcd.io]
spec:
  interval: 5m
  chartRef: {kind: ExternalArtifact, name: cozystack-kubernetes-application-kubevirt-kubernetes-fluxcd}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: kubernetes-dev-cilium
  namespace: $TENANT
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: kubernetes-dev, meta.helm.sh/release-namespace: $TENANT}
  finalizers: [finalizers.fluxcd.io]
spec:
  interval: 5m
  chartRef: {kind: ExternalArtifact, name: cozystack-kubernetes-application-kubevirt-kubernetes-cilium}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata:
  name: kubernetes-dev-gpu
  namespace: $TENANT
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: kubernetes-dev, meta.helm.sh/release-namespace: $TENANT}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfig
metadata:
  name: kubernetes-dev-gpu-x7k2p
  namespace: $TENANT
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: kubernetes-dev, meta.helm.sh/release-namespace: $TENANT}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: rabbitmq-queue, namespace: $TENANT, labels: {apps.cozystack.io/application.kind: RabbitMQ}}
spec:
  interval: 5m
  chartRef: {kind: ExternalArtifact, name: rabbitmq}
  values: {replicas: 3, resourcesPreset: nano, users: {app: {password: do-not-print-me}}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: vm-instance-web, namespace: $TENANT, labels: {apps.cozystack.io/application.kind: VMInstance}}
spec:
  interval: 5m
  chartRef: {kind: ExternalArtifact, name: vminstance}
  values: {instanceType: u1.medium, subnets: [{name: front}]}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: postgres-shop-db, namespace: $TENANT, labels: {apps.cozystack.io/application.kind: Postgres}}
spec:
  interval: 5m
  chartRef: {kind: ExternalArtifact, name: postgres}
  values: {replicas: 2, resourcesPreset: t1.small}
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: postgres-shop-db
  namespace: $TENANT
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: postgres-shop-db, meta.helm.sh/release-namespace: $TENANT}
spec: {instances: 2}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: postgres-shop-db-1, namespace: $TENANT}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
# Migrations 37 and 43 both edit this database.
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: seaweedfs-db
  namespace: $TENANT
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: seaweedfs-system, meta.helm.sh/release-namespace: $TENANT}
spec: {instances: 2}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: seaweedfs-db-1, namespace: $TENANT}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: databases.spotahome.com/v1
kind: RedisFailover
metadata:
  name: redis-cache
  namespace: $TENANT
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: redis-cache, meta.helm.sh/release-namespace: $TENANT}
spec: {redis: {replicas: 2}, sentinel: {replicas: 3}}
---
apiVersion: operator.victoriametrics.com/v1beta1
kind: VLogs
metadata:
  name: generic
  namespace: $TENANT
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: monitoring-system, meta.helm.sh/release-namespace: $TENANT}
---
apiVersion: operator.victoriametrics.com/v1beta1
kind: VMCluster
metadata:
  name: shortterm
  namespace: $TENANT
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: monitoring-system, meta.helm.sh/release-namespace: $TENANT}
spec: {managedMetadata: {labels: {apps.cozystack.io/application.name: monitoring}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: vmstorage-db-vmstorage-shortterm-0, namespace: $TENANT}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: clickhouse-keeper.altinity.com/v1
kind: ClickHouseKeeperInstallation
metadata:
  name: clickhouse-stats-keeper
  namespace: $TENANT
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: clickhouse-stats, meta.helm.sh/release-namespace: $TENANT}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: default-chk-clickhouse-stats-keeper-cluster1-0-0-0, namespace: $TENANT}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-chi-clickhouse-stats-0-0-0, namespace: $TENANT}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: vm-disk-web, namespace: $TENANT}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
