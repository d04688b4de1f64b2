package storageversion

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const migrationAPI = "migration.k8s.io/v1alpha1"

func TestStorageVersionMigrations(t *testing.T) {
	t.Parallel()
	// Without the watch cache, compacting etcd is enough to expire a continue token.
	c := testbed.Start(t, testbed.Options{APIServerFlags: []string{"--watch-cache=false"}})
	installMigrationCRDs(t, c)
	inTurn(t, c, killedAndExpired)
	sideBySide(t, c, killedAndSwitched, requested, requestRefused, requestReplaced, externalMigrator)
}

func request(t *testing.T, c *testbed.Cluster, name, group, resource string) {
	t.Helper()
	c.Applyf(t, `{apiVersion: %s, kind: StorageVersionMigration, metadata: {name: %s},
		spec: {resource: {group: %q, version: v1, resource: %s}}}`,
		migrationAPI, name, group, resource)
}

func migration(t *testing.T, c *testbed.Cluster, name string) *unstructured.Unstructured {
	t.Helper()
	return c.Get(t, migrationAPI, "StorageVersionMigration", name)
}

func migrations(t *testing.T, c *testbed.Cluster, group string) (found []unstructured.Unstructured) {
	t.Helper()
	list, err := c.Dynamic.Resource(schema.GroupVersionResource{Group: "migration.k8s.io", Version: "v1alpha1",
		Resource: "storageversionmigrations"}).
		List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, m := range list.Items {
		if of, _, _ := unstructured.NestedString(m.Object, "spec", "resource", "group"); of == group {
			found = append(found, m)
		}
	}
	return found
}

// phase returns the condition that holds, as `kubectl wait` would see it, and its message.
func phase(m *unstructured.Unstructured) (conditionType, message string) {
	conditions, _, _ := unstructured.NestedSlice(m.Object, "status", "conditions")
	for _, entry := range conditions {
		if condition := entry.(map[string]any); condition["status"] == "True" {
			conditionType, message = conditionType+fmt.Sprint(condition["type"]), fmt.Sprint(condition["message"])
		}
	}
	return conditionType, message
}

func assertPhase(t *testing.T, c *testbed.Cluster, name, want string) (message string) {
	t.Helper()
	got, message := phase(migration(t, c, name))
	assert.Equal(t, want, got, message)
	return message
}

// hashes returns what a resource's StorageState holds.
func hashes(t *testing.T, c *testbed.Cluster, name string) (current string, persisted []string) {
	t.Helper()
	state := c.Get(t, migrationAPI, "StorageState", name)
	require.NotNil(t, state, name)
	current, _, _ = unstructured.NestedString(state.Object, "status", "currentStorageVersionHash")
	persisted, _, _ = unstructured.NestedStringSlice(state.Object, "status", "persistedStorageVersionHashes")
	return current, persisted
}

func requested(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 10)
	request(t, c, "mine", group, "widgets")
	request(t, c, "misspelt", group, "widgtes")
	// The rights are those that the chart grants.
	kubeconfig := serviceAccount(t, c, "migrator",
		`{apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, patch]}`,
		`{apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions/status], verbs: [patch]}`,
		`{apiGroups: [`+group+`], resources: ["*"], verbs: [get, list, patch]}`,
		`{apiGroups: [migration.k8s.io], resources: [storageversionmigrations], verbs: [get, list, create, patch, delete]}`,
		`{apiGroups: [migration.k8s.io], resources: [storagestates], verbs: [list, create]}`,
		`{apiGroups: [migration.k8s.io], resources: [storageversionmigrations/status, storagestates/status], verbs: [patch]}`)
	binary.OK(t, kubeconfig, only(group)...)

	assertMigrated(t, w, 10)
	assert.Equal(t, "rewrote 10 objects", assertPhase(t, c, "mine", "Succeeded"))
	assert.Contains(t, assertPhase(t, c, "misspelt", "Failed"), "widgtes")
	assert.Len(t, migrations(t, c, group), 2)
	current, persisted := hashes(t, c, w.Name())
	assert.Equal(t, []string{current}, persisted)
}

