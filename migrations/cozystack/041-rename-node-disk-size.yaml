description: The Kubernetes chart refuses a node group's ephemeralStorage, which is now diskSize.
deferrable: true
steps:
  - resource: helmreleases.helm.toolkit.fluxcd.io
    optional: true
    labels: apps.cozystack.io/application.kind=Kubernetes
    # An empty size is not carried over, because it would hide the chart's default.
    edit: |
      def unset: IN(null, "");
      (.spec.values.nodeGroups | iterables[] | objects | select(has("ephemeralStorage"))) |= (
        if (.diskSize | unset) and (.ephemeralStorage | unset | not) then .diskSize = .ephemeralStorage else . end
        | del(.ephemeralStorage))
