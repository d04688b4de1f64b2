package rebind_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/lived"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// awaitRefusedClaim waits until a StatefulSet's controller has run into the guard.
func (s *site) awaitRefusedClaim() {
	testbed.Eventually(s.t, "the controller to be refused", func() error {
		events, err := s.Client.CoreV1().Events(s.NS).List(s.t.Context(),
			metav1.ListOptions{FieldSelector: "reason=FailedCreate"})
		if err == nil && !strings.Contains(fmt.Sprint(events.Items), "cozymigrate is moving") {
			err = fmt.Errorf("harm so far: %v", s.Harm())
		}
		return err
	})
}

func TestASetThatGitOpsCreatesAgainGetsNoEmptyClaim(t *testing.T) {
	s := newSite(t)
	flux := s.Flux(lived.WithoutClass(platform.SetManifest(s.NS, "db", 1)))
	claims := s.StatefulSet("db", 1, flux.MustReconcile)
	s.Intercept(testbed.Before(http.MethodPost, claimsPath, func() {
		flux.MustReconcile()
		s.awaitRefusedClaim()
	}))
	assert.Equal(t, binary.Counts{Done: 1}, s.rebind(restart).Counts)
	s.expectMoved(claims...)
	platform.AwaitReady(t, s.bed(), s.NS, "db", 1)
}

func TestTheGuardOutlivesAKilledRun(t *testing.T) {
	s := newSite(t)
	flux := s.Flux(lived.WithoutClass(platform.SetManifest(s.NS, "db", 1)))
	claims := s.StatefulSet("db", 1, flux.MustReconcile)
	s.killAt(http.MethodPost, restart)
	flux.MustReconcile()
	s.awaitRefusedClaim()
	assert.Zero(t, s.rebind().Counts.Pending)
	s.expectMoved(claims...)
	platform.AwaitReady(t, s.bed(), s.NS, "db", 1)
}

