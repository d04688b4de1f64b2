package fleet

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	stateKey    = "fleet"
	stateFormat = 1
	// saveGrace lets a run that was stopped still write down how far it got.
	saveGrace = 10 * time.Second
)

// state is what one run of a migration tells the next about the fleet. docs/tenants.md describes its JSON.
//
// Tenants that are finished are not listed. A first run goes through them in the order of their names, so one name
// stands for all that it has yet to start, and each save stays small however large the fleet is.
type state struct {
	Format int    `json:"format"`
	Source Source `json:"source"`
	// Complete says that nothing was left to do. A retry that finds it is of a later run, which was killed before it
	// could store anything.
	Complete bool `json:"complete,omitempty"`
	// Unvisited says that the tenants whose names sort after After were never started.
	Unvisited bool   `json:"unvisited,omitempty"`
	After     string `json:"after,omitempty"`
	// Unsure says that something may be down in any tenant.
	Unsure bool `json:"unsure,omitempty"`
	// Tenants are those that were started and are not finished.
	Tenants map[string]condition `json:"tenants,omitempty"`
}

// condition is why a tenant needs another visit.
type condition string

const (
	finished condition = ""
	pending  condition = "pending"
	// unsure is for a tenant where something may be down, since a run that was writing there did not end in order.
	unsure condition = "unsure"
	// down and failed are for a tenant that was left worse off, with urgent work or by an error after a write.
	down   condition = "down"
	failed condition = "failed"
	// restored is for a tenant that was down and is back, but where the migration may do the same again.
	restored condition = "restored"
)

func (c condition) worseOff() bool { return c == down || c == failed }

// harmed tells the tenants that the migration has hurt before. To try them again puts no further one at risk.
func (c condition) harmed() bool { return c.worseOff() || c == restored }

func (c condition) mayBeDown() bool { return c == unsure || c.worseOff() }

// store is the part of apply.Store that holds the state.
type store interface {
	Load(key string, into any) error
	Save(ctx context.Context, key string, value any) error
}

// tracker keeps the state during a run. With a nil store it keeps it only in memory.
type tracker struct {
	store store

	mu      sync.Mutex
	state   state
	hurt    sets.Set[string] // tenants that are worse off
	version int              // of the state

	saving sync.Mutex
	saved  int
}

func loadTracker(s store) (*tracker, error) {
	t := &tracker{store: s, hurt: sets.New[string]()}
	if s != nil {
		if err := s.Load(stateKey, &t.state); err != nil {
			return nil, fmt.Errorf("reading which tenants are unfinished: %w", err)
		}
	}
	if t.state.Format > stateFormat {
		return nil, fmt.Errorf("its record of tenants has format %d, and this build reads up to %d; use a newer build",
			t.state.Format, stateFormat)
	}
	if t.state.Tenants == nil {
		t.state.Tenants = map[string]condition{}
	}
	for name, c := range t.state.Tenants {
		if c.worseOff() {
			t.hurt.Insert(name)
		}
	}
	return t, nil
}

// update changes the fields of the state other than Tenants.
func (t *tracker) update(change func(*state)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.state)
	t.state.Format = stateFormat
	t.version++
}

func (t *tracker) get(name string) condition {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state.Tenants[name]
}

func (t *tracker) set(name string, c condition) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.setLocked(name, c)
}

func (t *tracker) setLocked(name string, c condition) {
	if t.state.Tenants[name] == c {
		return
	}
	if t.hurt.Delete(name); c.worseOff() {
		t.hurt.Insert(name)
	}
	if t.version++; c == finished {
		delete(t.state.Tenants, name)
	} else {
		t.state.Tenants[name] = c
	}
}

// start lists a tenant as unfinished. With inOrder, it also moves the boundary of the unvisited ones past it.
func (t *tracker) start(name string, inOrder bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if inOrder {
		t.state.After = name
		t.version++
	}
	if t.state.Tenants[name] == finished {
		t.setLocked(name, pending)
	}
}

func (t *tracker) worseOff() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.hurt)
}

func (t *tracker) worseOffNames() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return sets.List(t.hurt)
}

func (t *tracker) snapshot() (state, int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	copied := t.state
	copied.Tenants = maps.Clone(copied.Tenants)
	return copied, t.version
}

// save returns once the state as it is now is stored. Callers that come during one write share the next.
func (t *tracker) save(ctx context.Context) error {
	t.mu.Lock()
	needed := t.version
	t.mu.Unlock()

	t.saving.Lock()
	defer t.saving.Unlock()
	if t.store == nil || t.saved >= needed {
		return nil
	}
	ctx, cancel := kube.Outlast(kube.Writable(ctx), saveGrace)
	defer cancel()
	latest, version := t.snapshot()
	if err := t.store.Save(ctx, stateKey, latest); err != nil {
		return fmt.Errorf("storing which tenants are unfinished: %w", err)
	}
	t.saved = version
	return nil
}
