package runnertest

import (
	"slices"
	"sync"
	"testing"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

// Shared is one cluster that many tests take turns with, which spares each the seconds of starting its own.
// Keep it in a package variable. It runs from the first call of Turn until the last of those tests has ended.
type Shared struct {
	Options Options
	// Setup, if set, is called once, to add what every test needs, such as CRDs and tenants.
	Setup func(*Cluster)

	mu      sync.Mutex
	fixture testbed.Shared[*site]
	turn    sync.Mutex
}

// Turn waits until no other test has the cluster, and puts every object back as Setup left it when t ends.
// It calls t.Parallel, since the cluster can be kept only for tests that have begun.
func (s *Shared) Turn(t *testing.T) *Cluster {
	t.Helper()
	shared := s.get(t)
	t.Parallel()
	s.turn.Lock()
	t.Cleanup(s.turn.Unlock)

	c := &Cluster{Config: shared.bed.Config, t: t, owner: t, site: shared.clone()}
	c.settle()
	t.Cleanup(c.snapshot())
	return c
}

func (s *Shared) get(t *testing.T) *site {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fixture.Start = func(owner testbed.T) *site {
		c := start(t, owner, s.Options)
		if s.Setup != nil {
			s.Setup(c)
		}
		return c.site
	}
	return s.fixture.Get(t)
}

// clone keeps the tenants and the rules that one test adds from the next.
func (s *site) clone() *site {
	copied := *s
	copied.ignored, copied.tenants = slices.Clone(s.ignored), nil
	for _, tenant := range s.tenants {
		copied.tenants = append(copied.tenants, tenant.clone())
	}
	return &copied
}
