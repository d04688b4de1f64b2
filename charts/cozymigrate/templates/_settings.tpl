{{/*
The settings that follow from more than one value, as YAML. Values that are newer than the chart's first release are
read as if they might be missing, because they are under `helm upgrade --reuse-values`.
*/}}
{{- define "cozymigrate.settings" -}}
{{- $standalone := .Values.standalone | default false -}}
{{- $migrations := .Values.migrations -}}
{{- $counter := .Values.counter | default dict -}}
{{- $ownCounter := printf "%s-%s-version" .Release.Name .Release.Namespace -}}
{{- $settings := dict
  "namespace" ($counter.namespace | default (ternary .Release.Namespace "cozy-system" $standalone))
  "counter" ($counter.configMap | default (ternary $ownCounter "cozystack-version" $standalone))
  "hooks" $migrations.hooks
  "missingCounter" ($migrations.missingCounter | default "") -}}

{{- $offWhenStandalone := dict
  "builtin" $migrations.builtin
  "protectCounter" $counter.protect
  "storageVersions" .Values.storageVersions.enabled
  "migratorCRDs" .Values.crds.storageVersionMigration -}}
{{- range $name, $value := $offWhenStandalone -}}
{{- $_ := set $settings $name (ternary (not $standalone) $value (kindIs "invalid" $value)) -}}
{{- end -}}
{{- $_ := set $settings "builtin" (toString $settings.builtin) -}}

{{- if $standalone -}}
{{- /* An upgrade that finds no counter starts at the first migration, so an install has to leave one. */ -}}
{{- if not (or (has "pre-install" $settings.hooks) (has "post-install" $settings.hooks)) -}}
{{- $_ := set $settings "hooks" (prepend $settings.hooks "post-install") -}}
{{- end -}}
{{- if not $settings.missingCounter -}}
{{- $_ := set $settings "missingCounter" (ternary "stamp" "migrate" .Release.IsInstall) -}}
{{- end -}}
{{- end -}}

{{- /* An early Job runs before Helm has applied the release's own objects. */ -}}
{{- $hook := and $migrations.enabled (not (include "cozymigrate.freshInstall" (dict "root" . "settings" $settings))) -}}
{{- $_ := set $settings "hook" $hook -}}
{{- $_ := set $settings "early" (and $hook (or (has "pre-install" $settings.hooks) (has "pre-upgrade" $settings.hooks))) -}}
{{- toYaml $settings -}}
{{- end }}

{{/*
Why migrations.freshInstall leaves the Job out, or nothing if it does not. It is "new" for an install that finds neither
counter nor history, and "current" while no run has left a history and the counter is at the target.
A lookup is empty under `helm template` and Argo CD too, so kube-system has to show that lookups work.
Takes root and settings.
*/}}
{{- define "cozymigrate.freshInstall" -}}
{{- $migrations := .root.Values.migrations -}}
{{- if ne ($migrations.freshInstall | default "job") "job" -}}
{{- $history := lookup "v1" "ConfigMap" .settings.namespace (printf "%s-history" .settings.counter) -}}
{{- if and (lookup "v1" "Namespace" "" "kube-system") (not $history) -}}
{{- $counter := lookup "v1" "ConfigMap" .settings.namespace .settings.counter -}}
{{- if and (not $counter) .root.Release.IsInstall -}}
new
{{- else if and $migrations.targetVersion (eq (dig "data" "version" "" $counter) (int $migrations.targetVersion | toString)) -}}
current
{{- end -}}
{{- end -}}
{{- end -}}
{{- end }}
