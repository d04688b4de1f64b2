{{/*
The infra class behind the tenant's kubevirt class. Migration 36 removes the value that names it,
so the first answer is kept in an annotation of this chart's HelmRelease.
*/}}
{{- define "tenant-storage.legacyInfraClass" -}}
{{- $cluster := include "tenant-storage.cluster" . -}}
{{- $own := lookup "helm.toolkit.fluxcd.io/v2" "HelmRelease" .Release.Namespace (printf "%s-storage-classes" $cluster) -}}
{{- $class := .Values.legacyClass.infraStorageClass | default (dig "metadata" "annotations" "cozymigrate.cozystack.io/legacy-infra-class" "" $own) -}}
{{- range list (printf "%s-csi" $cluster) $cluster -}}
{{- $class = $class | default (lookup "helm.toolkit.fluxcd.io/v2" "HelmRelease" $.Release.Namespace . | dig "spec" "values" "storageClass" "") -}}
{{- end -}}
{{- $class | default "replicated" -}}
{{- end }}

{{/* Not empty if the class keeps a volume on one node. */}}
{{- define "tenant-storage.nodeLocal" -}}
{{- if eq (dig "parameters" "linstor.csi.linbit.com/allowRemoteVolumeAccess" "" .) "false" }}true{{ end -}}
{{- end }}

{{/* Not empty if the class passes the filter. Takes class and filter. */}}
{{- define "tenant-storage.passes" -}}
{{- $name := .class.metadata.name -}}
{{- $nodeLocal := include "tenant-storage.nodeLocal" .class -}}
{{- if and
  (or (not .filter.include) (has $name .filter.include))
  (not (has $name .filter.exclude))
  (or (not .filter.provisioners) (not .class.provisioner) (has .class.provisioner .filter.provisioners))
  (or .filter.nodeLocal (not $nodeLocal)) }}true{{ end -}}
{{- end }}

{{/* What the tenant gets, as YAML: the offered names, the default, the allowList and the legacy infra class. */}}
{{- define "tenant-storage.offer" -}}
{{- $found := (lookup "storage.k8s.io/v1" "StorageClass" "" "").items | default list -}}
{{- $classes := $found -}}
{{- if not $found -}}
{{- range .Values.fallbackClasses }}{{ $classes = append $classes (dict "metadata" (dict "name" .)) }}{{ end -}}
{{- end -}}

{{- /* Of several defaults the newest counts, and then the first by name, as in Kubernetes. */ -}}
{{- $all := list }}{{ $offered := list }}{{ $shared := list }}{{ $infraDefault := dict -}}
{{- range $classes -}}
{{- $all = append $all .metadata.name -}}
{{- if include "tenant-storage.passes" (dict "class" . "filter" $.Values.filter) -}}
{{- $offered = append $offered .metadata.name -}}
{{- if not (include "tenant-storage.nodeLocal" .) }}{{ $shared = append $shared .metadata.name }}{{ end -}}
{{- $marks := pick (.metadata.annotations | default dict) "storageclass.kubernetes.io/is-default-class" "storageclass.beta.kubernetes.io/is-default-class" -}}
{{- if and (has "true" (values $marks)) (gt .metadata.creationTimestamp (get $infraDefault "creationTimestamp")) -}}
{{- $infraDefault = .metadata -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if not $offered -}}
{{- fail (printf "filter leaves none of the classes %s" (join ", " $all)) -}}
{{- end -}}

{{- $legacy := include "tenant-storage.legacyInfraClass" . -}}
{{- /* New claims keep the storage that they get today. A node-local class has one copy of the data, so it comes last. */ -}}
{{- $default := coalesce
  .Values.defaultClass
  (ternary $legacy "" (has $legacy $offered))
  (ternary $infraDefault.name "" (has $infraDefault.name $shared))
  (first $shared)
  $infraDefault.name
  (first $offered) -}}
{{- if not (has $default $offered) -}}
{{- fail (printf "defaultClass %q is not among the offered classes %s" $default (join ", " $offered)) -}}
{{- end -}}

{{- $allowed := $offered -}}
{{- if and (not .Values.legacyClass.retire) (or (not $found) (has $legacy $all)) -}}
{{- $allowed = append $allowed $legacy -}}
{{- end -}}
{{- dict "offered" (uniq $offered) "default" $default "allowList" ($allowed | uniq | sortAlpha) "legacy" $legacy "lookedUp" (not (empty $found)) | toYaml -}}
{{- end }}
