{{- define "cozymigrate.watcherArgs" -}}
{{- $watch := .Values.storageVersions.watch -}}
{{- $host := $watch.host | default "" -}}
- storage-versions
- --watch
- {{ printf (ternary "--listen=[%s]:%d" "--listen=%s:%d" (contains ":" $host)) $host (int $watch.port) | quote }}
{{ include "cozymigrate.sharedArgs" . }}
{{- include "cozymigrate.storageArgs" . }}
{{- end }}

{{- define "cozymigrate.watcherProbes" -}}
{{- $watch := .Values.storageVersions.watch -}}
ports:
  - {name: http, containerPort: {{ int $watch.port }}}
{{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
{{ $probe }}:
  timeoutSeconds: 5
  httpGet:
    path: {{ $path }}
    port: {{ int $watch.port }}
    {{- /* The kubelet probes from the node's network, and Pod Security refuses this field for other pods. */}}
    {{- if and $watch.host $.Values.hostNetwork }}
    host: {{ quote $watch.host }}
    {{- end }}
{{- end }}
{{- end }}

{{- $watch := .Values.storageVersions.watch }}
{{- if $watch.enabled }}
{{- $name := include "cozymigrate.fullname" . }}
{{- $container := dict "name" "cozymigrate"
  "args" (include "cozymigrate.watcherArgs" .) "more" (include "cozymigrate.watcherProbes" .) }}
{{- $watcher := dict "root" . "early" false "component" "watcher" "restartPolicy" "Always" "containers" (list $container) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-watcher
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cozymigrate.labels" $watcher | nindent 4 }}
spec:
  replicas: {{ int $watch.replicas }}
  {{- /* On the host network, a new pod could not get its port beside the old one. */}}
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "cozymigrate.selector" $watcher | nindent 6 }}
  template: {{- include "cozymigrate.pod" $watcher | nindent 4 }}
{{- end }}
