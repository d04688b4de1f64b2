package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// planGrace lets a first plan finish past the deadline, so that its work can be recorded as pending.
const planGrace = 5 * time.Second

// execute carries out one step, or in a dry run only plans it. keep, if set, stores Recorded changes.
// An error means that the step must not be stamped; the result is filled in all the same.
func (e *Engine) execute(ctx context.Context, step Step, keep func(context.Context, []Item) error) (Result, error) {
	first := true
	plan := func(ctx context.Context) ([]runner.Change, error) {
		if first && step.Deferrable {
			late, cancel := kube.Outlast(ctx, planGrace)
			defer cancel()
			ctx, first = late, false
		}
		return step.Plan(ctx, e.Env)
	}
	if e.DryRun {
		ctx = kube.Preview(ctx)
	}
	var items []Item
	err := interruption(ctx)
	if err == nil {
		items, err = (&loop{engine: e, keep: keep}).converge(ctx, plan)
	}
	unplanned := step.Deferrable && cutShort(ctx, err)
	if unplanned {
		items, err = append(items, Item{Outcome: Pending}.because("not planned: "+context.Cause(ctx).Error(), retryLater)), nil
	}
	result := newResult(step, items)
	result.unplanned = unplanned

	// Work cut short by anything but the deadline is not "pending": the operator wants the run to stop.
	err = cmp.Or(interruption(ctx), err)
	if pending := result.Pending(); err == nil && len(pending) > 0 && !step.Deferrable {
		err = failure{pending[0]}
	}
	if err == nil {
		return result, nil
	}
	cause := asFailure(runner.Change{}, err)
	result.Outcome, result.Failure, cause.Outcome = Failed, &cause.Item, Failed
	if interruption(ctx) != nil {
		result.Outcome = Interrupted
	}
	return result, fmt.Errorf("%s: %w", Label(step.From, step.Name), cause)
}

// interruption is why the run must stop, unless that is only its deadline.
func interruption(ctx context.Context) error {
	if err := cmp.Or(kube.Guard(ctx), context.Cause(ctx)); !errors.Is(err, ErrDeadline) {
		return err
	}
	return nil
}

func asFailure(c runner.Change, err error) failure {
	if known, ok := errors.AsType[failure](err); ok {
		return known
	}
	reason, remedy := err.Error(), "run again once that is resolved: finished work is kept"
	if pending, ok := errors.AsType[*runner.Pending](err); ok {
		reason, remedy = pending.Reason, pending.Remedy
	} else if kube.IsUnauthorized(err) {
		remedy = "grant the runner that permission and run again"
	}
	return failure{newItem(c, Failed).because(reason, remedy)}
}
