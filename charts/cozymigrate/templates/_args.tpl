{{/* The flags that `up` and the watcher share. */}}
{{- define "cozymigrate.sharedArgs" -}}
{{- $storage := .Values.storageVersions -}}
{{- if and $storage.externalMigrator (or $storage.all $storage.watch.enabled) -}}
{{- fail "storageVersions.externalMigrator rules out storageVersions.all and storageVersions.watch.enabled: both need the objects it leaves to another controller" -}}
{{- end -}}
- --namespace={{ .Values.counter.namespace }}
- --configmap={{ .Values.counter.configMap }}
- --concurrency={{ int .Values.concurrency }}
- --qps={{ .Values.qps }}
- --log-format={{ .Values.logFormat }}
{{- with $storage.groups }}
- --storage-groups={{ join "," . }}
{{- end }}
{{- if $storage.externalMigrator }}
- --external-migrator
{{- end }}
{{- end }}

{{- define "cozymigrate.upArgs" -}}
{{- $storage := .Values.storageVersions -}}
{{- if and $storage.all (not $storage.enabled) -}}
{{- fail "storageVersions.all needs storageVersions.enabled" -}}
{{- end -}}
- up
{{ include "cozymigrate.sharedArgs" . }}
- --storage-versions={{ if $storage.all }}all{{ else if $storage.enabled }}needed{{ else }}off{{ end }}
{{- with .Values.migrations }}
- --target={{ int .targetVersion }}
- --timeout={{ int .timeoutSeconds }}s
- --in-use={{ .inUse }}
- --output={{ .output }}
{{- if .strict }}
- --strict
{{- end }}
{{- if .dryRun }}
- --dry-run
{{- end }}
{{- if not .builtin }}
- --no-builtin
{{- end }}
{{- with .tenants }}
- {{ printf "--tenants=%s" (join "," .) | quote }}
{{- end }}
{{- range $flag, $value := dict "tenant-timeout" .tenantTimeout "fallback-class" .fallbackClass "scripts" .scripts }}
{{- if $value }}
- {{ printf "--%s=%s" $flag $value | quote }}
{{- end }}
{{- end }}
{{- range .extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
{{- end }}
