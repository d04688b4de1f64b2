package files

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/cli"
)

var objects = flag.Int("objects", 5000, "how many objects the benchmark edits in each run")

// resizeVariable makes the test binary a runner, whose migration in Go changes the size "OLD NEW".
// The YAML runs in the same binary, so the two differ in nothing else.
const resizeVariable = "FILES_BENCHMARK_RESIZE"

func TestMain(m *testing.M) {
	if old, size, isRunner := strings.Cut(os.Getenv(resizeVariable), " "); isRunner {
		cli.Main(cli.Program{Migrations: []runner.Migration{resizeInGo(old, size)}})
	}
	m.Run()
}

// resizeInGo uses no jq, which makes it as fast as a migration can be.
func resizeInGo(old, size string) runner.Migration {
	resize := func(u *unstructured.Unstructured) error {
		if current, _, _ := unstructured.NestedString(u.Object, "data", "size"); current != old {
			return runner.ErrNotNeeded
		}
		return unstructured.SetNestedField(u.Object, size, "data", "size")
	}
	plan := func(_ context.Context, env *runner.Env) ([]runner.Change, error) {
		each := func(_ context.Context, o *runner.Object) runner.Change { return o.Edit(resize) }
		configMaps := corev1.SchemeGroupVersion.WithResource("configmaps")
		return []runner.Change{env.ForEach(configMaps, "", "app=redis", each)}, nil
	}
	return runner.Migration{From: 1, Name: "resize", Plan: plan}
}

const resizeInYAML = `steps:
  - resource: configmaps
    labels: app=redis
    where: .data.size == %q
    edit: .data.size = %q`

func BenchmarkYAMLAgainstGo(b *testing.B) {
	cluster := testbed.Start(b, testbed.Options{})
	data := map[string]string{"size": "0"}
	for i := range 30 {
		data[fmt.Sprint("setting-", i)] = "an ordinary value"
	}
	platform.Times(*objects, func(i int) {
		meta := metav1.ObjectMeta{Name: fmt.Sprint("app-", i), Labels: map[string]string{"app": "redis"}}
		_, err := cluster.Client.CoreV1().ConfigMaps("default").
			Create(b.Context(), &corev1.ConfigMap{ObjectMeta: meta, Data: data}, metav1.CreateOptions{})
		assert.NoError(b, err)
	})
	self, err := os.Executable()
	require.NoError(b, err)

	// The order is balanced, so that a server that warms up or fills up favours neither.
	took := map[string]time.Duration{}
	for i, language := range strings.Fields("warm-up go yaml yaml go yaml go go yaml") {
		old, size, namespace := fmt.Sprint(i), fmt.Sprint(i+1), fmt.Sprint("run-", i)
		platform.SetVersion(b, cluster, namespace, "1")
		args := []string{"up", "--kubeconfig", cluster.Kubeconfig, "-n", namespace, "--storage-versions=off", "-o",
			"json"}
		if language == "yaml" {
			dir := b.TempDir()
			write(b, dir, "1-resize.yaml", fmt.Sprintf(resizeInYAML, old, size))
			args = append(args, "--builtin=none", "--migrations", dir)
		}
		start := time.Now()
		result := binary.Exec(b, []string{resizeVariable + "=" + old + " " + size}, self, args...).Wait()
		took[language] += time.Since(start)

		var report binary.Report
		result.Expect(b, 0).Decode(b, &report)
		require.Equal(b, binary.Counts{Done: *objects}, report.Migrations[0].Counts)
	}

	const runsOfEach = 4
	ratio := float64(took["yaml"]) / float64(took["go"])
	b.Logf("YAML %s, Go %s", took["yaml"]/runsOfEach, took["go"]/runsOfEach) // A benchmark that fails shows no metrics.
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took["yaml"].Seconds()/runsOfEach, "yaml-s")
	b.ReportMetric(took["go"].Seconds()/runsOfEach, "go-s")
	b.ReportMetric(ratio, "x-time")
	assert.Less(b, ratio, 1.1)
}
