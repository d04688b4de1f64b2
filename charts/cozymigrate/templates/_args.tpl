{{/* A flag for each entry of a dict that has a value: true gives the bare flag, and a list is joined by commas. */}}
{{- define "cozymigrate.flags" -}}
{{- range $flag, $value := . }}
{{- if kindIs "bool" $value }}
{{- if $value }}
- --{{ $flag }}
{{- end }}
{{- else if $value }}
- {{ printf "--%s=%s" $flag (join "," $value) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* The flags of every container. */}}
{{- define "cozymigrate.sharedArgs" -}}
{{- $settings := include "cozymigrate.settings" . | fromYaml -}}
{{- $storage := .Values.storageVersions -}}
{{- if and $storage.externalMigrator (or $storage.all $storage.watch.enabled) -}}
{{- fail "storageVersions.externalMigrator rules out storageVersions.all and storageVersions.watch.enabled: both need the objects it leaves to another controller" -}}
{{- end -}}
- --namespace={{ $settings.namespace }}
- --configmap={{ $settings.counter }}
- --concurrency={{ int .Values.concurrency }}
- --qps={{ .Values.qps }}
- --log-format={{ .Values.logFormat }}
{{- end }}

{{/* What is rewritten in this cluster. It does not apply to tenants, which have API groups of their own. */}}
{{- define "cozymigrate.storageArgs" -}}
{{- $storage := .Values.storageVersions -}}
{{- include "cozymigrate.flags" (dict "storage-groups" $storage.groups "external-migrator" $storage.externalMigrator) -}}
{{- end }}

{{/* The flags of both containers of a Job. */}}
{{- define "cozymigrate.runArgs" -}}
{{- with .Values.migrations -}}
{{ include "cozymigrate.sharedArgs" $ }}
- --timeout={{ int .timeoutSeconds }}s
- --output={{ .output }}
{{- include "cozymigrate.flags" (dict
  "strict" .strict
  "dry-run" .dryRun
  "exit-code" .exitCode
  "tenants" .tenants
  "tenant-timeout" .tenantTimeout
  "tenant-source" .tenantSource
  "max-failures" (ternary "" (int .maxFailures | toString) (kindIs "invalid" .maxFailures))) }}
{{- end }}
{{- end }}

{{/* Flags that belong to the built-in migrations are left out at their defaults: another platform's binary lacks them. */}}
{{- define "cozymigrate.upArgs" -}}
{{- $settings := include "cozymigrate.settings" . | fromYaml -}}
{{- $all := .Values.storageVersions.all -}}
{{- if and $all (not $settings.storageVersions) -}}
{{- fail "storageVersions.all needs storageVersions.enabled" -}}
{{- end -}}
{{- if and .Values.migrations.exitCode (not .Values.migrations.dryRun) -}}
{{- fail "migrations.exitCode needs migrations.dryRun" -}}
{{- end -}}
{{- $mounted := include "cozymigrate.mountedMigrations" (dict "root" . "early" false) -}}
- up
{{ include "cozymigrate.runArgs" . }}
- --storage-versions={{ if $all }}all{{ else if $settings.storageVersions }}needed{{ else }}off{{ end }}
{{- include "cozymigrate.storageArgs" . }}
{{- with .Values.migrations }}
{{- /* --no-builtin, which older binaries know too, needs a target or a folder beside it. */}}
{{- $bare := and (eq $settings.builtin "false") (kindIs "invalid" .targetVersion) (not (or $mounted .folder .scripts .extraArgs)) }}
{{- include "cozymigrate.flags" (dict
  "target" (ternary "" (int .targetVersion | toString) (kindIs "invalid" .targetVersion))
  "no-builtin" (and (eq $settings.builtin "false") (not $bare))
  "builtin" (without (list (ternary "none" $settings.builtin $bare)) "true" "false")
  "migrations" (ternary "/etc/cozymigrate/migrations" .folder (ne $mounted ""))
  "scripts" .scripts
  "scripts-stamp" (ternary "" (toString .scriptsStamp) (kindIs "invalid" .scriptsStamp))
  "missing-counter" $settings.missingCounter
  "protect-counter" (ternary "" "false" $settings.protectCounter)
  "in-use" (without (list .inUse) "defer")
  "declared" (without (list (.declared | default "defer")) "defer")
  "fallback-class" .fallbackClass) }}
{{- range .extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "cozymigrate.tenantStorageArgs" -}}
- storage-versions
- --in=tenants
{{ include "cozymigrate.runArgs" . }}
{{- end }}
