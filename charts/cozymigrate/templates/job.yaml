{{- if .Values.migrations.enabled }}
{{- $name := include "cozymigrate.fullname" . }}
{{- $account := ternary (printf "%s-pre" $name) $name (not (empty (include "cozymigrate.runsEarly" .))) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-hook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cozymigrate.labels" (dict "root" . "component" "migration") | nindent 4 }}
  annotations:
    helm.sh/hook: {{ join "," .Values.migrations.hooks }}
    {{- /* The last Job keeps its logs until the next one replaces it, whether it failed or not. */}}
    helm.sh/hook-delete-policy: before-hook-creation
spec: {{- include "cozymigrate.jobSpec" (dict "root" . "account" $account) | nindent 2 }}
{{- end }}
