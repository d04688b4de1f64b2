{{- $offer := include "tenant-storage.offer" . | fromYaml }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tenant-storage.driverConfigName" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "tenant-storage.labels" . | nindent 4 }}
data:
  infraStorageClassEnforcement: |
    {{- dict "allowAll" false "allowDefault" false "allowList" $offer.allowList | toYaml | nindent 4 }}
