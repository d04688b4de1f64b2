{{- $legacy := include "tenant-storage-classes.legacyFields" . }}
{{- range $name, $entry := include "tenant-storage-classes.entries" . | fromYaml }}
{{- if not (and $legacy (eq $name "kubevirt")) }}
{{- $fields := include "tenant-storage-classes.fields" $entry.infraStorageClass }}
{{- with lookup "storage.k8s.io/v1" "StorageClass" "" $name }}
{{- /* A class cannot be changed, so taking over a different one would fail with no word of the remedy. */}}
{{- if or (ne .provisioner "csi.kubevirt.io") (ne (dig "parameters" "infraStorageClassName" "" .) $entry.infraStorageClass) }}
{{- fail (printf "StorageClass/%s exists, on other storage; delete it, or add its name to filter.exclude of tenant-storage" $name) }}
{{- end }}
{{- $fields = omit . "apiVersion" "kind" "metadata" | toYaml }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  labels: {{- include "tenant-storage-classes.labels" $ | nindent 4 }}
  annotations:
    storageclass.kubernetes.io/is-default-class: {{ $entry.default | default false | quote }}
    {{- /* The driver's release may have made the class, and would delete it on the day it stops rendering it. */}}
    helm.sh/resource-policy: keep
{{ $fields }}
{{- end }}
{{- end }}
