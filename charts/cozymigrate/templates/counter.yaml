{{- $migrations := .Values.migrations }}
{{- if eq ($migrations.freshInstall | default "job") "stamp" }}
{{- if kindIs "invalid" $migrations.targetVersion }}
{{- fail "migrations.freshInstall: stamp needs migrations.targetVersion, because no pod runs to work the target out" }}
{{- end }}
{{- $settings := include "cozymigrate.settings" . | fromYaml }}
{{- if eq (include "cozymigrate.freshInstall" (dict "root" . "settings" $settings)) "new" }}
{{- /* As a hook, the counter is no part of the release, so no upgrade, rollback or uninstall touches it. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote $settings.counter }}
  namespace: {{ quote $settings.namespace }}
  annotations:
    helm.sh/hook: pre-install
data:
  version: {{ int $migrations.targetVersion | quote }}
{{- end }}
{{- end }}
