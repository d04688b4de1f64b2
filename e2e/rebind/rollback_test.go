package rebind_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

type starter = func(t testbed.T, kubeconfig string, args ...string) *binary.Process

func TestEachBuildFinishesTheOthersJournals(t *testing.T) {
	for name, builds := range map[string][2]starter{
		"upgrade":  {binary.StartReleased, binary.Start},
		"rollback": {binary.Start, binary.StartReleased},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			// The second build selects nothing, so all that it does is finish.
			interrupt := func(method string) {
				s.killWhen(method, claimsPath, func() *binary.Process {
					return builds[0](t, s.Proxy.Kubeconfig, s.args(restart)...)
				})
				builds[1](t, s.Proxy.Kubeconfig,
					s.args("--strict", "-l", "nothing=matches", "-n", "default")...).Wait().Expect(t, 0)
			}
			s.Claims("files")
			platform.Deployment(t, s.bed(), s.NS, "web", 2, "files")
			interrupt(http.MethodDelete)
			platform.AwaitReady(t, s.bed(), s.NS, "web", 2)
			s.expectClass("kubevirt", "files")
			interrupt(http.MethodPost)
			platform.AwaitReady(t, s.bed(), s.NS, "web", 2)

			s.plainSet("db", 1)
			interrupt(http.MethodPost)
			platform.AwaitReady(t, s.bed(), s.NS, "db", 1)
			assert.Equal(t, "fast", *s.set("db").Spec.VolumeClaimTemplates[0].Spec.StorageClassName)
			s.expectClass("fast", "files", "data-db-0")

			s.rebind() // Only this build knows of guards.
			s.expectMoved("files", "data-db-0")
		})
	}
}

func TestTheReleasedBuildLeavesADeclaredClaimsVolumeRetain(t *testing.T) {
	s := newSite(t)
	s.Provision([]string{"files"}, s.Flux(s.ClaimManifest("files", "")).MustReconcile)
	s.killAt(http.MethodPost, moveDeclared)
	binary.StartReleased(t, s.Proxy.Kubeconfig, s.args("--strict")...).Wait().Expect(t, 0)
	s.expectData("files")
	assert.Equal(t, corev1.PersistentVolumeReclaimRetain, s.volume("files").Spec.PersistentVolumeReclaimPolicy)
}

func TestAGuardThatTheReleasedBuildLeftInATenantGoesWithTheNextUp(t *testing.T) {
	s := newTenant(t, "values: {}")
	s.killWithWebDown()
	binary.StartReleased(t, s.management.Kubeconfig,
		"up", "--strict", "-n", s.NS, "--configmap", s.NS, "--fallback-class=fast").Wait().Expect(t, 0)
	assert.NotEmpty(t, s.Traces())
	s.up(0, "--strict")
	s.expectUp()

	s.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { t.Errorf("a visit to %s", r.URL) })
	s.up(0, "--strict")
	s.Intercept(nil)
}
