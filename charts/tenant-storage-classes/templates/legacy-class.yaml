{{- with include "tenant-storage-classes.legacyFields" . }}
{{- /* If an infra class is itself named kubevirt, this class doubles as its entry. */}}
{{- $entry := get (include "tenant-storage-classes.entries" $ | fromYaml) "kubevirt" | default dict }}
{{- $default := $entry.default | default false | quote }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: kubevirt
  labels: {{- include "tenant-storage-classes.labels" $ | nindent 4 }}
  annotations:
    storageclass.kubernetes.io/is-default-class: {{ $default }}
    storageclass.beta.kubernetes.io/is-default-class: {{ $default }}
    {{- if and $.Values.legacyClass.retire (not $entry) }}
    {{- /* Helm deletes a kept object only as a hook. */}}
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    {{- else }}
    {{- /* Otherwise the driver's release, which made the class, deletes it on the day it stops rendering it. */}}
    helm.sh/resource-policy: keep
    {{- end }}
{{ . }}
{{- end }}
