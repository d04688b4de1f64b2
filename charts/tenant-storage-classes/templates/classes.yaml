{{- $legacy := include "tenant-storage-classes.legacyFields" . }}
{{- range $name, $entry := include "tenant-storage-classes.entries" . | fromYaml }}
{{- if not (and $legacy (eq $name "kubevirt")) }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  labels: {{- include "tenant-storage-classes.labels" $ | nindent 4 }}
  annotations:
    storageclass.kubernetes.io/is-default-class: {{ $entry.default | default false | quote }}
{{ include "tenant-storage-classes.fields" $entry.infraStorageClass }}
{{- end }}
{{- end }}
