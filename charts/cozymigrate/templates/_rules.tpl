{{/* What the runner may do in the counter's namespace. */}}
{{- define "cozymigrate.counterRules" -}}
{{- $settings := include "cozymigrate.settings" . | fromYaml -}}
{{- $counter := $settings.counter -}}
{{- $records := list $counter (printf "%s-history" $counter) -}}
{{- range untilStep 1 33 1 }}{{ $records = append $records (printf "%s-history-%d" $counter .) }}{{ end -}}
# The counter, and the history with the pending work, which overflows into numbered pages.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: {{ toJson $records }}
  verbs: [get, update]
{{- if eq $settings.builtin "cozystack" }}
# Migration 42 labels the counter.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ quote $counter }}]
  verbs: [patch]
{{- end }}
{{- if .Values.storageVersions.inTenants }}
# The brake of `storage-versions --in=tenants`.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ printf "%s-tenants" $counter | quote }}]
  verbs: [get, patch]
{{- end }}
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
{{- with .Values.rbac.namespaceRules }}
# From rbac.namespaceRules.
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* What it may do cluster-wide. Tenants are reached with their own kubeconfigs, so --in-use=restart adds nothing. */}}
{{- define "cozymigrate.clusterRules" -}}
{{- $settings := include "cozymigrate.settings" . | fromYaml -}}
{{- $storageClasses := has $settings.builtin (list "true" "storage-classes") -}}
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
  resourceNames: [{{ quote $settings.counter }}]
  verbs: [update]
# Tell the aggregated APIs, to which no dry run is sent, because some really write.
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  verbs: [get]
{{- if or $storageClasses $settings.storageVersions .Values.storageVersions.watch.enabled }}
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
{{- if $storageClasses }}
# Tell released Cozystack, whose own migrations have the same numbers.
- apiGroups: [cozystack.io]
  resources: [applicationdefinitions]
  resourceNames: [kubernetes]
  verbs: [get]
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
{{- if eq $settings.builtin "cozystack" }}
{{ .Files.Get "files/cozystack-rules.yaml" | trim }}
{{- end }}
{{- if or .Values.storageVersions.inTenants .Values.migrations.tenantSource }}
# Find the tenants, and read their kubeconfigs. The CRD shows whether the cluster can have any.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get]
{{- if eq (toString .Values.migrations.tenantSource) "cluster-api" }}
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters]
  verbs: [get, list]
{{- else }}
- apiGroups: [helm.toolkit.fluxcd.io]
  resources: [helmreleases]
  verbs: [get, list]
{{- end }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
{{- end }}
{{- with .Values.rbac.extraRules }}
# From rbac.extraRules.
{{ toYaml . }}
{{- end }}
{{- end }}
