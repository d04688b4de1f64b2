package cozystack_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func postgres(name string, fields ...string) fixture {
	return object("postgresql.cnpg.io/v1", "Cluster", name, append([]string{`{spec: {instances: 2}}`}, fields...)...)
}

func image(name string) string { return fmt.Sprintf(`{spec: {imageName: %q}}`, name) }

var pinned = image("ghcr.io/cloudnative-pg/postgresql:17.7-standard-trixie")

var systemPostgres = scenario{
	typical: []fixture{postgres("pg/keycloak-db").gets(pinned)},
	others: []fixture{
		postgres("pg/grafana-db", image("example.com/pg:17.5")).gets(pinned),
		postgres("pg/alerta-db", image("example.com/pg:17.4-bookworm")).gets(pinned),
		postgres("pg/seaweedfs-db", image("example.com:5000/pg:16.17")).
			gets(image("example.com:5000/pg:16.17-standard-trixie")),
		postgres("pg/harbor-db", ownedBy("harbor-system"), image(""), `{status: {image: "example.com/pg:17.2"}}`).
			gets(pinned),
		postgres("pg/flavoured-db", ownedBy("a-system"), image("example.com/pg:16.4-bookworm")),
		postgres("pg/major-only-db", ownedBy("a-system"), image("example.com/pg:17")),
		postgres("pg/untagged-db", ownedBy("a-system"), image("example.com:17/pg")),
		postgres("pg/digest-db", ownedBy("a-system"), image("example.com/pg:17.5@sha256:0123")),
		postgres("pg/catalog-db", ownedBy("a-system"), `{spec: {imageCatalogRef: {name: pg, major: 16}}}`),
		postgres("pg/users-db", ownedBy("postgres-users-db")),
		postgres("pg/unowned-db"),
		postgres("pg/harbor", ownedBy("harbor-system")),
	},
}

func TestAPinNeverChangesTheRunningMajorVersion(t *testing.T) {
	c := shared.Turn(t)
	running := `{status: {image: "example.com/pg:16.4"}}`
	check := given(t, c, postgres("pg/keycloak-db", running))
	assert.ErrorContains(t, c.Run(migration(37)).Err, "set spec.imageName to the image in its status.image")
	check()

	check = given(t, c,
		postgres("pg/keycloak-db", running, image("example.com/pg:16.4")).gets(image("example.com/pg:16.4-standard-trixie")))
	require.NoError(t, c.Run(migration(37)).Err)
	check()
}

func handedTo(release string) string {
	return `{metadata: {annotations: {helm.sh/resource-policy: keep, meta.helm.sh/release-name: ` + release + `}}}`
}

var seaweedFSDatabases = scenario{
	typical: []fixture{postgres("s3-a/seaweedfs-db", ownedBy("seaweedfs-system")).gets(handedTo("seaweedfs-db"))},
	others: []fixture{
		postgres("s3-b/seaweedfs-db", ownedBy("my-system-s3-system")).gets(handedTo("my-system-s3-db")),
		postgres("s3-c/seaweedfs-db", ownedBy("archive-db")).gets(kept),
		postgres("s3-d/seaweedfs-db", ownedBy("archive-db"), kept),
		postgres("s3-e/seaweedfs-db", ownedBy("-system")),
		postgres("s3-f/seaweedfs-db", ownedBy("other")),
		postgres("s3-g/seaweedfs-db"),
		postgres("s3-a/seaweedfs-db-2", ownedBy("seaweedfs-system")),
	},
}

func redis(name, spec string, fields ...string) fixture {
	return object("databases.spotahome.com/v1", "RedisFailover", "redis/"+name, append(fields, `{spec: `+spec+`}`)...)
}

const operatorGroup = "redis-failover.freshworks.com/operator-group"

func adopted(spec string) string {
	return `{metadata: {labels: {` + operatorGroup + `: cozystack}}, spec: ` + spec + `}`
}

var redisFailovers = scenario{
	typical: []fixture{
		redis("no-images", `{redis: {replicas: 2}}`).
			gets(adopted(`{redis: {image: "redis:6.2.6-alpine"}, sentinel: {image: "redis:6.2.6-alpine"}}`)),
	},
	others: []fixture{
		redis("one-image", `{redis: {image: "redis:8"}, sentinel: {image: ""}}`).
			gets(adopted(`{sentinel: {image: "redis:6.2.6-alpine"}}`)),
		redis("other-group", `{redis: {image: a}, sentinel: {image: b}}`, labels(operatorGroup+": other")).
			gets(adopted(`{}`)),
		redis("done", `{redis: {image: a}, sentinel: {image: b}}`, adopted(`{}`)),
	},
}

func TestLegacyEtcdIsNeverPassedOver(t *testing.T) {
	c := shared.Turn(t)
	require.NoError(t, c.Run(migration(50)).Err)

	check := given(t, c, object("etcd.aenix.io/v1alpha1", "EtcdCluster", "tenant-a/etcd"))
	err := c.Run(migration(50)).Err
	assert.ErrorContains(t, err, "script 50")
	assert.ErrorContains(t, err, "EtcdCluster/tenant-a/etcd")
	check()
}
