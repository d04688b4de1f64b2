package storageversion

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var objects = flag.Int("objects", 10_000, "size of the storage-version benchmarks")

// BenchmarkRewriteRate gives each contender the same old objects on the same API server, one after another.
// The two serial loops run at a steady rate, so they get a sample.
func BenchmarkRewriteRate(b *testing.B) {
	c := testbed.Start(b, testbed.Options{
		Controllers:     true,
		ControllerFlags: []string{"--controllers=serviceaccount,garbagecollector,storage-version-migrator-controller"},
	})
	f := newFixture(b, c, "rate.example.com", func(*unstructured.Unstructured) {})
	var start time.Time
	turns, seconds := map[string]int{}, map[string]float64{}
	contend := func(name string, count int, rewrite func()) (perSecond float64) {
		f.seed(b, count)
		cpu, stop := serverCPU(b, c), probeLatency(b, c)
		start = time.Now()
		rewrite()
		turns[name]++
		seconds[name] += time.Since(start).Seconds()
		perSecond = float64(turns[name]*count) / seconds[name] // over all its turns so far
		median, tail := stop()
		cpu = (serverCPU(b, c) - cpu) / float64(count)
		require.Equal(b, map[string]int{"v1": count}, f.InEtcd(b), name)
		b.ReportMetric(perSecond, name+"-objects/s")
		b.Logf("%-12s %6d objects %6.1f/s, %.1f ms of API server CPU each; another client saw p50 %s, p99 %s", name,
			count, perSecond, 1000*cpu, median, tail)
		return perSecond
	}

	stop := probeLatency(b, c)
	time.Sleep(3 * time.Second) // the length of the sample
	median, tail := stop()
	b.Logf("idle: another client saw p50 %s, p99 %s", median, tail)

	throttled := contend("serial-40qps", *objects/25, func() { f.putSerially(b, 40) })
	serial := contend("serial", *objects/5, func() { f.putSerially(b, rate.Inf) })
	// An empty patch is the least to send, but old managedFields cost the server a conversion. The faster one counts.
	empty := contend("bare-empty", *objects, func() { f.patchConcurrently(b, *objects, "{}") })
	// The closest two take turns, so that a drift in the machine's speed favours neither.
	var relabel, ours, peak float64
	for _, name := range []string{"bare-relabel", "cozymigrate", "cozymigrate", "bare-relabel"} {
		if name == "cozymigrate" {
			ours = contend(name, *objects, func() { peak = max(peak, f.migrate(b)) })
		} else {
			relabel = contend(name, *objects, func() { f.patchConcurrently(b, *objects, f.relabel) })
		}
	}
	bare := max(empty, relabel)
	inTree := contend("kubernetes", *objects, func() { start = f.askKubernetes(b) })

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(peak, "peak-MiB")
	b.ReportMetric(ours/bare, "x-bare")
	b.ReportMetric(ours/serial, "x-serial")
	b.ReportMetric(ours/throttled, "x-serial-40qps")
	b.ReportMetric(ours/inTree, "x-kubernetes")
	assert.GreaterOrEqual(b, ours/bare, 0.9, "against 32 bare writers")
	assert.Greater(b, ours/throttled, 4.0, "against a serial loop at 40 QPS")
	assert.Less(b, peak, 100.0, "peak MiB")
}

// BenchmarkRewriteMemory reports the real binary's peak resident memory. The two runs that differ in count
// use objects of one field, which keeps the larger one to a few minutes.
func BenchmarkRewriteMemory(b *testing.B) {
	c := testbed.Start(b, testbed.Options{})
	measure := func(name string, count int, shape func(*unstructured.Unstructured)) float64 {
		f := newFixture(b, c, name+".example.com", shape)
		f.seed(b, count)
		peak := f.migrate(b)
		require.Equal(b, map[string]int{"v1": count}, f.InEtcd(b), name)
		b.ReportMetric(peak, name+"-MiB")
		b.Logf("%-16s %6d objects, peak %.1f MiB", name, count, peak)
		assert.Less(b, peak, 100.0, name)
		return peak
	}
	padded := func(spec, annotation int) func(*unstructured.Unstructured) {
		return func(obj *unstructured.Unstructured) {
			obj.Object["spec"] = map[string]any{"padding": strings.Repeat("x", spec)}
			if annotation > 0 {
				obj.SetAnnotations(map[string]string{"padding": strings.Repeat("x", annotation)})
			}
		}
	}
	base := measure("base", *objects, padded(0, 0))
	tenfold := measure("tenfold", 10**objects, padded(0, 0))
	large := measure("large", *objects/40, padded(500<<10, 0))
	measure("large-metadata", *objects/40, padded(250<<10, 250<<10))
	b.ReportMetric(0, "ns/op")
	assert.Less(b, tenfold/base, 1.25, "ten times the objects")
	assert.Less(b, large/base, 1.25, "500 KiB objects")
}

