package rebind_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/lived"
	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func TestAWorkloadThatWouldComeBackChangedIsUntouched(t *testing.T) {
	s := newSite(t)
	s.Claims("rollout", "edited", "unconfigured")
	platform.Deployment(t, s.bed(), s.NS, "web", 2, "rollout")
	// No node takes the new pods.
	s.Patch(t, "apps/v1", "Deployment", s.NS+"/web",
		`{"spec":{"template":{"metadata":{"labels":{"`+node.ManualLabel+`":""}}}}}`)
	replicaSet := func(name, claim, extra string) {
		s.Applyf(t, `
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: %[1]s, namespace: %[2]s}
spec: {selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: %[3]s}}`,
			name, s.NS, platform.PodSpec(extra, claim))
		platform.AwaitReady(t, s.bed(), s.NS, name, 1)
	}
	replicaSet("worker", "edited", "")
	s.Patch(t, "apps/v1", "ReplicaSet", s.NS+"/worker",
		`{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"broken"}]}}}}`)
	replicaSet("cron", "unconfigured",
		"initContainers: [{name: init, image: app, envFrom: [{secretRef: {name: deleted}}]}]")
	testbed.Eventually(t, "the rollout to begin", func() error {
		if status := s.Get(t, "apps/v1", "Deployment",
			s.NS+"/web").Object["status"]; !strings.Contains(fmt.Sprint(status), " replicas:3") {
			return fmt.Errorf("%v", status)
		}
		return nil
	})

	result := s.expectUntouched(restart)
	s.expectCode(result, "rollout", "CannotRestart", "Deployment web is in a rollout")
	s.expectCode(result, "edited", "CannotRestart", "ReplicaSet worker is in a rollout")
	s.expectCode(result, "unconfigured", "CannotRestart", "secrets/deleted")
}

func TestAWorkloadWhosePodsWouldBeRefusedIsUntouched(t *testing.T) {
	s := newSite(t)
	s.Claims("files")
	platform.Deployment(t, s.bed(), s.NS, "web", 2, "files")
	s.plainSet("db", 1)

	s.quota(`pods: "2"`)
	result := s.expectUntouched(restart)
	for _, name := range []string{"files", "data-db-0"} {
		s.expectCode(result, name, "QuotaExceeded", "pods at 3 of 2")
	}

	s.quota(`pods: "3"`)
	s.Patch(t, "v1", "Namespace", s.NS, `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`)
	result = s.expectUntouched(restart)
	for _, name := range []string{"files", "data-db-0"} {
		s.expectCode(result, name, "CannotRestart", `violates PodSecurity "restricted:latest"`)
	}

	s.Patch(t, "v1", "Namespace", s.NS, `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":null}}}`)
	assert.Equal(t, binary.Counts{Done: 2}, s.rebind(restart).Counts,
		"a full quota is no obstacle: the old pod makes room")
}

func TestAWorkloadIsDownUntilItIsReady(t *testing.T) {
	s := newSite(t)
	s.Claims("files")
	platform.Deployment(t, s.bed(), s.NS, "web", 1, "files")
	refusing := s.Webhook(lived.RefusePods)
	s.Intercept(testbed.Before(http.MethodDelete, claimsPath, func() { refusing.Store(true) }))
	s.expectCode(s.leaveDown(restart), "web", "LeftDown", "only 0 of 1 pods are Ready")
	s.expectCode(s.rebind("--timeout=15s"), "web", "StillDown", "only 0 of 1 pods are Ready")

	s.Patch(t, "apps/v1", "Deployment", s.NS+"/web", `{"spec":{"replicas":0}}`)
	assert.Zero(t, s.rebind().Counts.Pending)
	assert.Contains(t, fmt.Sprint(s.Get(t, "apps/v1", "Deployment", s.NS+"/web").Object["spec"]), "replicas:0",
		"its owner's word is the later one")
	s.expectMoved("files")
}

func TestASetIsDownUntilItsReplicaIsReady(t *testing.T) {
	s := newSite(t)
	claims := s.plainSet("db", 1)
	refusing := s.Webhook(lived.RefusePods)
	s.Intercept(testbed.Before(http.MethodDelete, claimsPath, func() { refusing.Store(true) }))
	s.expectCode(s.leaveDown(restart), "db", "LeftDown", "only 0 of 1 pods are Ready")
	s.expectData(claims...)
}

func TestOneBudgetHoldsAcrossStatefulSets(t *testing.T) {
	s := newSite(t)
	var claims []string
	for _, name := range []string{"a", "b", "c"} {
		claims = append(claims, s.plainSet(name, 2)...)
	}
	s.Applyf(t, `
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: all, namespace: %s}
spec: {maxUnavailable: 1, selector: {matchExpressions: [{key: app, operator: Exists}]}}`, s.NS)

	var mu sync.Mutex
	down, most := map[string]bool{}, 0
	platform.Watch(t, s.Client.CoreV1().Pods(s.NS), func(pod *corev1.Pod, deleted bool) {
		mu.Lock()
		defer mu.Unlock()
		if down[pod.Name] = true; !deleted && pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning {
			delete(down, pod.Name)
		}
		most = max(most, len(down))
	})
	assert.Equal(t, binary.Counts{Done: 3}, s.rebind(restart).Counts)
	s.expectMoved(claims...)
	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, 1, most)
}

func TestAWorkloadThatWouldLoseAnotherClaimIsUntouched(t *testing.T) {
	s := newSite(t)
	s.Claims("files", "logs")
	platform.Deployment(t, s.bed(), s.NS, "web", 1, "files", "logs")
	s.Delete(t, "v1", "PersistentVolumeClaim", s.NS+"/logs") // Only the running pod keeps it.
	s.expectCode(s.expectUntouched(restart, "--timeout=20s"), "files", "CannotRestart", "persistentvolumeclaims/logs")
}

func TestASetComesBackThoughItsServiceWasTerminatingAllAlong(t *testing.T) {
	s := newSite(t)
	s.Applyf(t, `{apiVersion: v1, kind: Service, metadata: {name: db, namespace: %s, finalizers: [example.com/hold]},
  spec: {clusterIP: None}}`, s.NS)
	claims := s.plainSet("db", 1)
	s.Delete(t, "v1", "Service", s.NS+"/db")
	assert.Zero(t, s.rebind(restart).Counts.Pending)
	s.expectMoved(claims...)
}
