{{- $alerts := .Values.alerts | default dict }}
{{- if $alerts.enabled }}
{{- $counter := (include "cozymigrate.settings" . | fromYaml).counter }}
{{- $rules := .Files.Get "files/alerts.yaml" | replace "COUNTER" $counter | fromYaml }}
{{- $page := required "alerts.enabled needs alerts.runbookURL" $alerts.runbookURL }}
{{- range $rules.rules }}
{{- $_ := set .annotations "runbook_url" (print $page .annotations.runbook_url) }}
{{- $_ := set . "labels" (merge dict ($alerts.ruleLabels | default dict) .labels) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "cozymigrate.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cozymigrate.labels" (dict "root" . "component" "alerts" "extra" $alerts.labels) | nindent 4 }}
spec:
  groups: {{- list $rules | toYaml | nindent 4 }}
{{- end }}

{{- if ($alerts.kubeStateMetrics).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cozymigrate.fullname" . }}-metrics
  namespace: {{ $alerts.kubeStateMetrics.namespace | default .Release.Namespace | quote }}
  labels: {{- include "cozymigrate.labels" (dict "root" . "component" "alerts") | nindent 4 }}
data:
  config.yaml: | {{- .Files.Get "files/kube-state-metrics.yaml" | nindent 4 }}
{{- end }}
