migrations:
  # Render the hook Job. Without it, the CronJob still runs migrations on demand.
  enabled: true
  # The version to migrate to (`--target`).
  targetVersion: 38
  # When Helm runs the Job: any of `pre-install`, `post-install`, `pre-upgrade` and `post-upgrade`.
  hooks: [post-install, post-upgrade]
  # When the run stops at a safe point (`--timeout`). Keep Helm's timeout 90 seconds above it.
  timeoutSeconds: 210
  # How often a failed run is tried again. Wrong usage, and pending work under `strict`, never are.
  retries: 2
  # Fail, and stop the counter, when work stays pending (`--strict`).
  strict: false
  # Show what would change and write nothing (`--dry-run`).
  dryRun: false
  # What to do with a mounted claim: `defer` it, or `restart` its workload (`--in-use`).
  inUse: defer
  # Rebind claims only in these tenants, each `namespace` or `namespace/name` (`--tenants`). Empty means all. Migrations 35 and 36 run everywhere.
  tenants: []
  # The time one tenant may take, such as `90s` (`--tenant-timeout`). Empty means the binary's default.
  tenantTimeout: ""
  # The class for a claim whose infra class is unknown: a name, or `@default` (`--fallback-class`).
  fallbackClass: ""
  # A folder of script migrations in the container (`--scripts`). Needs the image with a shell.
  scripts: ""
  # Run the migrations built into the binary. False passes `--no-builtin`.
  builtin: true
  # The format of results: `text`, `json` or `yaml` (`--output`).
  output: text
  # Further arguments for `up`.
  extraArgs: []

counter:
  # The namespace of the counter, its lock and its history (`--namespace`). It must exist.
  namespace: cozy-system
  # The ConfigMap that holds the counter (`--configmap`).
  configMap: cozystack-version

# Most tenants, objects or writers at work at once (`--concurrency`).
concurrency: 32
# Requests per second to an API server (`--qps`). 0 sets no cap.
qps: 0
# The format of logs: `text` or `json` (`--log-format`).
logFormat: text

cronJob:
  # A schedule such as `17 * * * *`, so that pending work finishes by itself. Empty suspends the CronJob.
  schedule: ""

storageVersions:
  # Check storage versions on every run, even with the counter at its target (`--storage-versions`).
  enabled: true
  # Check every resource, built-in ones too, and not only CRDs with an old stored version (`--all`).
  all: false
  # The API groups open to rewriting, in RBAC and in `--storage-groups`. `core` is the core group. Empty means all.
  groups: []
  # Leave StorageVersionMigration and StorageState objects to another controller (`--external-migrator`).
  externalMigrator: false
  watch:
    # Run `storage-versions --watch` as a Deployment.
    enabled: false
    # How many pods. One leads at a time.
    replicas: 1
    # The address for probes and metrics (`--listen`). Empty means every address. `127.0.0.1` keeps them on the node, and needs `hostNetwork`, or the probes fail.
    host: ""
    # The port for probes and metrics (`--listen`).
    port: 8080

crds:
  # Install and upgrade the MigrationStatus CRD.
  migrationStatus: true
  # Install and upgrade the two `migration.k8s.io` CRDs.
  storageVersionMigration: true

rbac:
  # Further cluster-wide rules, for script migrations.
  extraRules: []

image:
  # Where you pushed the image.
  repository: registry.example.com/cozymigrate
  # Empty means the chart's `appVersion`.
  tag: ""
  # A digest such as `sha256:…`, which wins over the tag.
  digest: ""
  # `Always`, `IfNotPresent` or `Never`.
  pullPolicy: IfNotPresent

# Pull secrets, each `{name: …}`.
imagePullSecrets: []
# The container's requests and limits.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}
# The pod's node selector.
nodeSelector: {}
# The pod's affinity.
affinity: {}
# Tolerations, besides the two for lost nodes.
tolerations: []
# How long the pod stays on an unreachable or unready node before it is replaced.
lostNodeSeconds: 30
# The pod's priority class.
priorityClassName: ""
# Use the node's network, with cluster DNS. Pod Security then needs the `privileged` level.
hostNetwork: false
# Labels for every object.
commonLabels: {}
# Labels for the pods.
podLabels: {}
# Annotations for the pods.
podAnnotations: {}
# Further environment variables.
extraEnv: []
# Further volumes.
extraVolumes: []
# Further volume mounts.
extraVolumeMounts: []
