package cozystack_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/cozystack"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func TestThePlanListsExactlyWhatUpChanges(t *testing.T) {
	s := newSite(t)
	before := s.Contents(t)
	plan := binary.JSON[binary.Report](t, s.Kubeconfig, "plan", builtin)
	require.Equal(t, before, s.Contents(t), "a plan writes nothing")

	before = s.objects()
	run := binary.OK(t, s.Kubeconfig, "up", builtin, "-o", "json")
	assert.NotContains(t, run.Output(), "do-not-print-me")
	var up binary.Report
	run.Decode(t, &up)
	assert.Equal(t, "56", s.version())
	assert.Len(t, done(up), 20, "all but 50, and 53 which repeats 43")

	require.Len(t, plan.Migrations, 22)
	require.Len(t, up.Migrations, 22)
	planned, count := sets.New[string](), 0
	for i, m := range plan.Migrations {
		assert.Empty(t, m.Unknown, m.Name)
		for j, item := range m.Changes {
			planned.Insert(item.Name)
			m.Changes[j].Outcome = strings.Replace(item.Outcome, "planned", "done", 1)
		}
		assert.Equal(t, up.Migrations[i].Changes, m.Changes, m.Name)
		count += m.Counts.Planned
	}
	assert.Equal(t, cozystack.SystemChanges+cozystack.ChangesPerTenant, count)

	written, after := sets.New[string](), s.objects()
	for key := range sets.KeySet(before).Union(sets.KeySet(after)) {
		if before[key] != after[key] {
			written.Insert(path.Base(key))
		}
	}
	assert.Equal(t, sets.List(planned), sets.List(written), "the plan names the objects that differ in etcd")

	values, err := json.Marshal(s.Get(t, platform.FluxAPI, "HelmRelease", "tenant-0/kubernetes-dev").Object["spec"])
	require.NoError(t, err)
	for _, edit := range []string{`"resourcesPreset":"c1.medium"`, `"diskSize":"50Gi"`, `"version":"v1.31"`, `"md0":{`} {
		assert.Contains(t, string(values), edit)
	}
	binary.OK(t, s.Kubeconfig, "plan", "--exit-code")
}

func TestADatabaseOfUnknownOwnerIsLeftWithAWarning(t *testing.T) {
	s := newSite(t)
	platform.SetVersion(t, s.Cluster, platform.Namespace, "43")
	s.Apply(t, `{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {name: seaweedfs-db, namespace: default}}`)
	up := binary.JSON[binary.Report](t, s.Kubeconfig, "up", builtin, "--target=44")
	assert.Equal(t, binary.Counts{Done: 1, Skipped: 1}, up.Migrations[0].Counts)
	for _, item := range up.Migrations[0].Changes {
		assert.Equal(t, item.Namespace == "default", len(item.Warnings) > 0, item)
	}
}

// reads names a resource that each migration has to read. 42 reads the counter, without which no run starts.
var reads = map[int]string{
	34: "helmreleases", 35: "vlogs", 36: "helmreleases", 37: "clusters", 38: "datavolumes", 39: "helmreleases",
	40: "sidebars.dashboard.cozystack.io", 41: "helmreleases", 43: "clusters", 44: "helmreleases", 45: "kubeadmconfigs",
	46: "helmreleases", 47: "helmreleases", 48: "clickhousekeeperinstallations", 49: "namespaces", 50: "etcdclusters",
	51: "vlclusters", 52: "linstor-scheduler-admission", 53: "clusters", 54: "redisfailovers", 55: "helmreleases",
}

func TestAnErrorIsNeverNothingToDo(t *testing.T) {
	s := newSite(t)
	proxy := s.Proxy(t, nil)
	for _, from := range slices.Sorted(maps.Keys(reads)) {
		proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if path.Base(r.URL.Path) == reads[from] {
				testbed.Refuse(w, http.StatusForbidden, "not for you")
				return
			}
			next.ServeHTTP(w, r)
		})
		platform.SetVersion(t, s.Cluster, platform.Namespace, fmt.Sprint(from))
		result := binary.Run(t, proxy.Kubeconfig, "up", builtin, fmt.Sprint("--target=", from+1))
		assert.Equal(t, 1, result.Code, "migration %d: %s", from, result.Output())
		assert.Contains(t, result.Output(), "not for you", from)
		assert.Equal(t, fmt.Sprint(from), s.version())
		s.Delete(t, "v1", "ConfigMap", platform.Namespace+"/"+platform.Counter+"-history")
	}
}

func TestARefusedReleaseFinishesLateAndLosesNoNodes(t *testing.T) {
	s := newSite(t)
	proxy := s.Proxy(t, refusing("ephemeralStorage"))
	binary.OK(t, proxy.Kubeconfig, "up", builtin)
	assert.Equal(t, "56", s.version())
	assert.Equal(t, 1, binary.JSON[binary.Status](t, s.Kubeconfig, "status").PendingCount)
	release := s.Get(t, platform.FluxAPI, "HelmRelease", "tenant-0/kubernetes-dev")
	assert.Contains(t, fmt.Sprint(release.Object["spec"]), "md0")

	assert.Equal(t, []int{41}, done(binary.JSON[binary.Report](t, s.Kubeconfig, "up", "--strict")))
}

// refusing answers as an admission webhook that denies the edits of releases whose patch has some word.
func refusing(word string) testbed.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testbed.Matches(r, http.MethodPatch, "/helmreleases/") && r.Header.Get("Content-Type") == jsonPatch &&
			strings.Contains(testbed.Body(r), word) {
			testbed.Refuse(w, http.StatusBadRequest, `admission webhook "policy.example.com" denied the request`)
			return
		}
		next.ServeHTTP(w, r)
	}
}

const jsonPatch = "application/json-patch+json"

// With no controller to remove a finalizer, a release that was deleted too soon would still be there.
func TestTenantFluxIsNeverDeletedInAStateThatUninstallsIt(t *testing.T) {
	const release = "tenant-0/kubernetes-dev-fluxcd"
	const finalizer = `{"metadata": {"finalizers": ["finalizers.fluxcd.io"]}}`
	t.Parallel()
	for name, c := range map[string]struct{ atStart, beforeDeletion string }{
		"its finalizer comes back": {`{}`, finalizer},
		"it is resumed":            {`{}`, `{"spec": {"suspend": false}}`},
		"after a killed run":       {`{"metadata": {"finalizers": null}, "spec": {"suspend": true}}`, finalizer},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			platform.SetVersion(t, s.Cluster, platform.Namespace, "55")
			s.Patch(t, platform.FluxAPI, "HelmRelease", release, c.atStart)
			interfere := testbed.Before(http.MethodDelete, "/helmreleases/", func() {
				s.Patch(t, platform.FluxAPI, "HelmRelease", release, c.beforeDeletion)
			})
			deletions := 0
			proxy := s.Proxy(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if testbed.Matches(r, http.MethodDelete, "/helmreleases/") {
					deletions++
				}
				interfere(w, r, next)
			})
			binary.OK(t, proxy.Kubeconfig, "up", builtin)
			assert.Nil(t, s.Get(t, platform.FluxAPI, "HelmRelease", release))
			assert.Equal(t, 2, deletions, "the first must not go through")
		})
	}
}
