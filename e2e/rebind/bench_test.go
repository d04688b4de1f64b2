package rebind_test

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// inFlight is how many claims the program moves at once.
const inFlight = 4

var (
	idleClaims = flag.Int("claims", 100, "claims for BenchmarkRebind; BenchmarkManyClaims takes 2 and 20 times that")
	namespaces atomic.Int64
)

func startCluster(b *testing.B, controllerFlags ...string) *testbed.Cluster {
	c := testbed.Start(b, testbed.Options{Controllers: true, ControllerFlags: controllerFlags})
	platform.TenantClasses(b, c, "kubevirt", "fast")
	return c
}

// BenchmarkRebind compares the program with the bare API calls, taking turns on the same cluster.
func BenchmarkRebind(b *testing.B) {
	const rounds = 3 // A single round depends much on how often the PV controller loses a race.
	for _, c := range []struct {
		name  string
		flags []string
	}{
		{"unthrottled controllers", nil},
		{"default controllers", []string{"--kube-api-qps=20", "--kube-api-burst=30"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			cluster := startCluster(b, c.flags...)
			var bare, ours, longest time.Duration
			for range rounds {
				took, _ := measure(b, cluster, *idleClaims, func(_ string, claims []*corev1.PersistentVolumeClaim) {
					rebindBare(b, cluster, claims)
				})
				bare += took
				b.Logf("bare: %s", took)
				took, outage := measure(b, cluster, *idleClaims, func(ns string, _ []*corev1.PersistentVolumeClaim) {
					rebindAll(b, cluster, ns)
				})
				ours, longest = ours+took, max(longest, outage)
				b.Logf("cozymigrate: %s, longest outage %s", took, outage)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(bare.Seconds()/rounds, "bare-s")
			b.ReportMetric(ours.Seconds()/rounds, "cozymigrate-s")
			b.ReportMetric(float64(ours)/float64(bare), "x-bare")
			b.ReportMetric(longest.Seconds(), "longest-outage-s")
			b.Logf("bare %s, cozymigrate %s, longest outage %s", bare, ours, longest)
			assert.LessOrEqual(b, float64(ours)/float64(bare), 1.5)
			assert.Less(b, longest, 2*time.Second)
		})
	}
}

// BenchmarkManyClaims has all the claims in one cluster.
func BenchmarkManyClaims(b *testing.B) {
	cluster := startCluster(b)
	took := map[int]time.Duration{}
	few, many := 2**idleClaims, 20**idleClaims
	for _, count := range []int{few, many} {
		var peak float64
		took[count], _ = measure(b, cluster, count, func(ns string, _ []*corev1.PersistentVolumeClaim) {
			peak = rebindAll(b, cluster, ns)
		})
		b.ReportMetric(took[count].Seconds(), fmt.Sprint(count, "-claims-s"))
		b.ReportMetric(peak, fmt.Sprint(count, "-claims-MiB"))
		assert.Less(b, peak, 200.0)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(took[many])/float64(took[few]), "x-time")
	assert.Less(b, float64(took[many])/float64(took[few]), 12.0, "ten times the claims, and room for noise")
}

// measure times a way of rebinding fresh claims, and the longest that any was away: from its delete to Bound.
func measure(b *testing.B, c *testbed.Cluster, count int, rebind func(string, []*corev1.PersistentVolumeClaim)) (took,
	outage time.Duration) {
	_, err := binary.Path() // so that no run is timed with the build in it
	require.NoError(b, err)
	ns, claims := fmt.Sprint("ns", namespaces.Add(1)), make([]*corev1.PersistentVolumeClaim, count)
	c.Namespace(b, ns)
	platform.Times(count, func(i int) { claims[i] = platform.Claim(b, c, ns, fmt.Sprint("c", i)) })
	defer platform.RemoveClaims(b, c, ns)

	var mu sync.Mutex
	var longest time.Duration
	away := map[string]time.Time{}
	platform.Watch(b, c.Client.CoreV1().PersistentVolumeClaims(ns), func(claim *corev1.PersistentVolumeClaim, _ bool) {
		mu.Lock()
		defer mu.Unlock()
		if since, gone := away[claim.Name]; !gone && claim.DeletionTimestamp != nil {
			away[claim.Name] = time.Now()
		} else if gone && claim.DeletionTimestamp == nil && claim.Status.Phase == corev1.ClaimBound {
			longest = max(longest, time.Since(since))
			delete(away, claim.Name)
		}
	})

	start := time.Now()
	rebind(ns, claims)
	took = time.Since(start)
	for _, claim := range claims {
		require.NoError(b, platform.CheckClaim(b, c, ns, claim.Name, "fast"))
	}
	mu.Lock()
	defer mu.Unlock()
	return took, longest
}

func rebindAll(b *testing.B, c *testbed.Cluster, ns string) (peakMiB float64) {
	run := binary.Start(b, c.Kubeconfig, "rebind", "--from=kubevirt", "--to=fast", "--strict", "-n", ns)
	peakMiB = run.PeakMiB(b)
	run.Wait().Expect(b, 0)
	return peakMiB
}

// rebindBare makes only the calls that no rebinding can do without. It knows every claim, and checks and records
// nothing.
func rebindBare(b *testing.B, c *testbed.Cluster, all []*corev1.PersistentVolumeClaim) {
	ctx, volumes := b.Context(), c.Client.CoreV1().PersistentVolumes()
	var pace atomic.Int64
	var workers errgroup.Group
	workers.SetLimit(inFlight)
	for _, old := range all {
		workers.Go(func() error {
			claims := c.Client.CoreV1().PersistentVolumeClaims(old.Namespace)
			patchVolume := func(spec string) *corev1.PersistentVolume {
				volume, err := volumes.Patch(ctx, old.Spec.VolumeName, types.MergePatchType, []byte(`{"spec":{`+spec+`}}`),
					metav1.PatchOptions{})
				assert.NoError(b, err)
				return volume
			}
			patchVolume(`"persistentVolumeReclaimPolicy":"Retain"`)
			assert.NoError(b, claims.Delete(ctx, old.Name, metav1.DeleteOptions{}))
			assert.NoError(b, awaitGone(ctx, c, old))

			claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: old.Name}, Spec: old.Spec}
			claim.Spec.StorageClassName = new("fast")
			claim, err := claims.Create(ctx, claim, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			volume := patchVolume(fmt.Sprintf(`"storageClassName":"fast","claimRef":{"uid":%q}`, claim.UID))
			assert.NoError(b, awaitBound(ctx, c, claim, volume, &pace))
			patchVolume(`"persistentVolumeReclaimPolicy":"Delete"`)
			return nil
		})
	}
	require.NoError(b, workers.Wait())
}

