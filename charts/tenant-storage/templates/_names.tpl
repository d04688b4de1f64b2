{{- define "tenant-storage.cluster" -}}
{{- .Values.cluster | default .Release.Name -}}
{{- end }}

{{/* The stock driver reads driver-config, and a namespace has room for one. The first release gets it, and each keeps the name it has. */}}
{{- define "tenant-storage.driverConfigName" -}}
{{- $own := printf "%s-driver-config" (include "tenant-storage.cluster" .) -}}
{{- $stock := lookup "v1" "ConfigMap" .Release.Namespace "driver-config" -}}
{{- $taken := and $stock (ne (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $stock) .Release.Name) -}}
{{- if .Values.driverConfig.name -}}
{{- .Values.driverConfig.name -}}
{{- else if or $taken (lookup "v1" "ConfigMap" .Release.Namespace $own) -}}
{{- $own -}}
{{- else -}}
driver-config
{{- end -}}
{{- end }}

{{- define "tenant-storage.labels" -}}
app.kubernetes.io/name: tenant-storage
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | trunc 63 | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}
