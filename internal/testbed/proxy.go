package testbed

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// An Interceptor sees each request first, and passes it on by calling next.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Proxy stands between a client and a cluster, to watch requests or to spoil them.
type Proxy struct {
	Config     *rest.Config
	Kubeconfig string // a file

	interceptor atomic.Pointer[Interceptor]
}

// Proxy serves the cluster at a second loopback address until t ends. A nil interceptor passes everything.
func (c *Cluster) Proxy(t T, intercept Interceptor) *Proxy {
	t.Helper()
	target, err := url.Parse(c.Config.Host)
	Must(t, err)
	quiet := log.New(io.Discard, "", 0)
	next := httputil.NewSingleHostReverseProxy(target)
	next.ErrorLog = quiet
	next.Transport, err = rest.TransportFor(c.Config)
	Must(t, err)

	p := &Proxy{Config: rest.CopyConfig(c.Config)}
	p.Intercept(intercept)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept := *p.interceptor.Load(); intercept != nil {
			intercept(w, r, next)
			return
		}
		next.ServeHTTP(w, r)
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, quiet
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})

	p.Config.Host = server.URL
	p.Config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	p.Kubeconfig = KubeconfigFile(t, p.Config)
	return p
}

// Intercept replaces the interceptor.
func (p *Proxy) Intercept(intercept Interceptor) { p.interceptor.Store(&intercept) }

// IsWrite tells a request that can change a cluster.
func IsWrite(r *http.Request) bool {
	return r.Method != http.MethodGet && !r.URL.Query().Has("dryRun") && !strings.HasSuffix(r.URL.Path, "accessreviews")
}

// Body reads a request's body and leaves it readable.
func Body(r *http.Request) string {
	body, _ := io.ReadAll(r.Body) // a client that went away leaves a short body, which the server refuses
	r.Body = io.NopCloser(strings.NewReader(string(body)))
	return string(body)
}

// Refuse answers as an API server that fails a request.
func Refuse(w http.ResponseWriter, code int, message string) {
	status := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false).ErrStatus
	status.Kind, status.APIVersion, status.Message = "Status", "v1", message
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(status) // the client may be gone
}

// Matches tells a request by its method and a part of its path. A dry run matches nothing.
func Matches(r *http.Request, method, pathPart string) bool {
	return r.Method == method && strings.Contains(r.URL.Path, pathPart) && !r.URL.Query().Has("dryRun")
}

// Before calls do once, just before the first matching request is passed on.
func Before(method, pathPart string, do func()) Interceptor {
	var once sync.Once
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if Matches(r, method, pathPart) {
			once.Do(do)
		}
		next.ServeHTTP(w, r)
	}
}

// Failing refuses every matching request.
func Failing(method, pathPart string, code int, message string) Interceptor {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if Matches(r, method, pathPart) {
			Refuse(w, code, message)
			return
		}
		next.ServeHTTP(w, r)
	}
}

// Hanging answers no matching request, and signals each on reached if there is room.
func Hanging(method, pathPart string, reached chan<- struct{}) Interceptor {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !Matches(r, method, pathPart) {
			next.ServeHTTP(w, r)
			return
		}
		Body(r)
		select {
		case reached <- struct{}{}:
		default:
		}
		<-r.Context().Done()
	}
}

// Tally counts the requests that pass.
type Tally struct{ Requests, Writes atomic.Int64 }

// Count is an Interceptor.
func (t *Tally) Count(w http.ResponseWriter, r *http.Request, next http.Handler) {
	t.Requests.Add(1)
	if IsWrite(r) {
		t.Writes.Add(1)
	}
	next.ServeHTTP(w, r)
}
