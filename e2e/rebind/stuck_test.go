package rebind_test

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/lived"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// expectFewDown requires that at most four claims are away, and that just those are urgent.
func (s *site) expectFewDown(result binary.Migration, claims []string, code string) {
	s.t.Helper()
	away := 0
	for _, name := range claims {
		claim, err := s.Claim(name)
		if err != nil || claim.DeletionTimestamp != nil {
			away++
			assert.Equal(s.t, code, result.Change(name).Code, name)
		} else {
			assert.Equal(s.t, "pending", result.Change(name).Outcome, name)
			assert.False(s.t, result.Change(name).Urgent, name)
		}
	}
	assert.NotZero(s.t, away)
	assert.LessOrEqual(s.t, away, 4)
}

func TestAdmissionThatStartsRefusingCostsAtMostFourClaims(t *testing.T) {
	s := newSite(t)
	claims := numbered(20)
	s.Claims(claims...)
	refusing := s.Webhook(lived.RefuseClaims)
	s.Intercept(testbed.Before(http.MethodDelete, claimsPath, func() { refusing.Store(true) }))
	s.expectFewDown(s.leaveDown(), claims, "LeftDown")
	s.expectFewDown(s.rebind(), claims, "StillDown")

	refusing.Store(false)
	assert.Equal(t, binary.Counts{Done: 20}, s.rebind().Counts)
	s.expectMoved(claims...)
}

func TestAControllerManagerThatIsDownCostsAtMostFourClaims(t *testing.T) {
	t.Parallel()
	s := siteIn(t, lived.Start(t, testbed.Options{}))
	claims := numbered(20)
	platform.Times(len(claims), func(i int) {
		// The test binds them, as the controller manager did before it stopped.
		name, volume := claims[i], platform.VolumeName(s.NS, claims[i])
		platform.Create(t, s.bed(), s.ClaimManifest(name, ""))
		s.Patch(t, "v1", "PersistentVolumeClaim", s.NS+"/"+name, fmt.Sprintf(`{"spec":{"volumeName":%q}}`, volume))
		s.Patch(t, "v1", "PersistentVolumeClaim", s.NS+"/"+name,
			`{"status":{"phase":"Bound","capacity":{"storage":"1Gi"}}}`, "status")
		s.Applyf(t, `
apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s, labels: {%[2]s: %[3]s}}
spec:
  storageClassName: kubevirt
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  csi: {driver: %[4]s, volumeHandle: %[1]s}
  claimRef: {namespace: %[3]s, name: %[5]s, uid: %[6]s}`,
			volume, platform.SiteLabel, s.NS, platform.Provisioner, name, s.getClaim(name).UID)
		s.Patch(t, "v1", "PersistentVolume", volume, `{"status":{"phase":"Bound"}}`, "status")
	})
	s.expectFewDown(s.leaveDown(), claims, "LeftDown")
}

func TestAStuckRunKeepsTryingAndThenGoesOn(t *testing.T) {
	s := newSite(t)
	claims := numbered(6)
	s.Claims(claims...)
	refusing := s.Webhook(lived.RefuseClaims)
	s.Intercept(testbed.Before(http.MethodDelete, claimsPath, func() { refusing.Store(true) }))
	run := binary.Start(t, s.Proxy.Kubeconfig, s.args("--strict", "--concurrency=1")...)
	run.AwaitLog(t, "stuck")
	refusing.Store(false)
	run.Wait().Expect(t, 0)
	s.expectMoved(claims...)
}

func TestOneStuckClaimHoldsBackThoseThatCouldMove(t *testing.T) {
	s := newSite(t)
	claims := numbered(12)
	s.Claims(claims...)
	var stuck atomic.Pointer[string]
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.Matches(r, http.MethodDelete, claimsPath) {
			stuck.CompareAndSwap(nil, new(string(s.getClaim(path.Base(r.URL.Path)).UID)))
		}
		// A successor's annotation has the UID of the claim that it replaces.
		if testbed.Matches(r, http.MethodPost, claimsPath) && strings.Contains(testbed.Body(r), *stuck.Load()) {
			testbed.Refuse(w, http.StatusForbidden, "not this one")
			return
		}
		next.ServeHTTP(w, r)
	})
	codes := map[string]int{}
	for _, item := range s.leaveDown("--concurrency=2").Changes {
		codes[item.Code]++
	}
	assert.Equal(t, 1, codes["LeftDown"], codes)
	assert.NotZero(t, codes["HeldBack"], codes)
}

func TestWhatAStoppedRecoveryDidNotGetToIsUrgent(t *testing.T) {
	s := newSite(t)
	s.Claims("files")
	platform.Deployment(t, s.bed(), s.NS, "web", 1, "files")
	s.killAt(http.MethodPost, restart)

	started := make(chan *binary.Process, 1)
	s.Intercept(testbed.Before(http.MethodPost, claimsPath, func() { (<-started).Signal(syscall.SIGHUP) }))
	run := binary.Start(t, s.Proxy.Kubeconfig, s.args(restart, "-o=json")...)
	started <- run
	var result binary.Migration
	run.Wait().Expect(t, 1).Decode(t, &result)
	urgent := slices.ContainsFunc(result.Changes, func(item binary.Item) bool { return item.Urgent })
	assert.True(t, urgent || result.Change("web").Outcome == "done", "%+v", result.Changes)

	s.rebind(restart)
	s.expectMoved("files")
	platform.AwaitReady(t, s.bed(), s.NS, "web", 1)
}
