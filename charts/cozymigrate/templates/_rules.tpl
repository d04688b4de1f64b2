{{/* What the runner may do in the counter's namespace. */}}
{{- define "cozymigrate.counterRules" -}}
{{- $counter := .Values.counter.configMap -}}
# The counter, and the history with the pending work.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ quote $counter }}, {{ printf "%s-history" $counter | quote }}]
  verbs: [get, update]
# The lock, and the watcher's leader election if there is one.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ printf "%s-lock" $counter | quote }}{{ if .Values.storageVersions.watch.enabled }}, cozymigrate-storage-versions{{ end }}]
  verbs: [get, update]
# The first run creates those, and every run leaves Events. RBAC cannot limit create to a name.
- apiGroups: [""]
  resources: [configmaps, events]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
{{- end }}

{{/* What it may do cluster-wide. Tenants are reached with their own kubeconfigs, so --in-use=restart adds nothing. */}}
{{- define "cozymigrate.clusterRules" -}}
{{- $groups := list -}}
{{- range .Values.storageVersions.groups -}}
{{- $groups = append $groups (ternary "" . (eq . "core")) -}}
{{- end -}}
# Publish the state of the migrations.
- apiGroups: [cozymigrate.cozystack.io]
  resources: [migrationstatuses]
  verbs: [get, create]
- apiGroups: [cozymigrate.cozystack.io]
  resources: [migrationstatuses/status]
  resourceNames: [{{ quote .Values.counter.configMap }}]
  verbs: [update]
{{- if or .Values.migrations.builtin .Values.storageVersions.enabled .Values.storageVersions.watch.enabled }}
# Storage versions: find the CRDs with an old stored version, and trim it afterwards.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions/status]
  verbs: [patch]
# Storage versions: rewrite objects. This is the powerful rule; storageVersions.groups narrows it.
- apiGroups: {{ $groups | default (list "*") | toJson }}
  resources: ["*"]
  verbs: [get, list, patch]
{{- if not .Values.storageVersions.externalMigrator }}
# Storage versions: take requests, and record progress and what etcd may hold.
- apiGroups: [migration.k8s.io]
  resources: [storageversionmigrations]
  verbs: [get, list, create, patch, delete]
- apiGroups: [migration.k8s.io]
  resources: [storagestates]
  verbs: [list, create]
- apiGroups: [migration.k8s.io]
  resources: [storageversionmigrations/status, storagestates/status]
  verbs: [patch]
{{- end }}
{{- end }}
{{- if .Values.migrations.builtin }}
# Find the tenants, and edit their inline values.
- apiGroups: [helm.toolkit.fluxcd.io]
  resources: [helmreleases]
  verbs: [get, list, patch]
# Edit values Secrets, and read Helm's release records and the tenants' kubeconfigs.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, patch]
# Edit values ConfigMaps.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, patch]
# Learn the class of the infra volume behind a tenant's claim.
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list]
{{- end }}
{{- with .Values.rbac.extraRules }}
# From rbac.extraRules.
{{ toYaml . }}
{{- end }}
{{- end }}
