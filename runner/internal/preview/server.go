package preview

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// server knows which API versions of a cluster may be sent a dry run.
type server struct {
	client func() (*discovery.DiscoveryClient, error)

	mu        sync.Mutex
	forbidden map[schema.GroupVersion]string
}

func newServer(cfg *rest.Config) *server {
	client := sync.OnceValues(func() (*discovery.DiscoveryClient, error) {
		return discovery.NewDiscoveryClientForConfig(cfg)
	})
	return &server{client: client, forbidden: map[schema.GroupVersion]string{}}
}

// whyNoDryRun is empty for an API version that is known to honour dry runs.
func (s *server) whyNoDryRun(ctx context.Context, version schema.GroupVersion) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if why, known := s.forbidden[version]; known {
		return why
	}
	aggregated := true
	client, err := s.client()
	if err == nil {
		aggregated, err = kube.Aggregated(ctx, client.RESTClient(), version)
	}
	why := ""
	if err != nil {
		why = "its APIService cannot be read, and an aggregated API may really write on a dry run"
	} else if aggregated {
		why = "it is an aggregated API, which may really write on a dry run"
	}
	s.forbidden[version] = why
	return why
}

// dryRun asks the server what it would make of a write. The answer is nil if it cannot be asked.
func (t *transport) dryRun(r request, req *http.Request) (*answer, error) {
	if why := t.server.whyNoDryRun(r.Context(), r.GroupVersion()); why != "" {
		unchecked(r, why)
		return nil, nil
	}
	if _, redefined := t.picture.get(t.definitions(), keyOf("", r.GroupResource().String())); redefined {
		unchecked(r, "an earlier change of the plan edits its CustomResourceDefinition")
		return nil, nil
	}
	query := req.URL.Query()
	query.Set("dryRun", "All")
	req.URL.RawQuery = query.Encode()
	reply, err := t.send(req)
	switch {
	case err != nil:
		return nil, err
	case reply.ok():
	case kube.IsUnauthorized(reply.err()):
		unchecked(r, "these credentials may not make the dry run")
		return nil, nil
	case strings.Contains(reply.err().Error(), "does not support dry run"):
		unchecked(r, "a webhook does not support dry runs")
		return nil, nil
	}
	return &reply, nil
}

func unchecked(r request, why string) {
	reportGap(r.Context(), fmt.Sprintf("whether the server will accept the changes to %s: %s", r.GroupResource(), why))
}
