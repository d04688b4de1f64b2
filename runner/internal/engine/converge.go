package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	maxApplies = 3  // of one change that keeps coming back
	maxRounds  = 20 // of a plan that keeps finding new changes

	retryLater = "run `up` again; it goes on from here"
)

var errTimeLimit = errors.New("its time limit came")

// loop plans, applies and plans again, for one migration or one group.
type loop struct {
	engine *Engine
	keep   func(context.Context, []Item) error
	once   bool

	rounds  int
	tried   map[key]*attempt
	settled []Item // what applying came to, over all rounds
}

// key tells a change that comes back from a new one.
type key struct {
	runner.Subject
	action string
}

type attempt struct {
	times int
	// final is set for a change that is not to be applied again.
	final   bool
	pending *Item
}

// outcome is what handling one change came to.
type outcome struct {
	items   []Item
	applied bool // or entered, for a group
}

func (l *loop) converge(ctx context.Context, plan func(context.Context) ([]runner.Change, error)) ([]Item, error) {
	l.tried = map[key]*attempt{}
	var standing []Item // what the latest plan skipped or left pending
	for ; ; l.rounds++ {
		var changes []runner.Change
		err := l.shield(func() (err error) {
			changes, err = plan(kube.ReadOnly(ctx))
			return err
		})
		if l.rounds > 0 && cutShort(ctx, err) {
			return l.unverified(ctx, standing), nil
		}
		if err != nil {
			return l.items(standing), err
		}
		var progress bool
		if standing, progress, err = l.round(ctx, changes); err != nil || !progress || l.once {
			return l.items(standing), err
		}
		if ended(ctx) {
			return l.unverified(ctx, standing), nil
		}
	}
}

// round handles one plan. It reports progress if anything was applied.
func (l *loop) round(ctx context.Context, changes []runner.Change) (standing []Item, progress bool, err error) {
	if err := l.record(ctx, changes); err != nil {
		return nil, false, err
	}
	outcomes := make([]outcome, len(changes))
	var blocker *Item
	for start, end := 0, 0; start < len(changes) && err == nil; start = end {
		for end = start + 1; end < len(changes) && changes[start].Independent && changes[end].Independent; {
			end++
		}
		err = l.batch(ctx, changes[start:end], outcomes[start:end], blocker)
		if pending := withOutcome(outcomes[start].items, Pending); blocker == nil && !changes[start].Independent && len(pending) > 0 {
			blocker = &pending[0]
		}
	}

	fixed := map[runner.Subject]bool{}
	var fresh []Item
	for i, o := range outcomes {
		if !o.applied {
			standing = append(standing, o.items...)
			continue
		}
		progress = progress || changes[i].Plan == nil || len(withOutcome(o.items, Done))+len(withOutcome(o.items, Pending)) > 0
		for _, item := range o.items {
			fixed[item.Subject] = fixed[item.Subject] || item.Outcome == Done
		}
		if repeat := l.remember(changes[i], o.items); !repeat {
			fresh = append(fresh, o.items...)
		}
	}
	l.settled = append(slices.DeleteFunc(l.settled, func(i Item) bool { return i.Outcome == Pending && fixed[i.Subject] }), fresh...)
	return standing, progress && !l.engine.DryRun, err
}

// batch handles changes side by side. Their order is random, so that a deadline never starves the same ones.
func (l *loop) batch(ctx context.Context, changes []runner.Change, outcomes []outcome, blocker *Item) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(l.engine.Concurrency)
	for _, i := range rand.Perm(len(changes)) {
		group.Go(func() (err error) {
			outcomes[i], err = l.handle(ctx, changes[i], blocker)
			return err
		})
	}
	return group.Wait()
}

func (l *loop) handle(ctx context.Context, c runner.Change, blocker *Item) (outcome, error) {
	past := cmp.Or(l.tried[keyOf(c)], &attempt{})
	switch {
	case c.Err != nil:
		items, err := judge(ctx, c, c.Err)
		return outcome{items: items}, err
	case c.Apply == nil && c.Plan == nil:
		if c.Action == "" && len(c.Warnings) == 0 {
			return outcome{}, nil
		}
		return only(newItem(c, Skipped)), nil
	case past.pending != nil:
		return only(*past.pending), nil
	case past.final:
		return outcome{}, nil
	case blocker != nil:
		return only(newItem(c, Pending).because("it comes after "+blocker.Where()+", which is pending", "resolve that first")), nil
	case past.times >= maxApplies || l.rounds >= maxRounds:
		return only(newItem(c, Pending).because("it was applied, but is needed again each time", "find what undoes it, such as Flux or an operator, and change that source")), nil
	case ended(ctx):
		return only(newItem(c, Pending).because("not started: "+context.Cause(ctx).Error(), retryLater)), nil
	case c.Plan == nil && l.engine.DryRun:
		return only(newItem(c, Planned)), nil
	}
	items, err := l.apply(ctx, c)
	return outcome{items, true}, err
}

