package charts

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// The rights are narrowed throughout, so that no wildcard covers for a missing rule.
func everyResourceAndTheWatcher(t *testing.T, s site) {
	const groups = "groups: [needed.example.com, watched.example.com, policy]"
	s.setVersion(t, platform.Target)

	needed := platform.OldWidgets(t, s.Cluster, "needed.example.com", 3)
	s.deploy(t, "storageVersions: {"+groups+"}")
	assert.Equal(t, []string{"v1"}, needed.StoredVersions(t), "checked by default, with the counter at its target")

	s.deploy(t, "storageVersions: {all: true, "+groups+"}")
	assert.NotNil(t, s.Cluster.Get(t, "migration.k8s.io/v1alpha1", "StorageState", "poddisruptionbudgets.policy"))

	// Helm's wait ends once both probes pass.
	watched := platform.OldWidgets(t, s.Cluster, "watched.example.com", 3)
	s.Wait, s.Timeout = true, 2*time.Minute
	s.deploy(t,
		fmt.Sprintf("migrations: {enabled: false}\nstorageVersions: {%s, watch: {enabled: true, host: 127.0.0.1, port: %d}}",
			groups, testbed.FreePort(t)))
	testbed.Eventually(t, "the watcher to migrate", func() error {
		if stored := watched.StoredVersions(t); !slices.Equal(stored, []string{"v1"}) {
			return fmt.Errorf("storedVersions is %v", stored)
		}
		return nil
	})
	assert.Equal(t, map[string]int{"v1": 3}, watched.InEtcd(t))

	// A finalizer keeps the pod, to show that SIGTERM ends it cleanly.
	pods := s.Cluster.Client.CoreV1().Pods(s.Namespace)
	watchers, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=watcher"})
	require.NoError(t, err)
	require.Len(t, watchers.Items, 1)
	s.Cluster.Patch(t, "v1", "Pod", s.Namespace+"/"+watchers.Items[0].Name,
		`{"metadata":{"finalizers":["example.com/keep"]}}`)
	s.Cluster.Patch(t, "apps/v1", "Deployment", s.Namespace+"/cozymigrate-watcher", `{"spec":{"replicas":0}}`)
	testbed.Eventually(t, "the watcher to stop", func() error {
		pod, err := pods.Get(t.Context(), watchers.Items[0].Name, metav1.GetOptions{})
		require.NoError(t, err)
		require.NotEqual(t, corev1.PodFailed, pod.Status.Phase)
		if pod.Status.Phase != corev1.PodSucceeded {
			return fmt.Errorf("it is %s", pod.Status.Phase)
		}
		return nil
	})
	assert.NotContains(t, s.logs(t), "forbidden")
}

func foreignCRDIsLeftAlone(t *testing.T, s site) {
	other := s.Release
	other.Name = "another-operator"
	other.Deploy(t, s.values("migrations: {enabled: false}"))
	before := s.crd(t, requestCRD)

	widgets := platform.OldWidgets(t, s.Cluster, "external.example.com", 3)
	s.TakeOwnership = true // as Flux does
	s.deploy(t, "storageVersions: {externalMigrator: true, groups: [external.example.com]}\ncommonLabels: {ours: 'yes'}")
	assert.Equal(t, []string{"v1"}, widgets.StoredVersions(t))
	assert.NotContains(t, s.logs(t), "forbidden")
	assert.Equal(t, before.GetResourceVersion(), s.crd(t, requestCRD).GetResourceVersion())
}

// The cluster stands in for its own tenant. The chart's rights leave out the group, so only that kubeconfig reaches it.
func storageVersionsInTenants(t *testing.T, s site) {
	s.setVersion(t, platform.Target)
	widgets := platform.OldWidgets(t, s.Cluster, "tenant.example.com", 3)
	platform.Tenant(t, s.Cluster, s.Namespace, "kubernetes-a", "", testbed.Kubeconfig(t, s.Cluster.Config))
	defer s.Cluster.Delete(t, platform.FluxAPI, "HelmRelease", s.Namespace+"/kubernetes-a")

	s.deploy(t, "migrations: {builtin: none, retries: 0, targetVersion: 38}\n"+
		"storageVersions: {enabled: false, inTenants: true}")
	assert.Equal(t, map[string]int{"v1": 3}, widgets.InEtcd(t))
	assert.Equal(t, []string{"v1"}, widgets.StoredVersions(t))
	assert.NotContains(t, s.logs(t), "forbidden")
}