// awaitGone watches a deleted claim go, as the program does.
func awaitGone(ctx context.Context, c *testbed.Cluster, old *corev1.PersistentVolumeClaim) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	events, err := c.Client.CoreV1().PersistentVolumeClaims(old.Namespace).Watch(ctx, metav1.SingleObject(old.ObjectMeta))
	if err != nil {
		return err
	}
	_, err = watchtools.UntilWithoutRetry(ctx, events, func(event watch.Event) (bool, error) {
		return event.Type == watch.Deleted, nil
	})
	return err
}

// awaitBound touches a waiting claim when the program does: once when its volume is Bound, and in each wait after
// 750 ms and at intervals that double. With no touch it would measure the PV controller's 15 s resync, and each further
// one can make that controller lose a write and begin again. If the volume was still Bound at its hand-over, the first
// touch waits for pace, which is a moving average of the time from that touch to Bound.
func awaitBound(
	ctx context.Context, c *testbed.Cluster, claim *corev1.PersistentVolumeClaim, handedOver *corev1.PersistentVolume,
	pace *atomic.Int64,
) error {
	claims, touches := c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace), 0
	await := func(firstTouch time.Duration, bound func() (bool, error)) error {
		nextTouch, interval := time.Now().Add(firstTouch), 750*time.Millisecond+firstTouch
		return kube.Await(ctx, time.Minute, func() (bool, error) {
			if done, err := bound(); done || err != nil || time.Now().Before(nextTouch) {
				return done, err
			}
			nextTouch, interval, touches = time.Now().Add(interval), 2*interval, touches+1
			touch := fmt.Appendf(nil, `{"metadata":{"annotations":{"touch":"%d"}}}`, touches)
			_, err := claims.Patch(ctx, claim.Name, types.MergePatchType, touch, metav1.PatchOptions{})
			return false, err
		})
	}
	if handedOver.Status.Phase == corev1.VolumeBound {
		time.Sleep(min(time.Duration(pace.Load()), 250*time.Millisecond))
	} else if err := await(750*time.Millisecond, func() (bool, error) {
		volume, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		return err == nil && volume.Status.Phase == corev1.VolumeBound, err
	}); err != nil {
		return err
	}
	touched := time.Now()
	defer func() { pace.Store((3*pace.Load() + int64(min(time.Since(touched), time.Second/2))) / 4) }()
	return await(0, func() (bool, error) {
		now, err := claims.Get(ctx, claim.Name, metav1.GetOptions{})
		return err == nil && now.Status.Phase == corev1.ClaimBound, err
	})
}
