package helm

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage"
	"helm.sh/helm/v3/pkg/storage/driver"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

var releaseCount = flag.Int("releases", 2000, "how many releases BenchmarkCheck has")

// fill has Helm's own driver store releases of ten objects each. One of those exists, and belongs to its release.
func (s site) fill(releases, revisions int) {
	records := storage.Init(driver.NewSecrets(s.Client.CoreV1().Secrets(s.namespace)))
	platform.Times(releases, func(i int) {
		name, random := fmt.Sprint("app-", i), rand.New(rand.NewPCG(uint64(i), 0))
		objects := []string{fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}}", name)}
		for j := range 9 {
			object := workload("Deployment", fmt.Sprint(name, "-", j), name) + "\n  # settings\n  settings:"
			for k := range 30 {
				object += fmt.Sprintf("\n    setting%d: value-%x", k, random.Uint32())
			}
			objects = append(objects, object)
		}
		manifest := documents(objects...)
		for revision := 1; revision <= revisions; revision++ {
			status := release.StatusSuperseded
			if revision == revisions {
				status = release.StatusDeployed
			}
			s.must(records.Create(&release.Release{
				Name: name, Namespace: s.namespace, Version: revision,
				Info: &release.Info{Status: status}, Manifest: manifest,
				Chart: &chart.Chart{
					Metadata:  &chart.Metadata{Name: "app", Version: "1.0.0", APIVersion: "v2"},
					Templates: []*chart.File{{Name: "templates/all.yaml", Data: []byte(manifest)}},
				},
			}))
		}
		s.Applyf(s.t, `
apiVersion: v1
kind: ConfigMap
metadata:
  name: %s
  namespace: %s
  labels: {app.kubernetes.io/managed-by: Helm}
  annotations: {meta.helm.sh/release-name: %[1]s, meta.helm.sh/release-namespace: %[2]s}`, name, s.namespace)
	})
}

// recordCount counts the records that are sent whole. Their type is no part of their metadata.
type recordCount struct{ atomic.Int64 }

func (c *recordCount) intercept(w http.ResponseWriter, r *http.Request, next http.Handler) {
	r.Header.Set("Accept-Encoding", "identity")
	reply := httptest.NewRecorder()
	next.ServeHTTP(reply, r)
	c.Add(int64(bytes.Count(reply.Body.Bytes(), []byte("helm.sh/release.v1"))))
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = io.Copy(w, reply.Body) // the client may be gone
}

// BenchmarkCheck compares `check` with `helm list --all-namespaces`, on releases of ten revisions each.
func BenchmarkCheck(b *testing.B) {
	s := site{testbed.Start(b, testbed.Options{}), b, "default"}
	s.fill(*releaseCount, 10)
	helmPath, err := testbed.Helm4()
	s.must(err)
	ownPath, err := binary.Path()
	s.must(err)
	measure := func(path string, args ...string) (seconds, peakMiB float64, output string) {
		start := time.Now()
		process := binary.Exec(b, []string{"KUBECONFIG=" + s.Kubeconfig}, path, args...)
		peakMiB = process.PeakMiB(b)
		return time.Since(start).Seconds(), peakMiB, process.Wait().Expect(b, 0).Stdout
	}

	for b.Loop() {
		helmSeconds, helmMiB, listed := measure(helmPath, "list", "--all-namespaces", "--short", "--max=1000000")
		require.Equal(b, *releaseCount, strings.Count(listed, "app-"))
		seconds, peakMiB, _ := measure(ownPath, "check")
		fetched := &recordCount{}
		binary.OK(b, s.Proxy(b, fetched.intercept).Kubeconfig, "check")

		b.ReportMetric(seconds, "check-s")
		b.ReportMetric(peakMiB, "check-MiB")
		b.ReportMetric(helmSeconds, "helm-list-s")
		b.ReportMetric(helmMiB, "helm-list-MiB")
		b.ReportMetric(helmSeconds/seconds, "times-faster")
		b.ReportMetric(float64(fetched.Load())/float64(*releaseCount), "records/release")
	}
}
