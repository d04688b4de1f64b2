package runner_test

import (
	"encoding/json"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const statusAPI = "cozymigrate.cozystack.io/v1alpha1"

type resourceStatus struct {
	Conditions     []metav1.Condition  `json:"conditions"`
	Versions       []map[string]string `json:"versions"`
	RelatedObjects []map[string]string `json:"relatedObjects"`
	Urgent         int                 `json:"urgent"`
	Deadline       *metav1.Time        `json:"deadline,omitempty"`
}

func (s *site) resource() (status resourceStatus) {
	object := s.Get(s.t, statusAPI, "MigrationStatus", platform.Counter)
	require.NoError(s.t,
		runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object["status"].(map[string]any), &status))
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

// expectHealth requires what Flux and Helm 4 would make of the resource.
func (s *site) expectHealth(want kstatus.Status, says string) {
	s.t.Helper()
	result, err := kstatus.Compute(s.Get(s.t, statusAPI, "MigrationStatus", platform.Counter))
	require.NoError(s.t, err)
	assert.Equal(s.t, want, result.Status, result.Message)
	assert.Contains(s.t, result.Message, says)
}

// newSiteWithResource has a cluster of its own, since the resource is cluster-scoped.
func newSiteWithResource(t *testing.T, version string) *site {
	t.Parallel()
	s := siteIn(t, testbed.Start(t, testbed.Options{}), version)
	root, err := binary.Root()
	require.NoError(t, err)
	s.ApplyFile(t, filepath.Join(root, "charts/cozymigrate/files/crds/cozymigrate.cozystack.io_migrationstatuses.yaml"))
	require.Nil(t, s.Get(t, statusAPI, "MigrationStatus", platform.Counter))
	return s
}

const releasedCozystack = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: applicationdefinitions.cozystack.io}
spec:
  group: cozystack.io
  scope: Cluster
  names: {plural: applicationdefinitions, kind: ApplicationDefinition}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: cozystack.io/v1alpha1
kind: ApplicationDefinition
metadata: {name: kubernetes}
spec: {application: {openAPISchema: '{"properties":{"storageClass":{"type":"string"}}}'}}`

func TestTheStatusTellsTheTruth(t *testing.T) {
	s := newSiteWithResource(t, "30")
	refused := func(cause string) {
		t.Helper()
		assert.Contains(t, s.run(1, "up").Stderr, cause)
		assert.Contains(t, s.events()["Refused"], cause)
		s.expectTrue("Degraded", "Stalled")
		s.expectHealth(kstatus.FailedStatus, cause)
		assert.Nil(t, s.Get(t, "v1", "ConfigMap", s.ns+"/cozystack-version-history"))
		assert.Nil(t, s.Get(t, "coordination.k8s.io/v1", "Lease", s.ns+"/cozystack-version-lock"))
	}
	refused("no migration 30")
	s.setVersion("v35")
	refused("not a version")

	s.Apply(t, releasedCozystack)
	for _, version := range []string{"35", "36", "37"} {
		s.setVersion(version)
		refused("released Cozystack")
		assert.Equal(t, version, s.version())
	}
	s.Patch(t, "cozystack.io/v1alpha1", "ApplicationDefinition", "kubernetes",
		`{"spec":{"application":{"openAPISchema":"{\"properties\":{\"pool\":{\"properties\":{\"storageClass\":{}}}}}"}}}`)
	s.run(0, "up")
	s.expectHealth(kstatus.CurrentStatus, "")

	s.script(38, "exit 1")
	s.run(1, "up")
	s.expectHealth(kstatus.FailedStatus, "script-38")
	assert.Contains(t, s.run(0, "up", "--target=38").Stderr, "the target is below this build's last migration")
	s.expectTrue("Available", "Upgradeable", "Ready")
	assert.Nil(t, s.resource().Deadline)

	s.script(38, gate)
	run := s.start("up")
	run.AwaitLog(t, "at the gate")
	run.Kill()
	s.expectHealth(kstatus.InProgressStatus, "script-38")
	assert.WithinDuration(t, time.Now(), s.resource().Deadline.Time, 3*time.Minute, "a reader can tell when it is overdue")
	s.expireLock()
	assert.Contains(t, s.status().Migrations[3].Failure.Remedy, "starts again from the top")

	s.run(0, "stamp", "41")
	s.Delete(t, statusAPI, "MigrationStatus", platform.Counter)
	assert.Contains(t, s.run(0, "up", "--storage-versions=needed").Stderr, "above the target")
	s.expectTrue("Available", "Upgradeable", "Ready")

	s.run(0, "stamp", "1")
	assert.Contains(t, s.run(4, "up", "--builtin=trial", "--target=2", "--trial=down").Stdout, "Urgent")
	s.expectHealth(kstatus.FailedStatus, "1 down")
	assert.Equal(t, 1, s.resource().Urgent)
	assert.Contains(t, s.events()["SomethingDown"], "Deployment/web")
}

func TestTheStatusOutlivesTheRun(t *testing.T) {
	s := newSiteWithResource(t, "35")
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
	assert.Contains(t, meta.FindStatusCondition(status.Conditions, "Upgradeable").Message,
		"run again once its control plane is up")
	assert.Equal(t, "tenant/asleep", status.RelatedObjects[0]["cluster"])
	assert.Subset(t, status.Versions,
		[]map[string]string{{"name": "current", "version": "38"}, {"name": "target", "version": "38"}})
	assert.Equal(t, "migration 35 (storage-versions) finished: 0 done\n"+
		"migration 36 (drop-storage-class-value) finished: 1 done\n", s.events()["MigrationFinished"])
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
