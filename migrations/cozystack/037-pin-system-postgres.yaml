description: System databases would follow the operator's default image to another major version.
steps:
  - resource: clusters.postgresql.cnpg.io
    optional: true
    # An image catalog or a digest is a pin already. The CRD allows no imageName beside a catalog.
    where: |
      (.metadata | .name as $name | (.annotations["meta.helm.sh/release-name"] // "") as $release
        | ($name | IN("keycloak-db", "grafana-db", "alerta-db", "seaweedfs-db"))
          or (($name | endswith("-db")) and ($release | endswith("-system"))))
      and .spec.imageCatalogRef == null
      and (.spec.imageName // "" | contains("@") | not)
    require:
      that: (.spec.imageName // "") != "" or (.status.image // "" | . == "" or test(":17\\b[^/]*$"))
      why: it names no image and does not run PostgreSQL 17, so the pin would change its major version
      fix: set spec.imageName to the image in its status.image
    edit: |
      .spec.imageName |=
        if IN(null, "") or test(":17\\.[^/]*$") then "ghcr.io/cloudnative-pg/postgresql:17.7-standard-trixie"
        elif test(":[0-9]+\\.[0-9]+$") then . + "-standard-trixie"
        else . end
