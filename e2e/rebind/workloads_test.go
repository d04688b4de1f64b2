package rebind_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const restart = "--in-use=restart"

func (s *site) set(name string) *appsv1.StatefulSet {
	set, err := s.Client.AppsV1().StatefulSets(s.NS).Get(s.t.Context(), name, metav1.GetOptions{})
	require.NoError(s.t, err)
	return set
}

func (s *site) expectNoWorkloadJournal() {
	assert.Empty(s.t, s.Traces())
}

func (s *site) budget(app, rule string) {
	s.Applyf(s.t, `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %[1]s, namespace: %[2]s},
  spec: {%[3]s, selector: {matchLabels: {app: %[1]s}}}}`, app, s.NS, rule)
}

func (s *site) autoscaler(name, owner string) {
	s.Applyf(s.t, `
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: %[1]s, namespace: %[2]s, ownerReferences: [%[3]s]}
spec: {minReplicas: 1, maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: %[1]s}}`,
		name, s.NS, owner)
}

func TestDeploymentsStopOnceForAllTheirClaims(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{"a", "shared", "c", "done"} {
		s.claim(name)
	}
	platform.Deployment(t, s.bed(), s.NS, "web", 2, "a", "shared")
	s.Applyf(t, `{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: worker, namespace: %s},
  spec: {replicas: 3, selector: {matchLabels: {app: worker}},
  template: {metadata: {labels: {app: worker}}, spec: %s}}}`,
		s.NS, platform.PodSpec("", "shared", "c"))
	platform.AwaitReady(t, s.bed(), s.NS, "worker", 3)
	s.autoscaler("web", "")
	s.pod("backup", "Succeeded", "done")
	s.expectPending(s.expectUntouched(), "a", "Pod/web-")

	generation := s.Get(t, "apps/v1", "Deployment", s.NS+"/web").GetGeneration()
	assert.Zero(t, s.rebind(restart).Counts.Pending)
	s.expectClass("fast", "a", "shared", "c", "done")
	platform.AwaitReady(t, s.bed(), s.NS, "web", 2)
	platform.AwaitReady(t, s.bed(), s.NS, "worker", 3)
	assert.Equal(t, generation+2, s.Get(t, "apps/v1", "Deployment", s.NS+"/web").GetGeneration(),
		"down once, and up once")
	assert.Nil(t, s.Get(t, "v1", "Pod", s.NS+"/backup"))
	s.expectNoWorkloadJournal()
}

