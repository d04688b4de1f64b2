package apply_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/apply/applytest"
)

type changes = []runner.Change

// world stands in for a cluster: a thing is done once its change has been applied.
type world struct {
	mu      sync.Mutex
	applied []string
	store   applytest.Store
}

func thing(name string) runner.Subject { return runner.Subject{Kind: "Thing", Name: name} }

func (w *world) times(name string) (n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, applied := range w.applied {
		if applied == name {
			n++
		}
	}
	return n
}

// always returns a change that no plan sees as done.
func (w *world) always(name string) runner.Change {
	return runner.Change{Subject: thing(name), Verb: runner.VerbEdit, Action: "do", Apply: func(context.Context) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.applied = append(w.applied, name)
		return nil
	}}
}

func (w *world) do(name string) runner.Change {
	if w.times(name) > 0 {
		return runner.Change{}
	}
	return w.always(name)
}

func blocked(name string, code runner.Code) runner.Change {
	return runner.Block(thing(name), &runner.Pending{Reason: "no", Remedy: "wait", Code: code})
}

func (w *world) job(plan func() changes) apply.Job {
	return apply.Job{
		Migration: runner.Migration{
			Name: "test", Deferrable: true,
			Plan: func(context.Context, *runner.Env) (changes, error) {
				return plan(), nil
			},
		},
		Env: &runner.Env{Concurrency: 4, Log: slog.New(slog.DiscardHandler)}, Store: &w.store,
	}
}

func outcomes(t *testing.T, job apply.Job) (lines []string) {
	t.Helper()
	result, err := apply.Run(t.Context(), job)
	require.NoError(t, err)
	for _, item := range result.Changes {
		line := item.Name + " " + string(item.Outcome)
		if item.Outcome == apply.Pending {
			line = item.Name + " " + string(item.Code)
		}
		if item.Cluster != "" {
			line += " in " + item.Cluster
		}
		lines = append(lines, line)
	}
	return lines
}

func group(subject runner.Subject, plan func() changes) runner.Change {
	return runner.Group(subject, func(context.Context) (changes, error) { return plan(), nil })
}

func TestWhatHoldsBackWhat(t *testing.T) {
	for name, c := range map[string]struct {
		plan func(*world) changes
		want []string
	}{
		"a list is a sequence": {
			func(w *world) changes { return changes{w.do("a"), blocked("b", ""), w.do("c")} },
			[]string{"a done", "b Blocked", "c HeldBack"},
		},
		"parallel work holds back only what follows it": {
			func(w *world) changes { return changes{runner.Parallel(blocked("a", "Own"), w.do("b")), w.do("c")} },
			[]string{"b done", "a Own", "c HeldBack"},
		},
		"sequences side by side": {
			func(w *world) changes {
				return changes{runner.Parallel(runner.Sequence(blocked("a", ""), w.do("b")), runner.Sequence(w.do("c"), w.do("d")))}
			},
			[]string{"c done", "d done", "a Blocked", "b HeldBack"},
		},
		"a skip and work for later hold nothing back": {
			func(w *world) changes {
				return changes{runner.Skip(thing("a"), "why"), blocked("b", runner.CodeLater), w.do("c")}
			},
			[]string{"c done", "a skipped", "b Later"},
		},
		"a pending group still holds back in the next round": {
			func(w *world) changes {
				return changes{w.do("a"), group(thing("g"), func() changes { return changes{blocked("b", "")} }), w.do("c")}
			},
			[]string{"a done", "b Blocked", "c HeldBack"},
		},
		"the same object is pending in each of three groups": {
			func(*world) (all changes) {
				for _, cluster := range []string{"x", "y", ""} {
					subject := runner.Subject{Cluster: cluster, Kind: "Cluster"}
					all = append(all, group(subject, func() changes { return changes{blocked("a", "")} }))
				}
				return changes{runner.Parallel(all...)}
			},
			[]string{"a Blocked", "a Blocked in x", "a Blocked in y"},
		},
		"an object keeps its gravest reason": {
			func(*world) changes {
				return changes{blocked("a", runner.CodeLater), blocked("a", runner.CodeStillDown)}
			},
			[]string{"a StillDown"},
		},
		"a change that keeps coming back": {
			func(w *world) changes { return changes{w.always("a")} },
			[]string{"a done", "a Ineffective"},
		},
		"a change is the same whatever its words": {
			func(w *world) changes {
				c := w.always("a")
				c.Action, c.Once = fmt.Sprint("after ", w.times("a")), true
				return changes{c}
			},
			[]string{"a done"},
		},
	} {
		w := &world{}
		assert.Equal(t, c.want, outcomes(t, w.job(func() changes { return c.plan(w) })), name)
	}
}

func TestOneObjectARoundFinishes(t *testing.T) {
	w := &world{}
	assert.Len(t, outcomes(t, w.job(func() changes {
		if len(w.applied) == 200 {
			return nil
		}
		return changes{w.do(fmt.Sprint(len(w.applied)))}
	})), 200)
	assert.Len(t, w.applied, 200)
}

func TestOnePlanMayHaveManyChangesOfOneObject(t *testing.T) {
	w := &world{}
	outcomes(t, w.job(func() (all changes) {
		for i := range 150 {
			c := w.always("a")
			c.Verb, c.Action, c.Once = "", fmt.Sprint(i), true
			all = append(all, c)
		}
		return all
	}))
	assert.Len(t, w.applied, 150)
}

