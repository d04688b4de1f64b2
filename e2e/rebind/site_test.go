// Package rebind_test runs rebinding in a lived-in cluster.
package rebind_test

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/lived"
	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var shared = testbed.Shared[*lived.Cluster]{Start: func(t testbed.T) *lived.Cluster {
	c := lived.Start(t, testbed.Options{Controllers: true})
	c.InstallFlux(t)
	return c
}}

// site is a namespace that the program takes for a whole cluster, and whose volumes are watched.
type site struct {
	*lived.Site
	t *testing.T
}

func newSite(t *testing.T) *site {
	s := unwatchedSite(t)
	var breaches platform.Breaches
	platform.GuardVolumes(t, s.bed(), s.NS, &breaches)
	t.Cleanup(func() { assert.Empty(t, breaches.List()) })
	return s
}

// unwatchedSite is for a test that itself opens a volume to other claims, or has one deleted.
func unwatchedSite(t *testing.T) *site {
	c := shared.Get(t)
	t.Parallel()
	return siteIn(t, c)
}

func siteIn(t *testing.T, c *lived.Cluster) *site {
	s := &site{c.NewSite(t), t}
	t.Cleanup(func() { assert.Empty(t, s.Harm()) })
	return s
}

func (s *site) bed() *testbed.Cluster { return s.Cluster.Cluster }

func (s *site) args(more ...string) []string {
	return append([]string{"rebind", "--from=kubevirt", "--to=fast", "-n", s.NS}, more...)
}

func (s *site) rebind(more ...string) binary.Migration {
	s.t.Helper()
	result := binary.JSON[binary.Migration](s.t, s.Proxy.Kubeconfig, s.args(more...)...)
	s.t.Logf("rebind %v: %+v", more, result.Changes)
	return result
}

// leaveDown runs until a short deadline, and requires exit code 4. The deadline counts from the start of the process,
// so on a busy machine a run may take nothing down; it is then repeated with a longer one.
func (s *site) leaveDown(more ...string) (result binary.Migration) {
	s.t.Helper()
	var run binary.Result
	for timeout := 6 * time.Second; timeout < time.Minute && run.Code == 0; timeout *= 2 {
		run = binary.Run(s.t, s.Proxy.Kubeconfig, s.args(append(more, "-o=json", "--timeout="+timeout.String())...)...)
	}
	run.Expect(s.t, 4).Decode(s.t, &result)
	s.t.Logf("rebind %v: %+v", more, result.Changes)
	return result
}

// killAt kills a run when it sends a claim such a request, which the server never gets.
func (s *site) killAt(method string, more ...string) {
	s.t.Helper()
	s.killWhen(method, claimsPath, func() *binary.Process {
		return binary.Start(s.t, s.Proxy.Kubeconfig, s.args(more...)...)
	})
}

func (s *site) killWhen(method, path string, start func() *binary.Process) {
	s.t.Helper()
	reached, ended := make(chan struct{}, 1), make(chan binary.Result, 1)
	s.Intercept(testbed.Hanging(method, path, reached))
	run := start()
	go func() { ended <- run.Wait() }()
	select {
	case <-reached:
	case result := <-ended:
		s.t.Fatalf("the run ended without a %s to %s:\n%s", method, path, result.Output())
	}
	run.Kill()
	s.Intercept(nil)
	s.FreeLease()
}

func (s *site) claim(name string, tweaks ...platform.Tweak) *corev1.PersistentVolumeClaim {
	return platform.Claim(s.t, s.bed(), s.NS, name, tweaks...)
}

func (s *site) getClaim(name string) *corev1.PersistentVolumeClaim {
	claim, err := s.Client.CoreV1().PersistentVolumeClaims(s.NS).Get(s.t.Context(), name, metav1.GetOptions{})
	require.NoError(s.t, err)
	return claim
}

