// Package fleet_test measures a whole upgrade of many tenants, which share two real API servers.
package fleet_test

import (
	"fmt"
	"net/http"
	"path"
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

func BenchmarkFleet(b *testing.B) {
	took := map[int]time.Duration{}
	for _, tenants := range []int{100, 1000} {
		b.Run(fmt.Sprint(tenants, " tenants"), func(b *testing.B) {
			management := newFleet(b, tenants, 2*tenants)
			start := time.Now()
			run := binary.Start(b, management.Kubeconfig, "up", "-o", "json")
			peak := run.PeakMiB(b)
			took[tenants] = time.Since(start)

			var report binary.Report
			run.Wait().Expect(b, 0).Decode(b, &report)
			for _, item := range report.Migrations[2].Changes {
				if item.Outcome == "pending" {
					assert.Contains(b, item.Reason, "unreachable", item.Cluster)
				}
			}
			require.Equal(b, binary.Counts{Done: tenants}, report.Migrations[1].Counts, "values")
			require.Equal(b, binary.Counts{Done: 2 * tenants, Pending: tenants / 10}, report.Migrations[2].Counts, "claims")
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took[tenants].Seconds(), "s")
			b.ReportMetric(peak, "peak-MiB")
			assert.Less(b, peak, 200.0)
			if small := took[tenants/10]; small > 0 {
				b.ReportMetric(float64(took[tenants])/float64(small), "x-time")
				assert.Less(b, float64(took[tenants])/float64(small), 12.0, "ten times the work, and room for noise")
			}
			measureIdle(b, management, tenants)
		})
	}
}

// measureIdle clears the pending work, and then runs as the chart's hook does.
func measureIdle(b *testing.B, management *testbed.Cluster, tenants int) {
	for i := 0; i < tenants; i += 10 {
		management.Delete(b, platform.FluxAPI, "HelmRelease", name(i)+"/app")
	}
	start := time.Now()
	binary.OK(b, management.Kubeconfig, "up", "--strict")
	b.ReportMetric(time.Since(start).Seconds(), "revisit-s")

	var tally testbed.Tally
	proxy := management.Proxy(b, tally.Count)
	start = time.Now()
	binary.OK(b, proxy.Kubeconfig, "up", "--storage-versions=needed")
	took := time.Since(start)
	b.ReportMetric(took.Seconds(), "idle-s")
	b.ReportMetric(float64(tally.Requests.Load()), "idle-requests")
	assert.Less(b, took, time.Second)
}

func name(tenant int) string { return fmt.Sprint("t", tenant) }

// newFleet makes every tenth tenant unreachable, half of those by never answering, and shares the claims among the rest.
func newFleet(b *testing.B, tenants, claims int) *testbed.Cluster {
	_, err := binary.Path() // so that no run is timed with the build in it
	require.NoError(b, err)
	management := testbed.Start(b, testbed.Options{})
	management.InstallFlux(b)
	platform.SetVersion(b, management, platform.Namespace, "35")

	var hosts [2]*testbed.Cluster
	var fronts [2]*testbed.Proxy
	for i := range hosts {
		hosts[i] = testbed.Start(b, testbed.Options{Controllers: true})
		fronts[i] = hosts[i].Proxy(b, partition)
		platform.TenantClasses(b, hosts[i], "kubevirt", "local")
	}
	silent := hosts[0].Proxy(b, testbed.Hanging(http.MethodGet, "/", nil))
	refusing := rest.CopyConfig(silent.Config)
	refusing.Host = fmt.Sprint("https://127.0.0.1:", testbed.FreePort(b))

	platform.Times(tenants, func(i int) {
		cfg := rest.CopyConfig(fronts[i%2].Config)
		switch cfg.BearerToken = name(i); i % 20 {
		case 0:
			cfg = silent.Config
		case 10:
			cfg = refusing
		}
		platform.Tenant(b, management, name(i), "app", `values: {storageClass: replicated, host: example.com}`, testbed.Kubeconfig(b, cfg))
		hosts[i%2].Namespace(b, name(i))
	})
	platform.Times(claims, func(n int) {
		reachable := n % (tenants * 9 / 10)
		i, claim := reachable+reachable/9+1, fmt.Sprint("c", n)
		platform.Claim(b, hosts[i%2], name(i), claim, func(_ *corev1.PersistentVolumeClaim, v *corev1.PersistentVolume) {
			v.Labels = map[string]string{"tenant": name(i)}
		})
		platform.InfraClaim(b, management, name(i), platform.VolumeName(name(i), claim), "local")
	})
	return management
}

// partition shows each tenant, known by its token, only its own namespace and volumes.
func partition(w http.ResponseWriter, r *http.Request, next http.Handler) {
	tenant := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	r.Header.Del("Authorization")
	query := r.URL.Query()
	switch group, resource := path.Split(r.URL.Path); {
	case r.Method != http.MethodGet || !strings.HasSuffix(group, "/v1/") || resource == "storageclasses":
	case resource == "persistentvolumes":
		query.Set("labelSelector", "tenant="+tenant)
	case resource == "namespaces":
		query.Set("fieldSelector", "metadata.name="+tenant)
	default:
		r.URL.Path = path.Join(group, "namespaces", tenant, resource)
	}
	r.URL.RawQuery = query.Encode()
	next.ServeHTTP(w, r)
}
