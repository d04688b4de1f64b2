{{- with .Values.migrations.files }}
{{- $files := dict }}
{{- range $name, $content := . }}
{{- $_ := set $files $name (ternary $content (toYaml $content) (kindIs "string" $content)) }}
{{- end }}
{{- $settings := include "cozymigrate.settings" $ | fromYaml }}
{{- include "cozymigrate.migrationConfigMaps" (dict "root" $ "files" $files "early" $settings.early) }}
{{- end }}