// fixture makes old objects in bulk, by copying one that the API server stored.
type fixture struct {
	platform.Widgets
	stored   string
	relabel  string // a patch that moves any copy's managedFields to v1
	uid      types.UID
	resource schema.GroupVersionResource
	metadata metadata.ResourceInterface
}

func newFixture(b *testing.B, c *testbed.Cluster, group string, shape func(*unstructured.Unstructured)) *fixture {
	f := &fixture{Widgets: platform.Widgets{Cluster: c, Group: group},
		resource: schema.GroupVersionResource{Group: group, Version: "v1", Resource: "widgets"}}
	f.metadata = metadata.NewForConfigOrDie(c.Config).Resource(f.resource).Namespace("default")
	f.Store(b, "v1alpha1")
	obj := f.Object("v1alpha1", widgetName(0), 0)
	shape(obj)
	obj, err := f.Client("v1alpha1").Apply(b.Context(), obj.GetName(), obj, metav1.ApplyOptions{FieldManager: "author"})
	require.NoError(b, err)
	f.stored, f.uid = c.Raw(b, group+"/")[f.key(0)], obj.GetUID()
	entries, err := json.Marshal(obj.GetManagedFields())
	require.NoError(b, err)
	f.relabel = fmt.Sprintf(`{"metadata":{"managedFields":%s}}`, strings.ReplaceAll(string(entries), "/v1alpha1", "/v1"))
	f.Store(b, "v1")
	f.Age(b)
	_, err = binary.Path() // so that no run is timed with the build in it
	require.NoError(b, err)
	return f
}

func widgetName(i int) string { return fmt.Sprintf("w-%06d", i) }

func (f *fixture) key(i int) string {
	return "/registry/" + f.Group + "/widgets/default/" + widgetName(i)
}

// seed makes the first count objects old, and waits for the API server's cache to follow.
func (f *fixture) seed(b *testing.B, count int) {
	etcd := f.Cluster.Etcd(b)
	defer etcd.Close()
	perTxn := max(1, min(200, (1<<20)/len(f.stored)))
	for first := 0; first < count; first += perTxn {
		var puts []clientv3.Op
		last := min(first+perTxn, count) - 1
		for i := first; i <= last; i++ {
			puts = append(puts, clientv3.OpPut(f.key(i),
				strings.NewReplacer(widgetName(0), widgetName(i), string(f.uid), string(uuid.NewUUID())).Replace(f.stored)))
		}
		reply, err := etcd.Txn(b.Context()).Then(puts...).Commit()
		require.NoError(b, err)
		// The objects share one revision, which the cache claims to have reached at the first of them.
		revision := fmt.Sprint(reply.Header.Revision)
		testbed.Eventually(b, "the watch cache", func() error {
			cached, err := f.metadata.Get(b.Context(), widgetName(last), metav1.GetOptions{ResourceVersion: revision})
			if err == nil && cached.ResourceVersion != revision {
				err = fmt.Errorf("it is at %s", cached.ResourceVersion)
			}
			return err
		})
	}
	f.PatchCRD(b, `{"status":{"storedVersions":["v1alpha1","v1"]}}`, "status")
}

// migrate runs the program with its default settings, and returns its peak memory.
func (f *fixture) migrate(b *testing.B) (peakMiB float64) {
	run := binary.Start(b, f.Cluster.Kubeconfig, "storage-versions", "--strict")
	peakMiB = run.PeakMiB(b)
	run.Wait().Expect(b, 0)
	return peakMiB
}

