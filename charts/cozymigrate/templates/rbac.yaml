{{- /* A ServiceAccount with its rights. Takes root, name, component and, optionally, annotations. */}}
{{- define "cozymigrate.identity" -}}
{{- $root := .root -}}
{{- $metadata := dict "labels" (include "cozymigrate.labels" . | fromYaml) -}}
{{- with .annotations }}{{ $_ := set $metadata "annotations" . }}{{ end -}}
{{- /* Roles live outside the release's namespace, so their name includes it. */ -}}
{{- $role := printf "%s.%s" .name $root.Release.Namespace -}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- merge (dict "name" .name "namespace" $root.Release.Namespace) $metadata | toYaml | nindent 2 }}
{{- range $kind, $rules := dict "ClusterRole" "cozymigrate.clusterRules" "Role" "cozymigrate.counterRules" }}
{{- $roleMetadata := merge (dict "name" $role) $metadata }}
{{- if eq $kind "Role" }}{{ $_ := set $roleMetadata "namespace" $root.Values.counter.namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $roleMetadata | nindent 2 }}
rules: {{- include $rules $root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $roleMetadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $.name }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}
{{- end }}

{{- $name := include "cozymigrate.fullname" . }}
{{ include "cozymigrate.identity" (dict "root" . "name" $name "component" "migration") }}

{{- /*
An early Job needs this release's rights before Helm applies them, so it gets a copy made of earlier hooks.
They are not marked hook-succeeded: on a timeout, Helm would delete them under the running Job.
*/}}
{{- if include "cozymigrate.runsEarly" . }}
{{- $hook := dict "helm.sh/hook" (join "," .Values.migrations.hooks) "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation" }}
{{ include "cozymigrate.identity" (dict "root" . "name" (printf "%s-pre" $name) "component" "pre-hook" "annotations" $hook) }}
{{- end }}
