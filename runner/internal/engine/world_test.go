package engine

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history/historytest"
	"github.com/cozystack/cozymigrate/runner/internal/script"
	"github.com/cozystack/cozymigrate/runner/internal/status"
)

// world is a cluster in memory: the counter, the history, and what the tests' migrations did to it.
type world struct {
	t *testing.T
	historytest.ConfigMaps
	// Settings are those of the next command.
	Settings

	log       bytes.Buffer
	events    []status.Event
	published *status.Status
	locks     int

	mu  sync.Mutex
	ran []string
	// trouble is what a migration's change returns, by name. done are those that need no change.
	trouble map[string]error
	done    map[string]bool
}

// newWorld has a counter at a version, or none for "".
func newWorld(t *testing.T, version string) *world {
	w := &world{t: t, trouble: map[string]error{}, done: map[string]bool{}}
	w.Settings = Settings{Namespace: "ns", ConfigMap: "v", Log: slog.New(slog.NewTextHandler(&w.log, nil))}
	if version != "" {
		w.setVersion(version)
	}
	return w
}

func (w *world) setVersion(version string) { w.Set("v", versionKey, version) }

func (w *world) version() string {
	if counter := w.Object("v"); counter != nil {
		return counter.Data[versionKey]
	}
	return ""
}

func (w *world) builtin(migrations ...runner.Migration) {
	w.Sets = []Set{{Name: "first", Migrations: migrations}}
}

func (w *world) engine() *Engine {
	return &Engine{
		Settings: w.Settings, Env: &runner.Env{Log: w.Log, Concurrency: 4, DryRun: w.DryRun},
		configMaps: &w.ConfigMaps, lock: &memoryLock{w, rand.Text()}, publisher: w,
	}
}

func (w *world) Announce(_ context.Context, event status.Event) { w.events = append(w.events, event) }

func (w *world) Publish(_ context.Context, s *status.Status, _ string) { w.published = s }

func (w *world) lastEvent() status.Event { return w.events[len(w.events)-1] }

// up runs `up`, and returns what was applied in order.
func (w *world) up() (ran []string, err error) {
	w.ran = nil
	_, err = w.engine().Up(w.t.Context())
	return w.ran, err
}

func (w *world) mustUp() []string {
	w.t.Helper()
	ran, err := w.up()
	require.NoError(w.t, err)
	return ran
}

func (w *world) plan() (*Report, error) {
	w.DryRun = true
	defer func() { w.DryRun = false }()
	return w.engine().Up(w.t.Context())
}

func (w *world) stamp(version int) {
	w.t.Helper()
	_, err := w.engine().Stamp(w.t.Context(), version)
	require.NoError(w.t, err)
}

func (w *world) status() *status.Status {
	w.t.Helper()
	s, err := w.engine().Status(w.t.Context())
	require.NoError(w.t, err)
	return s
}

func (w *world) state(from int) status.Migration {
	w.t.Helper()
	for _, m := range w.status().Migrations {
		if m.From == from {
			return m
		}
	}
	w.t.Fatalf("the status has no migration %d", from)
	return status.Migration{}
}

// change is needed until it has been applied without trouble.
func (w *world) change(name string) []runner.Change {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.done[name] {
		return nil
	}
	return []runner.Change{{Subject: object, Action: name, Apply: func(context.Context) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.ran = append(w.ran, name)
		w.done[name] = w.trouble[name] == nil
		return w.trouble[name]
	}}}
}

var (
	object  = runner.Subject{Kind: "Widget", Name: "w"}
	notNow  = &runner.Pending{Reason: "not now", Remedy: "wait"}
	errBoom = errors.New("boom")
)

// migration is deferrable, and makes one change called by its number.
func (w *world) migration(from int, after ...int) runner.Migration {
	return runner.Migration{
		From: from, Name: fmt.Sprint("m", from), Deferrable: true, After: after,
		Plan: func(context.Context, *runner.Env) ([]runner.Change, error) { return w.change(strconv.Itoa(from)), nil },
	}
}

// script stamps the counter, unless it has trouble. errSilent makes it exit 0 without stamping.
func (w *world) script(from int) script.Script {
	name := fmt.Sprint("script ", from)
	return script.Script{From: from, Path: fmt.Sprint("/", from), Checksum: "a",
		Run: func(context.Context, *runner.Env, int) error {
			w.ran = append(w.ran, name)
			if errors.Is(w.trouble[name], errSilent) {
				return nil
			}
			if w.trouble[name] == nil {
				w.setVersion(strconv.Itoa(from + 1))
			}
			return w.trouble[name]
		},
	}
}

var errSilent = errors.New("silent")

func states(s *status.Status) (states []apply.Outcome) {
	for _, m := range s.Migrations {
		states = append(states, m.State)
	}
	return states
}

type memoryLock struct {
	world    *world
	identity string
}

func (l *memoryLock) Hold(ctx context.Context, work func(context.Context) error) error {
	l.world.locks++
	return work(ctx)
}

func (*memoryLock) Confirm(context.Context) error { return nil }

func (*memoryLock) Holder(context.Context) (string, bool, error) { return "", false, nil }

func (l *memoryLock) Identity() string { return l.identity }
