{{- $cluster := include "tenant-storage.cluster" . }}
{{- $offer := include "tenant-storage.offer" . | fromYaml }}
{{- $settings := .Values.helmRelease }}
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: {{ $cluster }}-storage-classes
  namespace: {{ quote .Release.Namespace }}
  {{- /* On Cozystack only this Flux shard can reach a tenant, and a tenant's deletion selects by the other label. */}}
  {{- $cozystack := dict "sharding.fluxcd.io/key" "tenants" "cozystack.io/target-cluster-name" $cluster }}
  {{- $labels := mergeOverwrite $cozystack ($settings.labels | default dict) (include "tenant-storage.labels" . | fromYaml) }}
  {{- if not (get $labels "sharding.fluxcd.io/key") }}{{ $_ := unset $labels "sharding.fluxcd.io/key" }}{{ end }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations:
    cozymigrate.cozystack.io/legacy-infra-class: {{ quote $offer.legacy }}
spec:
  interval: {{ $settings.interval }}
  releaseName: storage-classes
  chartRef: {{- toYaml $settings.chartRef | nindent 4 }}
  kubeConfig:
    secretRef:
      name: {{ $cluster }}-admin-kubeconfig
      key: super-admin.svc
  targetNamespace: {{ quote $settings.targetNamespace }}
  storageNamespace: {{ quote $settings.targetNamespace }}
  {{- with $settings.dependsOn }}
  dependsOn:
    {{- range . }}
    - name: {{ $cluster }}-{{ . }}
    {{- end }}
  {{- end }}
  {{- /* Retry in place: remediation would uninstall the classes. */}}
  install:
    createNamespace: true
    strategy: {name: RetryOnFailure}
  upgrade:
    strategy: {name: RetryOnFailure}
  values:
    storageClasses:
      {{- range $offer.offered }}
      {{ quote . }}:
        infraStorageClass: {{ quote . }}
        default: {{ eq . $offer.default }}
      {{- end }}
    legacyClass:
      retire: {{ .Values.legacyClass.retire | default false }}
    infraCluster:
      namespace: {{ quote .Release.Namespace }}
      labels: cluster.x-k8s.io/cluster-name={{ $cluster }}
