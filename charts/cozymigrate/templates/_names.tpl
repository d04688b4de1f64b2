{{/* Short enough for a suffix within the 63 characters of a Job's name. */}}
{{- define "cozymigrate.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-cozymigrate" .Release.Name) (contains "cozymigrate" .Release.Name) -}}
{{- $name | trunc 53 | trimAll "-." -}}
{{- end }}

{{- define "cozymigrate.cronJobName" -}}
{{- .Release.Name | trunc 52 | trimAll "-." -}}
{{- end }}

{{/* Not empty if the Job can run before Helm has applied the release's own objects. */}}
{{- define "cozymigrate.runsEarly" -}}
{{- with .Values.migrations -}}
{{- if and .enabled (or (has "pre-install" .hooks) (has "pre-upgrade" .hooks)) }}true{{ end -}}
{{- end -}}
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
  "app.kubernetes.io/version" ($chart.AppVersion | replace "+" "_" | trunc 63)
  "app.kubernetes.io/managed-by" .root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $chart.Name $chart.Version | replace "+" "_" | trunc 63) -}}
{{- merge (include "cozymigrate.selector" . | fromYaml) $standard (.extra | default dict) (.root.Values.commonLabels | default dict) | toYaml -}}
{{- end }}
