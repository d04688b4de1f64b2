// Package preview gives a dry run a picture of the cluster in which its planned changes are made.
//
// It works on requests, below every client. A previewed write goes to the server only as a dry run, and what would
// come of it is kept in memory; reads get the server's answer with that laid over it. So a plan runs the very code
// that `up` does, and a migration sees earlier changes through whichever client it uses.
package preview

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// maxBytes bounds the planned objects of all clusters together.
const maxBytes = 64 << 20

const errFull = kube.Unforeseen("what follows from all these changes, as they are too many to keep in memory")

type (
	writingKey struct{}
	gapsKey    struct{}
)

// Writing lets the writes made with the returned context go into the picture.
func Writing(ctx context.Context) context.Context { return context.WithValue(ctx, writingKey{}, true) }

// ReportingGaps makes requests tell of each question that the server could not be asked.
func ReportingGaps(ctx context.Context, report func(what string)) context.Context {
	return context.WithValue(ctx, gapsKey{}, report)
}

func reportGap(ctx context.Context, what string) {
	if report, ok := ctx.Value(gapsKey{}).(func(string)); ok {
		report(what)
	}
}

// Picture holds the planned changes of one dry run, in all its clusters. The zero value is ready to use.
type Picture struct {
	mu          sync.Mutex
	bytes       int
	collections map[collection]map[string]planned // by namespace/name
}

// collection is one resource of one cluster.
type collection struct{ cluster, group, resource string }

// planned is an object as the plan leaves it. Its data is nil if it is deleted.
type planned struct {
	version string
	data    []byte
	// created says that the server does not have this object.
	created bool
}

// Wrap returns a copy of cfg whose clients see the picture of one cluster. cfg must come from kube.Configure, whose
// transport refuses every write that is not previewed here.
func (p *Picture) Wrap(cfg *rest.Config, cluster string) *rest.Config {
	server := newServer(cfg)
	cfg = rest.CopyConfig(cfg)
	cfg.ContentType = runtime.ContentTypeJSON
	prefix := ""
	if address, err := url.Parse(cfg.Host); err == nil && address.Host != "" {
		prefix = strings.TrimSuffix(address.Path, "/")
	}
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &transport{picture: p, cluster: cluster, prefix: prefix, server: server, next: next}
	})
	return cfg
}

func (p *Picture) get(c collection, key string) (planned, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	object, found := p.collections[c][key]
	return object, found
}

func (p *Picture) put(c collection, key string, object planned) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	growth := len(object.data) - len(p.collections[c][key].data)
	if p.bytes+growth > maxBytes {
		return errFull
	}
	if p.collections == nil {
		p.collections = map[collection]map[string]planned{}
	}
	if p.collections[c] == nil {
		p.collections[c] = map[string]planned{}
	}
	p.collections[c][key], p.bytes = object, p.bytes+growth
	return nil
}

// where returns the planned objects of a collection whose keys are wanted.
func (p *Picture) where(c collection, wanted func(key string) bool) map[string]planned {
	p.mu.Lock()
	defer p.mu.Unlock()
	found := map[string]planned{}
	for key, object := range p.collections[c] {
		if wanted(key) {
			found[key] = object
		}
	}
	return found
}

func (p *Picture) touches(c collection) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.collections[c]) > 0
}
