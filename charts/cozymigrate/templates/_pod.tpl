{{/*
A pod template. Takes root, component, early, restartPolicy and containers, and optionally migrations: the name of a
ConfigMap to mount. Each container has a name, args and, optionally, more fields.
*/}}
{{- define "cozymigrate.pod" -}}
{{- $values := .root.Values -}}
{{- $cozystack := ternary dict (dict "policy.cozystack.io/allow-to-apiserver" "true") ($values.standalone | default false) -}}
{{- $extra := merge $cozystack ($values.podLabels | default dict) -}}
metadata:
  labels: {{- include "cozymigrate.labels" (dict "root" .root "component" .component "extra" $extra) | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "cozymigrate.account" . | quote }}
  restartPolicy: {{ .restartPolicy }}
  enableServiceLinks: false
  {{- /* After SIGTERM, a claim in flight gets 20 seconds and recording the run 10 more. */}}
  terminationGracePeriodSeconds: 40
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  {{- if $values.hostNetwork }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  {{- range $field, $value := pick $values "imagePullSecrets" "nodeSelector" "affinity" "priorityClassName" }}
  {{- if $value }}
  {{- dict $field $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  tolerations:
    {{- /* Kubernetes' own five minutes would outlast the hook. */}}
    {{- range list "unreachable" "not-ready" }}
    - key: node.kubernetes.io/{{ . }}
      operator: Exists
      effect: NoExecute
      tolerationSeconds: {{ int $values.lostNodeSeconds }}
    {{- end }}
    {{- with $values.tolerations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  containers:
    {{- range .containers }}
    - name: {{ .name }}
      {{- with $values.image }}
      image: {{ ternary (printf "%s@%s" .repository .digest) (printf "%s:%s" .repository (.tag | default $.root.Chart.AppVersion)) (not (empty .digest)) | quote }}
      imagePullPolicy: {{ .pullPolicy }}
      {{- end }}
      {{- with $values.image.command }}
      command: {{ toJson . }}
      {{- end }}
      args: {{- .args | nindent 8 }}
      {{- with $values.extraEnv }}
      env: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .more }}
      {{- . | nindent 6 }}
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      resources: {{- toYaml ($values.resources | default dict) | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $.migrations }}
        - {name: cozymigrate-migrations, mountPath: /etc/cozymigrate/migrations, readOnly: true}
        {{- end }}
        {{- with $values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- with .migrations }}
    {{- /* The mode is 0555, for scripts. */}}
    - {name: cozymigrate-migrations, configMap: {name: {{ quote . }}, defaultMode: 365}}
    {{- end }}
    {{- with $values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/*
The Job spec of the hook and of the CronJob. Takes root and early.

It has no podFailurePolicy, so every failure is retried. With one, Kubernetes would never replace a pod on a lost node.
Nor would an exit code tell what is final: a Go program that crashes exits 2, as it does for wrong usage.
*/}}
{{- define "cozymigrate.jobSpec" -}}
{{- $migrations := .root.Values.migrations -}}
backoffLimit: {{ int $migrations.retries }}
{{- with int $migrations.timeoutSeconds }}
{{- /* The run stops itself first. With the default timeout, this and the grace period end within Helm's five minutes. */}}
activeDeadlineSeconds: {{ add . 45 }}
{{- end }}
template:
  {{- $containers := list (dict "name" "cozymigrate" "args" (include "cozymigrate.upArgs" .root)) }}
  {{- if .root.Values.storageVersions.inTenants }}
  {{- $containers = append $containers (dict "name" "tenants" "args" (include "cozymigrate.tenantStorageArgs" .root)) }}
  {{- end }}
  {{- $pod := dict "root" .root "early" .early "component" "migration" "restartPolicy" "Never"
    "containers" $containers "migrations" (include "cozymigrate.mountedMigrations" .) }}
  {{- include "cozymigrate.pod" $pod | nindent 2 }}
{{- end }}
