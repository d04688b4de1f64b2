// Package storageversion runs `cozymigrate storage-versions` on real API servers, and judges it by the bytes in etcd.
package storageversion

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const progressKey = "cozymigrate.cozystack.io/progress"

var untrimmed = []string{"v1alpha1", "v1"}

// A scenario shares its cluster with others, and keeps to its own API group.
type scenario func(t *testing.T, c *testbed.Cluster, group string)

func (s scenario) run(t *testing.T, c *testbed.Cluster, parallel bool) {
	name := strings.TrimPrefix(path.Ext(runtime.FuncForPC(reflect.ValueOf(s).Pointer()).Name()), ".")
	t.Run(name, func(t *testing.T) {
		if parallel {
			t.Parallel()
		}
		s(t, c, strings.ToLower(name)+".example.com")
	})
}

func sideBySide(t *testing.T, c *testbed.Cluster, scenarios ...scenario) {
	for _, s := range scenarios {
		s.run(t, c, true)
	}
}

func inTurn(t *testing.T, c *testbed.Cluster, scenarios ...scenario) {
	for _, s := range scenarios {
		s.run(t, c, false)
	}
}

// only is the command line for one group. Pending work makes it exit 3.
func only(group string, more ...string) []string {
	return append([]string{"storage-versions", "--strict", "--storage-groups=" + group}, more...)
}

func assertMigrated(t *testing.T, w platform.Widgets, count int) {
	t.Helper()
	assert.Equal(t, map[string]int{"v1": count}, w.InEtcd(t))
	assert.Equal(t, []string{"v1"}, w.StoredVersions(t))
	assert.NotContains(t, w.CRD(t).GetAnnotations(), progressKey)
}

func installMigrationCRDs(t *testing.T, c *testbed.Cluster) {
	t.Helper()
	root, err := binary.Root()
	require.NoError(t, err)
	for plural, kind := range map[string]string{"storageversionmigrations": "StorageVersionMigration",
		"storagestates": "StorageState"} {
		manifest, err := os.ReadFile(filepath.Join(root, "charts/cozymigrate/files/crds/migration.k8s.io_"+plural+".yaml"))
		require.NoError(t, err)
		c.Apply(t, string(manifest))
		c.Get(t, migrationAPI, kind, "wait-until-served")
	}
}

// recorder is a proxy that counts the writes to each path.
type recorder struct {
	*testbed.Proxy
	mu     sync.Mutex
	writes map[string]int
}

func record(t *testing.T, c *testbed.Cluster, intercept testbed.Interceptor) *recorder {
	r := &recorder{writes: map[string]int{}}
	r.Proxy = c.Proxy(t, func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if testbed.IsWrite(req) {
			r.mu.Lock()
			r.writes[req.URL.Path]++
			r.mu.Unlock()
		}
		if intercept == nil {
			next.ServeHTTP(w, req)
		} else {
			intercept(w, req, next)
		}
	})
	return r
}

// count is the number of writes to paths that contain part.
func (r *recorder) count(part string) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for path, writes := range r.writes {
		if strings.Contains(path, part) {
			n += writes
		}
	}
	return n
}

func isWidgetWrite(r *http.Request) bool {
	return r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/widgets/")
}

// gate holds up the first request that matches, so that a test can act at that very point.
type gate struct {
	match          func(*http.Request) bool
	once           sync.Once
	reached, ahead chan struct{}
}

func newGate(match func(*http.Request) bool) *gate {
	return &gate{match: match, reached: make(chan struct{}), ahead: make(chan struct{})}
}

// intercept holds later matches too, until the first is let go.
func (g *gate) intercept(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if g.match(r) {
		g.once.Do(func() { close(g.reached) })
		select {
		case <-g.ahead:
		case <-r.Context().Done():
		}
	}
	next.ServeHTTP(w, r)
}

func (g *gate) meanwhile(t *testing.T, act func()) {
	t.Helper()
	defer close(g.ahead)
	testbed.Eventually(t, "the request", func() error {
		select {
		case <-g.reached:
			return nil
		default:
			return errors.New("it has not come")
		}
	})
	act()
}

// webhook serves reviews on loopback, and returns the clientConfig that reaches it.
func webhook[Review any](t *testing.T, answer func(*Review)) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review Review
		if json.NewDecoder(r.Body).Decode(&review) != nil {
			return // the API server gave up
		}
		answer(&review)
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review) // likewise
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	config, err := json.Marshal(map[string]any{
		"url": server.URL, "caBundle": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	})
	require.NoError(t, err)
	return string(config)
}

// admit puts a webhook before the writes to one resource. A message from judge denies the write.
// The object named probe is always denied, which shows when the webhook is in force.
func admit(t *testing.T, c *testbed.Cluster, probe *unstructured.Unstructured,
	judge func(*admissionv1.AdmissionRequest) string) {
	t.Helper()
	probe.SetName("probe")
	kind := probe.GroupVersionKind()
	resource := kind.GroupVersion().WithResource(strings.ToLower(kind.Kind) + "s")
	config := webhook(t, func(review *admissionv1.AdmissionReview) {
		denial := "the probe"
		if review.Request.Name != "probe" {
			denial = judge(review.Request)
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: denial == "",
			Result: &metav1.Status{Message: denial}}
	})
	c.Applyf(t, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %s}
webhooks:
  - name: judge.example.com
    clientConfig: %s
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 30
    rules: [{apiGroups: [%q], apiVersions: ["*"], resources: [%s], operations: [CREATE, UPDATE]}]`,
		resource.GroupResource(), config, resource.Group, resource.Resource)
	testbed.Eventually(t, "the webhook", func() error {
		_, err := c.Dynamic.Resource(resource).Namespace("default").Create(t.Context(), probe,
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil || !strings.Contains(err.Error(), "the probe") {
			return fmt.Errorf("the probe got %w", err)
		}
		return nil
	})
}

// deny denies updates to some widgets until it is lifted.
func deny(t *testing.T, w platform.Widgets, denied func(name string) bool) (lift func()) {
	lifted := make(chan struct{})
	admit(t, w.Cluster, w.Object("v1", "", 0), func(request *admissionv1.AdmissionRequest) string {
		select {
		case <-lifted:
		default:
			if denied(request.Name) {
				return "frozen for audit"
			}
		}
		return ""
	})
	return func() { close(lifted) }
}

func named(names ...string) func(string) bool {
	return func(name string) bool { return slices.Contains(names, name) }
}

func patchWidget(t *testing.T, w platform.Widgets, version, manager, name, patch string) {
	t.Helper()
	_, err := w.Client(version).Patch(t.Context(), name, types.MergePatchType, []byte(patch),
		metav1.PatchOptions{FieldManager: manager})
	require.NoError(t, err)
}

// killPartWay starts a slow run, and kills it once it has saved a position beyond w-00003.
func killPartWay(t *testing.T, c *testbed.Cluster, args []string, holder func() *unstructured.Unstructured) {
	t.Helper()
	slow := binary.Start(t, c.Kubeconfig, append(args, "--qps=15")...)
	testbed.Eventually(t, "saved progress", func() error {
		if !strings.Contains(holder().GetAnnotations()[progressKey], "token") {
			return errors.New("there is none")
		}
		return nil
	})
	slow.Kill()
}
