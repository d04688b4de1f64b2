package storageversion

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// Each CRD is switched at the last moment: while the run that migrates it is already asking for CRDs.
func switchedManyTimes(t *testing.T, c *testbed.Cluster, group string) {
	var all []platform.Widgets
	var groups []string
	for i := range 6 {
		w := platform.Widgets{Cluster: c, Group: fmt.Sprintf("n%d.%s", i, group)}
		w.Store(t, "v1alpha1")
		w.Create(t, 4, 0)
		all, groups = append(all, w), append(groups, w.Group)
	}
	for _, version := range []string{"v1", "v1alpha1", "v1"} {
		gate := newGate(func(*http.Request) bool { return true })
		run := binary.Start(t, c.Proxy(t, gate.intercept).Kubeconfig, only(strings.Join(groups, ","))...)
		gate.meanwhile(t, func() {
			for _, w := range all {
				w.Store(t, version)
			}
		})
		run.Wait().Expect(t, 0)
		for _, w := range all {
			require.Equal(t, []string{version}, w.StoredVersions(t))
			require.Equal(t, map[string]int{version: 4}, w.InEtcd(t))
		}
	}
}

// A create that began before the switch stores the old version after it, on a server whose discovery lags.
func writeInFlight(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.Widgets{Cluster: c, Group: group}
	w.Store(t, "v1alpha1")
	w.Create(t, 2, 0)
	discovery := "/apis/" + group + "/v1"
	stale, err := c.Client.Discovery().RESTClient().Get().AbsPath(discovery).DoRaw(t.Context())
	require.NoError(t, err)

	admitted, release, created := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	admit(t, c, w.Object("v1", "", 0), func(request *admissionv1.AdmissionRequest) string {
		if request.Operation == admissionv1.Create {
			close(admitted)
			select {
			case <-release:
			case <-t.Context().Done():
			}
		}
		return ""
	})
	go func() {
		_, err := w.Client("v1").Create(t.Context(), w.Object("v1", "straggler", 0), metav1.CreateOptions{})
		created <- err
	}()
	<-admitted
	w.Store(t, "v1")

	var looks atomic.Int32
	proxy := c.Proxy(t, func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path == discovery && looks.Add(1) <= 2 {
			reply.Header().Set("Content-Type", "application/json")
			_, _ = reply.Write(stale) // the run's outcome shows a failure
			return
		}
		next.ServeHTTP(reply, r)
	})
	run := binary.Start(t, proxy.Kubeconfig, only(group)...)
	run.AwaitLog(t, "for=5s")
	assert.Greater(t, looks.Load(), int32(2))
	close(release)
	require.NoError(t, <-created)
	assert.Equal(t, map[string]int{"v1alpha1": 3}, w.InEtcd(t), "the race is real")

	run.Wait().Expect(t, 0)
	assertMigrated(t, w, 3)
}

func switchedBack(t *testing.T, c *testbed.Cluster, group string) {
	for i, switches := range [][]string{{"v1alpha1"}, {"v1alpha1", "v1"}} {
		w := platform.OldWidgets(t, c, fmt.Sprintf("n%d.%s", i, group), 12)
		gate := newGate(func(r *http.Request) bool { return isWidgetWrite(r) && path.Base(r.URL.Path) > "w-00005" })
		run := binary.Start(t, c.Proxy(t, gate.intercept).Kubeconfig, only(w.Group)...)
		gate.meanwhile(t, func() {
			for _, version := range switches {
				w.Store(t, version)
			}
		})
		assert.Contains(t, run.Wait().Expect(t, 3).Stdout, "changed while")
		assert.Equal(t, untrimmed, w.StoredVersions(t))
	}
}