func (l *loop) apply(ctx context.Context, c runner.Change) ([]Item, error) {
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("%w after %s", errTimeLimit, c.Timeout))
		defer cancel()
	}
	if c.Plan != nil {
		items, err := (&loop{engine: l.engine, keep: l.keep, once: c.Once}).converge(ctx, c.Plan)
		for i := range items {
			if items[i].Subject == (runner.Subject{}) {
				items[i].Subject = newItem(c, "").Subject
			}
		}
		own, err := judge(ctx, c, err)
		return append(items, own...), err
	}
	if err := l.shield(func() error { return c.Apply(kube.Writable(ctx)) }); err != nil {
		return judge(ctx, c, err)
	}
	item := newItem(c, Done)
	l.engine.Log.Info(item.Where() + ": " + item.Action)
	return []Item{item}, nil
}

// judge sorts a change's error into pending work and failure.
func judge(ctx context.Context, c runner.Change, err error) ([]Item, error) {
	if pending, ok := errors.AsType[*runner.Pending](err); ok {
		return []Item{newItem(c, Pending).because(pending.Reason, pending.Remedy)}, nil
	}
	if cutShort(ctx, err) {
		return []Item{newItem(c, Pending).because("not finished: "+context.Cause(ctx).Error(), retryLater)}, nil
	}
	if err != nil {
		return nil, asFailure(c, err)
	}
	return nil, nil
}

func ended(ctx context.Context) bool { return ctx.Err() != nil }

// cutShort tells an error that only says that ctx has ended.
func cutShort(ctx context.Context, err error) bool {
	return ended(ctx) && (errors.Is(err, context.Cause(ctx)) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded))
}

// remember notes an applied change, and tells whether it only repeats an earlier success.
func (l *loop) remember(c runner.Change, items []Item) (repeat bool) {
	past := cmp.Or(l.tried[keyOf(c)], &attempt{})
	l.tried[keyOf(c)] = past
	past.times++
	past.final = c.Once || c.Plan != nil
	if pending := withOutcome(items, Pending); len(pending) > 0 {
		past.pending = &pending[0]
	}
	return past.times > 1 && past.pending == nil
}

func (l *loop) record(ctx context.Context, changes []runner.Change) error {
	var notes []Item
	for _, c := range changes {
		if c.Recorded && c.Err == nil && c.Apply != nil && l.tried[keyOf(c)] == nil {
			notes = append(notes, newItem(c, ""))
		}
	}
	if l.keep == nil || len(notes) == 0 || ended(ctx) {
		return nil
	}
	return l.keep(ctx, notes)
}

// items merges what was applied with what stands, counting each pending object once.
func (l *loop) items(standing []Item) []Item {
	seen := map[runner.Subject]bool{}
	return slices.DeleteFunc(slices.Concat(l.settled, standing), func(item Item) bool {
		if item.Outcome != Pending {
			return false
		}
		repeated := seen[item.Subject]
		seen[item.Subject] = true
		return repeated
	})
}

// unverified makes sure that work nobody checked with a further plan is looked at again.
func (l *loop) unverified(ctx context.Context, standing []Item) []Item {
	items := l.items(standing)
	if len(withOutcome(items, Pending)) > 0 {
		return items
	}
	return append(items, Item{Outcome: Pending}.because("applied but not checked: "+context.Cause(ctx).Error(), retryLater))
}

// shield turns a migration's panic into an error, so that it is recorded and the lock is freed.
func (l *loop) shield(call func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			l.engine.Log.Error("a migration panicked", "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", r)
		}
	}()
	return call()
}

func keyOf(c runner.Change) key { return key{c.Subject, c.Action} }

func only(item Item) outcome { return outcome{items: []Item{item}} }
