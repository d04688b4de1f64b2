{{- define "tenant-storage-classes.labels" -}}
app.kubernetes.io/name: tenant-storage-classes
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | trunc 63 | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{/* The storageClasses value, checked, as YAML. */}}
{{- define "tenant-storage-classes.entries" -}}
{{- $entries := .Values.storageClasses | default (dict "replicated" (dict "infraStorageClass" "replicated" "default" true)) -}}
{{- $defaults := list -}}
{{- range $name, $entry := $entries }}{{ if $entry.default }}{{ $defaults = append $defaults $name }}{{ end }}{{ end -}}
{{- if gt (len $defaults) 1 -}}
{{- fail (printf "storageClasses has more than one default: %s" (join ", " $defaults)) -}}
{{- end -}}
{{- toYaml $entries -}}
{{- end }}

{{/* The fields of a new class. Takes the name of its infra class. */}}
{{- define "tenant-storage-classes.fields" -}}
provisioner: csi.kubevirt.io
allowVolumeExpansion: true
parameters:
  infraStorageClassName: {{ quote . }}
  bus: scsi
{{- end }}

{{/* The fields of the tenant's kubevirt class, or nothing if it has none. Most are immutable, so the live ones win. */}}
{{- define "tenant-storage-classes.legacyFields" -}}
{{- with lookup "storage.k8s.io/v1" "StorageClass" "" "kubevirt" -}}
{{- omit . "apiVersion" "kind" "metadata" | toYaml -}}
{{- else -}}
{{- with .Values.legacyClass.infraStorageClass }}{{ include "tenant-storage-classes.fields" . }}{{ end -}}
{{- end -}}
{{- end }}
