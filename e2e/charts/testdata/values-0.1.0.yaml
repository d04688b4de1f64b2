migrations:
  enabled: true
  targetVersion: 38
  hooks: [post-install, post-upgrade]
  timeoutSeconds: 210
  retries: 2
  strict: false
  dryRun: false
  inUse: defer
  tenants: []
  tenantTimeout: ""
  fallbackClass: ""
  scripts: ""
  builtin: true
  output: text
  extraArgs: []
counter:
  namespace: cozy-system
  configMap: cozystack-version
concurrency: 32
qps: 0
logFormat: text
cronJob:
  schedule: ""
storageVersions:
  enabled: true
  all: false
  groups: []
  externalMigrator: false
  watch:
    enabled: false
    replicas: 1
    host: ""
    port: 8080
crds:
  migrationStatus: true
  storageVersionMigration: true
rbac:
  extraRules: []
image:
  repository: registry.example.com/cozymigrate
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
affinity: {}
tolerations: []
lostNodeSeconds: 30
priorityClassName: ""
hostNetwork: false
commonLabels: {}
podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
