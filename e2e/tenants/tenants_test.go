// Package tenants_test runs migration 37 from a management cluster into tenant clusters.
package tenants_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

type fleet struct {
	management *testbed.Cluster
	tenants    [3]*testbed.Cluster
}

var (
	shared = testbed.Shared[fleet]{Start: func(t testbed.T) (f fleet) {
		f.management = testbed.Start(t, testbed.Options{})
		f.management.InstallFlux(t)
		platform.SetVersion(t, f.management, platform.Namespace, "37")
		for i := range f.tenants {
			f.tenants[i] = testbed.Start(t, testbed.Options{Controllers: true})
			node.Pretend(t, f.tenants[i])
			platform.TenantClasses(t, f.tenants[i], "kubevirt", "replicated", "local")
		}
		return f
	}}
)

type site struct {
	fleet
	t *testing.T
}

func newSite(t *testing.T) *site {
	f := shared.Turn(t) // the migration covers the whole fleet
	restore := f.management.Snapshot(t)
	t.Cleanup(func() {
		restore(t)
		for _, c := range f.tenants {
			platform.RemoveClaims(t, c, "default")
		}
	})
	return &site{f, t}
}

// tenant enrols cluster i as t<i>/app, behind a proxy, with a claim "data" on the infra class local.
func (s *site) tenant(i int) *testbed.Proxy {
	namespace, proxy := fmt.Sprint("t", i), s.tenants[i].Proxy(s.t, nil)
	platform.Tenant(s.t, s.management, namespace, "app", "", testbed.Kubeconfig(s.t, proxy.Config))
	platform.Claim(s.t, s.tenants[i], "default", "data")
	platform.InfraClaim(s.t, s.management, namespace, platform.VolumeName("default", "data"), "local")
	return proxy
}

func (s *site) up(flags ...string) binary.Migration {
	s.t.Helper()
	report := binary.JSON[binary.Report](s.t, s.management.Kubeconfig, append([]string{"up"}, flags...)...)
	result := report.Migrations[len(report.Migrations)-1]
	s.t.Logf("up %v: %+v", flags, result.Changes)
	return result
}

// freeLocks spares the wait for a killed run's Leases to expire.
func (s *site) freeLocks() {
	s.management.Delete(s.t, "coordination.k8s.io/v1", "Lease", platform.Namespace+"/cozystack-version-lock")
	for _, c := range s.tenants {
		c.Delete(s.t, "coordination.k8s.io/v1", "Lease", "kube-system/cozymigrate-rebind")
	}
}

func (s *site) expectClass(i int, claim, class string) {
	s.t.Helper()
	assert.NoError(s.t, platform.CheckClaim(s.t, s.tenants[i], "default", claim, class))
}

func TestATenantThatNeverAnswersHoldsNobodyUp(t *testing.T) {
	s := newSite(t)
	s.tenant(0)
	s.tenant(1)
	// The third is reached, and then hangs until the others have finished and it has run out of time.
	sleeper := s.tenant(2)
	sleeper.Intercept(testbed.Hanging(http.MethodGet, "/persistentvolume", nil))
	assert.Equal(t, binary.Counts{Done: 2, Pending: 1}, s.up("--tenant-timeout=8s").Counts)
	s.expectClass(0, "data", "local")
	s.expectClass(1, "data", "local")
	assert.Equal(t, platform.Target, platform.Version(t, s.management, platform.Namespace))

	sleeper.Intercept(testbed.Hanging(http.MethodGet, "/", nil))
	assert.Contains(t, s.up().Changes[0].Reason, "unreachable")
	assert.Contains(t, binary.OK(t, s.management.Kubeconfig, "status").Stdout, "t2/app")

	sleeper.Intercept(nil)
	assert.Equal(t, binary.Counts{Done: 1}, s.up().Counts)
	s.expectClass(2, "data", "local")
	assert.Zero(t, binary.JSON[binary.Status](t, s.management.Kubeconfig, "status").PendingCount)
}

func TestTheClassIsNeverGuessed(t *testing.T) {
	s := newSite(t)
	s.tenant(0)
	c := s.tenants[0]
	attribute := func(_ *corev1.PersistentVolumeClaim, v *corev1.PersistentVolume) {
		v.Spec.CSI.VolumeAttributes["infraStorageClassName"] = "replicated"
	}
	platform.Claim(t, c, "default", "by-attribute", attribute)
	platform.Claim(t, c, "default", "infra-wins", attribute)
	platform.InfraClaim(t, s.management, "t0", platform.VolumeName("default", "infra-wins"), "local")
	platform.Claim(t, c, "default", "unknown")
	platform.InfraClaim(t, s.management, "default", platform.VolumeName("default", "unknown"), "local") // foreign

	assert.Contains(t, s.up().Change("unknown").Remedy, "--fallback-class")
	s.expectClass(0, "by-attribute", "replicated")
	s.expectClass(0, "infra-wins", "local")
	s.expectClass(0, "unknown", "kubevirt")

	s.up("--fallback-class=local")
	s.expectClass(0, "unknown", "local")

	platform.Claim(t, c, "default", "to-default")
	c.Patch(t, "storage.k8s.io/v1", "StorageClass", "replicated",
		`{"metadata":{"annotations":{"storageclass.kubernetes.io/is-default-class":"true"}}}`)
	binary.OK(t, s.management.Kubeconfig, "run", "37", "--fallback-class=@default")
	s.expectClass(0, "to-default", "replicated")
}

