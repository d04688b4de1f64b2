# Values for Cozystack's platform chart, once charts/cozymigrate is its subchart in place of the migration hook.
# docs/cozystack.md explains the swap.
cozymigrate:
  image:
    # Where you pushed the image of the Dockerfile beside this file.
    repository: registry.example.com/platform-migrations
    tag: latest
    # The image's entrypoint has the arguments for Cozystack's own Job. This chart passes its own.
    command: [/usr/local/bin/cozymigrate]

  migrations:
    builtin: cozystack
    # The counter of the release that this chart installs. A higher one would prepare for charts that do not come.
    targetVersion: 56
    # Cozystack's scripts: those below 34 and above 55, and 50 where there is legacy etcd.
    folder: /migrations
    # Most migrations protect something from the upgrade, so they come before it.
    hooks: [pre-install, pre-upgrade]
    # A new cluster has no pod network yet. It gets no Job, and the platform chart creates the counter.
    freshInstall: skip
    # Script 50 can take over five minutes. Raise Helm's own timeout too: spec.timeout of the platform's HelmRelease.
    timeoutSeconds: 0

  # Migrations 39, 41 and 46 may finish late. This retries whatever they leave pending.
  cronJob:
    schedule: "17 * * * *"

  # Before the upgrade, the CRDs and their conversion webhooks are still the old ones.
  storageVersions:
    enabled: false
  crds:
    storageVersionMigration: false

  rbac:
    # The chart grants what the built-in migrations need. This is for the scripts, as in Cozystack's own Job.
    # Remove it if no script will run: from counter 34 to 56, on a cluster with no legacy etcd.
    clusterRole: cluster-admin

  extraEnv:
    # The scripts' kubectl and helm write under HOME, and only /tmp is writable. ETCD_ADOPT_SKIP_BACKUP goes here too.
    - {name: HOME, value: /tmp}
