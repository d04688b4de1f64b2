{{- /* These are templates because Helm never upgrades a chart's crds folder. */}}
{{- $settings := include "cozymigrate.settings" . | fromYaml }}
{{- $wanted := dict "cozymigrate.cozystack.io" .Values.crds.migrationStatus "migration.k8s.io" $settings.migratorCRDs }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if get $wanted $crd.spec.group }}

{{- /* A CRD that someone else installed is theirs: Helm would refuse the release, and Flux would overwrite it. */}}
{{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $live }}
{{- $ours := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if or (not $live) $ours }}
{{- $labels := include "cozymigrate.labels" (dict "root" $ "component" "crd") | fromYaml }}
---
{{ merge (dict "metadata" (dict "labels" $labels "annotations" (dict "helm.sh/resource-policy" "keep"))) $crd | toYaml }}
{{- end }}
{{- end }}
{{- end }}
