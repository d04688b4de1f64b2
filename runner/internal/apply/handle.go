package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// handle takes one change to its outcome.
func (r *round) handle(ctx context.Context, c runner.Change, at place) ([]*entry, error) {
	c.Subject.Cluster = cmp.Or(c.Subject.Cluster, at.cluster)
	at.cluster = c.Subject.Cluster
	if r.outdated(c, at) && context.Cause(ctx) == nil {
		if err := r.revise(ctx, &c, at); err != nil {
			return failureOrPending(ctx, c, err)
		}
	}
	if isEmpty(c) {
		return nil, nil
	}
	if why, undone := r.journal.undone(c); undone {
		return pending(c, why), nil
	}
	if c.Err == nil && (c.Stream != nil || len(c.Steps) > 0) {
		return r.handleParts(ctx, c, at)
	}
	if r.Scope == Rechecking && c.Plan == nil {
		why, isPending := errors.AsType[*runner.Pending](c.Err)
		if c.Err == nil || isPending && why.Code != runner.CodeUndone {
			return nil, nil
		}
	}
	switch {
	case c.Err != nil && r.unlessUnforeseen(c.Err) == nil:
		r.opaque.Store(true)
		return nil, nil
	case c.Err != nil:
		return failureOrPending(ctx, c, c.Err)
	case !hasWork(c):
		return []*entry{{Item: NewItem(c, Skipped)}}, nil
	}

	id, past := r.attemptAt(c)
	if past.pending != nil {
		return []*entry{{Item: past.pending.Item, echo: past.pending.nested}}, nil
	}
	if past.finished(c) {
		return nil, nil
	}
	if why := r.obstacle(ctx, c, past, at); why != nil {
		return failureOrPending(ctx, c, why)
	}
	if c.Plan != nil {
		past.once = true
		return r.enter(ctx, c, past)
	}
	return r.apply(ctx, c, id, past)
}

func (r *round) revise(ctx context.Context, c *runner.Change, at place) error {
	err := r.shield(func() error {
		*c = c.Revise(kube.ReadOnly(ctx), *c)
		return nil
	})
	if err != nil {
		return err
	}
	return r.announce(ctx, []runner.Change{*c}, at)
}

// attemptAt gives a change its ID within the plan, and finds what became of it in earlier rounds.
func (r *round) attemptAt(c runner.Change) (id string, past *attempt) {
	id, key := identify(c), attemptKey(c)
	r.attemptsMu.Lock()
	defer r.attemptsMu.Unlock()
	twins := r.occurrences[key]
	if r.occurrences[key]++; twins > 0 {
		id, key = fmt.Sprintf("%s-%d", id, twins+1), key+twins
	}
	if r.attempts[key] == nil {
		r.attempts[key] = &attempt{}
	}
	return id, r.attempts[key]
}

// attemptKey also takes an edit's action, which names the keys inside a document where its paths cannot.
func attemptKey(c runner.Change) uint64 {
	if c.Effect == 0 {
		return maphash.String(seed, identify(c))
	}
	return maphash.String(seed, identify(c)+c.Action)
}

// obstacle says why a change that has work to do is not started.
func (r *round) obstacle(ctx context.Context, c runner.Change, past *attempt, at place) *runner.Pending {
	if earlier, blocked := r.blockers.find(c); blocked && r.Scope == Everything {
		return &runner.Pending{Reason: earlier.Reason, Remedy: earlier.Remedy, Code: earlier.Code}
	}
	switch {
	case at.blocker != nil && r.Scope != Rechecking:
		return heldBack(*at.blocker)
	case past.made && past.effect == c.Effect && c.Source != "" && r.Migration.Recheck:
		return r.journal.undoneBy(c.Source)
	case past.times >= maxApplies || r.writes.count(c.Subject) >= maxPasses:
		return ineffective(c, past)
	case r.rounds >= maxRounds:
		return &runner.Pending{
			Reason: fmt.Sprintf("the migration still finds new work after planning %d times", maxRounds),
			Remedy: retryLater, Code: runner.CodeTimedOut,
		}
	case context.Cause(ctx) != nil:
		return new(outOfTime(ctx, "not started"))
	}
	return nil
}

func heldBack(blocker Item) *runner.Pending {
	return &runner.Pending{
		Reason: "it comes after " + cmp.Or(blocker.Where(), "other work") + ", which is pending",
		Remedy: "resolve that first", Code: runner.CodeHeldBack,
	}
}

func ineffective(c runner.Change, past *attempt) *runner.Pending {
	why := &runner.Pending{Reason: "it was applied, but is needed again each time", Code: runner.CodeIneffective}
	switch {
	case past.varied:
		why.Reason += ", because the edit never gives the same result twice"
		why.Remedy = "make the migration leave a finished object alone: for example, set a time only if there is none"
	case c.Source != "":
		why.Remedy = "make the change in " + c.Source + ", which undoes it"
	default:
		why.Remedy = "find what undoes it, such as an operator, and change that source"
	}
	return why
}

