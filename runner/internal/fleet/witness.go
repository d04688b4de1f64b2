package fleet

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// witness is a RoundTripper that notes what the brake has to know about a visit: whether it has changed anything,
// and whether the server has let it down.
type witness struct {
	next  http.RoundTripper
	wrote *atomic.Bool
	// failed, if set, notes a request that got no answer, or was refused for the runner's want of rights.
	failed *atomic.Bool
	// stalled, if set, is called when a request has gone unanswered for as long as a probe may.
	stalled func()
	// ended, if set, is told whether the server answered a request, and how long that was waited for.
	ended func(answered bool, waited time.Duration)
}

func (w *witness) RoundTrip(req *http.Request) (*http.Response, error) {
	if w.stalled != nil {
		defer time.AfterFunc(probeTimeout, w.stalled).Stop()
	}
	sent := time.Now()
	resp, err := w.next.RoundTrip(req)
	if w.ended != nil {
		w.ended(err == nil && resp.StatusCode < http.StatusInternalServerError, time.Since(sent))
	}
	if err == nil && resp.StatusCode/100 == 2 && changesSomething(req) {
		w.wrote.Store(true)
	}
	if w.failed != nil && req.Context().Err() == nil && isOutage(resp, err) {
		w.failed.Store(true)
	}
	return resp, err
}

// changesSomething leaves out locks and questions, which leave nobody worse off.
func changesSomething(req *http.Request) bool {
	if req.Method == http.MethodGet || req.Method == http.MethodHead || req.URL.Query().Has("dryRun") {
		return false
	}
	return !strings.Contains(req.URL.Path, "/apis/coordination.k8s.io/") &&
		!strings.Contains(req.URL.Path, "/apis/authorization.k8s.io/")
}

func isOutage(resp *http.Response, err error) bool {
	if err != nil {
		return !errors.Is(err, kube.ErrReadOnly) && !errors.Is(err, kube.ErrTooLarge)
	}
	code := resp.StatusCode
	return code == http.StatusUnauthorized || code == http.StatusForbidden || code == http.StatusTooManyRequests ||
		code >= http.StatusInternalServerError
}
