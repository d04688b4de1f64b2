package apply

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// streamBatch is how many changes of a stream are applied together. Two batches are in memory at once.
const streamBatch = 1000

// round handles the changes of one plan.
type round struct {
	*loop
	// since is the write log's clock when the plan began.
	since int32
	// occurrences counts the changes of each identity, so that twins in one plan are told apart.
	occurrences map[uint64]uint64

	progress atomic.Bool // Something was applied, so the next plan may differ.
	opaque   atomic.Bool // Something was not previewed, so the next plan of a dry run would be wrong.
}

// place is what a change inherits from those around it.
type place struct {
	cluster string
	width   int
	// blocker is the pending item that holds the change back.
	blocker *Item
}

func (l *loop) newRound() *round {
	return &round{loop: l, since: l.writes.now(), occurrences: map[uint64]uint64{}}
}

// handleList goes through changes in order, and through each stretch of independent ones side by side.
func (r *round) handleList(ctx context.Context, changes []runner.Change, at place) ([]*entry, error) {
	if err := r.announce(ctx, changes, at); err != nil {
		return nil, err
	}
	var all []*entry
	for len(changes) > 0 {
		n := 1
		for n < len(changes) && changes[0].Independent && changes[n].Independent {
			n++
		}
		entries, err := r.handleTogether(ctx, changes[:n], at)
		all = append(all, entries...)
		if err != nil {
			return all, err
		}
		if at.blocker == nil && !changes[0].Independent {
			at.blocker = firstHindrance(entries)
		}
		changes = changes[n:]
	}
	return all, nil
}

// handleTogether starts changes in random order, so that a deadline never starves the same ones.
func (r *round) handleTogether(ctx context.Context, changes []runner.Change, at place) ([]*entry, error) {
	if len(changes) == 1 {
		return r.handle(ctx, changes[0], at)
	}
	width := max(r.Env.Concurrency, 1)
	if at.width > 0 {
		width = min(width, at.width)
	}
	results := make([][]*entry, len(changes))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(width)
	for _, i := range rand.Perm(len(changes)) {
		group.Go(func() (err error) {
			results[i], err = r.handle(ctx, changes[i], at)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(results...), err
}

// handleStream applies a stream batch by batch, so that memory does not follow its length. It reads each batch while
// the one before is being applied.
func (r *round) handleStream(ctx context.Context, c runner.Change, at place) ([]*entry, error) {
	var all []*entry
	var batch []runner.Change
	var applying errgroup.Group
	flush := func() error {
		if err := applying.Wait(); err != nil {
			return err
		}
		full := batch
		batch = nil
		applying.Go(func() error {
			entries, err := r.handleList(ctx, full, at)
			all = append(all, fold(entries)...)
			return err
		})
		return nil
	}
	err := r.shield(func() error {
		for change, err := range c.Stream(kube.ReadOnly(ctx)) {
			if err != nil {
				return err
			}
			if change.Independent = true; isEmpty(change) && !r.outdated(change, at) {
				continue
			}
			if batch = append(batch, change); len(batch) == streamBatch {
				if err := flush(); err != nil {
					return err
				}
			}
		}
		return flush()
	})
	if failure := applying.Wait(); failure != nil {
		err = failure
	}
	if err != nil && r.unlessUnforeseen(err) == nil {
		r.opaque.Store(true)
		return all, nil
	}
	own, err := failureOrPending(ctx, c, err)
	return append(all, own...), err
}

// announce stores, in one write each, the notes and the journal entries that must precede the changes of a list.
func (r *round) announce(ctx context.Context, changes []runner.Change, at place) error {
	if r.Store == nil || r.Env.DryRun || r.Scope == Rechecking || at.blocker != nil || context.Cause(ctx) != nil {
		return nil //nolint:nilerr // Nothing will be applied, so there is nothing to store.
	}
	var notes []Item
	var edits []edit
	for c := range flatten(changes, at.cluster) {
		_, blocked := r.blockers.find(c)
		_, undone := r.journal.undone(c)
		if c.Apply == nil || c.Err != nil || blocked || undone {
			continue
		}
		if c.Recorded {
			notes = append(notes, NewItem(c, ""))
		}
		if c.Source != "" {
			edits = append(edits, editOf(c))
		}
	}
	if len(notes)+len(edits) == 0 {
		return nil
	}
	if err := r.beforeWrite(ctx); err != nil {
		return err
	}
	if err := r.note(ctx, notes); err != nil {
		return err
	}
	return r.journal.begin(ctx, edits)
}

// flatten goes through changes and their steps, and names the cluster of each.
func flatten(changes []runner.Change, cluster string) iter.Seq[runner.Change] {
	return func(yield func(runner.Change) bool) {
		for _, c := range changes {
			if c.Subject.Cluster = cmp.Or(c.Subject.Cluster, cluster); !yield(c) {
				return
			}
			if len(c.Steps) == 0 {
				continue
			}
			for step := range flatten(c.Steps, c.Subject.Cluster) {
				if !yield(step) {
					return
				}
			}
		}
	}
}

// note stores the notes that this run has not stored yet.
func (r *run) note(ctx context.Context, notes []Item) error {
	key := func(note Item) string { return note.ID + note.Action }
	r.mu.Lock()
	notes = slices.DeleteFunc(notes, func(note Item) bool { return r.noted[key(note)] })
	r.mu.Unlock()
	if len(notes) == 0 {
		return nil
	}
	if err := r.Store.Note(ctx, notes); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, note := range notes {
		r.noted[key(note)] = true
	}
	return nil
}

// outdated tells a change whose subject was written to after the change was made.
func (r *round) outdated(c runner.Change, at place) bool {
	c.Subject.Cluster = cmp.Or(c.Subject.Cluster, at.cluster)
	return c.Revise != nil && r.writes.after(c.Subject, r.since)
}

func hasWork(c runner.Change) bool {
	return c.Apply != nil || c.Plan != nil || c.Stream != nil || len(c.Steps) > 0
}

func isEmpty(c runner.Change) bool {
	return errors.Is(c.Err, runner.ErrNotNeeded) || !hasWork(c) && c.Err == nil && c.Action == "" && len(c.Warnings) == 0
}
