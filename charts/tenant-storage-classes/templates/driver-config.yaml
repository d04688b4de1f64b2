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
    {{- dict "allowAll" false "allowDefault" false "allowList" ($allowed | compact | uniq | sortAlpha) | toYaml | nindent 4 }}
