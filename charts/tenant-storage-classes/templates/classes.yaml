{{- $legacy := include "tenant-storage-classes.legacyFields" . }}
{{- range $name, $entry := include "tenant-storage-classes.entries" . | fromYaml }}
{{- if not (and $legacy (eq $name "kubevirt")) }}
{{- /* A class cannot be changed, so taking over a different one would fail with no word of the remedy. */}}
{{- with lookup "storage.k8s.io/v1" "StorageClass" "" $name }}
{{- if or (ne .provisioner "csi.kubevirt.io") (ne (dig "parameters" "infraStorageClassName" "" .) $entry.infraStorageClass) }}
{{- fail (printf "StorageClass/%s exists, on other storage; delete it, or add its name to filter.exclude of tenant-storage" $name) }}
{{- end }}
{{- end }}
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