func TestSomeWorkloadsAreNeverRestarted(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{"bare", "job", "operated", "keda", "scratch-tmp"} {
		s.claim(name)
	}
	s.pod("bare", "Running", "bare")
	s.pod("scratch", "Running", "scratch-tmp")
	s.Patch(t, "v1", "PersistentVolumeClaim", s.NS+"/scratch-tmp",
		fmt.Sprintf(`{"metadata":{"ownerReferences":[`+
			`{"apiVersion":"v1","kind":"Pod","name":"scratch","uid":%q,"controller":true}]}}`,
			s.Get(t, "v1", "Pod", s.NS+"/scratch").GetUID()))
	s.Applyf(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: import, namespace: %s},
  spec: {template: {metadata: {labels: {app: import}}, spec: %s}}}`,
		s.NS, platform.PodSpec("restartPolicy: Never", "job"))
	platform.AwaitReady(t, s.bed(), s.NS, "import", 1)
	platform.Deployment(t, s.bed(), s.NS, "operated", 1, "operated")
	platform.Deployment(t, s.bed(), s.NS, "keda", 1, "keda")
	platform.StatefulSet(t, s.bed(), s.NS, "pg", 1)
	platform.StatefulSet(t, s.bed(), s.NS, "rolling", 2)
	s.autoscaler("keda", s.Controller("scaled-object"))
	owned := `{"metadata":{"ownerReferences":[` + s.Controller("operator") + `]}}`
	s.Patch(t, "apps/v1", "Deployment", s.NS+"/operated", owned)
	s.Patch(t, "apps/v1", "StatefulSet", s.NS+"/pg", owned)
	s.Patch(t, "apps/v1", "StatefulSet", s.NS+"/rolling",
		`{"spec":{"updateStrategy":{"rollingUpdate":{"partition":2}},"template":{"metadata":{"annotations":{"new":"yes"}}}}}`)
	testbed.Eventually(t, "the rollout to begin", func() error {
		if status := s.set("rolling").Status; status.CurrentRevision == status.UpdateRevision {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})

	result := s.expectUntouched(restart)
	for name, reason := range map[string]string{
		"bare": "nothing would bring back", "job": "running Job import", "scratch-tmp": "ephemeral",
		"operated": "belongs to Lease operator",
		"keda":     "HorizontalPodAutoscaler keda", "data-pg-0": "belongs to Lease operator", "data-rolling-0": "rollout",
	} {
		s.expectPending(result, name, reason)
	}
}

func TestAStatefulSetGoesOneReplicaAtATime(t *testing.T) {
	s := newSite(t)
	platform.StatefulSet(t, s.bed(), s.NS, "db", 3)
	s.Patch(t, "apps/v1", "StatefulSet", s.NS+"/db", `{"metadata":{"labels":{"team":"shop"}}}`)
	s.budget("db", "maxUnavailable: 1")
	old := s.set("db")

	var breaches platform.Breaches
	down := map[string]bool{}
	platform.Watch(t, s.Client.CoreV1().Pods(s.NS), func(pod *corev1.Pod, deleted bool) {
		if down[pod.Name] = true; !deleted && pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning {
			delete(down, pod.Name)
		}
		if len(down) > 1 {
			breaches.Addf("down together: %v", down)
		}
	})
	var evictions atomic.Int64
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.Matches(r, http.MethodPost, "/eviction") {
			evictions.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	result := s.rebind(restart)
	assert.Equal(t, binary.Counts{Done: 1}, result.Counts)
	assert.Empty(t, breaches.List())
	assert.GreaterOrEqual(t, evictions.Load(), int64(3))
	s.expectClass("fast", "data-db-0", "data-db-1", "data-db-2")

	now := s.set("db")
	old.Spec.VolumeClaimTemplates[0].Spec.StorageClassName = new("fast")
	assert.Equal(t, old.Spec, now.Spec)
	assert.Equal(t, old.Labels, now.Labels)
	assert.Equal(t, old.Status.CurrentRevision, now.Status.CurrentRevision)
	assert.NotContains(t, fmt.Sprint(now.ManagedFields), "cozymigrate")
	s.expectNoWorkloadJournal()
}

func TestADisruptionBudgetHolds(t *testing.T) {
	s := newSite(t)
	platform.StatefulSet(t, s.bed(), s.NS, "db", 2)
	s.budget("db", "minAvailable: 2")
	old, pod := s.set("db"), s.Get(t, "v1", "Pod", s.NS+"/db-1")

	s.expectPending(s.rebind(restart), "db", "disruption budget")
	assert.Equal(t, pod.GetUID(), s.Get(t, "v1", "Pod", s.NS+"/db-1").GetUID())
	assert.Equal(t, old.UID, s.set("db").UID)
	assert.Equal(t, old.Spec, s.set("db").Spec)
	s.expectClass("kubevirt", "data-db-0", "data-db-1")
	s.expectNoWorkloadJournal()
}

func TestAnIdleClaimDoesNotRaceItsStatefulSet(t *testing.T) {
	s := newSite(t)
	s.quota(`pods: "0"`) // so that the replica is wanted, but has no pod
	platform.StatefulSet(t, s.bed(), s.NS, "db", 0)
	s.claim("data-db-0")
	s.claim("data-db-1")
	s.Patch(t, "apps/v1", "StatefulSet", s.NS+"/db",
		`{"spec":{"replicas":1,"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Retain"}}}`)

	result := s.rebind()
	s.expectPending(result, "data-db-0", "empty one")
	s.expectClass("kubevirt", "data-db-0")
	s.expectClass("fast", "data-db-1")
	assert.Contains(t, strings.Join(result.Change("db").Warnings, ""), "still name kubevirt")

	assert.Zero(t, s.rebind(restart).Counts.Pending)
	s.expectClass("fast", "data-db-0", "data-db-1")
	assert.Equal(t, "fast", *s.set("db").Spec.VolumeClaimTemplates[0].Spec.StorageClassName)
}

func TestASetIsNotMadeAnewWhileASpareClaimIsAway(t *testing.T) {
	s := newSite(t)
	platform.StatefulSet(t, s.bed(), s.NS, "db", 1)
	s.Patch(t, "apps/v1", "StatefulSet", s.NS+"/db",
		`{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Retain"}}}`)
	old := s.set("db")
	s.claim("data-db-1", func(c *corev1.PersistentVolumeClaim, _ *corev1.PersistentVolume) {
		c.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(old,
			appsv1.SchemeGroupVersion.WithKind("StatefulSet"))}
	})

	s.killAt(http.MethodPost)
	s.Intercept(testbed.Failing(http.MethodPost, claimsPath, 403, "denied"))
	s.expectCode(s.rebind(restart), "db", "HeldBack", "data-db-1 is down")
	assert.Equal(t, old.UID, s.set("db").UID)

	s.Intercept(nil)
	assert.Zero(t, s.rebind(restart).Counts.Pending)
	s.expectClass("fast", "data-db-0", "data-db-1")
	assert.True(t, metav1.IsControlledBy(s.getClaim("data-db-1"), s.set("db")),
		"the spare claim belongs to the new set")
}

