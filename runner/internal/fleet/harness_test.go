package fleet

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// One real API server is both the management cluster and every tenant. A proxy tells the tenants apart by their
// tokens, and the test migrations write to an object that is named after the tenant.
var server = testbed.Shared[*testbed.Cluster]{Start: func(t testbed.T) *testbed.Cluster {
	c := testbed.Start(t, testbed.Options{})
	c.InstallFlux(t)
	c.Namespace(t, "fleet")
	return c
}}

var configMaps = corev1.SchemeGroupVersion.WithResource("configmaps")

type site struct {
	*testbed.Cluster
	t       *testing.T
	proxy   *testbed.Proxy
	job     apply.Job
	options Options

	mu       sync.Mutex
	requests map[string]int
	spoilers map[string]testbed.Interceptor
}

// newSite enrols the tenants fleet/t00, fleet/t01 and so on.
func newSite(t *testing.T, tenants int) *site {
	s := &site{
		Cluster: server.Turn(t), t: t, requests: map[string]int{}, spoilers: map[string]testbed.Interceptor{},
		options: Options{MaxFailures: defaultMaxFailures},
	}
	restore := s.Snapshot(t)
	t.Cleanup(func() { restore(t) })
	s.proxy = s.Proxy(t, s.route)
	s.job = apply.Job{Env: newEnv(s.Config), Store: &memoryStore{values: map[string][]byte{}}, Migration: marking(nil)}
	for i := range tenants {
		name := fmt.Sprintf("t%02d", i)
		s.Applyf(t, `
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {namespace: fleet, name: %s, labels: {apps.cozystack.io/application.kind: Kubernetes}}
spec: {interval: 5m, chartRef: {kind: OCIRepository, name: app}}`, name)
		s.storeKubeconfig(name, name+"-admin-kubeconfig", "super-admin.conf")
	}
	return s
}

func (s *site) storeKubeconfig(tenant, secret, key string) {
	cfg := rest.CopyConfig(s.proxy.Config)
	cfg.BearerToken = "token-of-" + tenant
	s.Applyf(s.t, `{apiVersion: v1, kind: Secret, metadata: {namespace: fleet, name: %s}, data: {%s: %q}}`,
		secret, key, base64.StdEncoding.EncodeToString(testbed.Kubeconfig(s.t, cfg)))
}

func newEnv(cfg *rest.Config) *runner.Env {
	cfg = kube.Configure(cfg, kube.Limits{})
	return &runner.Env{
		Config: cfg, Client: kubernetes.NewForConfigOrDie(cfg), Dynamic: dynamic.NewForConfigOrDie(cfg),
		Namespace: "fleet", Concurrency: 8, Log: slog.New(slog.DiscardHandler),
	}
}

func (s *site) route(w http.ResponseWriter, r *http.Request, next http.Handler) {
	tenant := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer token-of-")
	r.Header.Del("Authorization")
	s.mu.Lock()
	s.requests[tenant]++
	spoil := s.spoilers[tenant]
	s.mu.Unlock()
	if spoil != nil {
		spoil(w, r, next)
		return
	}
	next.ServeHTTP(w, r)
}

func (s *site) spoil(tenant string, how testbed.Interceptor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spoilers[tenant] = how
}

var unreachable = testbed.Failing(http.MethodGet, "/", http.StatusUnauthorized, "asleep")

// visited returns the tenants that have had a request since it was last called.
func (s *site) visited() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.requests)
	return slices.Sorted(maps.Keys(s.requests))
}

// marked returns the tenants that the migration has written to.
func (s *site) marked() (tenants []string) {
	objects, err := s.job.Env.List(s.t.Context(), configMaps, "fleet", "marker")
	require.NoError(s.t, err)
	for _, object := range objects {
		tenants = append(tenants, object.GetName())
	}
	return tenants
}

// run does what `up` does: the first time with the whole fleet, and from then on as a retry.
func (s *site) run() apply.Result {
	s.t.Helper()
	result, err := s.try(s.t.Context(), apply.Everything)
	require.NoError(s.t, err)
	return result
}

func (s *site) recover() apply.Result {
	s.t.Helper()
	result, err := s.try(s.t.Context(), apply.Recovery)
	require.NoError(s.t, err)
	return result
}

func (s *site) try(ctx context.Context, scope apply.Scope) (apply.Result, error) {
	job, options := s.job, s.options
	job.Scope = scope
	s.options.Retry, s.options.Untracked = job.Store != nil, false
	return Run(ctx, job, options)
}

// marking is a migration that creates one object in each tenant. then, if set, is a further change after that.
func marking(then func(ctx context.Context, tenant string) error) runner.Migration {
	return runner.Migration{
		From: 1, Name: "mark", InTenants: true, Deferrable: true,
		Plan: func(ctx context.Context, env *runner.Env) ([]runner.Change, error) {
			changes := []runner.Change{env.Create(ctx, configMaps, fmt.Sprintf(
				`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: fleet, name: %s, labels: {marker: ""}}}`,
				env.Tenant.Name))}
			if then != nil {
				changes = append(changes, runner.Change{
					Subject: runner.Subject{Kind: "Pod", Name: "web"}, Action: "restart", Once: true,
					Apply: func(ctx context.Context) error { return then(ctx, env.Tenant.Name) },
				})
			}
			return changes, nil
		},
		Recover: func(context.Context, *runner.Env) ([]runner.Change, error) { return nil, nil },
	}
}

// codes gives the code of each tenant's gravest pending item.
func codes(result apply.Result) map[string]runner.Code {
	codes := map[string]runner.Code{}
	for _, item := range slices.Backward(result.Pending()) {
		codes[strings.TrimPrefix(item.Cluster, "fleet/")] = item.Code
	}
	return codes
}

func count(result apply.Result, code runner.Code) (n int) {
	for _, found := range codes(result) {
		if found == code {
			n++
		}
	}
	return n
}

// gauge measures how many calls are under way at once.
type gauge struct {
	mu      sync.Mutex
	now     int
	atStart []int
}

func (g *gauge) occupy(d time.Duration) {
	g.mu.Lock()
	g.now++
	g.atStart = append(g.atStart, g.now)
	g.mu.Unlock()
	time.Sleep(d)
	g.mu.Lock()
	g.now--
	g.mu.Unlock()
}

// memoryStore is an apply.Store that can be killed, and from then on stores nothing.
type memoryStore struct {
	mu     sync.Mutex
	values map[string][]byte
	dead   error
}

func (m *memoryStore) setDead(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dead = err
}

func (*memoryStore) Note(context.Context, []apply.Item) error { return nil }

func (m *memoryStore) Load(key string, into any) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values[key] == nil {
		return nil
	}
	return json.Unmarshal(m.values[key], into)
}

func (m *memoryStore) Save(_ context.Context, key string, value any) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dead != nil {
		return m.dead
	}
	if delete(m.values, key); value != nil {
		m.values[key], err = json.Marshal(value)
	}
	return err
}

func (m *memoryStore) Keys(prefix string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(m.values)), func(key string) bool {
		return !strings.HasPrefix(key, prefix)
	})
}
