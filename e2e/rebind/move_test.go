package rebind_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const claimsPath = "/persistentvolumeclaims"

func TestTheNewClaimIsTheOldOneWithAnotherClass(t *testing.T) {
	s := newSite(t)
	s.claim("data", func(c *corev1.PersistentVolumeClaim, v *corev1.PersistentVolume) {
		c.Labels = map[string]string{"app": "shop"}
		c.Annotations = map[string]string{"note": "mine", corev1.BetaStorageClassAnnotation: "kubevirt"}
		v.Annotations[corev1.BetaStorageClassAnnotation] = "kubevirt"
		c.Spec.VolumeMode, v.Spec.VolumeMode = new(corev1.PersistentVolumeBlock), new(corev1.PersistentVolumeBlock)
	})
	s.claim("kept", func(c *corev1.PersistentVolumeClaim, v *corev1.PersistentVolume) {
		c.Labels = map[string]string{"app": "shop"}
		v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
	s.claim("unselected")
	owner := strings.Replace(s.Controller("postgres"), "true", "false", 1)
	s.Patch(t, "v1", "PersistentVolumeClaim", s.NS+"/data", `{"metadata":{"ownerReferences":[`+owner+`]}}`)
	old := s.getClaim("data")

	plan := s.expectUntouched("--dry-run", "-l", "app=shop")
	assert.Equal(t, binary.Counts{Planned: 2}, plan.Counts)
	warnings := strings.Join(plan.Change("data").Warnings, "\n")
	assert.Contains(t, warnings, "owned by Lease postgres")

	assert.Equal(t, binary.Counts{Done: 2}, s.rebind("-l", "app=shop").Counts)
	s.expectClass("fast", "data")
	s.expectClass("kubevirt", "unselected")
	assert.Equal(t, corev1.PersistentVolumeReclaimRetain, s.volume("kept").Spec.PersistentVolumeReclaimPolicy)
	assert.Equal(t, "fast", s.volume("data").Annotations[corev1.BetaStorageClassAnnotation])

	now := s.getClaim("data")
	old.Spec.StorageClassName, old.Annotations[corev1.BetaStorageClassAnnotation] = new("fast"), "fast"
	for _, key := range []string{"pv.kubernetes.io/bound-by-controller", "volume.kubernetes.io/storage-provisioner",
		"volume.beta.kubernetes.io/storage-provisioner"} {
		delete(old.Annotations, key)
	}
	assert.Equal(t, old.Spec, now.Spec)
	assert.Equal(t, old.Labels, now.Labels)
	assert.Equal(t, old.Annotations, now.Annotations)
	assert.Equal(t, old.OwnerReferences, now.OwnerReferences)
	assert.NotContains(t, fmt.Sprint(now.ManagedFields), "cozymigrate", "the fields keep their managers")
}

func TestTheVolumeStaysRetainUntilTheNewClaimIsBound(t *testing.T) {
	s := newSite(t)
	s.claim("data")
	s.Namespace(t, s.NS+"-other")
	platform.InfraClaim(t, s.bed(), s.NS+"-other", "data", "fast") // waits for any matching volume

	// For a while, the program is shown a claim that is not Bound.
	var delayed atomic.Int64
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.Matches(r, http.MethodGet, claimsPath+"/data") && s.volume("data").Spec.StorageClassName == "fast" &&
			delayed.Add(1) <= 12 {
			claim := s.getClaim("data")
			claim.Kind, claim.APIVersion, claim.Status.Phase = "PersistentVolumeClaim", "v1", corev1.ClaimPending
			assert.Equal(t, corev1.PersistentVolumeReclaimRetain, s.volume("data").Spec.PersistentVolumeReclaimPolicy)
			w.Header().Set("Content-Type", "application/json")
			assert.NoError(t, json.NewEncoder(w).Encode(claim))
			return
		}
		next.ServeHTTP(w, r)
	})
	s.rebind()
	assert.Greater(t, delayed.Load(), int64(12))
	s.expectClass("fast", "data")
	assert.Nil(t, s.Get(t, "v1", "PersistentVolumeClaim",
		s.NS+"-other/data").Object["spec"].(map[string]any)["volumeName"])
}

