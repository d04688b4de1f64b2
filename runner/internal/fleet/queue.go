package fleet

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

const (
	// tick is how often progress is shown, and finished tenants are stored. A kill costs those since a second visit.
	tick = 500 * time.Millisecond
	// minShares keeps one tenant whose requests hang from holding every slot.
	minShares = 4
)

// task is a tenant that is due, and what this run has done there so far.
type task struct {
	*tenant
	// inOrder marks a tenant that is listed only by the state's boundary.
	inOrder bool
	done    []apply.Item
}

// queue is the tenants that a run has to visit.
type queue struct {
	// harmed go first: if they are well again, the brake lifts for the rest.
	harmed, rest []*task
}

func (r *rollout) newQueue(tenants []*tenant) (q queue) {
	stored, _ := r.tracker.snapshot()
	var again []*task
	for _, t := range tenants {
		switch c := stored.Tenants[t.name]; {
		case r.job.Scope == apply.Recovery:
			if r.toRecover(t.name) {
				again = append(again, &task{tenant: t})
			}
		case r.job.Scope == apply.Rechecking:
			if r.watched[t.name] {
				again = append(again, &task{tenant: t})
			}
		case c.harmed():
			q.harmed = append(q.harmed, &task{tenant: t})
		case stored.Unvisited && t.name > stored.After:
			q.rest = append(q.rest, &task{tenant: t, inOrder: true})
		case c != finished || r.unsettled[t.name] || r.watched[t.name]:
			again = append(again, &task{tenant: t})
		}
	}
	// In a fixed order, a deadline would starve the same tenants in every run.
	rand.Shuffle(len(again), func(i, j int) { again[i], again[j] = again[j], again[i] })
	q.rest = append(q.rest, again...)
	return q
}

func (r *rollout) visitAll(ctx context.Context, q queue) error {
	width := max(r.job.Env.Concurrency, 1)
	r.report.total, r.report.started = len(q.harmed)+len(q.rest), time.Now()
	r.share = max(1, width/max(1, min(r.report.total, minShares)))
	r.budget = newBudget(width)
	r.brake = newBrake(width, func() bool { return r.tracker.worseOff() >= r.allowance() })
	defer r.keepInformed(ctx)()

	phases := [][]*task{slices.Concat(q.harmed, q.rest)}
	if len(q.harmed) >= r.allowance() {
		phases = [][]*task{q.harmed, q.rest}
	}
	for _, tasks := range phases {
		crowded, err := r.visitEach(ctx, tasks, width)
		if err != nil {
			return err
		}
		if _, err := r.visitEach(ctx, crowded, 1); err != nil {
			return err
		}
	}
	if complete := r.report.isComplete(); r.job.Scope == apply.Everything {
		r.tracker.update(func(s *state) { s.Complete, s.Unvisited, s.After = complete, false, "" })
	} else if !complete {
		r.tracker.update(func(s *state) { s.Complete = false })
	}
	return nil
}

func (r *rollout) allowance() int { return max(r.options.MaxFailures, 1) }

// keepInformed shows progress and stores the state, until the function that it returns is called.
func (r *rollout) keepInformed(ctx context.Context) (stop func()) {
	show := func(string) {}
	if progress := r.job.Env.Progress; progress != nil {
		show = progress.Status
	}
	stopped, ticker := make(chan struct{}), time.NewTicker(tick)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case now := <-ticker.C:
				show(r.report.progress(now))
				_ = r.tracker.save(ctx) // The save at the end tries again, and reports the error.
			}
		}
	})
	return func() {
		ticker.Stop()
		close(stopped)
		running.Wait()
		show("")
	}
}

