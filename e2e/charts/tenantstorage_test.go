package charts

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/e2e/internal/helm"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const isDefault = "storageclass.kubernetes.io/is-default-class"

// offer is what a rendering of tenant-storage gives its tenant.
type offer struct{ classes, defaults, allowed []string }

func offerOf(t *testing.T, all objects) offer {
	t.Helper()
	var values struct {
		StorageClasses map[string]struct {
			InfraStorageClass string
			Default           bool
		}
	}
	require.NoError(t, json.Unmarshal(one[helmv2.HelmRelease](t, all, "HelmRelease").Spec.Values.Raw, &values))
	o := offer{classes: slices.Sorted(maps.Keys(values.StorageClasses)),
		allowed: allowList(t, one[corev1.ConfigMap](t, all, "ConfigMap"))}
	for name, class := range values.StorageClasses {
		assert.Equal(t, name, class.InfraStorageClass)
		if class.Default {
			o.defaults = append(o.defaults, name)
		}
	}
	return o
}

func allowList(t *testing.T, config *corev1.ConfigMap) []string {
	t.Helper()
	var enforcement struct {
		AllowAll, AllowDefault *bool
		AllowList              []string
		StorageSnapshotMapping []struct{ StorageClasses, VolumeSnapshotClasses []string }
	}
	require.NoError(t, yaml.UnmarshalStrict([]byte(config.Data["infraStorageClassEnforcement"]), &enforcement))
	assert.Equal(t, new(false), enforcement.AllowAll)
	assert.Equal(t, new(false), enforcement.AllowDefault)
	// With both flags off, the driver takes a snapshot only if a mapping has its volume's class and its own.
	require.Len(t, enforcement.StorageSnapshotMapping, 1)
	assert.Equal(t, enforcement.AllowList, enforcement.StorageSnapshotMapping[0].StorageClasses)
	assert.Contains(t, enforcement.StorageSnapshotMapping[0].VolumeSnapshotClasses, "")
	return enforcement.AllowList
}

func liveAllowList(t *testing.T, c *testbed.Cluster, namespace, name string) []string {
	t.Helper()
	config, err := c.Client.CoreV1().ConfigMaps(namespace).Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return allowList(t, config)
}

func list(names ...string) []string { return names }

func TestEmptyLookupFallsBack(t *testing.T) {
	assert.Equal(t, offer{list("replicated"), list("replicated"), list("replicated")},
		offerOf(t, render(t, "tenant-storage", "")))
	assert.Equal(t, offer{list("1", "no"), list("no"), list("1", "no", "replicated")},
		offerOf(t, render(t, "tenant-storage", `fallbackClasses: ["no", "1"]`)))
	assert.Equal(t, list("replicated"), render(t, "tenant-storage-classes", "").of("StorageClass").names())
}

func TestCozystacksLabels(t *testing.T) {
	const shard = "sharding.fluxcd.io/key"
	labels := func(values string) map[string]string {
		return one[helmv2.HelmRelease](t, render(t, "tenant-storage", "cluster: kubernetes-a\n"+values), "HelmRelease").Labels
	}
	assert.Subset(t, labels(""), map[string]string{shard: "tenants", "cozystack.io/target-cluster-name": "kubernetes-a"})
	assert.Equal(t, "mine", labels("helmRelease: {labels: {" + shard + ": mine}}")[shard])
	assert.NotContains(t, labels("helmRelease: {labels: {"+shard+`: ""}}`), shard)
}