func TestAClaimCreatedInTheGapIsLeftAlone(t *testing.T) {
	s := newSite(t)
	s.claim("data")
	s.killAt(http.MethodPost)
	s.Delete(t, "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", "cozymigrate-rebind-"+s.NS)
	testbed.Eventually(t, "the guard to lapse", s.Operator(s.ClaimManifest("data", "")).Reconcile)
	intruder := s.getClaim("data")
	s.expectCode(s.rebind(), "data", "StillDown", "something else created a PVC named data")
	assert.Equal(t, intruder.UID, s.getClaim("data").UID)
	assert.Equal(t, corev1.ClaimPending, s.getClaim("data").Status.Phase)
	assert.Equal(t, corev1.PersistentVolumeReclaimRetain, s.volume("data").Spec.PersistentVolumeReclaimPolicy)

	s.Delete(t, "v1", "PersistentVolumeClaim", s.NS+"/data") // as the remedy says
	s.awaitGone("v1", "PersistentVolumeClaim", s.NS+"/data")
	s.rebind()
	s.expectClass("fast", "data")
}

func TestTheOldClaimComesBackIfTheNewOneIsRefused(t *testing.T) {
	s := newSite(t)
	s.claim("data")
	probe := s.getClaim("data")
	probe.ResourceVersion, probe.Name, probe.Spec.StorageClassName = "", "probe", new("fast")
	s.Intercept(testbed.Before(http.MethodDelete, claimsPath, func() {
		s.Deny(t, s.NS, "persistentvolumeclaims", "CREATE", "object.spec.storageClassName != 'fast'", func() error {
			_, err := s.Client.CoreV1().PersistentVolumeClaims(s.NS).Create(t.Context(), probe,
				metav1.CreateOptions{DryRun: []string{"All"}})
			return err
		})
	}))
	s.expectPending(s.rebind(), "data", "back with class kubevirt")
	s.expectClass("kubevirt", "data")
}

func TestAPodThatAppearsBeforeTheDeleteStopsIt(t *testing.T) {
	s := newSite(t)
	old := s.claim("data")
	s.Intercept(testbed.Before(http.MethodPatch, "/persistentvolumes/", func() { s.pod("late", "Running", "data") }))
	s.expectPending(s.rebind(), "data", "Pod/late")
	s.expectClass("kubevirt", "data")
	assert.Equal(t, old.UID, s.getClaim("data").UID)
}

func TestAPodThatWinsTheRaceWithTheDeleteCostsNothing(t *testing.T) {
	s := newSite(t)
	s.claim("data")
	s.Intercept(testbed.Before(http.MethodDelete, claimsPath, func() {
		s.pod("late", "Running", "data")
		// The delete lands now, before a controller can note the pod on the claim and so fail its precondition.
		s.Delete(t, "v1", "PersistentVolumeClaim", s.NS+"/data")
	}))
	s.expectCode(s.leaveDown(), "data", "LeftDown", "the old PVC data is terminating, held by")

	s.Delete(t, "v1", "Pod", s.NS+"/late")
	s.awaitGone("v1", "PersistentVolumeClaim", s.NS+"/data")
	s.rebind()
	s.expectClass("fast", "data")
}

func TestUnfinishedWorkComesFirstWhateverTheFlags(t *testing.T) {
	s := newSite(t)
	s.claim("data")
	s.killAt(http.MethodPost)
	s.claim("fresh", func(c *corev1.PersistentVolumeClaim, _ *corev1.PersistentVolume) {
		c.Labels = map[string]string{"only": "this"}
	})
	s.Intercept(testbed.Before(http.MethodPatch, platform.VolumeName(s.NS, "fresh"), func() {
		s.expectClass("fast", "data")
	}))
	assert.Equal(t, binary.Counts{Done: 2}, s.rebind("-l", "only=this").Counts)
	s.expectClass("fast", "data", "fresh")
}