func TestWithoutPoliciesOnlyWhatNothingCreatesMoves(t *testing.T) {
	s := newSite(t)
	s.Claims("plain")
	s.Provision([]string{"applied"}, s.Flux(lived.WithoutClass(s.ClaimManifest("applied", ""))).MustReconcile)
	s.spareClaim()
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/validatingadmissionpolic") { // as before Kubernetes 1.30
			http.NotFound(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
	result := s.rebind()
	s.expectCode(result, "applied", "Unguarded", "Flux Kustomization")
	s.expectCode(result, "data-db-0", "Unguarded", "a scale-up of StatefulSet db")
	s.expectMoved("plain")
	s.expectClass("kubevirt", "applied", "data-db-0")
}

func TestASetIsNotStartedWhenItsVolumeWasDeleted(t *testing.T) {
	s := newSite(t)
	s.plainSet("db", 1)
	s.killAt(http.MethodPost, restart)
	volume := platform.VolumeName(s.NS, "data-db-0")
	s.Delete(t, "v1", "PersistentVolume", volume)
	s.awaitGone("v1", "PersistentVolume", volume)

	var result binary.Migration
	binary.Run(t, s.Proxy.Kubeconfig, s.args("--strict", "-o=json")...).Expect(t, 3).Decode(t, &result)
	item := s.expectCode(result, "db", "StillDown", "until PVC data-db-0 is back")
	assert.True(t, item.Urgent)
	assert.Nil(t, s.Get(t, "apps/v1", "StatefulSet", s.NS+"/db"))
	assert.Error(t, s.Operator(s.ClaimManifest("data-db-0", "")).Reconcile(), "the name stays guarded")

	s.Disown("data-db-0")
	s.follow(item.Remedy, "annotate")
	s.rebind()
	platform.AwaitReady(t, s.bed(), s.NS, "db", 1)
}

func TestAClaimComesBackWhenItsClaimRefWasCleared(t *testing.T) {
	s := unwatchedSite(t)
	// No other test's claim has this access mode, so none can take the volume while it is open.
	manifest := strings.Replace(platform.SetManifest(s.NS, "db", 1), "ReadWriteOnce", "ReadWriteOncePod", 1)
	claims := s.StatefulSet("db", 1, s.Operator(manifest).MustReconcile)
	s.killAt(http.MethodPost, restart)
	s.Patch(t, "v1", "PersistentVolume", platform.VolumeName(s.NS, claims[0]), `{"spec":{"claimRef":null}}`)
	assert.Zero(t, s.rebind().Counts.Pending)
	s.expectMoved(claims...)
	platform.AwaitReady(t, s.bed(), s.NS, "db", 1)
}

func TestWhatHelmUninstalledDoesNotComeBack(t *testing.T) {
	s := newSite(t)
	record := s.HelmRecord("shop")
	set := s.setManifest("db", s.HelmMetadata("shop"))
	s.StatefulSet("db", 1, s.Operator(lived.WithoutClass(set)).MustReconcile)
	s.killAt(http.MethodPost, restart)
	s.Delete(t, "v1", "Secret", s.NS+"/"+record)
	assert.Contains(t, s.rebind(restart).Change("db").Action, "its Helm release was uninstalled")
	assert.Nil(t, s.Get(t, "apps/v1", "StatefulSet", s.NS+"/db"))

	s.HelmRecord("shop")
	s.Provision([]string{"files"}, s.Operator(lived.WithoutClass(s.ClaimManifest("files",
		s.HelmMetadata("shop")))).MustReconcile)
	s.killAt(http.MethodPost)
	s.Delete(t, "v1", "Secret", s.NS+"/"+record)
	s.expectCode(s.rebind(), "files", "RemovedByOwner", "keeps the data")
	assert.Nil(t, s.Get(t, "v1", "PersistentVolumeClaim", s.NS+"/files"))
	assert.NoError(t, s.CheckVolume(s.volume("files").Name, "files"))
	assert.Empty(t, s.Traces())
}

func TestASetWhoseAppSeemsRemovedWaitsForAPerson(t *testing.T) {
	for _, verb := range []string{"delete", "annotate"} {
		t.Run("who says "+verb, func(t *testing.T) {
			s := newSite(t)
			s.Applyf(t, `{apiVersion: v1, kind: Service, metadata: {name: db, namespace: %s}, spec: {clusterIP: None}}`,
				s.NS)
			claims := s.plainSet("db", 1)
			s.killAt(http.MethodPost, restart)
			s.Delete(t, "v1", "Service", s.NS+"/db") // This is all that kubectl delete -f finds of the app.

			item := s.expectCode(s.rebind(restart), "db", "StillDown", "services/db is gone")
			assert.Nil(t, s.Get(t, "apps/v1", "StatefulSet", s.NS+"/db"))
			s.follow(item.Remedy, verb)
			assert.Zero(t, s.rebind(restart).Counts.Pending)
			assert.Equal(t, verb == "annotate", s.Get(t, "apps/v1", "StatefulSet", s.NS+"/db") != nil)
			s.expectMoved(claims...)
		})
	}
}

func TestASetWhoseKustomizationIsGoneWaitsForAPerson(t *testing.T) {
	s := newSite(t)
	const group = "kustomize.toolkit.fluxcd.io"
	s.Applyf(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kustomizations.%s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Kustomization, plural: kustomizations}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`, group)
	s.Applyf(t, `{apiVersion: %s/v1, kind: Kustomization, metadata: {name: shop, namespace: %s}}`, group, s.NS)
	labels := fmt.Sprintf("labels: {%s/name: shop, %[1]s/namespace: %s}", group, s.NS)
	s.StatefulSet("db", 1, s.Operator(lived.WithoutClass(s.setManifest("db", labels))).MustReconcile)
	s.killAt(http.MethodPost, restart)
	s.Delete(t, group+"/v1", "Kustomization", s.NS+"/shop")

	s.expectCode(s.rebind(restart), "db", "StillDown", "kustomizations."+group+"/shop is gone")
	assert.Nil(t, s.Get(t, "apps/v1", "StatefulSet", s.NS+"/db"))
}

func TestASetThatItsOwnerDeletedFirstDoesNotComeBack(t *testing.T) {
	s := newSite(t)
	s.plainSet("db", 1)
	s.killWhen(http.MethodPost, "/eviction", func() *binary.Process {
		return binary.Start(t, s.Proxy.Kubeconfig, s.args(restart)...)
	})
	s.Delete(t, "apps/v1", "StatefulSet", s.NS+"/db")
	s.expectCode(s.rebind(), "db", "RemovedByOwner", "someone deleted it")
	assert.Nil(t, s.Get(t, "apps/v1", "StatefulSet", s.NS+"/db"))
}

func TestANewClaimThatItsOwnerDeletedDoesNotComeBack(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	s.killAt(http.MethodPatch) // The claim has its volume by then.
	s.Delete(t, "v1", "PersistentVolumeClaim", s.NS+"/data")
	s.awaitGone("v1", "PersistentVolumeClaim", s.NS+"/data")
	s.expectCode(s.rebind(), "data", "RemovedByOwner", "someone deleted it")
	assert.Nil(t, s.Get(t, "v1", "PersistentVolumeClaim", s.NS+"/data"))
	assert.Empty(t, s.Traces())
}

func TestANamespaceOfTheSameNameGetsNoData(t *testing.T) {
	for name, build := range map[string]starter{"this build": binary.Start,
		"the released build": binary.StartReleased} {
		t.Run("after "+name, func(t *testing.T) {
			s := newSite(t)
			s.Claims("data")
			s.killWhen(http.MethodPost, claimsPath, func() *binary.Process {
				return build(t, s.Proxy.Kubeconfig, s.args()...)
			})
			s.Delete(t, "v1", "Namespace", s.NS)
			s.awaitGone("v1", "Namespace", s.NS)
			s.Namespace(t, s.NS)

			item := s.expectCode(s.rebind(), "data", "RemovedByOwner", "its namespace was deleted")
			require.Nil(t, s.Get(t, "v1", "PersistentVolumeClaim", s.NS+"/data"))
			s.follow(item.Remedy, "annotate")
			assert.Empty(t, s.rebind().Changes)
			assert.Empty(t, s.Traces())
			assert.NoError(t, s.CheckVolume(s.volume("data").Name, "data"))
		})
	}
}

// anotherNamespace answers for the site's namespace with another UID, once replaced says so. Deleting it for real
// would take the run's Lease and journals along, since the site keeps those there.
func (s *site) anotherNamespace(replaced func(*http.Request) bool) testbed.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !replaced(r) || r.URL.Path != "/api/v1/namespaces/"+s.NS {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": %q, "uid": "another"}}`, s.NS)
	}
}