// handleParts handles a change that is made of others.
func (r *round) handleParts(ctx context.Context, c runner.Change, at place) ([]*entry, error) {
	ctx, cancel := withTimeLimit(ctx, c)
	defer cancel()
	at.width = cmp.Or(c.Width, at.width)
	if earlier, blocked := r.blockers.find(c); blocked && c.Held != nil && at.blocker == nil {
		at.blocker = &earlier // The steps must not go ahead without their hold.
	}
	switch {
	case c.Stream != nil && at.blocker != nil && r.Scope != Rechecking:
		// What the stream would find depends on the work that is pending.
		return pending(c, *heldBack(*at.blocker)), nil
	case c.Stream != nil:
		return r.handleStream(ctx, c, at)
	case c.Held != nil && r.needsHold(c, at):
		return r.hold(ctx, c, at)
	}
	return r.enclosed(ctx, c, func(ctx context.Context) ([]*entry, error) { return r.handleList(ctx, c.Steps, at) })
}

// enter gives a group a loop of its own.
func (r *round) enter(ctx context.Context, c runner.Change, past *attempt) ([]*entry, error) {
	ctx, cancel := withTimeLimit(ctx, c)
	defer cancel()
	entries, err := r.enclosed(ctx, c, func(ctx context.Context) ([]*entry, error) {
		return r.newLoop(c).converge(ctx, func(ctx context.Context) ([]runner.Change, error) {
			if err := r.Slots.Acquire(ctx, 1); err != nil {
				return nil, err
			}
			defer r.Slots.Release(1)
			return c.Plan(ctx)
		})
	})
	for _, e := range entries {
		if e.Subject == (runner.Subject{Cluster: c.Subject.Cluster}) {
			e.Subject = NewItem(c, "").Subject
		}
		e.applied, e.nested = true, true
		if e.Outcome != Skipped {
			r.progress.Store(true)
		}
		if past.pending == nil && e.Outcome == Pending && e.Code != runner.CodeLater {
			past.pending = e
		}
	}
	if r.isOpaque() {
		r.opaque.Store(true)
	}
	return entries, err
}

// enclosed does a group's work inside its Around, and words an error as the group's own.
func (r *round) enclosed(
	ctx context.Context, c runner.Change, work func(context.Context) ([]*entry, error),
) (entries []*entry, err error) {
	if c.Around == nil || r.Env.DryRun || r.Scope == Rechecking {
		entries, err = work(ctx)
	} else {
		err = r.shield(func() error {
			return c.Around(kube.Writable(ctx), func(ctx context.Context) (err error) {
				entries, err = work(ctx)
				return err
			})
		})
	}
	own, err := failureOrPending(ctx, c, err)
	return append(entries, own...), err
}

// apply does the work of a single change, or in a dry run previews it.
func (r *round) apply(ctx context.Context, c runner.Change, id string, past *attempt) ([]*entry, error) {
	if c.Verb != runner.VerbWait {
		if err := r.beforeWrite(ctx); err != nil {
			return nil, err
		}
	}
	if err := r.Slots.Acquire(ctx, 1); err != nil {
		return pending(c, outOfTime(ctx, "not started")), nil // It fails only when time is up.
	}
	defer r.Slots.Release(1)
	ctx, cancel := withTimeLimit(ctx, c)
	defer cancel()

	err := r.write(ctx, c)
	r.progress.Store(true)
	repeated := past.made && past.effect == c.Effect
	past.count(c)
	if c.Verb != runner.VerbWait {
		r.writes.add(c, past, r.since)
	}
	if errors.Is(err, runner.ErrNotNeeded) {
		return []*entry{{Item: NewItem(runner.Skip(c.Subject, err.Error()), Skipped), applied: true}}, nil
	}
	if err != nil {
		entries, err := failureOrPending(ctx, c, err)
		for _, e := range entries {
			e.ID, e.applied = id, true
			if e.Code != runner.CodeChanging || c.Once || past.times >= maxApplies { // A fresh plan may get through.
				past.pending = e
			}
		}
		return entries, err
	}
	r.journal.made(c)
	if repeated {
		return nil, nil // It is listed already.
	}
	past.made = true
	e := &entry{Item: NewItem(c, Planned), applied: true}
	if e.ID = id; !r.Env.DryRun {
		e.Outcome = Done
		r.Env.Log.Info("applied", "object", e.Where(), "action", e.Action)
	}
	return []*entry{e}, nil
}

func (r *round) write(ctx context.Context, c runner.Change) error {
	if !r.Env.DryRun {
		return r.shield(func() error { return c.Apply(kube.Writable(ctx)) })
	}
	foreseen, err := r.preview(ctx, c)
	if !foreseen {
		r.opaque.Store(true)
	}
	return err
}

func withTimeLimit(ctx context.Context, c runner.Change) (context.Context, context.CancelFunc) {
	if c.Timeout <= 0 {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("%w after %s", errTimeLimit, c.Timeout))
}

// failureOrPending sorts a change's error into pending work and failure.
func failureOrPending(ctx context.Context, c runner.Change, err error) ([]*entry, error) {
	if why, ok := errors.AsType[*runner.Pending](err); ok {
		return pending(c, *why), nil
	}
	if cutShort(ctx, err) {
		return pending(c, outOfTime(ctx, "not finished")), nil
	}
	if err != nil {
		return nil, AsFailure(c, err)
	}
	return nil, nil
}

func pending(c runner.Change, why runner.Pending) []*entry {
	return []*entry{{Item: NewItem(c, Pending).Because(why)}}
}