func TestTenantStorage(t *testing.T) {
	t.Parallel()
	infra, tenant := testbed.Start(t, testbed.Options{}), testbed.Start(t, testbed.Options{})
	infra.InstallFlux(t)
	infra.Apply(t, `
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: ceph}, provisioner: rbd.csi.ceph.com}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local}
provisioner: linstor.csi.linbit.com
parameters: {linstor.csi.linbit.com/allowRemoteVolumeAccess: "false"}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: replicated}, provisioner: linstor.csi.linbit.com}`)

	t.Run("filters and the default", func(t *testing.T) { filtersAndTheDefault(t, infra) })
	t.Run("the manual's command", func(t *testing.T) { tenantStorageAsTheManualSays(t, infra) })
	t.Run("two releases share a namespace", func(t *testing.T) { twoReleasesShareANamespace(t, infra) })
	t.Run("the kubevirt class stays until retired", func(t *testing.T) { legacyClassStays(t, infra, tenant) })
	t.Run("a tenant's own class is not taken over", func(t *testing.T) {
		tenant.Apply(t,
			`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: own}, provisioner: example.com/own}`)
		release := helm.Release{Cluster: tenant, Chart: "tenant-storage-classes", Namespace: "default", Name: "clash"}
		assert.ErrorContains(t,
			release.TryDeploy(t, "storageClasses: {own: {infraStorageClass: own, default: true}}"), "filter.exclude")
	})
}

func filtersAndTheDefault(t *testing.T, infra *testbed.Cluster) {
	all := list("ceph", "local", "replicated")
	for _, c := range []struct {
		infraDefaults []string
		values        string
		want          offer
	}{
		{nil, "", offer{all, list("replicated"), all}},
		{list("local"), "", offer{all, list("replicated"), all}},
		{list("ceph"), "", offer{all, list("replicated"), all}},
		{list("local"), "legacyClass: {infraStorageClass: gone}", offer{all, list("ceph"), all}},
		{list("replicated"), "legacyClass: {infraStorageClass: gone}", offer{all, list("replicated"), all}},
		{list("local"), "defaultClass: local", offer{all, list("local"), all}},
		{list("local"), "defaultClass: ceph", offer{all, list("ceph"), all}},
		{list("local"), "filter: {nodeLocal: false}",
			offer{list("ceph", "replicated"), list("replicated"), list("ceph", "replicated")}},
		{nil, "filter: {provisioners: [linstor.csi.linbit.com]}",
			offer{list("local", "replicated"), list("replicated"), list("local", "replicated")}},
		{nil, "filter: {include: [ceph]}", offer{list("ceph"), list("ceph"), list("ceph", "replicated")}},
		{nil, "{filter: {exclude: [replicated]}, legacyClass: {retire: true}}",
			offer{list("ceph", "local"), list("ceph"), list("ceph", "local")}},
	} {
		assert.Equal(t, c.want, preview(t, infra, c.infraDefaults, c.values), "infra defaults %v, values %s",
			c.infraDefaults, c.values)
	}

	// Of several defaults, the tenant gets the one that the infra cluster itself gives to a claim.
	defaults := preview(t, infra, list("ceph", "replicated"), "legacyClass: {infraStorageClass: gone}").defaults
	testbed.Eventually(t, "admission to pick the same class", func() error {
		claim := &corev1.PersistentVolumeClaim{}
		require.NoError(t,
			yaml.Unmarshal([]byte(`{metadata: {name: a},
				spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`), claim))
		claim, err := infra.Client.CoreV1().PersistentVolumeClaims("default").Create(t.Context(), claim,
			metav1.CreateOptions{DryRun: list(metav1.DryRunAll)})
		require.NoError(t, err)
		if class := claim.Spec.StorageClassName; class == nil || !slices.Equal(defaults, list(*class)) {
			return fmt.Errorf("the tenant's defaults are %v", defaults)
		}
		return nil
	})
}

func preview(t *testing.T, infra *testbed.Cluster, infraDefaults []string, values string) offer {
	t.Helper()
	for _, name := range list("ceph", "local", "replicated") {
		infra.Patch(t, "storage.k8s.io/v1", "StorageClass", name,
			fmt.Sprintf(`{"metadata":{"annotations":{%q:"%t"}}}`, isDefault, slices.Contains(infraDefaults, name)))
	}
	manifests, err := helm.Release{Cluster: infra, Chart: "tenant-storage", Namespace: "default",
		Name: "preview"}.Preview(t, values)
	require.NoError(t, err)
	return offerOf(t, parse(t, manifests))
}

