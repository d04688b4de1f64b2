package cozystack_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var vlogs = scenario{
	typical: []fixture{object("operator.victoriametrics.com/v1beta1", "VLogs", "logs/generic").gets(kept)},
	others: []fixture{
		object("operator.victoriametrics.com/v1beta1", "VLogs", "other-logs/owned", ownedBy("monitoring")).gets(kept),
		object("operator.victoriametrics.com/v1beta1", "VLogs", "logs/kept", kept),
		object("operator.victoriametrics.com/v1", "VLCluster", "logs/generic"),
	},
}

func dataVolume(name string, fields ...string) fixture {
	return object("cdi.kubevirt.io/v1beta1", "DataVolume", name, fields...)
}

const (
	downloaded = `{spec: {source: {http: {url: "https://example.com/disk.img"}}, storage: {storageClassName: fast}}}`
	uploaded   = `{spec: {source: {upload: {}}}}`
	succeeded  = `{status: {phase: Succeeded}}`
	bindAtOnce = `{metadata: {annotations: {cdi.kubevirt.io/storage.bind.immediate.requested: "true"}}}`
)

func cloneOf(image string) string {
	return `{spec: {source: {pvc: {namespace: cozy-public, name: ` + image + `}}}}`
}

var vmImages = scenario{
	typical: []fixture{
		dataVolume("cozy-public/vm-image-ubuntu", downloaded, succeeded, labels("os: linux"), bindAtOnce,
			`{metadata: {annotations: {cdi.kubevirt.io/storage.prePopulated: vm-image-ubuntu}}}`).isDeleted(),
		dataVolume("cozy-public/vm-default-images-ubuntu", downloaded, labels("os: linux"), bindAtOnce).isCreated(),
	},
	others: []fixture{
		dataVolume("cozy-public/vm-image-copied", downloaded).isDeleted(),
		dataVolume("cozy-public/vm-default-images-copied", downloaded, labels("made: earlier")),
		dataVolume("cozy-public/vm-image-derived", cloneOf("vm-image-ubuntu")).isDeleted(),
		dataVolume("cozy-public/vm-default-images-derived", cloneOf("vm-default-images-ubuntu")).isCreated(),
		dataVolume("cozy-public/vm-image-of-claim", cloneOf("vm-image-only-a-claim")).isDeleted(),
		dataVolume("cozy-public/vm-default-images-of-claim", cloneOf("vm-image-only-a-claim")).isCreated(),
		dataVolume("private/finished-disk", cloneOf("vm-image-ubuntu"), succeeded),
		dataVolume("cozy-public/vm-images-other", downloaded),
		dataVolume("cozy-public/my-vm-image-other", downloaded),
		dataVolume("private/vm-image-ubuntu", downloaded),
	},
}

func TestAnUploadedImageGoesOnlyOnceItIsCloned(t *testing.T) {
	c := shared.Turn(t)
	old := dataVolume("cozy-public/vm-image-own", uploaded, succeeded)
	check := given(t, c, old)
	assert.ErrorContains(t, c.Run(migration(38)).Err, "create DataVolume vm-default-images-own")
	assert.Nil(t, c.Get(old.apiVersion, old.kind, "cozy-public/vm-default-images-own"))
	check()

	clone := cloneOf("vm-image-own")
	given(t, c, dataVolume("cozy-public/vm-default-images-own", clone, `{status: {phase: CloneInProgress}}`))
	assert.ErrorContains(t, c.Run(migration(38)).Err, "does not hold the uploaded data yet")
	check()

	check = given(t, c, old.isDeleted(), dataVolume("cozy-public/vm-default-images-own", clone, succeeded))
	require.NoError(t, c.Run(migration(38)).Err)
	check()
}

func TestAnImageStaysWhileItIsBeingCloned(t *testing.T) {
	t.Parallel()
	for _, clone := range []string{"cozy-public/vm-default-images-base", "private/disk"} {
		t.Run(clone, func(t *testing.T) {
			c := shared.Turn(t)
			old := dataVolume("cozy-public/vm-image-base", downloaded, succeeded)
			check := given(t, c, old, dataVolume(clone, cloneOf("vm-image-base"), `{status: {phase: CloneInProgress}}`))
			result := c.Run(migration(38))
			require.NoError(t, result.Err)
			require.Len(t, result.Pending, 1)
			assert.Contains(t, result.Pending[0], clone+" has not finished cloning it")
			check()

			check = given(t, c, old.isDeleted(), dataVolume(clone, cloneOf("vm-image-base"), succeeded))
			require.NoError(t, c.Run(migration(38)).Err)
			check()
		})
	}
}

func TestAnImageStaysIfItsCopyHasFailed(t *testing.T) {
	c := shared.Turn(t)
	check := given(t, c,
		dataVolume("cozy-public/vm-image-old", downloaded, succeeded),
		dataVolume("cozy-public/vm-default-images-old", downloaded, `{status: {phase: Failed}}`))
	assert.ErrorContains(t, c.Run(migration(38)).Err, "its copy vm-default-images-old has failed")
	check()
}

func keeper(name string) fixture {
	return object("clickhouse-keeper.altinity.com/v1", "ClickHouseKeeperInstallation", name)
}

func instance(name string) string { return labels("app.kubernetes.io/instance: " + name) }

var keeperClaims = scenario{
	typical: []fixture{keeper("ch/a-keeper"), claim("ch/default-chk-a-keeper-cluster1-0-0-0").gets(instance("a"))},
	others: []fixture{
		// The name of the first keeper is a prefix of this one's.
		keeper("ch/a-keeper-b-keeper"),
		claim("ch/default-chk-a-keeper-b-keeper-0", instance("a")).gets(instance("a-keeper-b")),
		keeper("ch/plain"),
		claim("ch/default-chk-plain-0", labels("own: label")).gets(instance("plain")),
		claim("ch/default-chk-a-keepers-0"),
		claim("ch/default-chk-a-keeper"),
		claim("ch/data-default-chk-a-keeper-0"),
		claim("other-ch/default-chk-a-keeper-cluster1-0-0-0"),
	},
}

func appName(name string) string { return labels("apps.cozystack.io/application.name: " + name) }

func handsDown(name string) string {
	return `{spec: {managedMetadata: {labels: {apps.cozystack.io/application.name: ` + name + `, other: label}}}}`
}

func vmCluster(name string, fields ...string) fixture {
	return object("operator.victoriametrics.com/v1beta1", "VMCluster", name, fields...)
}

var monitoringClaims = scenario{
	typical: []fixture{
		vmCluster("vm/short", handsDown("metrics")),
		claim("vm/vmstorage-db-vmstorage-short-0").gets(appName("metrics")),
	},
	others: []fixture{
		claim("vm/vmselect-cachedir-vmselect-short-12").gets(appName("metrics")),
		object("operator.victoriametrics.com/v1", "VLCluster", "vm/short", handsDown("logs")),
		claim("vm/vlstorage-db-vlstorage-short-0").gets(appName("logs")),
		vmCluster("vm/short-1", handsDown("second")),
		claim("vm/vmstorage-db-vmstorage-short-1-0").gets(appName("second")),
		// This cluster has no label to hand down, and the name of its PVC also ends like those of the first.
		vmCluster("vm/x-vmstorage-short", appName("not-handed-down")),
		claim("vm/vmstorage-db-vmstorage-x-vmstorage-short-0"),
		claim("vm/vmstorage-db-vmstorage-short-0-backup"),
		claim("vm/vmstorage-db-vmstorage-shorter-0"),
		claim("vm/vminsert-short-0"),
		claim("other-vm/vmstorage-db-vmstorage-short-0"),
	},
}
