{{- $settings := include "cozymigrate.settings" . | fromYaml }}
{{- if $settings.hook }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "cozymigrate.fullname" . }}-hook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cozymigrate.labels" (dict "root" . "component" "migration") | nindent 4 }}
  annotations:
    helm.sh/hook: {{ join "," $settings.hooks }}
    {{- /* The last Job keeps its logs until the next one replaces it, whether it failed or not. */}}
    helm.sh/hook-delete-policy: before-hook-creation
spec: {{- include "cozymigrate.jobSpec" (dict "root" . "early" $settings.early) | nindent 2 }}
{{- end }}
