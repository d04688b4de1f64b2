package cozystack_test

import (
	"flag"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/cozystack"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var namespaces = flag.Int("namespaces", 1000, "how many tenants the benchmark has, with 20 objects each")

// BenchmarkCozystackUpgrade plans and runs the upgrade from 34 to 56.
func BenchmarkCozystackUpgrade(b *testing.B) {
	_, err := binary.Path() // No run must be timed with the build in it.
	require.NoError(b, err)
	c := testbed.Start(b, testbed.Options{})
	cozystack.Install(b, c)
	cozystack.AddTenants(b, c, *namespaces)
	want := cozystack.SystemChanges + cozystack.ChangesPerTenant**namespaces

	for _, command := range []string{"plan", "up"} {
		b.Run(command, func(b *testing.B) {
			var requests traffic
			proxy := c.Proxy(b, requests.count)
			start := time.Now()
			run := binary.Start(b, proxy.Kubeconfig, command, builtin, "-o", "json")
			peak := run.PeakMiB(b)
			took := time.Since(start)

			var report binary.Report
			run.Wait().Expect(b, 0).Decode(b, &report)
			changes := 0
			for _, m := range report.Migrations {
				changes += m.Counts.Planned + m.Counts.Done
				assert.Zero(b, m.Counts.Pending, m.Name)
			}
			require.Equal(b, want, changes)

			metrics := map[string]float64{
				"ns/op": 0, "s": took.Seconds(), "peak-MiB": peak, "changes": float64(changes),
				"writes/change": float64(requests.writes.Load()) / float64(changes),
				"dry-runs":      float64(requests.dryRuns.Load()), "record-requests": float64(requests.records.Load()),
				"tenant-reads": float64(requests.tenantReads.Load()), "other-reads": float64(requests.otherReads.Load()),
			}
			b.Log(metrics) // A benchmark that fails shows no metrics.
			for unit, value := range metrics {
				b.ReportMetric(value, unit)
			}
			assert.Less(b, peak, 256.0)
			assert.LessOrEqual(b, metrics["writes/change"], 2.0)
			// A plan does read an object that it edits a second time, to ask the server about both edits together.
			if command == "up" {
				assert.Zero(b, requests.tenantReads.Load(), "no read for each object, nor for each namespace")
			}
		})
	}
}

// traffic sorts the requests of a run.
type traffic struct {
	// records are about the runner's counter, history, lock, status and Events.
	records         atomic.Int64
	writes, dryRuns atomic.Int64
	// tenantReads ask for a tenant's namespace, or for anything in one. otherReads are mostly pages of lists.
	tenantReads, otherReads atomic.Int64
}

func (t *traffic) count(w http.ResponseWriter, r *http.Request, next http.Handler) {
	ours := strings.Contains(r.URL.Path, "/namespaces/"+platform.Namespace+"/") || isRecord(r.URL.Path)
	switch {
	case ours && (r.Method != http.MethodPatch || isRecord(r.URL.Path)): // Migration 42 patches the counter.
		t.records.Add(1)
	case testbed.IsWrite(r):
		t.writes.Add(1)
	case r.Method != http.MethodGet:
		t.dryRuns.Add(1)
	case strings.Contains(r.URL.Path, "/namespaces/tenant-"):
		t.tenantReads.Add(1)
	default:
		t.otherReads.Add(1)
	}
	next.ServeHTTP(w, r)
}