func twoReleasesShareANamespace(t *testing.T, infra *testbed.Cluster) {
	infra.Namespace(t, "shared")
	first := helm.Release{Cluster: infra, Chart: "tenant-storage", Namespace: "shared", Name: "first"}
	second := first
	second.Name = "second"

	first.Deploy(t, "")
	second.Deploy(t, "filter: {include: [replicated]}")
	first.Deploy(t, "filter: {nodeLocal: false}")
	assert.Equal(t, list("ceph", "replicated"), liveAllowList(t, infra, "shared", "driver-config"))

	first.Uninstall(t)
	second.Deploy(t, "filter: {include: [replicated]}")
	assert.Equal(t, list("replicated"), liveAllowList(t, infra, "shared", "second-driver-config"),
		"it keeps the name that its driver knows")
}

func legacyClassStays(t *testing.T, infra, tenant *testbed.Cluster) {
	// The driver's release made the class, on an infra class that the filter leaves out.
	driver := helm.Release{Cluster: tenant, Chart: driverChart(t), Namespace: "cozy-csi", Name: "csi",
		CreateNamespace: true}
	driver.Deploy(t, "class: true")
	original, takenOver := classes(t, tenant)["kubevirt"], classes(t, tenant)["replicated"]
	platform.Release(t, infra, "Kubernetes", "tenant-a", "a", "values: {storageClass: local}")
	deploy := func(values string) map[string]storagev1.StorageClass {
		helm.Release{Cluster: infra, Chart: "tenant-storage", Namespace: "tenant-a", Name: "a-storage"}.Deploy(t,
			"cluster: a\nfilter: {nodeLocal: false}\n"+values)
		helm.Reconcile(t, infra, "tenant-a/a-storage-classes", tenant)
		return classes(t, tenant)
	}
	assertAllowed := func(want ...string) {
		t.Helper()
		assert.Equal(t, want, liveAllowList(t, infra, "tenant-a", "driver-config"))
		assert.Equal(t, want, liveAllowList(t, tenant, "cozy-csi", "driver-config"))
	}

	got := deploy("defaultClass: replicated")
	assert.Equal(t, original.Parameters, got["kubevirt"].Parameters)
	assert.Equal(t, map[string]string{"infraStorageClassName": "ceph", "bus": "scsi"}, got["ceph"].Parameters)
	for name, class := range got {
		assert.Equal(t, name == "replicated", class.Annotations[isDefault] == "true", name)
	}
	assertAllowed("ceph", "local", "replicated")

	// The driver's chart drops the class, and migration 36 the value.
	driver.Deploy(t, "class: false")
	assert.Equal(t, takenOver.UID, classes(t, tenant)["replicated"].UID, "the default class stays")
	infra.Patch(t, platform.FluxAPI, "HelmRelease", "tenant-a/a", `{"spec":{"values":{"storageClass":null}}}`)
	assert.Equal(t, original.UID, deploy("")["kubevirt"].UID)
	assertAllowed("ceph", "local", "replicated")

	assert.Equal(t, list("ceph", "replicated"), slices.Sorted(maps.Keys(deploy("legacyClass: {retire: true}"))))
	assertAllowed("ceph", "replicated")

	got = deploy("legacyClass: {retire: true}\nfilter: {include: [ceph]}")
	assert.Equal(t, list("ceph"), slices.Sorted(maps.Keys(got)), "a class that is no longer offered goes")
}

func driverChart(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "templates"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "Chart.yaml"),
		[]byte("{apiVersion: v2, name: csi, version: 1.0.0}"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "templates", "class.yaml"), []byte(`{{ if .Values.class }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: kubevirt, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: csi.kubevirt.io
reclaimPolicy: Retain
parameters: {infraStorageClassName: local, bus: virtio}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: replicated}
provisioner: csi.kubevirt.io
parameters: {infraStorageClassName: replicated, bus: virtio}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: driver-config}, data: {infraClusterLabels: old}}
{{ end }}`), 0o600))
	return dir
}

func classes(t *testing.T, c *testbed.Cluster) map[string]storagev1.StorageClass {
	t.Helper()
	all, err := c.Client.StorageV1().StorageClasses().List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	byName := map[string]storagev1.StorageClass{}
	for _, class := range all.Items {
		byName[class.Name] = class
	}
	return byName
}
