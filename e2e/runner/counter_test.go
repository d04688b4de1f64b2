package runner_test

import (
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const counterPath = "/configmaps/cozystack-version"

func TestAFreshInstallRunsNothing(t *testing.T) {
	s := newSite(t, "")
	s.script(38, "")
	assert.Contains(t, s.run(0, "plan").Stdout, "Fresh install")
	assert.Empty(t, s.version())

	s.run(0, "up")
	assert.Equal(t, "39", s.version())
	assert.Equal(t, map[string]string{"platform.cozystack.io/no-delete": "true"},
		s.Get(t, "v1", "ConfigMap", s.ns+"/cozystack-version").GetLabels())
	assert.Empty(t, s.read("ran"))
	assert.Equal(t, "not-needed", s.states()["storage-versions"])
}

func TestAStampChangesOnlyTheVersion(t *testing.T) {
	s := newSite(t, "35")
	name := s.ns + "/cozystack-version"
	s.Patch(t, "v1", "ConfigMap", name,
		`{"metadata":{"labels":{"a":"b"},"annotations":{"helm.sh/resource-policy":"keep"}},"data":{"other":"x"}}`)
	s.proxy.Intercept(testbed.Before(http.MethodPut, "/configmaps/",
		func() { s.Patch(t, "v1", "ConfigMap", name, `{"data":{"late":"y"}}`) }))

	assert.Contains(t, s.run(0, "up", "--target=37").Stdout, "not installed, so there is no HelmRelease")
	assert.Equal(t, "37", s.version())
	s.run(0, "up")
	counter := s.Get(t, "v1", "ConfigMap", name)
	assert.Equal(t, map[string]any{"version": "38", "other": "x", "late": "y"}, counter.Object["data"])
	assert.Equal(t, map[string]string{"a": "b"}, counter.GetLabels())
	assert.Equal(t, map[string]string{"helm.sh/resource-policy": "keep"}, counter.GetAnnotations())
}

func TestAStampNeverOverwritesAnotherVersion(t *testing.T) {
	s := newSite(t, "35")
	s.proxy.Intercept(testbed.Before(http.MethodGet, "/customresourcedefinitions", func() { s.setVersion("50") }))
	assert.Contains(t, s.run(1, "up").Stderr, "something else changed it")
	assert.Equal(t, "50", s.version())
	assert.Contains(t, s.history().Runs[0].Message, "something else changed it")
}

func TestRunsThatWriteNothing(t *testing.T) {
	s := newSite(t, "")
	var tally testbed.Tally
	s.proxy.Intercept(tally.Count)
	for _, c := range []struct {
		version string
		args    []string
		code    int
		says    string
	}{
		{"38", []string{"up"}, 0, "Nothing to run"},
		{"38", []string{"up", "--storage-versions=needed"}, 0, "Nothing to run"},
		{"41", []string{"up", "--strict"}, 0, "above the target"},
		{"33", []string{"status"}, 0, "no migration 33"},
		{"35", []string{"plan", "--target=40"}, 1, "no migration 38"},
		{"35", []string{"plan", "--exit-code"}, 3, "there is work to do"},
		{"38", []string{"plan", "--exit-code"}, 0, "Nothing to run"},
		{"-1", []string{"status"}, 1, `"-1"`},
		{"35", []string{"plan"}, 0, "35 → 38"},
		{"35\n", []string{"up", "--dry-run"}, 0, "Plan: 0 to change"},
		{"35", []string{"run", "36", "--dry-run"}, 0, "Plan:"},
		{"35", []string{"stamp", "40", "--dry-run"}, 0, "nothing was written"},
	} {
		s.setVersion(c.version)
		assert.Contains(t, s.run(c.code, c.args...).Output(), c.says, c.args)
		assert.Zero(t, tally.Writes.Load(), c.args)
	}

	s.setVersion("38")
	tally.Requests.Store(0)
	s.run(0, "up")
	assert.LessOrEqual(t, tally.Requests.Load(), int64(3), "requests of a run with nothing to do")
}

func TestAFailedReadIsNeverNothingToDo(t *testing.T) {
	bare404 := func(w http.ResponseWriter, r *http.Request, _ http.Handler) { http.NotFound(w, r) }
	for name, c := range map[string]struct {
		intercept     testbed.Interceptor
		version, says string
	}{
		"counter 403":      {testbed.Failing(http.MethodGet, counterPath, 403, "denied"), "35", "denied"},
		"not a cluster":    {bare404, "35", "reading ConfigMap"},
		"lease 403":        {testbed.Failing(http.MethodPost, "/leases", 403, "denied"), "35", "Lease/"},
		"history 403":      {testbed.Failing(http.MethodPost, "/configmaps", 403, "denied"), "35", "recording the run"},
		"CRDs 403":         {testbed.Failing(http.MethodGet, "/customresourcedefinitions", 403, "denied"), "35", "denied"},
		"HelmReleases 403": {testbed.Failing(http.MethodGet, "/helmreleases", 403, "denied"), "36", "listing helmreleases"},
		"HelmReleases 503": {testbed.Failing(http.MethodGet, "/helmreleases", 503, "down"), "36", "listing helmreleases"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "35")
			s.proxy.Intercept(c.intercept)
			assert.Contains(t, s.run(1, "up").Stderr, c.says)
			assert.Equal(t, c.version, s.version())
		})
	}
}

func TestTransientErrorsAreRetried(t *testing.T) {
	s := newSite(t, "35")
	var mu sync.Mutex
	attempts := map[string]int{}
	s.proxy.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		mu.Lock()
		attempts[r.Method+r.URL.Path]++
		attempt := attempts[r.Method+r.URL.Path]
		mu.Unlock()
		switch attempt {
		case 1:
			testbed.Refuse(w, http.StatusTooManyRequests, "slow down")
		case 2:
			testbed.Refuse(w, http.StatusBadGateway, "bad gateway")
		case 3:
			panic(http.ErrAbortHandler)
		default:
			next.ServeHTTP(w, r)
		}
	})
	s.run(0, "up")
	assert.Equal(t, "38", s.version())
}

func TestADeadlineBeforeThePlanLeavesTheMigrationPending(t *testing.T) {
	s := newSite(t, "1")
	assert.Contains(t, s.run(0, "up", "--builtin=trial", "--trial=hang", "--timeout=5s").Stdout, "not planned")
	assert.Equal(t, "2", s.version())
	assert.Equal(t, 1, s.status().PendingCount)

	s.run(0, "up")
	assert.Zero(t, s.status().PendingCount)
}

func TestTheEnvironmentOfTheShellRunner(t *testing.T) {
	s := newSite(t, "35")
	path, err := binary.Path()
	require.NoError(t, err)
	binary.Exec(t, []string{"NAMESPACE=" + s.ns, "TARGET_VERSION=37", "CURRENT_VERSION=junk"},
		path, "up", "--kubeconfig", s.Kubeconfig).Wait().Expect(t, 0)
	assert.Equal(t, "37", s.version())
}

func TestANewerHistoryIsLeftAlone(t *testing.T) {
	s := newSite(t, "35")
	s.Applyf(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: cozystack-version-history, namespace: %s},
data: {history.json: '{"format":2,"runs":{}}'}}`, s.ns)
	assert.Contains(t, s.run(1, "up").Stderr, "use a newer build")
	assert.Equal(t, "35", s.version())
}