func TestOnlyToleratedWorkMayStayInAMigrationThatCannotFinishLate(t *testing.T) {
	for code, fails := range map[runner.Code]bool{"": true, runner.CodeLater: false, runner.CodeUndone: false} {
		job := new(world).job(func() changes { return changes{blocked("a", code)} })
		job.Migration.Deferrable = false
		_, err := apply.Run(t.Context(), job)
		assert.Equal(t, fails, err != nil, code)
	}
}

func TestNestedGroupsShareOneBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inFlight, most atomic.Int32
		var mu sync.Mutex
		slow := runner.Change{Verb: runner.VerbRun, Once: true, Apply: func(context.Context) error {
			mu.Lock()
			most.Store(max(most.Load(), inFlight.Add(1)))
			mu.Unlock()
			time.Sleep(time.Second)
			inFlight.Add(-1)
			return nil
		}}
		inner := group(thing("g"), func() changes { return changes{runner.Parallel(slices.Repeat(changes{slow}, 8)...)} })
		job := new(world).job(func() changes { return changes{runner.Parallel(slices.Repeat(changes{inner}, 8)...)} })
		assert.Len(t, outcomes(t, job), 64)
		assert.EqualValues(t, job.Env.Concurrency, most.Load())
	})
}

func TestAMigrationIsPendingWhereverAnEarlierOneIs(t *testing.T) {
	earlier := func(name string) apply.Item {
		return apply.Item{Subject: thing(name), Outcome: apply.Pending, Code: runner.CodeBlocked}
	}
	w := &world{}
	job := w.job(func() changes { return changes{runner.Parallel(w.do("a"), w.do("b"))} })
	job.Blockers = []apply.Item{{Outcome: apply.Pending}}
	assert.Equal(t, []string{" HeldBack"}, outcomes(t, job))
	job.Blockers = []apply.Item{earlier("a"), earlier("not in the plan")}
	assert.Equal(t, []string{"b done", "a HeldBack", "not in the plan HeldBack"}, outcomes(t, job))
	assert.Equal(t, []string{"b"}, w.applied)
}

func TestNothingIsAppliedWhoseNoteIsNotStored(t *testing.T) {
	w := &world{}
	job := w.job(func() changes {
		c := w.do("a")
		c.Recorded = true
		return changes{runner.Sequence(c)}
	})
	w.store.Refusal = errors.New("it does not fit")
	_, err := apply.Run(t.Context(), job)
	require.ErrorContains(t, err, "it does not fit")
	assert.Empty(t, w.applied)

	w.store.Refusal = nil
	assert.Equal(t, []string{"a done"}, outcomes(t, job))
	assert.Len(t, w.store.Notes, 1)
}

func TestAnUndoneEditIsPendingAndNotRepeated(t *testing.T) {
	w := &world{}
	wanted := []string{"a"}
	job := w.job(func() (all changes) {
		for _, name := range wanted {
			c := w.do(name)
			c.Source = "Git"
			all = append(all, c)
		}
		return changes{runner.Parallel(all...)}
	})
	job.Migration.Recheck = true
	assert.Equal(t, []string{"a done"}, outcomes(t, job))
	assert.Equal(t, []string{apply.WatchedKey}, w.store.Keys(""))

	job.Scope = apply.Rechecking
	assert.Empty(t, outcomes(t, job))
	w.applied, wanted = nil, []string{"a", "new"}
	assert.Equal(t, []string{"a Undone"}, outcomes(t, job))
	job.Scope = apply.Everything
	assert.Equal(t, []string{"new done", "a Undone"}, outcomes(t, job))
	assert.Equal(t, []string{"new"}, w.applied)
}

func TestAnEditIsWatchedThoughItsRunWasKilled(t *testing.T) {
	w := &world{}
	ctx, kill := context.WithCancel(t.Context())
	job := w.job(func() changes {
		if w.times("a") > 0 {
			kill()
		}
		c := w.do("a")
		c.Source = "Git"
		return changes{c}
	})
	job.Migration.Recheck = true
	_, err := apply.Run(ctx, job)
	require.Error(t, err)

	assert.Empty(t, outcomes(t, job))
	w.applied = nil
	assert.Equal(t, []string{"a Undone"}, outcomes(t, job))
}

func TestAPlanThatIgnoresTheDeadlineIsLeftBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, apply.ErrDeadline)
		defer cancel()
		never := make(chan struct{})
		defer close(never)
		result, err := apply.Run(ctx, new(world).job(func() changes {
			<-never
			return nil
		}))
		require.NoError(t, err)
		assert.True(t, result.Unplanned)
		assert.True(t, result.Has(runner.CodeTimedOut))
	})
}

func TestADryRunSaysWhatItCannotSee(t *testing.T) {
	w := &world{}
	job := w.job(func() changes { return changes{w.do("a")} })
	job.Env.DryRun = true
	result, err := apply.Run(t.Context(), job)
	require.NoError(t, err)
	assert.Empty(t, w.applied)
	assert.Equal(t, apply.Counts{Planned: 1}, result.Counts)
	assert.True(t, result.Opaque)
	assert.Contains(t, result.Unknown[0], "a later phase")

	job.Migration.Plan = func(context.Context, *runner.Env) (changes, error) { return nil, runner.ErrNotInstalled }
	_, err = apply.Run(t.Context(), job)
	require.Error(t, err, "nothing before it could install the kind")
	job.Blind = true
	result, err = apply.Run(t.Context(), job)
	require.NoError(t, err)
	assert.Equal(t, apply.Planned, result.Outcome)
}
