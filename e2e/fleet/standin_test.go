package fleet_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

func init() { binary.Package = "./e2e/fleet/testdata/program" }

// standIns is one TLS server that plays any number of tenants, each known by its token. A tenant has one ConfigMap,
// which the program's migration 38 edits. The runner still makes a connection of its own to each.
type standIns struct {
	management *testbed.Cluster
	server     *testbed.Proxy

	mu       sync.Mutex
	edited   map[string]bool
	requests map[string]int
	// odd are the tenants that answer their lists in a way of their own.
	odd map[string]http.HandlerFunc
}

func newStandIns(t testbed.T) *standIns {
	s := &standIns{
		management: testbed.Start(t, testbed.Options{}),
		edited:     map[string]bool{}, requests: map[string]int{}, odd: map[string]http.HandlerFunc{},
	}
	s.management.InstallFlux(t)
	platform.SetVersion(t, s.management, platform.Namespace, "38")
	s.management.Namespace(t, "fleet")
	s.server = s.management.Proxy(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) { s.serve(w, r) })
	return s
}

var helmReleases = schema.FromAPIVersionAndKind(platform.FluxAPI, "").GroupVersion().WithResource("helmreleases")

func (s *standIns) enrol(t testing.TB, name string, odd http.HandlerFunc) {
	s.setOdd(name, odd)
	releases := s.management.Dynamic.Resource(helmReleases).Namespace("fleet")
	_, err := releases.Create(t.Context(), &unstructured.Unstructured{
		Object: map[string]any{
			"apiVersion": platform.FluxAPI, "kind": "HelmRelease",
			"metadata": map[string]any{
				"name": name, "labels": map[string]any{"apps.cozystack.io/application.kind": "Kubernetes"},
			},
			"spec": map[string]any{
				"interval": "5m", "chartRef": map[string]any{"kind": "OCIRepository", "name": "app"},
			},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	cfg := rest.CopyConfig(s.server.Config)
	cfg.BearerToken = name
	_, err = s.management.Client.CoreV1().Secrets("fleet").Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name + "-admin-kubeconfig"},
		Data:       map[string][]byte{"super-admin.conf": testbed.Kubeconfig(t, cfg)},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func (s *standIns) setOdd(name string, odd http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.odd[name] = odd
}

// takeRequests returns each tenant's number of requests since it was last called.
func (s *standIns) takeRequests() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := s.requests
	s.requests = map[string]int{}
	return requests
}

func (s *standIns) serve(w http.ResponseWriter, r *http.Request) {
	tenant := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	s.mu.Lock()
	s.requests[tenant]++
	s.edited[tenant] = s.edited[tenant] || r.Method == http.MethodPatch
	size, odd := map[bool]string{false: "small", true: "medium"}[s.edited[tenant]], s.odd[tenant]
	s.mu.Unlock()

	settings := fmt.Sprintf(`{"kind":"ConfigMap","apiVersion":"v1","data":{"size":%q},
"metadata":{"namespace":"default","name":"settings","uid":"1","resourceVersion":"%d"}}`, size, len(size))
	w.Header().Set("Content-Type", "application/json")
	switch r.URL.Path {
	case "/version":
		_, _ = io.WriteString(w, `{"major":"1"}`)
	case "/api/v1/namespaces/default/configmaps/settings":
		_, _ = io.WriteString(w, settings)
	case "/api/v1/namespaces/default/configmaps":
		if odd != nil {
			odd(w, r)
			return
		}
		_, _ = io.WriteString(w, list(settings, ""))
	default:
		testbed.Refuse(w, http.StatusNotFound, "the stand-in has no "+r.URL.Path)
	}
}

func list(items, next string) string {
	return `{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"continue":"` + next + `"},"items":[` + items + `]}`
}
