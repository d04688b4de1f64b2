package rebind_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/lived"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// These are about admission that rewrites workloads, dependents and journals. admission_test.go has claims and volumes.

var keepOldTemplate = lived.Rule{Resource: "statefulsets", Operation: "CREATE",
	Patch: `[{"op": "add", "path": "/spec/volumeClaimTemplates/0/spec/storageClassName", "value": "kubevirt"}]`}

const retainClaims = `[{"op": "add", "path": "/spec/persistentVolumeClaimRetentionPolicy",
	"value": {"whenDeleted": "Retain", "whenScaled": "Retain"}}]`

func TestASetThatAWebhookWouldRewriteIsNotRestarted(t *testing.T) {
	s := newSite(t)
	s.plainSet("db", 1)
	sets := func(patch string) lived.Rule {
		return lived.Rule{Resource: "statefulsets", Operation: "CREATE", Patch: patch}
	}
	for reason, rule := range map[string]lived.Rule{
		"changes its volumeClaimTemplates": keepOldTemplate,
		"changes its replicas":             sets(`[{"op": "add", "path": "/spec/replicas", "value": 0}]`),
		"or its retention policy":          sets(retainClaims),
		"changes its pod template":         sets(`[{"op": "add", "path": "/spec/template/spec/hostname", "value": "x"}]`),
	} {
		on := s.Webhook(rule)
		on.Store(true)
		s.expectCode(s.rebind(restart), "db", "Refused", reason)
		on.Store(false)
	}
	s.expectClass("kubevirt", "data-db-0")
}

func TestASetThatComesBackChangedIsReportedAndRollsNoFurther(t *testing.T) {
	s := newSite(t)
	claims := s.plainSet("db", 2)
	on := s.Webhook(keepOldTemplate)
	s.Intercept(testbed.Before(http.MethodPost, "/statefulsets", func() { on.Store(true) }))
	s.expectCode(s.rebind(restart), "db", "Refused", "came back changed")
	s.expectClass("kubevirt", "data-db-0")
	s.expectMoved("data-db-1")
	platform.AwaitReady(t, s.bed(), s.NS, "db", 2)

	on.Store(false)
	assert.Zero(t, s.rebind(restart).Counts.Pending)
	s.expectMoved(claims...)
}

func TestASetThatCannotGetItsRetentionPolicyBackIsReported(t *testing.T) {
	s := newSite(t)
	s.plainSet("db", 1)
	s.killWhen(http.MethodPost, "/eviction", func() *binary.Process {
		return binary.Start(t, s.Proxy.Kubeconfig, s.args(restart)...)
	})
	s.Webhook(lived.Rule{Resource: "statefulsets", Operation: "UPDATE", Patch: retainClaims}).Store(true)
	assert.Contains(t, fmt.Sprint(s.rebind().Changes), "came back changed: admission keeps its retention policy")
}

func TestAWorkloadIsNotStoppedWhereAdmissionRewritesWhatThatNeeds(t *testing.T) {
	for reason, rule := range map[string]lived.Rule{
		"admission makes 1 replicas of 0": {Resource: "deployments/scale", Operation: "UPDATE",
			Patch: `[{"op": "add", "path": "/spec/replicas", "value": 1}]`},
		"admission rewrites it": {Resource: "secrets", Operation: "CREATE", Patch: `[{"op": "remove", "path": "/data"}]`},
	} {
		t.Run(reason, func(t *testing.T) {
			s := newSite(t)
			s.Claims("files")
			platform.Deployment(t, s.bed(), s.NS, "web", 1, "files")
			s.Webhook(rule).Store(true)
			assert.Contains(t, fmt.Sprint(s.rebind(restart).Changes), reason)
			assert.EqualValues(t, 1, s.Get(t, "apps/v1", "Deployment", s.NS+"/web").GetGeneration())
			s.expectClass("kubevirt", "files")
			assert.Empty(t, s.Traces())
		})
	}
}

func TestAClaimStaysIfAdmissionKeepsItTheOwnerOfSomething(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	owner := fmt.Sprintf(`{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": "data", "uid": %q}`,
		s.getClaim("data").UID)
	s.dependent("notes", owner)
	s.Webhook(lived.Rule{Resource: "configmaps", Operation: "UPDATE",
		Patch: `[{"op": "add", "path": "/metadata/ownerReferences", "value": [` + owner + `]}]`}).Store(true)
	s.expectCode(s.expectUntouched(), "data", "RelationsAtRisk", "rewrites its ownerReferences")
}