func TestADeadRunsDeleteCannotLandAfterItsJournalIsUndone(t *testing.T) {
	s := newSite(t)
	old := s.claim("data")
	s.killAt(http.MethodDelete)
	s.rebind("-l", "nothing=matches")
	s.expectClass("kubevirt", "data")

	late := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &old.UID,
		ResourceVersion: &old.ResourceVersion}}
	err := s.Client.CoreV1().PersistentVolumeClaims(s.NS).Delete(t.Context(), "data", late)
	assert.True(t, apierrors.IsConflict(err), err)
}

func TestSIGTERMLetsTheClaimInFlightFinish(t *testing.T) {
	s := newSite(t)
	s.claim("a")
	s.claim("b")
	var run *binary.Process
	var started sync.WaitGroup
	started.Add(1)
	s.Intercept(testbed.Before(http.MethodDelete, claimsPath, func() {
		started.Wait()
		run.Signal(syscall.SIGTERM)
	}))
	run = binary.Start(t, s.Proxy.Kubeconfig, s.args("--concurrency=1")...)
	started.Done()
	run.Wait().Expect(t, 1)

	moved, left := "a", "b"
	if *s.getClaim("a").Spec.StorageClassName != "fast" {
		moved, left = left, moved
	}
	s.expectClass("fast", moved)
	s.expectClass("kubevirt", left)
}

func TestAPodIsSeenHoweverManyThereAreAndWhateverWatchesSay(t *testing.T) {
	s := newSite(t)
	const claims = 22
	platform.Times(claims, func(i int) { s.claim(fmt.Sprint("c", i)) })
	var late sync.Once
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Has("watch") {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			return
		}
		assert.Empty(t, r.URL.Query().Get("resourceVersion"), "%s may be answered from a stale cache", r.URL.Path)
		// The pod is for a claim that has not had its turn.
		if testbed.Matches(r, http.MethodDelete, claimsPath) {
			late.Do(func() {
				s.pod("late", "Running", map[bool]string{false: "c0", true: "c1"}[strings.HasSuffix(r.URL.Path, "/c0")])
			})
		}
		next.ServeHTTP(w, r)
	})
	result := s.rebind("--concurrency=1")
	assert.Equal(t, binary.Counts{Done: claims - 1, Pending: 1}, result.Counts)
	assert.Contains(t, fmt.Sprint(result.Changes), "Pod/late began to use")
}

func TestAClaimMovesWhereWatchesAreForbidden(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	var refused atomic.Bool
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Has("watch") {
			testbed.Refuse(w, http.StatusForbidden, "no watches")
			refused.Store(true)
			return
		}
		next.ServeHTTP(w, r)
	})
	s.rebind("--timeout=30s")
	s.expectMoved("data")
	assert.True(t, refused.Load())
}

func TestTheOldClaimIsWatchedBeforeItIsPolled(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	var away, watched, polledFirst atomic.Bool
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case testbed.Matches(r, http.MethodDelete, claimsPath):
			away.Store(true)
		case r.URL.Query().Has("watch"):
			watched.Store(true)
		case away.Load() && !watched.Load() && testbed.Matches(r, http.MethodGet, claimsPath+"/data"):
			polledFirst.Store(true)
		}
		next.ServeHTTP(w, r)
	})
	s.rebind("--timeout=30s")
	s.expectMoved("data")
	assert.True(t, watched.Load())
	assert.False(t, polledFirst.Load())
}

func TestAClaimMovesWhateverTheReplyToItsDeleteHolds(t *testing.T) {
	for name, body := range map[string]string{
		"a Status": `{"kind":"Status","apiVersion":"v1","status":"Success"}`, "no object": `[`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.Claims("data")
			s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if !testbed.Matches(r, http.MethodDelete, claimsPath) {
					next.ServeHTTP(w, r)
					return
				}
				next.ServeHTTP(httptest.NewRecorder(), r)
				w.Header().Set("Content-Type", "application/json")
				_, _ = io.WriteString(w, body)
			})
			s.rebind("--timeout=30s")
			s.expectMoved("data")
		})
	}
}
