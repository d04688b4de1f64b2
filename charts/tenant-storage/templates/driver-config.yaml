{{- $offer := include "tenant-storage.offer" . | fromYaml }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tenant-storage.driverConfigName" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "tenant-storage.labels" . | nindent 4 }}
data:
  infraStorageClassEnforcement: |
    {{- /* The driver refuses a snapshot that no mapping covers. The empty name is the default VolumeSnapshotClass. */}}
    {{- $snapshotClasses := prepend (.Values.driverConfig.snapshotClasses | default list) "" }}
    {{- $mapping := list (dict "storageClasses" $offer.allowList "volumeSnapshotClasses" $snapshotClasses) }}
    {{- dict "allowAll" false "allowDefault" false "allowList" $offer.allowList "storageSnapshotMapping" $mapping | toYaml | nindent 4 }}
