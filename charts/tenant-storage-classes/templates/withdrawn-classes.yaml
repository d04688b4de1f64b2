{{- /* A class of this release that is no longer offered has to go, and Helm deletes a kept object only as a hook. */}}
{{- $entries := include "tenant-storage-classes.entries" . | fromYaml }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- $ours := and (eq (get $labels "app.kubernetes.io/name") "tenant-storage-classes") (eq (get $labels "app.kubernetes.io/instance") $.Release.Name) }}
{{- if and $ours (not (hasKey $entries .metadata.name)) (ne .metadata.name "kubevirt") }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote .metadata.name }}
  labels: {{- include "tenant-storage-classes.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{ omit . "apiVersion" "kind" "metadata" | toYaml }}
{{- end }}
{{- end }}