func TestAFailedReadOfTheInfraClaimsFailsTheRun(t *testing.T) {
	s := newSite(t)
	s.tenant(0)
	proxy := s.management.Proxy(t, testbed.Failing(http.MethodGet, "/persistentvolumeclaims", 403, "denied"))
	run := binary.Run(t, proxy.Kubeconfig, "up", "--fallback-class=replicated")
	assert.Contains(t, run.Expect(t, 1).Stderr, "infra PVCs")
	s.expectClass(0, "data", "kubevirt")
	assert.Equal(t, "37", platform.Version(t, s.management, platform.Namespace))
}

func TestCanariesAndOptOuts(t *testing.T) {
	s := newSite(t)
	for i := range s.tenants {
		s.tenant(i)
	}
	s.management.Patch(t, platform.FluxAPI, "HelmRelease", "t2/app",
		`{"metadata":{"annotations":{"cozymigrate.cozystack.io/skip-rebind":"true"}}}`)
	assert.Equal(t, binary.Counts{Done: 1, Skipped: 1, Pending: 1}, s.up("--tenants=t0/app").Counts)
	s.expectClass(1, "data", "kubevirt")
	assert.Equal(t, binary.Counts{Done: 1, Skipped: 1}, s.up().Counts)
	s.expectClass(1, "data", "local")
	s.expectClass(2, "data", "kubevirt")
}

func TestATenantOutsideTheCanaryIsStillRestored(t *testing.T) {
	s := newSite(t)
	proxy, reached := s.tenant(0), make(chan struct{}, 1)
	platform.Deployment(t, s.tenants[0], "default", "web", 2, "data")
	proxy.Intercept(testbed.Hanging(http.MethodPost, "/persistentvolumeclaims", reached))
	run := binary.Start(t, s.management.Kubeconfig, "up", "--in-use=restart")
	<-reached
	run.Kill()
	proxy.Intercept(nil)
	s.freeLocks()

	var bystander testbed.Tally
	s.tenant(1).Intercept(bystander.Count)
	s.up("--tenants=elsewhere")
	assert.Zero(t, bystander.Requests.Load())
	s.expectClass(0, "data", "local")
	platform.AwaitReady(t, s.tenants[0], "default", "web", 2)
}

func TestATenantWhereTheRebindCommandRunsIsLeftToIt(t *testing.T) {
	s := newSite(t)
	s.tenant(0)
	reached := make(chan struct{}, 1)
	proxy := s.tenants[0].Proxy(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !testbed.IsWrite(r) {
			next.ServeHTTP(w, r)
			return
		}
		testbed.Hanging(r.Method, "/persistentvolumes/", reached)(w, r, next)
	})
	run := binary.Start(t, proxy.Kubeconfig, "rebind", "--from=kubevirt", "--to=local")
	<-reached
	assert.Equal(t, "Locked", s.up().Changes[0].Code)

	run.Kill()
	s.freeLocks()
	s.up()
	s.expectClass(0, "data", "local")
}

