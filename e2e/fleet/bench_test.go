// Package fleet_test measures what many tenants, and hostile ones, cost the runner.
package fleet_test

import (
	"flag"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var realTenants = flag.Int("tenants", 1000, "tenants in BenchmarkFleet, a multiple of 20")

// BenchmarkFleet is a whole upgrade, 35 to 37, of tenants that share two real API servers.
// Its time is mostly theirs, so BenchmarkScale is what shows how the runner's own costs grow.
func BenchmarkFleet(b *testing.B) {
	tenants := *realTenants
	management := newHosts(b).newFleet(b, tenants)
	start := time.Now()
	run := binary.Start(b, management.Kubeconfig, "up", "--target=38", "-o", "json")
	peak := run.PeakMiB(b)
	took := time.Since(start)

	var report binary.Report
	run.Wait().Expect(b, 0).Decode(b, &report)
	for _, item := range report.Migrations[2].Changes {
		if item.Outcome == "pending" {
			assert.Contains(b, item.Reason, "unreachable", item.Cluster)
		}
	}
	require.Equal(b, binary.Counts{Done: tenants}, report.Migrations[1].Counts, "values")
	require.Equal(b, binary.Counts{Done: 2 * tenants, Pending: tenants / 10}, report.Migrations[2].Counts, "claims")
	b.Logf("%s, %.0f MiB", took, peak) // A benchmark that fails shows no metrics.
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took.Seconds(), "s")
	b.ReportMetric(peak, "peak-MiB")
	assert.Less(b, peak, 200.0)
	measureIdle(b, management, tenants)
}

// measureIdle clears the pending work, and then runs as the chart's hook does.
func measureIdle(b *testing.B, management *testbed.Cluster, tenants int) {
	for i := 0; i < tenants; i += 10 {
		management.Delete(b, platform.FluxAPI, "HelmRelease", name(i)+"/app")
	}
	start := time.Now()
	binary.OK(b, management.Kubeconfig, "up", "--target=38", "--strict")
	b.ReportMetric(time.Since(start).Seconds(), "revisit-s")

	var tally testbed.Tally
	proxy := management.Proxy(b, tally.Count)
	start = time.Now()
	binary.OK(b, proxy.Kubeconfig, "up", "--target=38", "--storage-versions=needed")
	took := time.Since(start)
	b.ReportMetric(took.Seconds(), "idle-s")
	b.ReportMetric(float64(tally.Requests.Load()), "idle-requests")
	assert.Less(b, took, time.Second)
}

func name(tenant int) string { return fmt.Sprint("t", tenant) }

// hosts are the API servers that tenants share.
type hosts struct {
	clusters [2]*testbed.Cluster
	fronts   [2]*testbed.Proxy
}

func newHosts(b *testing.B) (h hosts) {
	_, err := binary.Path() // so that no run is timed with the build in it
	require.NoError(b, err)
	for i := range h.clusters {
		h.clusters[i] = testbed.Start(b, testbed.Options{Controllers: true})
		h.fronts[i] = h.clusters[i].Proxy(b, partition)
		platform.TenantClasses(b, h.clusters[i], "kubevirt", "local")
	}
	return h
}

// newFleet makes every tenth tenant unreachable, half of those by never answering,
// and shares two claims for each tenant among the rest.
func (h hosts) newFleet(b *testing.B, tenants int) *testbed.Cluster {
	management := testbed.Start(b, testbed.Options{})
	management.InstallFlux(b)
	platform.SetVersion(b, management, platform.Namespace, "35")

	silent := h.clusters[0].Proxy(b, testbed.Hanging(http.MethodGet, "/", nil))
	refusing := rest.CopyConfig(silent.Config)
	refusing.Host = fmt.Sprint("https://127.0.0.1:", testbed.FreePort(b))

	platform.Times(tenants, func(i int) {
		tenant, cfg := name(i), rest.CopyConfig(h.fronts[i%2].Config)
		switch cfg.BearerToken = tenant; i % 20 {
		case 0:
			cfg = silent.Config
		case 10:
			cfg = refusing
		}
		platform.Tenant(b, management, tenant, "app",
			`values: {storageClass: replicated, host: example.com}`, testbed.Kubeconfig(b, cfg))
		h.clusters[i%2].Namespace(b, tenant)
	})
	platform.Times(2*tenants, func(n int) {
		reachable := n % (tenants * 9 / 10)
		i := reachable + reachable/9 + 1
		tenant, claim := name(i), fmt.Sprint("c", n)
		label := func(_ *corev1.PersistentVolumeClaim, v *corev1.PersistentVolume) {
			v.Labels = map[string]string{platform.SiteLabel: tenant}
		}
		platform.Claim(b, h.clusters[i%2], tenant, claim, label)
		platform.InfraClaim(b, management, tenant, platform.VolumeName(tenant, claim), "local")
	})
	return management
}

// partition shows each tenant, known by its token, only its own namespace and volumes.
func partition(w http.ResponseWriter, r *http.Request, next http.Handler) {
	tenant := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	r.Header.Del("Authorization")
	platform.Partition(tenant, w, r, next)
}
