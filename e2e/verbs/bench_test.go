// Package verbs_test measures the speed and memory of the verbs, through the real program.
package verbs_test

import (
	"bytes"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var edits = flag.Int("edits", 50_000, "how many objects BenchmarkEdit edits")

func init() { binary.Package = "./e2e/verbs/testdata/program" }

func start(b *testing.B) *testbed.Cluster {
	_, err := binary.Path() // No run is to be timed with the build in it.
	require.NoError(b, err)
	b.ReportMetric(0, "ns/op")
	return testbed.Start(b, testbed.Options{})
}

// migrate runs one migration with the default settings, checks how many changes it made, and returns its peak memory.
func migrate(b *testing.B, c *testbed.Cluster, command string, from, changes int) (peakMiB float64) {
	platform.SetVersion(b, c, platform.Namespace, fmt.Sprint(from))
	run := binary.Start(b, c.Kubeconfig, command, fmt.Sprint("--target=", from+1))
	peakMiB = run.PeakMiB(b)
	summary := fmt.Sprintf(`: %d (done|to change), 0 skipped, 0 pending`, changes)
	output := run.Wait().Expect(b, 0).Stdout
	require.Regexp(b, summary, output[max(0, len(output)-1000):])
	return peakMiB
}

// BenchmarkEdit sets a label on custom resources of 30 fields. The baseline is 32 writers that know every name, and
// list, check and record nothing. It does half of the objects before the program's turn and half after, so that a drift
// in the machine's speed favours neither.
func BenchmarkEdit(b *testing.B) {
	c := start(b)
	widgets := platform.Widgets{Cluster: c, Group: "bench.example.com"}
	widgets.Store(b, "v1")
	client := widgets.Client("v1")
	name := func(i int) string { return fmt.Sprintf("w-%06d", i) }
	platform.Times(*edits, func(i int) {
		_, err := client.Create(b.Context(), widgets.Object("v1", name(i), 0), metav1.CreateOptions{})
		assert.NoError(b, err)
	})
	bareHalf := func(first int) time.Duration {
		began := time.Now()
		var writers errgroup.Group
		writers.SetLimit(32)
		for i := first; i < *edits; i += 2 {
			writers.Go(func() error {
				patch := []byte(`{"metadata":{"labels":{"editor":"bare"}}}`)
				_, err := client.Patch(b.Context(), name(i), types.MergePatchType, patch, metav1.PatchOptions{})
				return err
			})
		}
		require.NoError(b, writers.Wait())
		return time.Since(began)
	}

	bare := bareHalf(0)
	began := time.Now()
	peak := migrate(b, c, "up", 34, *edits)
	ours := time.Since(began)
	bare += bareHalf(1)

	b.ReportMetric(float64(*edits)/ours.Seconds(), "objects/s")
	b.ReportMetric(bare.Seconds()/ours.Seconds(), "x-bare")
	b.ReportMetric(peak, "peak-MiB")
	b.Logf("%d objects: %s against %s bare, peak %.0f MiB", *edits, ours, bare, peak)
	assert.GreaterOrEqual(b, bare.Seconds()/ours.Seconds(), 0.85, "against 32 bare writers")
	assert.Less(b, peak, 128.0, "peak MiB")
}

func createSecret(b *testing.B, c *testbed.Cluster, name, key string, data []byte) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{key: data}}
	_, err := c.Client.CoreV1().Secrets("default").Create(b.Context(), secret, metav1.CreateOptions{})
	assert.NoError(b, err)
}

func createApp(b *testing.B, c *testbed.Cluster, name string, spec map[string]any) {
	spec["interval"], spec["chartRef"] = "5m", map[string]any{"kind": "OCIRepository", "name": "app"}
	app := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": platform.FluxAPI, "kind": "HelmRelease", "spec": spec,
	}}
	app.SetName(name)
	app.SetLabels(map[string]string{"apps.cozystack.io/application.kind": "Kubernetes"})
	releases := schema.GroupVersionResource{Group: "helm.toolkit.fluxcd.io", Version: "v2", Resource: "helmreleases"}
	_, err := c.Dynamic.Resource(releases).Namespace("default").Create(b.Context(), app, metav1.CreateOptions{})
	assert.NoError(b, err)
}

// BenchmarkMemory reports the peak resident memory of plan and up on large inputs.
func BenchmarkMemory(b *testing.B) {
	measure := func(name string, from, count int, create func(b *testing.B, c *testbed.Cluster, name string)) {
		b.Run(name, func(b *testing.B) {
			c := start(b)
			c.InstallFlux(b)
			platform.Times(count, func(i int) { create(b, c, fmt.Sprint("n", i)) })
			for _, command := range []string{"plan", "up"} {
				peak := migrate(b, c, command, from, count)
				b.ReportMetric(peak, command+"-MiB")
				b.Logf("%s: peak %.0f MiB", command, peak)
				assert.Less(b, peak, 256.0, command)
			}
		})
	}

	var document strings.Builder
	for document.WriteString("storageClass: x\n"); document.Len() < 235<<10; {
		fmt.Fprintf(&document, "k%d: {a: 1, b: 2}\n", document.Len())
	}
	measure("32 values documents of 235 KiB", 36, 32, func(b *testing.B, c *testbed.Cluster, name string) {
		createSecret(b, c, name, "values.yaml", []byte(document.String()))
		createApp(b, c, name, map[string]any{"valuesFrom": []any{map[string]any{"kind": "Secret", "name": name}}})
	})
	measure("1000 Secrets of 400 KiB", 35, 1000, func(b *testing.B, c *testbed.Cluster, name string) {
		createSecret(b, c, name, "old", bytes.Repeat([]byte("x"), 400<<10))
	})
	measure("5000 HelmReleases", 36, 5000, func(b *testing.B, c *testbed.Cluster, name string) {
		values := map[string]any{"storageClass": "replicated"}
		for i := range 20 {
			values[fmt.Sprint("group", i)] = map[string]any{"minReplicas": 1, "maxReplicas": 10, "instanceType": "u1.medium"}
		}
		createApp(b, c, name, map[string]any{"values": values})
	})
}
