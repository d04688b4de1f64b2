description: Ingress finds a nested tenant by a label for each of its ancestors, and would be cut off without them.
steps:
  - resource: namespaces
    where: .metadata.name | startswith("tenant-") and . != "tenant-root"
    # A prefix that ends in a dash, as in tenant-a--b, names no tenant and makes no valid label.
    edit: |
      (.metadata.name | split("-")) as $parts
      | ["tenant-root", ($parts[:range(2; ($parts | length) + 1)] | select(last != "") | join("-"))] as $tenants
      | .metadata.labels["tenant.cozystack.io/" + $tenants[]] = ""