func TestANamespaceThatIsReplacedDuringTheMoveGetsNoData(t *testing.T) {
	s := newSite(t)
	s.Claims("data")
	old := s.getClaim("data")
	var created atomic.Bool
	s.Intercept(s.anotherNamespace(func(r *http.Request) bool {
		created.CompareAndSwap(false, testbed.Matches(r, http.MethodPost, claimsPath))
		return created.Load()
	}))
	s.expectCode(s.rebind(), "data", "RemovedByOwner", "its namespace was deleted")
	s.awaitGone("v1", "PersistentVolumeClaim", s.NS+"/data")
	assert.Equal(t, old.UID, s.volume("data").Spec.ClaimRef.UID)
	assert.NoError(t, s.CheckVolume(s.volume("data").Name, "data"))
}

func TestASetIsNotCreatedInANamespaceOfTheSameName(t *testing.T) {
	s := newSite(t)
	s.plainSet("db", 1)
	s.killWhen(http.MethodPost, "/statefulsets", func() *binary.Process {
		return binary.Start(t, s.Proxy.Kubeconfig, s.args(restart)...)
	})
	s.Intercept(s.anotherNamespace(func(*http.Request) bool { return true }))
	s.rebind(restart)
	assert.Nil(t, s.Get(t, "apps/v1", "StatefulSet", s.NS+"/db"))
	assert.Empty(t, s.Traces())
}