// visitEach visits tenants side by side, and returns those that did not fit in memory beside the others.
// After an error it starts no further tenant, but lets those that are under way finish.
func (r *rollout) visitEach(ctx context.Context, tasks []*task, width int) (crowded []*task, err error) {
	var mu sync.Mutex
	// The deadline does not end this context, since every tenant that is left has to be listed as pending.
	group, starting := errgroup.WithContext(context.WithoutCancel(ctx))
	group.SetLimit(width)
	for _, t := range tasks {
		if starting.Err() != nil || apply.Interruption(ctx) != nil {
			break
		}
		if r.job.Scope == apply.Everything {
			r.tracker.start(t.name, t.inOrder)
			t.inOrder = false
		}
		group.Go(func() error {
			if starting.Err() != nil {
				return context.Cause(starting)
			}
			err := r.attend(ctx, starting, t, width > 1 && len(tasks) > 1)
			if !errors.Is(err, errNoMemory) {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			crowded = append(crowded, t)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return crowded, apply.Interruption(ctx)
}

// attend takes one tenant to its outcome. With inCompany, it returns errNoMemory for one that should try again alone.
func (r *rollout) attend(ctx, starting context.Context, t *task, inCompany bool) error {
	if o, passed := r.passOver(ctx, t.tenant); passed {
		r.finish(t, o)
		return nil
	}
	r.report.addRunning(1)
	defer r.report.addRunning(-1)

	v := r.newVisit(t.tenant)
	o, err := v.run(ctx)
	if errors.Is(err, errNoTurn) {
		t.keep(o)
		if err := r.brake.await(ctx, v.before.harmed()); err != nil {
			r.finish(t, t.wholly(r.whyNoTurn(ctx, err)))
			return nil
		}
		v = r.newVisit(t.tenant)
		if v.hasTurn = true; starting.Err() != nil {
			v.release(nothing)
			return context.Cause(starting)
		}
		o, err = v.run(ctx)
	}

	isDown := slices.ContainsFunc(o.Changes, isUrgent)
	if err == nil && inCompany && v.account.refused.Load() && !isDown {
		t.keep(o)
		v.release(nothing)
		return errNoMemory
	}
	// A visit that was interrupted leaves the tenant as it is stored, unless it is known to be down.
	if err == nil || isDown || o.broke {
		r.tracker.set(t.name, v.after(o))
	}
	now := r.tracker.get(t.name)
	v.release(v.lesson(o, now, err))
	r.finish(t, o)
	if err == nil && now.worseOff() && now != v.before {
		r.job.Env.Log.Warn("a tenant is left worse off", "tenant", t.name, "count", r.tracker.worseOff())
		return r.tracker.save(ctx)
	}
	return err
}

func (r *rollout) newVisit(t *tenant) *visit {
	return &visit{rollout: r, tenant: t, before: r.tracker.get(t.name), account: account{budget: r.budget}}
}

// keep saves the changes of a visit that is to be repeated, since the next one will not make them again.
func (t *task) keep(o outcome) {
	for _, item := range o.Changes {
		if item.Outcome == apply.Done && item.Verb != runner.VerbWait {
			t.done = append(t.done, item)
		}
	}
}

// askSkipTenant turns a panic in the migration's SkipTenant into an error, which concerns that tenant alone.
func (r *rollout) askSkipTenant(t *tenant) (reason string, err error) {
	if r.job.Migration.SkipTenant == nil {
		return "", nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the migration's SkipTenant panicked: %v", cause)
		}
	}()
	return r.job.Migration.SkipTenant(&runner.Tenant{ObjectMeta: t.meta, Management: r.job.Env}), nil
}

// passOver gives the outcome of a tenant that is not to be connected to. Only the end of the run keeps a Recovery away.
func (r *rollout) passOver(ctx context.Context, t *tenant) (o outcome, passed bool) {
	skip, err := r.askSkipTenant(t)
	selected := len(r.options.Only) == 0 || slices.ContainsFunc(r.options.Only, t.answersTo)
	switch {
	case r.job.Scope == apply.Recovery:
	case err != nil:
		return t.wholly(runner.Pending{Reason: err.Error(), Remedy: "run a build in which that is fixed"}), true
	case r.job.Scope == apply.Rechecking:
		if skip != "" || !selected || t.paused {
			return outcome{}, true
		}
	case skip != "":
		return r.optOut(t, skip), true
	case !selected:
		return t.wholly(runner.Pending{
			Reason: "it is not among --tenants", Remedy: "run again without --tenants", Code: codeNotSelected,
		}), true
	case t.paused:
		return t.wholly(runner.Pending{
			Reason: "its Cluster is paused", Remedy: "resume it, then run again", Code: codePaused,
		}), true
	case !r.tracker.get(t.name).harmed() && r.brake.spent():
		return t.wholly(r.whyBraked()), true
	}
	if ctx.Err() != nil {
		return t.wholly(notStarted(ctx)), true
	}
	return outcome{}, false
}

// optOut skips a tenant, unless that would end the migration while something may still be down there.
func (r *rollout) optOut(t *tenant, why string) outcome {
	if r.tracker.get(t.name) == failed { // The migration will not be tried here again, so the brake can let go.
		r.tracker.set(t.name, unsure)
	}
	if r.toRecover(t.name) {
		return t.wholly(runner.Pending{
			Reason: "it is left alone (" + why + "), but an earlier run may have left something down there",
			Remedy: "run `up` again once its API server answers", Code: codeUnchecked,
		})
	}
	r.tracker.set(t.name, pending) // A retry then sees whether it is still opted out.
	skipped := apply.NewItem(runner.Skip(t.subject(), why), apply.Skipped)
	return outcome{Result: apply.Result{Changes: []apply.Item{skipped}}}
}

func (r *rollout) whyNoTurn(ctx context.Context, err error) runner.Pending {
	if errors.Is(err, errBrakeOn) {
		return r.whyBraked()
	}
	return notStarted(ctx)
}

func (r *rollout) whyBraked() runner.Pending {
	names := r.tracker.worseOffNames()
	return runner.Pending{
		Reason: fmt.Sprintf("not started: the brake is on, with %s left worse off (%s)",
			text.Count(len(names), "tenant"), text.Some(names)),
		Remedy: fmt.Sprintf("it lifts once those are well, in the run that finds them so; "+
			"to go on regardless, run again with --max-failures=%d", len(names)+r.allowance()),
		Code: codeBrakeOn,
	}
}

// finish reports a tenant. One that is known to be down stays urgent, even if this run could not look.
func (r *rollout) finish(t *task, o outcome) {
	if r.job.Scope != apply.Rechecking && r.tracker.get(t.name) == down && !slices.ContainsFunc(o.Changes, isUrgent) {
		if i := slices.IndexFunc(o.Changes, isPending); i >= 0 {
			item := o.Changes[i]
			o.Changes[i] = item.Because(runner.Pending{
				Reason: "an earlier run left something down in this tenant; " + item.Reason, Remedy: item.Remedy,
				Code: runner.CodeStillDown,
			})
		}
	}
	o.Changes = append(t.done, o.Changes...)
	t.done = nil
	r.budget.exempt(r.report.add(t.tenant, o.Result))
}

func isUrgent(item apply.Item) bool { return item.Urgent }
