package rebind_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cozystack/cozymigrate/e2e/internal/lived"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func TestWhatAWebhookWouldRewriteIsFoundInTheDryRun(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	claims := func(patch string) lived.Rule {
		return lived.Rule{Resource: "persistentvolumeclaims", Operation: "CREATE", Patch: patch}
	}
	for reason, rule := range map[string]lived.Rule{
		"keeps the reclaim policy":   lived.ForceDelete,
		"sets its class to kubevirt": claims(`[{"op": "add", "path": "/spec/storageClassName", "value": "kubevirt"}]`),
		"changes its volumeName":     claims(`[{"op": "remove", "path": "/spec/volumeName"}]`),
	} {
		on := s.Webhook(rule)
		on.Store(true)
		s.expectCode(s.expectUntouched(), "data", "Refused", reason)
		on.Store(false)
	}
	s.expectData("data")
}

func TestAWebhookThatStartsAfterThePlanDestroysNothing(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	old, on := s.getClaim("data"), s.Webhook(lived.ForceDelete)
	s.Intercept(testbed.Before(http.MethodPatch, "/persistentvolumes/", func() { on.Store(true) }))
	s.expectCode(s.rebind(), "data", "Refused", "keeps the reclaim policy")
	assert.Equal(t, old.UID, s.getClaim("data").UID)
	assert.Empty(t, s.Traces())
}

func TestAWebhookThatStartsWhileTheClaimIsAwayDestroysNothing(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	on := s.Webhook(lived.ForceDelete)
	s.killAt(http.MethodPost)
	on.Store(true)
	s.expectCode(s.rebind(), "data", "StillDown", "keeps the reclaim policy")
	on.Store(false)
	s.rebind()
	s.expectMoved("data")
}

func TestAPolicyThatIsSetBackBeforeTheDeleteStopsIt(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	old := s.getClaim("data")
	var once sync.Once
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/pods") && s.volume("data").Spec.PersistentVolumeReclaimPolicy == "Retain" {
			once.Do(func() {
				s.Patch(t, "v1", "PersistentVolume", platform.VolumeName(s.NS, "data"),
					`{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`)
			})
		}
		next.ServeHTTP(w, r)
	})
	s.expectCode(s.rebind(), "data", "Refused", "keeps the reclaim policy")
	assert.Equal(t, old.UID, s.getClaim("data").UID)
}

func TestAWebhookThatStartsJustBeforeTheHandOverDestroysNothing(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	on := s.Webhook(lived.ForceDelete)
	s.Intercept(testbed.Before(http.MethodPost, claimsPath, func() { on.Store(true) }))
	s.expectCode(s.leaveDown(), "data", "LeftDown", "keeps the reclaim policy")
	on.Store(false)
	s.rebind()
	s.expectMoved("data")
}

func TestAJournalIsNotEndedByAWriteThatWouldDestroyItsVolume(t *testing.T) {
	s := newSite(t)
	record := s.HelmRecord("shop")
	s.Provision([]string{"data"},
		s.Operator(lived.WithoutClass(s.ClaimManifest("data", s.HelmMetadata("shop")))).MustReconcile)
	on := s.Webhook(lived.ForceDelete)
	s.killAt(http.MethodPost)
	s.Delete(t, "v1", "Secret", s.NS+"/"+record)
	on.Store(true)
	s.expectCode(s.rebind(), "data", "Unfinished", "keeps the reclaim policy")
	assert.EqualValues(t, "Retain", s.volume("data").Spec.PersistentVolumeReclaimPolicy)
}

func TestADeclaredVolumeThatDoesNotStayRetainIsReported(t *testing.T) {
	s := newSite(t)
	s.Provision([]string{"data"}, s.Flux(s.ClaimManifest("data", "")).MustReconcile)
	on := s.Webhook(lived.ForceDelete)
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.Matches(r, http.MethodPatch, "/persistentvolumes/") && strings.Contains(testbed.Body(r), `"remove"`) {
			on.Store(true)
		}
		next.ServeHTTP(w, r)
	})
	s.expectCode(s.rebind(moveDeclared), "data", "Refused", "should stay Retain")
	s.expectData("data")
}

func TestAPolicyThatIsSetBackWhileTheOldClaimTerminatesIsRetainAgain(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	s.killAt(http.MethodDelete)
	s.pod("late", "Running", "data")
	s.Delete(t, "v1", "PersistentVolumeClaim", s.NS+"/data")
	s.Patch(t, "v1", "PersistentVolume", platform.VolumeName(s.NS, "data"),
		`{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`)
	s.expectCode(s.rebind("--timeout=12s"), "data", "StillDown", "the old PVC data is terminating")

	s.Delete(t, "v1", "Pod", s.NS+"/late")
	s.awaitGone("v1", "PersistentVolumeClaim", s.NS+"/data")
	s.rebind()
	s.expectMoved("data")
}

func TestAVolumeThatCannotGetItsPolicyBackIsReported(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	forceRetain := lived.ForceDelete
	forceRetain.Patch = strings.Replace(forceRetain.Patch, "Delete", "Retain", 1)
	on := s.Webhook(forceRetain)
	on.Store(true)
	item := s.expectCode(s.rebind(), "data", "Refused", "has the reclaim policy Retain, and not Delete")

	on.Store(false)
	s.follow(item.Remedy, "patch")
	s.expectMoved("data")
}
