description: The new Redis operator ignores failovers outside its group, and upgrades those that name no image.
steps:
  # Both are in one write, so that the operator never takes up a failover that is not pinned.
  - resource: redisfailovers.databases.spotahome.com
    optional: true
    edit: |
      .metadata.labels["redis-failover.freshworks.com/operator-group"] = "cozystack"
      | (.spec["redis", "sentinel"].image | select(IN(null, ""))) = "redis:6.2.6-alpine"