// putSerially works as kube-storage-version-migrator does: pages of 500 whole objects, each put back in turn.
func (f *fixture) putSerially(b *testing.B, qps rate.Limit) {
	limiter := rate.NewLimiter(qps, 1)
	for opts := (metav1.ListOptions{Limit: 500}); ; {
		page, err := f.Client("v1").List(b.Context(), opts)
		require.NoError(b, err)
		for _, obj := range page.Items {
			require.NoError(b, limiter.Wait(b.Context()))
			_, err := f.Client("v1").Update(b.Context(), &obj, metav1.UpdateOptions{})
			require.NoError(b, err)
		}
		if opts.Continue = page.GetContinue(); opts.Continue == "" {
			return
		}
	}
}

// patchConcurrently is the server's limit: 32 writers that know every name, and list, check and record nothing.
func (f *fixture) patchConcurrently(b *testing.B, count int, patch string) {
	var writers errgroup.Group
	writers.SetLimit(32)
	for i := range count {
		writers.Go(func() error {
			_, err := f.metadata.Patch(b.Context(), widgetName(i), types.MergePatchType, []byte(patch), metav1.PatchOptions{})
			return err
		})
	}
	require.NoError(b, writers.Wait())
}

// askKubernetes has the controller manager's own migrator do the work. It returns the time of the first write,
// so that the migrator's wait for its caches is not held against it.
func (f *fixture) askKubernetes(b *testing.B) (firstWrite time.Time) {
	ctx, cancel := context.WithTimeout(b.Context(), 15*time.Minute)
	defer cancel()
	etcd := f.Cluster.Etcd(b)
	writes := etcd.Watch(ctx, "/registry/"+f.Group+"/", clientv3.WithPrefix())
	f.Cluster.Applyf(b, `{apiVersion: storagemigration.k8s.io/v1, kind: StorageVersionMigration, metadata: {name: bench},
		spec: {resource: {group: %s, resource: widgets}}}`, f.Group)
	require.NotEmpty(b, (<-writes).Events)
	firstWrite = time.Now()
	require.NoError(b, etcd.Close())

	client := f.Cluster.Dynamic.Resource(schema.GroupVersionResource{Group: "storagemigration.k8s.io",
		Version: "v1", Resource: "storageversionmigrations"})
	for ticks := time.Tick(200 * time.Millisecond); ; <-ticks {
		request, err := client.Get(ctx, "bench", metav1.GetOptions{})
		require.NoError(b, err)
		conditions, message := phase(request)
		require.NotContains(b, conditions, "Failed", message)
		if strings.Contains(conditions, "Succeeded") {
			return firstWrite
		}
	}
}

// serverCPU is the API server's CPU time so far, in seconds. Other work on the machine disturbs it less than a rate.
func serverCPU(b *testing.B, c *testbed.Cluster) (seconds float64) {
	metrics, err := c.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(b.Context())
	require.NoError(b, err)
	_, value, _ := strings.Cut(string(metrics), "\nprocess_cpu_seconds_total ")
	_, err = fmt.Sscan(value, &seconds)
	require.NoError(b, err)
	return seconds
}

// probeLatency reads a namespace twenty times a second until it is stopped.
func probeLatency(b *testing.B, c *testbed.Cluster) (stop func() (median, p99 time.Duration)) {
	cfg := rest.CopyConfig(c.Config)
	cfg.Dial = new(net.Dialer).DialContext // a connection that the baselines do not share
	client := kubernetes.NewForConfigOrDie(cfg)
	ctx, cancel := context.WithCancel(b.Context())
	var samples []time.Duration
	var prober errgroup.Group
	prober.Go(func() error {
		for ticks := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-ticks {
			start := time.Now()
			if _, err := client.CoreV1().Namespaces().Get(b.Context(), "default", metav1.GetOptions{}); err != nil {
				return err
			}
			samples = append(samples, time.Since(start).Round(100*time.Microsecond))
		}
		return nil
	})
	return func() (time.Duration, time.Duration) {
		cancel()
		require.NoError(b, prober.Wait())
		slices.Sort(samples)
		return samples[len(samples)/2], samples[len(samples)*99/100]
	}
}
