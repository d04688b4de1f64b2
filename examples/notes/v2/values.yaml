image: registry.example.com/notes:2
replicas: 1

cozymigrate:
  standalone: true
  migrations:
    fromParent: true
    hooks: [pre-upgrade]
  # What `cozymigrate rbac --migrations migrations` prints.
  rbac:
    extraRules: []
    namespaceRules:
      - {apiGroups: [""], resources: ["configmaps"], verbs: ["get","list","patch"]}