func requestRefused(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 5)
	lift := deny(t, w, named("w-00002"))
	request(t, c, "refused", group, "widgets")
	binary.Run(t, c.Kubeconfig, only(group)...).Expect(t, 3)
	assert.Contains(t, assertPhase(t, c, "refused", "Failed"), "default/w-00002")
	_, persisted := hashes(t, c, w.Name())
	assert.Equal(t, []string{"Unknown"}, persisted)

	binary.Run(t, c.Kubeconfig, only(group)...).Expect(t, 3)
	lift()
	proxy := record(t, c, nil)
	binary.OK(t, proxy.Kubeconfig, only(group)...)
	assertMigrated(t, w, 5)
	assert.Equal(t, 1, proxy.count("/widgets/"))
	assertPhase(t, c, "refused", "Failed")
	assert.Len(t, migrations(t, c, group), 2, "the user's, and the latest of ours")
}

// A request made anew under the same name, as after another key rotation, is not answered by a pass already under way.
func requestReplaced(t *testing.T, c *testbed.Cluster, group string) {
	platform.OldWidgets(t, c, group, 3)
	request(t, c, "again", group, "widgets")
	gate := newGate(isWidgetWrite)
	proxy := record(t, c, gate.intercept)
	run := binary.Start(t, proxy.Kubeconfig, only(group)...)
	gate.meanwhile(t, func() {
		assertPhase(t, c, "again", "Running")
		c.Delete(t, migrationAPI, "StorageVersionMigration", "again")
		request(t, c, "again", group, "widgets")
	})
	run.Wait().Expect(t, 0)
	assertPhase(t, c, "again", "Succeeded")
	assert.Equal(t, 6, proxy.count("/widgets/"))
}

func killedAndExpired(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 150)
	lift := deny(t, w, named("w-00003"))
	request(t, c, "long", group, "widgets")
	killPartWay(t, c, only(group), func() *unstructured.Unstructured { return migration(t, c, "long") })
	assertPhase(t, c, "long", "Running")
	token, _, _ := unstructured.NestedString(migration(t, c, "long").Object, "spec", "continueToken")
	assert.NotEmpty(t, token)

	lift()
	etcd := c.Etcd(t)
	defer etcd.Close()
	revision, err := strconv.ParseInt(migration(t, c, "long").GetResourceVersion(), 10, 64)
	require.NoError(t, err)
	_, err = etcd.Compact(t.Context(), revision)
	require.NoError(t, err)

	var expired atomic.Bool
	proxy := record(t, c, func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Get("continue") == token {
			trial := httptest.NewRecorder()
			next.ServeHTTP(trial, r)
			expired.Store(trial.Code == http.StatusGone)
		}
		next.ServeHTTP(reply, r)
	})
	binary.OK(t, proxy.Kubeconfig, only(group)...)
	assert.True(t, expired.Load())
	assertMigrated(t, w, 150)
	assert.Equal(t, "rewrote 150 objects", assertPhase(t, c, "long", "Succeeded"))
	assert.Zero(t, proxy.count("w-00000"))
	assert.Equal(t, 1, proxy.count("w-00003"), "the refused object was remembered")
}

func killedAndSwitched(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 120)
	request(t, c, "overtaken", group, "widgets")
	killPartWay(t, c, only(group), func() *unstructured.Unstructured { return migration(t, c, "overtaken") })
	w.Store(t, "v1alpha1")
	binary.OK(t, c.Kubeconfig, only(group)...)
	assert.Equal(t, map[string]int{"v1alpha1": 120}, w.InEtcd(t))
	assert.Equal(t, []string{"v1alpha1"}, w.StoredVersions(t))
	assertPhase(t, c, "overtaken", "Succeeded")
}

func externalMigrator(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.OldWidgets(t, c, group, 3)
	request(t, c, "theirs", group, "widgets")
	proxy := record(t, c, nil)
	assert.Contains(t, binary.OK(t, proxy.Kubeconfig, only(group, "--external-migrator", "--all")...).Stdout,
		"left to the external migrator")
	assertMigrated(t, w, 3)
	assert.Zero(t, proxy.count("migration.k8s.io"))
}