func TestATenantsKubeconfigIsUntrusted(t *testing.T) {
	s := newSite(t)
	var outside testbed.Tally
	elsewhere := s.management.Proxy(t, outside.Count)
	marker := filepath.Join(t.TempDir(), "ran")
	kubeconfig := func(cluster, user string) []byte {
		return fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c,
  contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: %q, %s}}], users: [{name: u, user: {%s}}]}`,
			elsewhere.Config.Host, cluster, user)
	}
	redirecting := s.tenants[0].Proxy(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, elsewhere.Config.Host+r.URL.Path, http.StatusTemporaryRedirect)
	})
	shouting := s.tenants[0].Proxy(t, testbed.Failing(http.MethodGet, "/api/", 403,
		"\x1b[2J\u009b\u202e"+strings.Repeat("!", 1<<20)))
	flooding := s.tenants[0].Proxy(t, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		_, _ = w.Write(make([]byte, 17<<20))
	})
	plugin := "exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, " +
		"command: touch, args: [" + marker + "]}"
	ours := s.management.Kubeconfig
	cases := map[string]struct {
		kubeconfig []byte
		reason     string
	}{
		"exec":      {kubeconfig("", plugin), "exec plugin"},
		"provider":  {kubeconfig("", "auth-provider: {name: oidc}"), "auth provider"},
		"token":     {kubeconfig("insecure-skip-tls-verify: true", "tokenFile: "+ours), "local file"},
		"key":       {kubeconfig("", "client-key: "+ours), "local file"},
		"ca":        {kubeconfig("certificate-authority: "+ours, "token: hunter2"), "local file"},
		"garbage":   {[]byte("users: hunter2"), "not a kubeconfig"},
		"no-server": {[]byte("{apiVersion: v1, kind: Config}"), "no complete current context"},
		"empty":     {nil, "no kubeconfig yet"},
		"redirect":  {testbed.Kubeconfig(t, redirecting.Config), "redirect"},
		"shouting":  {testbed.Kubeconfig(t, shouting.Config), `\x1b[2J\u009b\u202e`},
		"flooding":  {testbed.Kubeconfig(t, flooding.Config), "too large"},
	}
	for name, c := range cases {
		platform.Tenant(t, s.management, "hostile", name, "", c.kubeconfig)
	}

	changes := s.up().Changes
	require.Len(t, changes, len(cases))
	for _, item := range changes {
		assert.Contains(t, item.Reason, cases[strings.TrimPrefix(item.Cluster, "hostile/")].reason, item.Cluster)
	}
	for _, command := range []string{"plan", "status"} {
		output := binary.OK(t, s.management.Kubeconfig, command).Output()
		assert.NotRegexp(t, "hunter2|[\x1b\u009b\u202e]", output)
		assert.Less(t, len(output), 20<<10)
	}
	assert.Zero(t, outside.Requests.Load())
	assert.NoFileExists(t, marker)
}

func TestTheAddressFitsWhereTheRunnerIs(t *testing.T) {
	s := newSite(t)
	var public, internal testbed.Tally
	s.tenant(0).Intercept(public.Count)
	svc := s.tenants[0].Proxy(t, internal.Count)
	s.management.Patch(t, "v1", "Secret", "t0/app-admin-kubeconfig",
		fmt.Sprintf(`{"stringData":{"super-admin.svc":%q}}`, testbed.Kubeconfig(t, svc.Config)))

	path, err := binary.Path()
	require.NoError(t, err)
	binary.Exec(t, []string{"KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBECONFIG=" + os.DevNull},
		path, "plan", "--kubeconfig", s.management.Kubeconfig).Wait().Expect(t, 0)
	assert.Zero(t, public.Requests.Load())
	assert.NotZero(t, internal.Requests.Swap(0))
	s.up()
	assert.Zero(t, internal.Requests.Load())
	s.expectClass(0, "data", "local")
}

func TestTheBrakeHoldsUntilTheFirstTenantHasItsClaimBack(t *testing.T) {
	s := newSite(t)
	var proxies []*testbed.Proxy
	for i := range s.tenants {
		proxies = append(proxies, s.tenant(i))
		proxies[i].Intercept(testbed.Failing(http.MethodPost, "/persistentvolumeclaims", 403, "no more"))
	}
	away := func() (n int) {
		for _, c := range s.tenants {
			if c.Get(t, "v1", "PersistentVolumeClaim", "default/data") == nil {
				n++
			}
		}
		return n
	}
	// A run that has taken something down keeps trying for as long as it may.
	binary.Run(t, s.management.Kubeconfig, "up", "--max-failures=1", "--tenant-timeout=30s").Expect(t, 4)
	assert.Equal(t, 1, away())

	output := binary.OK(t, s.management.Kubeconfig, "up", "--max-failures=1").Stdout
	assert.Contains(t, output, "--max-failures=2")
	assert.Equal(t, 1, away())

	for _, proxy := range proxies {
		proxy.Intercept(nil)
	}
	binary.OK(t, s.management.Kubeconfig, "up", "--max-failures=1", "--strict")
	for i := range s.tenants {
		s.expectClass(i, "data", "local")
	}
}

func TestStorageVersionsInTenants(t *testing.T) {
	s := newSite(t)
	s.tenant(0)
	s.tenant(1)
	here := platform.OldWidgets(t, s.management, "example.com", 1)
	first := platform.OldWidgets(t, s.tenants[0], "example.com", 3)
	second := platform.OldWidgets(t, s.tenants[1], "example.com", 3)
	run := func(flags ...string) binary.Result {
		return binary.Run(t, s.management.Kubeconfig, append([]string{"storage-versions"}, flags...)...)
	}
	assert.Contains(t, run("--tenants=t0").Expect(t, 2).Stderr, "--tenants needs --in=tenants")
	assert.Contains(t, run("--in=tenants", "--dry-run", "--exit-code").Expect(t, 3).Stdout, "cluster t1/app")

	run("--in=tenants", "--tenants=t0", "--strict").Expect(t, 3)
	assert.Equal(t, []string{"v1"}, first.StoredVersions(t))
	assert.Len(t, second.StoredVersions(t), 2)

	run("--in=tenants", "--strict").Expect(t, 0)
	assert.Equal(t, []string{"v1"}, second.StoredVersions(t))
	assert.Len(t, here.StoredVersions(t), 2)
}
