# For a chart that is not Cozystack's. The release then has a counter of its own, no built-in migrations, no storage
# check and none of Cozystack's labels, and an upgrade that finds no counter starts at the first migration.
standalone: false

migrations:
  # Render the hook Job. Without it, the CronJob still runs migrations on demand.
  enabled: true
  # The version to migrate to (`--target`). Null means the version after the last migration.
  targetVersion: null
  # The built-in set to run: `storage-classes`, `cozystack` or `none` (`--builtin`). `true` leaves the choice to the
  # binary, and `false` is `none`. Null means `true`, or `false` if `standalone`.
  builtin: null
  # Your own migrations, by file name, such as `1-rename-size.yaml`. Each is the file's text, or its YAML as values.
  files: {}
  # Take your own migrations from the parent chart's folder `migrations/`, which the parent renders with
  # `{{ include "cozymigrate.migrations" . }}`.
  fromParent: false
  # Take your own migrations from this ConfigMap in the release's namespace. It must exist when the Job starts.
  configMap: ""
  # Take your own migrations from this folder in the container (`--migrations`).
  folder: ""
  # The older name of `folder` (`--scripts`).
  scripts: ""
  # The scripts stamp the counter themselves, so one that does not is pending (`--scripts-stamp`). Null keeps what the
  # cluster last ran with.
  scriptsStamp: null
  # When Helm runs the Job: any of `pre-install`, `post-install`, `pre-upgrade` and `post-upgrade`.
  hooks: [post-install, post-upgrade]
  # What an install does if it finds no counter. `job` runs the Job. The other two need no pod: with `stamp` Helm
  # creates the counter at `targetVersion`, and with `skip` the parent chart has to. Until a run has happened, they
  # also leave the Job out of an upgrade that finds the counter at `targetVersion`.
  freshInstall: job
  # What a run does if it finds neither counter nor history: `stamp` the target, or `migrate` from the first migration
  # (`--missing-counter`). Empty means `stamp`, but `migrate` in an upgrade of a `standalone` release.
  missingCounter: ""
  # When the run stops at a safe point (`--timeout`). Keep Helm's timeout 90 seconds above it. 0 sets no deadline.
  timeoutSeconds: 210
  # How often a run that failed or lost its pod is tried again.
  retries: 2
  # Fail, and stop the counter, when work stays pending (`--strict`).
  strict: false
  # Show what would change and write nothing (`--dry-run`).
  dryRun: false
  # With `dryRun`, fail if there is anything to do (`--exit-code`).
  exitCode: false
  # What to do with a mounted PVC: `defer` it, or `restart` its workload (`--in-use`).
  inUse: defer
  # What to do with a PVC whose class Git, Helm or an operator declares: `defer` or `move` it (`--declared`).
  declared: defer
  # The class for a PVC whose infra class is unknown: a name, or `@default` (`--fallback-class`).
  fallbackClass: ""
  # Work only in these tenant clusters, each `namespace` or `namespace/name` (`--tenants`). Empty means all.
  tenants: []
  # The time one tenant may take, such as `90s` (`--tenant-timeout`). Empty means the binary's default.
  tenantTimeout: ""
  # Where tenants are found: `cozystack` or `cluster-api` (`--tenant-source`). Empty means `cozystack`.
  # Setting it also grants the right to find them, which your own migrations need to run in tenants.
  tenantSource: ""
  # How many tenants may be left worse off before no further one is started (`--max-failures`). Null means the
  # binary's default.
  maxFailures: null
  # The format of results: `text`, `json` or `yaml` (`--output`).
  output: text
  # Further arguments for `up`.
  extraArgs: []

counter:
  # The namespace of the counter, its lock and its history (`--namespace`). It must exist. Empty means `cozy-system`,
  # or the release's if `standalone`.
  namespace: ""
  # The ConfigMap that holds the counter (`--configmap`). Empty means `cozystack-version`, or
  # `<release>-<namespace>-version` if `standalone`.
  configMap: ""
  # Give a new counter the label by which Cozystack forbids its deletion (`--protect-counter`). Null means `true`, or
  # `false` if `standalone`.
  protect: null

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
  # Null means `true`, or `false` if `standalone`.
  enabled: null
  # Also run `storage-versions --in=tenants`, in a second container of the hook and of the CronJob.
  inTenants: false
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
  # Install and upgrade the two `migration.k8s.io` CRDs. Null means `true`, or `false` if `standalone`.
  storageVersionMigration: null

serviceAccount:
  # An existing ServiceAccount in the release's namespace to run as. Empty creates one.
  name: ""

rbac:
  # Create the roles that the runner and its built-in migrations need, and bind them to the ServiceAccount.
  create: true
  # Further cluster-wide rules in those roles, for your own migrations.
  extraRules: []
  # Further rules in the counter's namespace only. `cozymigrate rbac` prints both lists for a folder of migrations.
  namespaceRules: []
  # An existing ClusterRole to bind as well, such as `cluster-admin` for scripts whose needs you do not know.
  clusterRole: ""

alerts:
  # Render a PrometheusRule. It needs the metrics that `kubeStateMetrics` configures.
  enabled: false
  # Labels for the PrometheusRule, by which Prometheus selects it.
  labels: {}
  # Labels for every alert, by which Alertmanager routes it.
  ruleLabels: {}
  # Where the recovery page is published. Each alert links to its own section.
  runbookURL: https://github.com/cozystack/cozymigrate/blob/main/docs/recovery.md
  kubeStateMetrics:
    # Render a ConfigMap with the configuration that makes kube-state-metrics export MigrationStatus.
    enabled: false
    # The namespace of kube-state-metrics. Empty means the release's.
    namespace: ""

image:
  # Where you pushed the image.
  repository: registry.example.com/cozymigrate
  # Empty means the chart's `appVersion`.
  tag: ""
  # A digest such as `sha256:…`, which wins over the tag.
  digest: ""
  # `Always`, `IfNotPresent` or `Never`.
  pullPolicy: IfNotPresent
  # The program to start, for an image whose ENTRYPOINT is more than the bare runner. Empty means the ENTRYPOINT.
  command: []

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
