package rebind_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/e2e/internal/lived"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func (s *site) dependent(name, owner string) {
	s.Applyf(s.t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s, ownerReferences: [%s]}}`,
		name, s.NS, owner)
}

func (s *site) expectOwner(kind, name string, owner types.UID) {
	s.t.Helper()
	object := s.Get(s.t, "v1", kind, s.NS+"/"+name)
	require.NotNil(s.t, object, name)
	require.Len(s.t, object.GetOwnerReferences(), 1, name)
	assert.Equal(s.t, owner, object.GetOwnerReferences()[0].UID, name)
}

// awaitCollector returns once the garbage collector has dealt with what was there for it to find.
func (s *site) awaitCollector() {
	s.dependent("canary", `{apiVersion: v1, kind: ConfigMap, name: nobody, uid: 00000000-0000-0000-0000-000000000000}`)
	s.awaitGone("v1", "ConfigMap", s.NS+"/canary")
}

// spareClaim makes a set at zero replicas that owns the claim data-db-0, and returns what replaces the set.
func (s *site) spareClaim() (replaceSet func()) {
	manifest := strings.Replace(platform.SetManifest(s.NS, "db", 0), "whenScaled: Delete", "whenScaled: Retain", 1)
	platform.Create(s.t, s.bed(), manifest)
	owner := "ownerReferences: [" + s.Reference("apps/v1", "StatefulSet", "db", true) + "]"
	s.Provision([]string{"data-db-0"}, s.Operator(s.ClaimManifest("data-db-0", owner)).MustReconcile)
	return func() {
		orphan := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}
		assert.NoError(s.t, s.Client.AppsV1().StatefulSets(s.NS).Delete(s.t.Context(), "db", orphan))
		s.awaitGone("apps/v1", "StatefulSet", s.NS+"/db")
		platform.Create(s.t, s.bed(), manifest)
	}
}

func TestAClaimGetsNoOwnerThatWentWhileItWasAway(t *testing.T) {
	s := newSite(t)
	replaceSet := s.spareClaim()
	s.killAt(http.MethodPost)
	replaceSet()
	// However far behind the garbage collector is, it never sees the dead owner.
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(w, r)
		if testbed.Matches(r, http.MethodPost, claimsPath) {
			assert.Empty(t, s.getClaim("data-db-0").OwnerReferences)
		}
	})
	s.rebind()
	s.awaitCollector()
	s.expectMoved("data-db-0")
}

func TestAClaimSurvivesAnOwnerThatGoesJustAsItIsCreated(t *testing.T) {
	s := newSite(t)
	s.Intercept(testbed.Before(http.MethodPost, claimsPath, s.spareClaim()))
	s.rebind()
	s.awaitCollector()
	s.expectMoved("data-db-0")
}

// ownerGoesWhileSetIsAway leaves the set db deleted by a killed run, and its owner deleted too.
func (s *site) ownerGoesWhileSetIsAway() (createOwner func()) {
	createOwner = func() { s.Applyf(s.t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: app, namespace: %s}}`, s.NS) }
	createOwner()
	owners := "ownerReferences: [" + s.Reference("v1", "ConfigMap", "app", false) + "]"
	s.StatefulSet("db", 1, s.Operator(s.setManifest("db", owners)).MustReconcile)
	s.killAt(http.MethodPost, restart)
	s.Delete(s.t, "v1", "ConfigMap", s.NS+"/app")
	return createOwner
}

func TestASetWhoseOwnerWasDeletedDoesNotComeBack(t *testing.T) {
	s := newSite(t)
	s.ownerGoesWhileSetIsAway()
	assert.Contains(t, s.rebind(restart).Change("db").Action, "its owner was deleted")
	assert.Nil(t, s.Get(t, "apps/v1", "StatefulSet", s.NS+"/db"))
}

func TestASetWhoseOwnerWasReplacedComesBackWithoutIt(t *testing.T) {
	s := newSite(t)
	createOwner := s.ownerGoesWhileSetIsAway()
	createOwner()
	assert.Zero(t, s.rebind(restart).Counts.Pending)
	s.awaitCollector()
	assert.Empty(t, s.set("db").OwnerReferences)
	s.expectMoved("data-db-0")
	platform.AwaitReady(t, s.bed(), s.NS, "db", 1)
}

