{{/*
For a parent chart, which calls it with its own context and sets migrations.fromParent.
It renders the files of the parent's folder migrations/ as they are, with no templating.
*/}}
{{- define "cozymigrate.migrations" -}}
{{- $files := (.Files.Glob "migrations/*").AsConfig | fromYaml -}}
{{- $root := dict "Release" .Release "Chart" .Chart "Values" dict -}}
{{- include "cozymigrate.migrationConfigMaps" (dict "root" $root "files" $files "early" true) -}}
{{- end }}

{{/*
The ConfigMap of migration files. An early Job gets a copy made by an earlier hook, so that the CronJob never sees
the migrations of an upgrade that failed or was rolled back. Takes root, files and early.
*/}}
{{- define "cozymigrate.migrationConfigMaps" -}}
{{- range $early := ternary (list false true) (list false) .early }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cozymigrate.identityName" (dict "root" $.root "early" $early) }}-migrations
  namespace: {{ quote $.root.Release.Namespace }}
  labels: {{- include "cozymigrate.labels" (dict "root" $.root "component" (ternary "pre-hook" "migration" $early)) | nindent 4 }}
  {{- if $early }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation
  {{- end }}
data: {{ toJson $.files }}
{{- end }}
{{- end }}

{{/* The name of the ConfigMap that a Job mounts as its folder of migrations, if any. Takes root and early. */}}
{{- define "cozymigrate.mountedMigrations" -}}
{{- $migrations := .root.Values.migrations -}}
{{- $sources := list -}}
{{- range list "files" "fromParent" "configMap" "folder" "scripts" -}}
{{- if get $migrations . }}{{ $sources = append $sources (printf "migrations.%s" .) }}{{ end -}}
{{- end -}}
{{- if gt (len $sources) 1 -}}
{{- fail (printf "the runner reads one folder of migrations, so set only one of %s" (join " and " $sources)) -}}
{{- end -}}
{{- if or $migrations.files $migrations.fromParent -}}
{{- include "cozymigrate.identityName" . }}-migrations
{{- else -}}
{{- $migrations.configMap | default "" -}}
{{- end -}}
{{- end }}
