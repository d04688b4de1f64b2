package fleet_test

import (
	"flag"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var standInTenants = flag.Int("stand-ins", 10_000, "tenants in the larger fleet of BenchmarkScale")

// cost is what the runner spends on each tenant.
type cost struct {
	cpu      time.Duration
	requests float64
}

// BenchmarkScale compares a fleet with one a tenth of its size. The management cluster is a real API server, and the
// tenants are stand-ins. Each has one object to edit, but for one that refuses its first visit.
func BenchmarkScale(b *testing.B) {
	_, err := binary.Path() // The compiler would count as the runner's CPU time.
	require.NoError(b, err)
	var small cost
	for _, tenants := range []int{*standInTenants / 10, *standInTenants} {
		b.Run(fmt.Sprint(tenants, " tenants"), func(b *testing.B) {
			spent := measureFleet(b, tenants)
			if small == (cost{}) {
				small = spent
				return
			}
			cpu, requests := float64(spent.cpu)/float64(small.cpu), spent.requests/small.requests
			b.Logf("per tenant: %.2f times the CPU time, %.2f times the requests", cpu, requests)
			b.ReportMetric(cpu, "x-cpu")
			b.ReportMetric(requests, "x-requests")
			assert.LessOrEqual(b, cpu, 1.2)
			assert.LessOrEqual(b, requests, 1.2)
		})
	}
}

func measureFleet(b *testing.B, tenants int) cost {
	s := newStandIns(b)
	platform.Times(tenants, func(i int) { s.enrol(b, fmt.Sprintf("kubernetes-%05d", i), nil) })
	straggler := fmt.Sprintf("kubernetes-%05d", tenants/2)
	s.setOdd(straggler, func(w http.ResponseWriter, _ *http.Request) {
		testbed.Refuse(w, http.StatusForbidden, "not now")
	})
	var tally testbed.Tally
	management := s.management.Proxy(b, tally.Count)

	cpuBefore, start := childrenCPU(b), time.Now()
	run := binary.Start(b, management.Kubeconfig, "up", "-o", "json")
	peak := run.PeakMiB(b)
	took, cpu := time.Since(start), childrenCPU(b)-cpuBefore
	var report binary.Report
	run.Wait().Expect(b, 0).Decode(b, &report)
	require.Equal(b, binary.Counts{Done: tenants - 1, Pending: 1}, report.Migrations[0].Counts)

	requests := tally.Requests.Load()
	for _, n := range s.takeRequests() {
		requests += int64(n)
	}
	spent := cost{cpu / time.Duration(tenants), float64(requests) / float64(tenants)}
	b.Logf("%s, %.0f MiB, %s and %.2f requests a tenant", took, peak, spent.cpu, spent.requests)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took.Seconds(), "s")
	b.ReportMetric(peak, "peak-MiB")
	b.ReportMetric(spent.cpu.Seconds()*1000, "cpu-ms/tenant")
	b.ReportMetric(spent.requests, "requests/tenant")
	assert.Less(b, peak, 256.0)

	s.setOdd(straggler, nil)
	start = time.Now()
	binary.OK(b, management.Kubeconfig, "up", "--strict")
	b.ReportMetric(time.Since(start).Seconds(), "retry-s")
	assert.Equal(b, []string{straggler}, slices.Collect(maps.Keys(s.takeRequests())), "the tenants that a retry visits")
	return spent
}

// childrenCPU counts only processes that have ended, and so none of the servers that are running.
func childrenCPU(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
