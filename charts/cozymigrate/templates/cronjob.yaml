{{- $labels := include "cozymigrate.labels" (dict "root" . "component" "migration") }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "cozymigrate.cronJobName" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  suspend: {{ empty .Values.cronJob.schedule }}
  schedule: {{ .Values.cronJob.schedule | default "@hourly" | quote }}
  {{- /* The runner's lock keeps runs apart. Forbid would skip every run for as long as a pod hangs on a lost node. */}}
  concurrencyPolicy: Allow
  jobTemplate:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec: {{- include "cozymigrate.jobSpec" (dict "root" . "early" false) | nindent 6 }}
