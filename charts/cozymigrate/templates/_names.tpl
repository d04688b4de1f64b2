{{/* Short enough for a suffix within the 63 characters of a Job's name. */}}
{{- define "cozymigrate.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-cozymigrate" .Release.Name) (contains "cozymigrate" .Release.Name) -}}
{{- $name | trunc 53 | trimAll "-." -}}
{{- end }}

{{/* A standalone parent chart may well have a CronJob of its own with the release's name. */}}
{{- define "cozymigrate.cronJobName" -}}
{{- ternary (include "cozymigrate.fullname" .) .Release.Name (.Values.standalone | default false) | trunc 52 | trimAll "-." -}}
{{- end }}

{{/* An early Job has its own copy of everything that it needs. Takes root and early. */}}
{{- define "cozymigrate.identityName" -}}
{{- include "cozymigrate.fullname" .root }}{{ if .early }}-pre{{ end -}}
{{- end }}

{{/* The name of a pod's ServiceAccount. Takes root and early. */}}
{{- define "cozymigrate.account" -}}
{{- (.root.Values.serviceAccount).name | default (include "cozymigrate.identityName" .) -}}
{{- end }}

{{/* Takes root and component. */}}
{{- define "cozymigrate.selector" -}}
app.kubernetes.io/name: cozymigrate
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* Takes root, component and, optionally, extra labels. The chart's own labels win. */}}
{{- define "cozymigrate.labels" -}}
{{- $chart := .root.Chart -}}
{{- $standard := dict
  "app.kubernetes.io/version" ($chart.AppVersion | default $chart.Version | replace "+" "_" | trunc 63)
  "app.kubernetes.io/managed-by" .root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $chart.Name $chart.Version | replace "+" "_" | trunc 63) -}}
{{- merge (include "cozymigrate.selector" . | fromYaml) $standard (.extra | default dict) (.root.Values.commonLabels | default dict) | toYaml -}}
{{- end }}