func (s *site) volume(claim string) *corev1.PersistentVolume {
	volume, err := s.Client.CoreV1().PersistentVolumes().Get(s.t.Context(), platform.VolumeName(s.NS, claim),
		metav1.GetOptions{})
	require.NoError(s.t, err)
	return volume
}

func (s *site) expectClass(class string, claims ...string) {
	s.t.Helper()
	for _, name := range claims {
		assert.NoError(s.t, platform.CheckClaim(s.t, s.bed(), s.NS, name, class))
	}
}

// pod makes a pod on the node, in some phase.
func (s *site) pod(name, phase string, claims ...string) {
	s.Applyf(s.t, `{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s, labels: {%s: ""}}, spec: %s}`,
		name, s.NS, node.ManualLabel, platform.PodSpec("nodeName: stand-in, terminationGracePeriodSeconds: 0",
			claims...))
	s.Patch(s.t, "v1", "Pod", s.NS+"/"+name, fmt.Sprintf(`{"status":{"phase":%q}}`, phase), "status")
}

// plainSet creates a StatefulSet that no source declares, and returns its claims.
func (s *site) plainSet(name string, replicas int) []string {
	return s.StatefulSet(name, replicas, s.Operator(platform.SetManifest(s.NS, name, replicas)).MustReconcile)
}

// setManifest is a StatefulSet of one replica. metadata holds entries of a YAML flow mapping.
func (s *site) setManifest(name, metadata string) string {
	return strings.Replace(platform.SetManifest(s.NS, name, 1), "metadata: {", "metadata: {"+metadata+", ", 1)
}

// expectMoved requires claims to have the new class and their own data, and that nothing is left behind.
func (s *site) expectMoved(claims ...string) {
	s.t.Helper()
	s.expectClass("fast", claims...)
	s.expectData(claims...)
	assert.Empty(s.t, s.Traces())
}

func (s *site) expectData(claims ...string) {
	s.t.Helper()
	for _, name := range claims {
		assert.NoError(s.t, s.CheckData(name))
	}
}

func (s *site) expectCode(result binary.Migration, name, code, reason string) binary.Item {
	s.t.Helper()
	s.expectPending(result, name, reason)
	assert.Equal(s.t, code, result.Change(name).Code, name)
	return result.Change(name)
}

var kubectlCommand = regexp.MustCompile(
	`kubectl (?:-n kube-system )?(\w+) (pv|secret) ([\w-]+)(?: -p '(.*)'| ([^\s;]+))?`)

// follow carries out the command in some advice that has the given verb, as kubectl would.
func (s *site) follow(advice, verb string) {
	s.t.Helper()
	commands := kubectlCommand.FindAllStringSubmatch(advice, -1)
	i := slices.IndexFunc(commands, func(command []string) bool { return command[1] == verb })
	require.GreaterOrEqual(s.t, i, 0, advice)
	kind, name, patch, annotation := "PersistentVolume", commands[i][3], commands[i][4], commands[i][5]
	if commands[i][2] == "secret" {
		kind, name = "Secret", s.NS+"/"+name
	}
	if key, value, sets := strings.Cut(annotation, "="); sets {
		patch = fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value)
	} else if key, removes := strings.CutSuffix(annotation, "-"); removes {
		patch = fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}}`, key)
	}
	if verb == "delete" {
		s.Delete(s.t, "v1", kind, name)
	} else {
		s.Patch(s.t, "v1", kind, name, patch)
	}
}

func (s *site) awaitGone(apiVersion, kind, name string) {
	s.t.Helper()
	testbed.Eventually(s.t, name+" to go", func() error {
		if s.Get(s.t, apiVersion, kind, name) != nil {
			return errors.New("it exists")
		}
		return nil
	})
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
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.IsWrite(r) && !strings.Contains(r.URL.Path, "/leases") {
			writes.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	defer s.Intercept(nil)
	result := s.rebind(more...)
	assert.Zero(s.t, writes.Load(), "writes")
	return result
}