func TestWhatAnObjectOwnedBelongsToItsSuccessor(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	s.plainSet("db", 2)
	data := s.Reference("v1", "PersistentVolumeClaim", "data", true)
	s.dependent("of-claim", data)
	s.Provision([]string{"clone"}, s.Operator(s.ClaimManifest("clone",
		"ownerReferences: ["+strings.Replace(data, "true", "false", 1)+"]")).MustReconcile)
	s.dependent("of-replica", s.Reference("v1", "PersistentVolumeClaim", "data-db-0", false))
	s.dependent("of-set", s.Reference("apps/v1", "StatefulSet", "db", true))

	s.killAt(http.MethodPost, restart)
	s.awaitCollector()
	assert.Zero(t, s.rebind(restart).Counts.Pending)
	s.awaitCollector()
	s.expectMoved("data", "clone", "data-db-0", "data-db-1")
	s.expectOwner("ConfigMap", "of-claim", s.getClaim("data").UID)
	s.expectOwner("PersistentVolumeClaim", "clone", s.getClaim("data").UID)
	s.expectOwner("ConfigMap", "of-replica", s.getClaim("data-db-0").UID)
	s.expectOwner("ConfigMap", "of-set", s.set("db").UID)
	s.expectOwner("PersistentVolumeClaim", "data-db-1", s.set("db").UID)
}

func TestASetKeepsItsDependentsWhenItsRollIsPlannedAgain(t *testing.T) {
	s := newSite(t)
	claims := s.plainSet("db", 2)
	s.dependent("of-set", s.Reference("apps/v1", "StatefulSet", "db", true))
	// By then the set has been made anew once, and the edit makes the rest of the plan void.
	s.Intercept(testbed.Before(http.MethodPost, "/db-0/eviction", func() {
		s.Patch(t, "apps/v1", "StatefulSet", s.NS+"/db", `{"spec":{"minReadySeconds":1}}`)
	}))
	assert.Zero(t, s.rebind(restart).Counts.Pending)
	s.expectMoved(claims...)
	s.expectOwner("ConfigMap", "of-set", s.set("db").UID)
}

func TestADependentThatComesAfterThePlanSurvives(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	s.Intercept(testbed.Before(http.MethodPatch, "/persistentvolumes/", func() {
		s.dependent("late", s.Reference("v1", "PersistentVolumeClaim", "data", false))
		s.awaitCollector()
	}))
	s.rebind()
	s.awaitCollector()
	s.expectMoved("data")
	assert.NotNil(t, s.Get(t, "v1", "ConfigMap", s.NS+"/late"))
}

func TestALongRunLooksForDependentsAgain(t *testing.T) {
	s := newSite(t)
	s.Claims("a", "b")
	// Two slow writes outlast what the plan has found.
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.Matches(r, http.MethodPatch, "/validatingadmissionpolic") {
			for _, name := range []string{"a", "b"} {
				s.dependent(name, s.Reference("v1", "PersistentVolumeClaim", name, false))
			}
			time.Sleep(16 * time.Second)
		}
		next.ServeHTTP(w, r)
	})
	s.rebind()
	s.expectMoved("a", "b")
	for _, name := range []string{"a", "b"} {
		s.expectOwner("ConfigMap", name, s.getClaim(name).UID)
	}
}

func TestAClaimWhoseRelationsCannotBeKeptIsUntouched(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	s.dependent("frozen", s.Reference("v1", "PersistentVolumeClaim", "data", false))
	on := s.Webhook(lived.Rule{Resource: "configmaps", Operation: "UPDATE"})
	on.Store(true)
	s.expectCode(s.expectUntouched(), "data", "RelationsAtRisk", "configmaps/frozen")
	on.Store(false)

	s.Intercept(testbed.Failing(http.MethodGet, "/services", http.StatusForbidden, "denied"))
	s.expectCode(s.rebind(), "data", "RelationsAtRisk", "listing services")
	assert.NoError(t, errors.Join(platform.CheckClaim(t, s.bed(), s.NS, "data", "kubevirt"), s.CheckData("data")))
}