func TestAWorkloadStaysDownWhileItsClaimIsAway(t *testing.T) {
	s := newSite(t)
	s.Claims("away", "other")
	platform.Deployment(t, s.bed(), s.NS, "web", 1, "away", "other")
	s.Intercept(testbed.Failing(http.MethodPost, claimsPath, 403, "denied"))
	s.expectCode(s.leaveDown(restart), "web", "LeftDown", "neither the new PVC nor the old one")
	platform.AwaitReady(t, s.bed(), s.NS, "web", 0)
	s.expectClass("kubevirt", "other")

	s.Intercept(nil)
	assert.Zero(t, s.rebind(restart).Counts.Pending)
	s.expectMoved("away", "other")
	platform.AwaitReady(t, s.bed(), s.NS, "web", 1)
}

func TestTheTemplatesOfASetAtZeroAreCorrected(t *testing.T) {
	s := newSite(t)
	platform.StatefulSet(t, s.bed(), s.NS, "db", 0)
	s.claim("data-db-0")
	assert.Equal(t, binary.Counts{Done: 2}, s.rebind(restart).Counts)
	s.expectClass("fast", "data-db-0")
	assert.Equal(t, "fast", *s.set("db").Spec.VolumeClaimTemplates[0].Spec.StorageClassName)
}

func TestARunWithOtherFlagsRestoresWhatAKilledOneStopped(t *testing.T) {
	s := newSite(t)
	s.claim("files")
	platform.Deployment(t, s.bed(), s.NS, "web", 2, "files")
	s.killAt(http.MethodPost, restart)
	platform.AwaitReady(t, s.bed(), s.NS, "web", 0)
	s.rebind("-n", "default")
	platform.AwaitReady(t, s.bed(), s.NS, "web", 2)

	platform.StatefulSet(t, s.bed(), s.NS, "db", 2)
	s.killAt(http.MethodPost, restart)
	assert.Nil(t, s.Get(t, "apps/v1", "StatefulSet", s.NS+"/db"))
	s.rebind("-n", "default")
	platform.AwaitReady(t, s.bed(), s.NS, "db", 2)
	s.expectClass("fast", "files", "data-db-1")
	s.expectClass("kubevirt", "data-db-0")
	s.expectNoWorkloadJournal()
}
