{{- $allowed := list }}
{{- range include "tenant-storage-classes.entries" . | fromYaml }}
{{- $allowed = append $allowed .infraStorageClass }}
{{- end }}
{{- if not .Values.legacyClass.retire }}
{{- $allowed = append $allowed (include "tenant-storage-classes.legacyFields" . | fromYaml | dig "parameters" "infraStorageClassName" "") }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: driver-config
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "tenant-storage-classes.labels" . | nindent 4 }}
  annotations:
    {{- /* As with the kubevirt class, the driver's release may have made this first. */}}
    helm.sh/resource-policy: keep
data:
  infraClusterNamespace: {{ .Values.infraCluster.namespace | default "" | quote }}
  infraClusterLabels: {{ .Values.infraCluster.labels | default "" | quote }}
  infraStorageClassEnforcement: |
    {{- $allowed = $allowed | compact | uniq | sortAlpha }}
    {{- /* The driver refuses a snapshot that no mapping covers. The empty name is the default VolumeSnapshotClass. */}}
    {{- $mapping := list (dict "storageClasses" $allowed "volumeSnapshotClasses" (list "")) }}
    {{- dict "allowAll" false "allowDefault" false "allowList" $allowed "storageSnapshotMapping" $mapping | toYaml | nindent 4 }}
