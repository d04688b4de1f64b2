package apply

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/ownership"
	"github.com/cozystack/cozymigrate/runner"
)

// settle finishes what a killed run left between two writes. A plan cannot see that, so the journal names it.
func (r *run) settle(ctx context.Context) ([]Item, error) {
	var items []Item
	var objects []object
	for _, h := range slices.Backward(slices.Clone(r.journal.holds)) {
		if err := r.restore(ctx, h); err != nil {
			items = append(items, stillHeld(h, runner.CodeStillDown, err))
			continue
		}
		items, objects = append(items, NewItem(h.restoring(), r.success())), append(objects, h.object)
	}
	for _, e := range r.journal.edits {
		objects = append(objects, e.object)
	}
	if r.Env.DryRun || len(objects) == 0 {
		return items, nil
	}
	if err := r.disown(ctx, objects); err != nil {
		return items, err
	}
	if r.Migration.Recheck {
		return items, nil // The edits are watched once a plan has shown which of them were made.
	}
	return items, r.journal.update(ctx, func() bool {
		clear(r.journal.edits)
		return true
	})
}

// disown gives up the fields that an edit took from their managers, and did not live to hand back.
func (r *run) disown(ctx context.Context, objects []object) error {
	group, ctx := errgroup.WithContext(kube.Writable(ctx))
	group.SetLimit(max(r.Env.Concurrency, 1))
	for _, o := range objects {
		if o.Resource == "" || o.Cluster != r.Cluster {
			continue
		}
		group.Go(func() error {
			err := ownership.Disown(ctx, r.Env.Dynamic.Resource(o.resource()).Namespace(o.Namespace), o.Name)
			if err != nil && !kube.IsUnserved(err) && !kube.IsRefusal(err) {
				return fmt.Errorf("giving up the fields of %s: %w", o.Subject, err)
			}
			return nil
		})
	}
	return group.Wait()
}
