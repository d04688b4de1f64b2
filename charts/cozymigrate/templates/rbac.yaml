{{- /* A ServiceAccount with its rights. Takes root and early. */}}
{{- define "cozymigrate.identity" -}}
{{- $root := .root -}}
{{- $settings := include "cozymigrate.settings" $root | fromYaml -}}
{{- $labels := include "cozymigrate.labels" (dict "root" $root "component" (ternary "pre-hook" "migration" .early)) -}}
{{- $metadata := dict "labels" (fromYaml $labels) -}}
{{- if .early -}}
{{- /* These are not marked hook-succeeded: on a timeout, Helm would delete them under the running Job. */ -}}
{{- $_ := set $metadata "annotations" (dict
  "helm.sh/hook" (join "," $settings.hooks) "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation") -}}
{{- end -}}
{{- $account := include "cozymigrate.account" . -}}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $account "namespace" $root.Release.Namespace) -}}
{{- /* Roles live outside the release's namespace, so their name includes it. */ -}}
{{- $role := printf "%s.%s" (include "cozymigrate.identityName" .) $root.Release.Namespace -}}

{{- if not ($root.Values.serviceAccount).name }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- merge (dict "name" $account "namespace" $root.Release.Namespace) $metadata | toYaml | nindent 2 }}
{{- end }}

{{- if eq (toString $root.Values.rbac.create) "false" }}
{{- if or $root.Values.rbac.extraRules $root.Values.rbac.namespaceRules }}
{{- fail "rbac.extraRules and rbac.namespaceRules need rbac.create" }}
{{- end }}
{{- else }}
{{- range $kind, $rules := dict "ClusterRole" "cozymigrate.clusterRules" "Role" "cozymigrate.counterRules" }}
{{- $roleMetadata := merge (dict "name" $role) $metadata }}
{{- if eq $kind "Role" }}{{ $_ := set $roleMetadata "namespace" $settings.namespace }}{{ end }}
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
subjects: {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}

{{- with $root.Values.rbac.clusterRole }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{- /* A binding's role cannot change, so another role makes another binding. */}}
metadata: {{- merge (dict "name" (printf "%s.%s" $role .)) $metadata | toYaml | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote . }}}
subjects: {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}

{{ include "cozymigrate.identity" (dict "root" . "early" false) }}

{{- /* An early Job needs this release's rights before Helm applies them, so it gets a copy made of earlier hooks. */}}
{{- if (include "cozymigrate.settings" . | fromYaml).early }}
{{ include "cozymigrate.identity" (dict "root" . "early" true) }}
{{- end }}
