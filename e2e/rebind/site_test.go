// Package rebind_test runs the rebind command against a real controller manager.
package rebind_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func startCluster(t testbed.T, controllerFlags ...string) *testbed.Cluster {
	c := testbed.Start(t, testbed.Options{Controllers: true, ControllerFlags: controllerFlags})
	node.Pretend(t, c)
	platform.TenantClasses(t, c, "kubevirt", "fast")
	return c
}

var (
	shared     = testbed.Shared[*testbed.Cluster]{Start: func(t testbed.T) *testbed.Cluster { return startCluster(t) }}
	namespaces atomic.Int64
)

// site is a namespace whose volumes are watched, and a proxy that the program goes through.
type site struct {
	*testbed.Cluster
	t     *testing.T
	ns    string
	proxy *testbed.Proxy
}

func newSite(t *testing.T) *site {
	c := shared.Turn(t) // a run finishes every journal in its cluster
	return siteIn(t, c)
}

// slowSite has a cluster to itself, for a test that sits out one of the program's waits.
func slowSite(t *testing.T) *site {
	t.Parallel()
	return siteIn(t, startCluster(t))
}

func siteIn(t *testing.T, c *testbed.Cluster) *site {
	s := &site{c, t, fmt.Sprint("ns", namespaces.Add(1)), c.Proxy(t, nil)}
	c.Namespace(t, s.ns)
	var breaches platform.Breaches
	platform.GuardVolumes(t, c, s.ns, &breaches)
	t.Cleanup(func() {
		assert.Empty(t, breaches.List())
		platform.RemoveClaims(t, c, s.ns)
	})
	return s
}

func (s *site) args(more ...string) []string {
	return append([]string{"rebind", "--from=kubevirt", "--to=fast", "-n", s.ns}, more...)
}

func (s *site) rebind(more ...string) binary.Migration {
	s.t.Helper()
	result := binary.JSON[binary.Migration](s.t, s.proxy.Kubeconfig, s.args(more...)...)
	s.t.Logf("rebind %v: %+v", more, result.Changes)
	return result
}

// killAt kills a run when it sends a claim such a request, which the server never gets.
func (s *site) killAt(method string, more ...string) {
	reached := make(chan struct{}, 1)
	s.proxy.Intercept(testbed.Hanging(method, claimsPath, reached))
	run := binary.Start(s.t, s.proxy.Kubeconfig, s.args(more...)...)
	<-reached
	run.Kill()
	s.proxy.Intercept(nil)
	s.Delete(s.t, "coordination.k8s.io/v1", "Lease", "kube-system/cozymigrate-rebind") // spares the wait for it to expire
}

func (s *site) claim(name string, tweaks ...platform.Tweak) *corev1.PersistentVolumeClaim {
	return platform.Claim(s.t, s.Cluster, s.ns, name, tweaks...)
}

func (s *site) getClaim(name string) *corev1.PersistentVolumeClaim {
	claim, err := s.Client.CoreV1().PersistentVolumeClaims(s.ns).Get(s.t.Context(), name, metav1.GetOptions{})
	require.NoError(s.t, err)
	return claim
}

func (s *site) volume(claim string) *corev1.PersistentVolume {
	volume, err := s.Client.CoreV1().PersistentVolumes().Get(s.t.Context(), platform.VolumeName(s.ns, claim), metav1.GetOptions{})
	require.NoError(s.t, err)
	return volume
}

func (s *site) expectClass(class string, claims ...string) {
	s.t.Helper()
	for _, name := range claims {
		assert.NoError(s.t, platform.CheckClaim(s.t, s.Cluster, s.ns, name, class))
	}
}

// pod makes a pod on the node, in some phase.
func (s *site) pod(name, phase string, claims ...string) {
	s.Applyf(s.t, `{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s, labels: {%s: ""}}, spec: %s}`,
		name, s.ns, node.ManualLabel, platform.PodSpec("nodeName: stand-in, terminationGracePeriodSeconds: 0", claims...))
	s.Patch(s.t, "v1", "Pod", s.ns+"/"+name, fmt.Sprintf(`{"status":{"phase":%q}}`, phase), "status")
}

// operator makes an object that stands for an operator's custom resource, and returns a reference to it.
func (s *site) operator(name string) string {
	s.Applyf(s.t, `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s, namespace: %s}}`, name, s.ns)
	uid := s.Get(s.t, "coordination.k8s.io/v1", "Lease", s.ns+"/"+name).GetUID()
	return fmt.Sprintf(`{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "name": %q, "uid": %q, "controller": true}`, name, uid)
}

func (s *site) expectPending(result binary.Migration, name, reason string) {
	s.t.Helper()
	item := result.Change(name)
	assert.Equal(s.t, "pending", item.Outcome, name)
	assert.Contains(s.t, item.Reason, reason, name)
	assert.NotEmpty(s.t, item.Remedy, name)
}

// expectUntouched runs with flags, and requires that nothing but the lock is written.
func (s *site) expectUntouched(more ...string) binary.Migration {
	s.t.Helper()
	var writes atomic.Int64
	s.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.IsWrite(r) && !strings.Contains(r.URL.Path, "/leases") {
			writes.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	defer s.proxy.Intercept(nil)
	result := s.rebind(more...)
	assert.Zero(s.t, writes.Load(), "writes")
	return result
}
