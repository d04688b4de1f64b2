package runner_test

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const statusAPI = "cozymigrate.cozystack.io/v1alpha1"

type resourceStatus struct {
	Conditions     []metav1.Condition  `json:"conditions"`
	Versions       []map[string]string `json:"versions"`
	RelatedObjects []map[string]string `json:"relatedObjects"`
}

func (s *site) resource() (status resourceStatus) {
	object := s.Get(s.t, statusAPI, "MigrationStatus", platform.Counter)
	require.NoError(s.t, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object["status"].(map[string]any), &status))
	return status
}

// expectTrue requires that exactly these conditions are True.
func (s *site) expectTrue(want ...string) {
	s.t.Helper()
	var got []string
	conditions := s.resource().Conditions
	require.Len(s.t, conditions, 7)
	for _, c := range conditions {
		if c.Status == metav1.ConditionTrue {
			got = append(got, c.Type)
		}
	}
	assert.ElementsMatch(s.t, want, got)
}

func (s *site) events() map[string]string {
	events, err := s.Client.CoreV1().Events(s.ns).List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	messages := map[string]string{}
	for _, event := range events.Items {
		messages[event.Reason] += event.Message + "\n"
	}
	return messages
}

func TestTheStatusOutlivesTheRun(t *testing.T) {
	t.Parallel()
	s := siteIn(t, testbed.Start(t, testbed.Options{}), "35")
	root, err := binary.Root()
	require.NoError(t, err)
	s.ApplyFile(t, filepath.Join(root, "charts/cozymigrate/files/crds/cozymigrate.cozystack.io_migrationstatuses.yaml"))
	require.Nil(t, s.Get(t, statusAPI, "MigrationStatus", platform.Counter))
	s.InstallFlux(t)
	platform.Release(t, s.Cluster, "Kubernetes", "tenant", "asleep", "values: {storageClass: fast}")

	// A failure names the object and the remedy in every place that outlives the pod.
	s.proxy.Intercept(testbed.Failing("PATCH", "/helmreleases", 403, `User "x" cannot patch resource "helmreleases"`))
	s.run(1, "up")
	s.expectTrue("Degraded", "Stalled")
	for place, says := range map[string]string{
		"resource": meta.FindStatusCondition(s.resource().Conditions, "Degraded").Message,
		"status":   s.run(0, "status").Stdout, "history": s.run(0, "history").Stdout, "event": s.events()["MigrationFailed"],
	} {
		assert.Contains(t, says, "HelmRelease/tenant/asleep", place)
		assert.Contains(t, says, "grant the runner that permission", place)
	}

	s.proxy.Intercept(nil)
	s.run(0, "up")
	s.expectTrue("Available", "Ready")
	status := s.resource()
	assert.Contains(t, meta.FindStatusCondition(status.Conditions, "Upgradeable").Message, "run again once its control plane is up")
	assert.Equal(t, "tenant/asleep", status.RelatedObjects[0]["cluster"])
	assert.Subset(t, status.Versions, []map[string]string{{"name": "current", "version": "38"}, {"name": "target", "version": "38"}})
	assert.Subset(t, s.events(), map[string]string{"MigrationFinished": "migration 35 (storage-versions) finished: 0 done\nmigration 36 (drop-storage-class-value) finished: 1 done\n"})
	assert.Contains(t, s.events()["WorkPending"], "tenant/asleep")
	assert.Contains(t, s.events()["MigrationStarted"], "migration 37")

	// A retry that changes nothing moves only Progressing.
	for i := range status.Conditions {
		status.Conditions[i].LastTransitionTime = metav1.Unix(1, 0)
	}
	aged, err := json.Marshal(status)
	require.NoError(t, err)
	s.Patch(t, statusAPI, "MigrationStatus", platform.Counter, `{"status":`+string(aged)+`}`, "status")
	s.run(3, "up", "--strict")
	for _, c := range s.resource().Conditions {
		assert.Equal(t, c.Type == "Progressing", c.LastTransitionTime.Unix() != 1, c.Type)
	}

	s.Delete(t, platform.FluxAPI, "HelmRelease", "tenant/asleep")
	s.script(38, gate)
	run := s.start("up")
	run.AwaitLog(t, "at the gate")
	s.expectTrue("Progressing", "Reconciling")
	s.open()
	run.Wait().Expect(t, 0)
	s.expectTrue("Available", "Upgradeable", "Ready")

	table, err := s.Client.Discovery().RESTClient().Get().AbsPath("/apis", statusAPI, "migrationstatuses").
		SetHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").DoRaw(t.Context())
	require.NoError(t, err)
	assert.Contains(t, string(table), `"cozystack-version","39","39","True","False","False","True",0,`)
}
