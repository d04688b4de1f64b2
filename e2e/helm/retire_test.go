package helm

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// widgets is a CRD of the site's own, which serves v1alpha1 and v1.
type widgets struct {
	platform.Widgets
	s   site
	old string
}

// newWidgets has only ever stored v1.
func (s site) newWidgets() widgets {
	w := widgets{platform.Widgets{Cluster: s.Cluster, Group: s.namespace + ".example.com"}, s, ""}
	w.old = w.Group + "/v1alpha1"
	w.Store(s.t, "v1")
	w.Age(s.t)
	return w
}

func (w widgets) manifest(version string) string {
	return fmt.Sprintf("kind: Widget\nmetadata: {name: w}\n'apiVersion': \"%s/%s\"\nspec: {size: 1}", w.Group, version)
}

func (w widgets) drop() {
	w.Define(w.s.t, "v1, served: true, storage: true")
	w.s.awaitDiscovery(w.old, "gone")
	w.Age(w.s.t)
}

// awaitDiscovery waits until an API version is "gone" or "failing".
func (s site) awaitDiscovery(apiVersion, state string) {
	testbed.Eventually(s.t, apiVersion+" to be "+state, func() error {
		_, lists, err := s.Client.Discovery().ServerGroupsAndResources()
		if (err != nil) != (state == "failing") {
			return fmt.Errorf("discovery gives: %w", err)
		}
		for _, list := range lists {
			if list.GroupVersion == apiVersion && len(list.APIResources) > 0 {
				return errors.New("it is served")
			}
		}
		return nil
	})
}

// breakDiscovery registers an API that no server stands behind.
func (s site) breakDiscovery(group string) {
	s.Applyf(s.t, `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v9.%s}
spec: {group: %[1]s, version: v9, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: %s, name: none}}`,
		group, s.namespace)
	s.awaitDiscovery(group+"/v9", "failing")
}

func (s site) mendDiscovery(group string) {
	s.Delete(s.t, "apiregistration.k8s.io/v1", "APIService", "v9."+group)
	s.awaitDiscovery(group+"/v9", "gone")
}

func TestRetireRepairsReleasesAfterTheDrop(t *testing.T) {
	eachPair(t, func(t *testing.T, s site, writer, reader judge) {
		w := s.newWidgets()
		hook := "kind: Widget\nmetadata: {name: hook, annotations: {helm.sh/hook: pre-delete}}\napiVersion: " + w.old
		s.must(writer.deploy(s, "app", documents(w.manifest("v1alpha1"), hook)))
		s.must(writer.deploy(s, "app", documents(w.manifest("v1alpha1"), other)))
		w.drop()
		require.ErrorContains(t, reader.deploy(s, "app", w.manifest("v1")), "no matches for kind")
		assert.Contains(t, s.findings(3)["UnservedKind:app"].Remedy, "retire "+w.old)

		result := s.job(0, "retire", w.old, "--strict")

		assert.Equal(t, "replace "+w.old+", in Helm's record of revisions 1, 2", result.Change("app").Action)
		s.must(reader.deploy(s, "app", w.manifest("v1")))
		s.must(reader.rollback(s, "app", 1))
		s.must(reader.uninstall(s, "app"))
		assert.Nil(t, s.Get(t, w.Group+"/v1", "Widget", s.namespace+"/w"))
		assert.NotNil(t, s.Get(t, w.Group+"/v1", "Widget", s.namespace+"/hook"))
	})
}

func TestRetireMakesAVersionSafeToDrop(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	w := widgets{platform.OldWidgets(t, s.Cluster, "stored.example.com", 3), s, "stored.example.com/v1alpha1"}
	s.must(helm4{}.deploy(s, "app", w.manifest("v1alpha1")))
	assert.Contains(t, s.findings(3), "OldStoredVersion:"+w.Name())

	trim := s.job(0, "storage-versions", "--dry-run").Change(w.Name())
	require.Len(t, trim.Warnings, 1)
	assert.Contains(t, trim.Warnings[0], s.namespace+"/app")
	assert.Contains(t, trim.Warnings[0], "retire "+w.old)

	tally := &testbed.Tally{}
	plan := s.through(tally.Count).job(3, "retire", w.old, "--dry-run", "--exit-code")
	assert.Equal(t, binary.Counts{Planned: 2}, plan.Counts)
	assert.Zero(t, tally.Writes.Load())
	assert.Equal(t, binary.Counts{Done: 2}, s.job(0, "retire", w.old).Counts)
	s.job(0, "retire", w.old, "--dry-run", "--exit-code")

	assert.Equal(t, map[string]int{"v1": 4}, w.InEtcd(t))
	w.drop()
	s.must(helm4{}.deploy(s, "app", w.manifest("v1")))
}

func TestRetireRepairsManagedFieldsOfAVersionThatWasNeverStored(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	w := s.newWidgets()
	w.Create(t, 1, 0)
	w.drop()
	apply := func() error {
		_, err := w.Client("v1").Apply(t.Context(), "w-00000", w.Object("v1", "w-00000", 1), metav1.ApplyOptions{
			FieldManager: "another", Force: true,
		})
		return err
	}
	require.Error(t, apply())

	s.job(0, "retire", w.old, "--strict")

	s.must(apply())
}

