package apply

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// These limits end a plan that never runs out of work.
const (
	maxApplies = 3    // of one change
	maxPasses  = 100  // of rounds that write to one subject
	maxRounds  = 1000 // of one plan
)

// abandonAfter is how long a plan may ignore the end of its context. It cannot write, so it is safe to leave behind.
const abandonAfter = planGrace + time.Second

var errTimeLimit = errors.New("its time limit came")

type planFunc func(context.Context) ([]runner.Change, error)

// loop plans, applies and plans again, for one migration or one group.
type loop struct {
	*run
	group runner.Change

	rounds  int
	settled []*entry // what applying came to, over all rounds

	attemptsMu sync.Mutex
	attempts   map[uint64]*attempt // by attemptKey
}

// attempt is what became of one change so far.
type attempt struct {
	pending *entry
	// effect is the change's Effect when it was last applied, and varied says that it was not always the same.
	effect uint64
	varied bool
	// made is set once the change has been applied without an error.
	made  bool
	times int16
	// once says that the change is not to be applied again.
	once bool
	// overwritten says that a later change of its plan undid it on purpose.
	overwritten atomic.Bool
}

func (a *attempt) finished(c runner.Change) bool {
	return a.once || a.overwritten.Load() && a.effect == c.Effect
}

func (a *attempt) count(c runner.Change) {
	a.varied = a.varied || a.times > 0 && a.effect != c.Effect
	a.times++
	a.effect, a.once = c.Effect, c.Once
	a.overwritten.Store(false)
}

func (r *run) newLoop(group runner.Change) *loop {
	return &loop{run: r, group: group, attempts: map[uint64]*attempt{}}
}

// converge repeats plan and apply until a plan has nothing more that can be applied.
func (l *loop) converge(ctx context.Context, plan planFunc) ([]*entry, error) {
	var standing []*entry // what the latest plan skipped or left pending
	for ; ; l.rounds++ {
		round := l.newRound()
		changes, err := l.plan(ctx, plan)
		if l.rounds > 0 && cutShort(ctx, err) {
			return l.unverified(ctx, standing), nil
		}
		if err != nil {
			return l.merge(standing), l.unlessUnforeseen(err)
		}

		entries, err := round.handleList(ctx, changes, place{cluster: l.group.Subject.Cluster, width: l.group.Width})
		standing = l.keep(entries)
		if err != nil || !round.progress.Load() || round.opaque.Load() || l.group.Once {
			return l.merge(standing), err
		}
		if context.Cause(ctx) != nil {
			return l.unverified(ctx, standing), nil //nolint:nilerr // Running out of time leaves the work pending.
		}
	}
}

// plan calls a plan with a context that cannot write, and does not wait for one that overstays the run.
func (l *loop) plan(ctx context.Context, plan planFunc) ([]runner.Change, error) {
	var changes []runner.Change
	done := make(chan error, 1)
	go func() {
		done <- l.shield(func() (err error) {
			changes, err = plan(kube.ReadOnly(ctx))
			return err
		})
	}()
	patience, cancel := kube.Outlast(ctx, abandonAfter)
	defer cancel()
	select {
	case err := <-done:
		return changes, err
	case <-patience.Done():
		return nil, context.Cause(ctx)
	}
}

// keep stores what a round applied, and returns the rest.
func (l *loop) keep(entries []*entry) (standing []*entry) {
	var fresh []*entry
	for _, e := range entries {
		if e.applied {
			fresh = append(fresh, e)
		} else if !e.echo {
			standing = append(standing, e)
		}
	}
	if len(l.settled) > 0 && len(fresh) > 0 {
		// An object that one change could not handle is no longer pending once another has, unless a later plan
		// still asks for that change.
		fixed := map[runner.Subject]bool{}
		for item := range unfold(fresh) {
			fixed[item.Subject] = fixed[item.Subject] || item.Outcome == Done
		}
		l.settled = slices.DeleteFunc(l.settled, func(e *entry) bool {
			return e.Outcome == Pending && fixed[e.Subject] && !e.nested && !e.Urgent
		})
	}
	l.settled = append(l.settled, fresh...)
	return standing
}

// merge joins what was applied with what stands, and counts each pending object once, by its gravest reason.
func (l *loop) merge(standing []*entry) []*entry {
	all := slices.Concat(l.settled, standing)
	gravest := map[runner.Subject]*entry{}
	for _, e := range all {
		if other := gravest[e.Subject]; e.Outcome == Pending && !e.nested &&
			(other == nil || e.gravity() > other.gravity()) {
			gravest[e.Subject] = e
		}
	}
	return slices.DeleteFunc(all, func(e *entry) bool {
		return e.Outcome == Pending && !e.nested && gravest[e.Subject] != e
	})
}

func (e *entry) gravity() int {
	switch {
	case e.Code == runner.CodeLeftDown:
		return 3
	case e.Urgent:
		return 2
	case e.Code.Tolerated():
		return 0
	}
	return 1
}

// unverified makes sure that work which no further plan has checked is looked at again.
func (l *loop) unverified(ctx context.Context, standing []*entry) []*entry {
	entries := l.merge(standing)
	if firstHindrance(entries) != nil {
		return entries
	}
	item := NewItem(l.group, Pending).Because(outOfTime(ctx, "applied but not checked"))
	return append(entries, &entry{Item: item})
}

// firstHindrance returns the first entry that holds back later changes.
func firstHindrance(entries []*entry) *Item {
	for _, e := range entries {
		if e.Outcome == Pending && e.Code != runner.CodeLater {
			return &e.Item
		}
	}
	return nil
}

// shield turns a migration's panic into an error, so that it is recorded and the lock is freed.
func (r *run) shield(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			r.Env.Log.Error("a migration panicked", "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return call()
}
