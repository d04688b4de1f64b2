package cozystack_test

import (
	"flag"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var faults = flag.Int("faults", 3, "how many kills to try besides those at migration 42's write; 0 means all")

// The migrations' own sweeps take one at a time. This kills the program anywhere in the whole upgrade, also where it
// writes its own records.
func TestKilledAnywhereTheUpgradeEndsTheSame(t *testing.T) {
	s := newSite(t)
	// The API server deletes a CRD in its own time, which a restore of etcd must not race with.
	s.Patch(t, "apiextensions.k8s.io/v1", "CustomResourceDefinition", "sidebars.dashboard.cozystack.io",
		`{"metadata": {"finalizers": ["example.com/stuck"]}}`)
	restore, writes := s.Snapshot(t), &testbed.Injector{Spare: isIncidental}
	proxy := s.Proxy(t, writes.Intercept)
	binary.OK(t, proxy.Kubeconfig, "up", builtin)
	want := s.outcome()

	for _, fault := range sample(t, writes.Faults(testbed.KillBefore, testbed.KillAfter)) {
		restore(t)
		started := make(chan *binary.Process, 1)
		injector := &testbed.Injector{Fault: fault, Spare: isIncidental, Kill: func() {
			run := <-started
			run.Kill()
			started <- run
		}}
		proxy.Intercept(injector.Intercept)
		run := binary.Start(t, proxy.Kubeconfig, "up", builtin)
		started <- run
		run.Wait()
		if !isRecord(fault.Request) { // How often the history is written can depend on timing.
			require.True(t, injector.Struck(), "the run never came to %s", fault)
		}

		s.freeLock()
		binary.OK(t, s.Kubeconfig, "up", builtin, "--strict")
		require.Equal(t, want, s.outcome(), "after %s", fault)
	}
}

// isIncidental tells the writes that a later run does not depend on, and whose number varies.
func isIncidental(r *http.Request) bool {
	return strings.Contains(r.URL.Path, "/leases") || strings.Contains(r.URL.Path, "/events") ||
		strings.Contains(r.URL.Path, "/migrationstatuses")
}

func sample(t *testing.T, all []testbed.Fault) []testbed.Fault {
	if *faults == 0 {
		return all
	}
	labelling := slices.DeleteFunc(slices.Clone(all), func(f testbed.Fault) bool {
		return !strings.HasPrefix(f.Request, "PATCH") || !strings.HasSuffix(f.Request, "/configmaps/"+platform.Counter)
	})
	require.NotEmpty(t, labelling)
	rand.New(rand.NewPCG(34, 56)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return append(labelling, all[:min(*faults, len(all))]...)
}

// freeLock spares the wait for a killed run's Lease to expire.
func (s *site) freeLock() {
	s.Delete(s.t, "coordination.k8s.io/v1", "Lease", platform.Namespace+"/"+platform.Counter+"-lock")
}

// outcome is the objects that the migrations could touch, without what differs between two runs that did the same.
func (s *site) outcome() map[string]any {
	lists, err := discovery.ServerPreferredResources(s.Client.Discovery())
	require.NoError(s.t, err)
	builtIn := []string{"namespaces", "configmaps", "persistentvolumeclaims", "deployments", "customresourcedefinitions"}
	outcome := map[string]any{}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		require.NoError(s.t, err)
		custom := strings.Contains(version.Group, ".") && !strings.HasSuffix(version.Group, ".k8s.io")
		for _, resource := range list.APIResources {
			if resource.Name == "sidebars" || !custom && !slices.Contains(builtIn, resource.Name) {
				continue
			}
			objects, err := s.Dynamic.Resource(version.WithResource(resource.Name)).List(s.t.Context(), metav1.ListOptions{})
			require.NoError(s.t, err)
			for _, o := range objects.Items {
				if name := resource.Name + "/" + o.GetNamespace() + "/" + o.GetName(); !isRecord(name) {
					outcome[name] = essence(&o)
				}
			}
		}
	}
	return outcome
}

func essence(o *unstructured.Unstructured) []any {
	return []any{o.GetLabels(), o.GetAnnotations(), o.GetDeletionTimestamp() != nil, o.Object["spec"], o.Object["data"]}
}
