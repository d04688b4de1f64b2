package testbed

import (
	"os"
	"slices"
	"sync"
)

// Shared is a fixture that tests use together, since a control plane takes seconds to start.
// It stops when its last user ends, so tests should call Get before t.Parallel.
type Shared[F any] struct {
	Start func(T) F

	turn, mu sync.Mutex
	users    int
	fixture  *F
	cleanups []func()
}

// Get returns the fixture, starting it if need be.
func (s *Shared[F]) Get(t T) F {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users++
	t.Cleanup(s.leave)
	if s.fixture == nil {
		s.fixture = new(s.Start(outliving{t, &s.cleanups}))
	}
	return *s.fixture
}

// Turn is Get for a test that needs the fixture to itself. It runs beside other tests, but not beside the fixture's.
func (s *Shared[F]) Turn(t interface {
	T
	Parallel()
}) F {
	t.Helper()
	fixture := s.Get(t)
	t.Parallel()
	s.turn.Lock()
	t.Cleanup(s.turn.Unlock)
	return fixture
}

func (s *Shared[F]) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users > 0 {
		return
	}
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	s.fixture, s.cleanups = nil, nil
}

// outliving is a T whose cleanups run after it has ended.
type outliving struct {
	T
	cleanups *[]func()
}

func (o outliving) Cleanup(f func()) { *o.cleanups = append(*o.cleanups, f) }

func (o outliving) TempDir() string {
	dir, err := os.MkdirTemp("", "testbed")
	Must(o, err)
	o.Cleanup(func() { _ = os.RemoveAll(dir) }) // no test is left to report to
	return dir
}