func TestRetireRestartsGarbageCollection(t *testing.T) {
	t.Parallel()
	s := newSite(t, testbed.Start(t, testbed.Options{Controllers: true}))
	w := widgets{platform.Widgets{Cluster: s.Cluster, Group: "example.com"}, s, "example.com/v1alpha1"}
	w.Define(t, "v1, served: true, storage: true")
	orphan := func(name, apiVersion string) {
		s.Applyf(t, "{apiVersion: example.com/v1, kind: Widget, metadata: {name: %s, namespace: %s}}",
			name, s.namespace)
		s.Applyf(t, `
apiVersion: v1
kind: ConfigMap
metadata: {name: %s, namespace: %s, ownerReferences: [{apiVersion: %s, kind: Widget, name: %[1]s, uid: %[4]s}]}`,
			name, s.namespace, apiVersion, s.Get(t, "example.com/v1", "Widget", s.namespace+"/"+name).GetUID())
		s.Delete(t, "example.com/v1", "Widget", s.namespace+"/"+name)
	}
	awaitCollected := func(name string) {
		testbed.Eventually(t, "the garbage collector", func() error {
			if s.configMap(name) != nil {
				return fmt.Errorf("%s is still there", name)
			}
			return nil
		})
	}
	// The first shows that the collector knows the kind, and the second that it watches it.
	for _, name := range []string{"first", "second"} {
		orphan(name, "example.com/v1")
		awaitCollected(name)
	}
	orphan("stuck", w.old)
	orphan("third", "example.com/v1")
	awaitCollected("third")
	require.NotNil(t, s.configMap("stuck"))

	repaired := s.job(0, "retire", w.old, "--strict").Change("stuck")

	assert.Equal(t, "point its ownerReference at example.com/v1", repaired.Action)
	assert.Equal(t, []string{"its owner Widget/stuck is gone, so the garbage collector may then delete it"},
		repaired.Warnings)
	awaitCollected("stuck")
}

func TestRetireAndCheckInTenants(t *testing.T) {
	tenant := newSite(t, shared.Turn(t))
	w := tenant.newWidgets()
	tenant.must(helm3{}.deploy(tenant, "app", w.manifest("v1alpha1")))
	w.drop()
	s := newSite(t, testbed.Start(t, testbed.Options{}))
	s.InstallFlux(t)
	platform.Tenant(t, s.Cluster, "tenant-a", "a", "", testbed.Kubeconfig(t, tenant.Config))
	platform.Release(t, s.Cluster, "Addon", "tenant-a", "a-app", fmt.Sprintf(
		"releaseName: app, storageNamespace: %s, kubeConfig: {secretRef: {name: a-admin-kubeconfig}}",
		tenant.namespace))

	assert.Empty(t, s.findings(0))
	assert.Equal(t, "tenant-a/a", s.findings(3, "--in=tenants")["UnservedKind:app"].Cluster)
	repaired := s.job(0, "retire", w.old, "--in=tenants", "--strict").Change("app")

	assert.Contains(t, repaired.Warnings, "Flux will notice the edit, and upgrade HelmRelease/tenant-a/a-app")
	assert.Empty(t, s.findings(0, "--in=tenants"))
	tenant.must(helm4{}.uninstall(tenant, "app"))
}

func TestRetireLeavesPendingWhatItCannotRepair(t *testing.T) {
	s := newSite(t, shared.Turn(t))
	w := s.newWidgets()
	s.must(helm3{}.deploy(s, "app", w.manifest("v1alpha1")))
	s.must(helm3{}.deploy(s, "main", fmt.Sprintf("{apiVersion: %s/v1, kind: Widget, metadata: {name: main}}", w.Group)))
	codeOf := func(version, name string) string {
		before := s.secrets("owner=helm")
		defer func() { assert.Equal(t, before, s.secrets("owner=helm")) }()
		return s.job(3, "retire", version, "--strict").Change(name).Code
	}

	assert.Equal(t, "NoSuccessor", codeOf(w.Group+"/v1", "main"), "the storage version")

	s.patchRecord("app", 1, `{"metadata":{"labels":{"status":"pending-upgrade"}}}`)
	assert.Equal(t, "PendingRelease", codeOf(w.old, "app"))
	s.patchRecord("app", 1, `{"metadata":{"labels":{"status":"deployed"}}}`)

	denied := s.through(testbed.Failing(http.MethodGet, "/pods", http.StatusForbidden, "forbidden"))
	assert.Equal(t, "CouldNotTell", denied.job(3, "retire", w.old, "--dry-run", "--exit-code").Change("pods").Code)

	s.breakDiscovery(w.Group)
	assert.Equal(t, "CouldNotTell", codeOf(w.old, w.old))
	assert.Equal(t, "CouldNotTell", s.job(3, "retire", "unused.example.com/v1", "--strict").Change("v9."+w.Group).Code)
	s.mendDiscovery(w.Group)

	s.Delete(t, "apiextensions.k8s.io/v1", "CustomResourceDefinition", w.Name())
	s.awaitDiscovery(w.Group+"/v1", "gone")
	assert.Equal(t, "NoSuccessor", codeOf(w.old, "app"), "the whole CRD is gone")
}

func TestRetireRepairsAReleaseWhoseUninstallFailed(t *testing.T) {
	eachJudge(t, func(t *testing.T, s site, h judge) {
		w := s.newWidgets()
		s.must(h.deploy(s, "app", w.manifest("v1alpha1")))
		w.drop()
		require.Error(t, h.uninstall(s, "app"))

		s.job(0, "retire", w.old, "--strict")

		s.must(h.uninstall(s, "app"))
		assert.Nil(t, s.Get(t, w.Group+"/v1", "Widget", s.namespace+"/w"))
	})
}
