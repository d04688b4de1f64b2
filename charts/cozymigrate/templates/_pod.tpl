{{/* A pod template. Takes root, component, account, restartPolicy, args and, optionally, more container fields. */}}
{{- define "cozymigrate.pod" -}}
{{- $values := .root.Values -}}
{{- $extra := merge (dict "policy.cozystack.io/allow-to-apiserver" "true") ($values.podLabels | default dict) -}}
metadata:
  labels: {{- include "cozymigrate.labels" (dict "root" .root "component" .component "extra" $extra) | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ .account }}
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
    - name: cozymigrate
      {{- with $values.image }}
      image: {{ ternary (printf "%s@%s" .repository .digest) (printf "%s:%s" .repository (.tag | default $.root.Chart.AppVersion)) (not (empty .digest)) | quote }}
      imagePullPolicy: {{ .pullPolicy }}
      {{- end }}
      args: {{- .args | nindent 8 }}
      {{- with $values.extraEnv }}
      env: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .container }}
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
        {{- with $values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- with $values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* The Job spec of the hook and of the CronJob. Takes root and account. */}}
{{- define "cozymigrate.jobSpec" -}}
{{- $migrations := .root.Values.migrations -}}
backoffLimit: {{ int $migrations.retries }}
{{- /* The run stops itself first. With the default timeout, this and the grace period end within Helm's five minutes. */}}
activeDeadlineSeconds: {{ add (int $migrations.timeoutSeconds) 45 }}
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    {{- /* Wrong usage, and pending work under --strict: a retry would end the same way. */}}
    - action: FailJob
      onExitCodes: {containerName: cozymigrate, operator: In, values: [2, 3]}
template:
  {{- $args := include "cozymigrate.upArgs" .root }}
  {{- include "cozymigrate.pod" (dict "root" .root "account" .account "component" "migration" "restartPolicy" "Never" "args" $args) | nindent 2 }}
{{- end }}
