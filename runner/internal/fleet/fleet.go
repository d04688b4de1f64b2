// Package fleet runs one migration in every tenant cluster.
//
// Nothing that a tenant holds or says is trusted, and what goes wrong in one is pending work of that tenant alone.
// A brake keeps a bad migration from reaching the whole fleet. docs/tenants.md describes both.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

// listGrace lets the tenants be listed past the deadline, so that each can be recorded as pending.
const listGrace = 5 * time.Second

// rollout is one run of one migration over the fleet.
type rollout struct {
	job      apply.Job
	options  Options
	platform platform
	tracker  *tracker
	brake    *brake
	budget   *budget
	report   report

	// share is each tenant's Env.Concurrency.
	share     int
	blockers  map[string][]apply.Item // by tenant
	unsettled map[string]bool         // tenants where the apply loop has something to put right
	watched   map[string]bool         // tenants with edits to look at again
}

// Run is apply.Run for a migration with InTenants. The job's Env is the management cluster.
func Run(ctx context.Context, job apply.Job, options Options) (apply.Result, error) {
	if job.Slots == nil {
		job.Slots = semaphore.NewWeighted(int64(max(job.Env.Concurrency, 1)))
	}
	r := &rollout{job: job, options: options}
	err := r.run(ctx)

	unplanned := errors.Is(err, apply.ErrDeadline) && (job.Migration.Deferrable || job.Scope != apply.Everything)
	if unplanned {
		whole := apply.NewItem(runner.Change{}, apply.Pending).Because(notStarted(ctx))
		r.report.items, err = append(r.report.items, whole), nil
	}
	result := r.report.result(job.Migration)
	result.Unplanned = unplanned
	if err == nil && job.Scope == apply.Everything && !job.Migration.Deferrable {
		err = apply.FirstObstacle(result)
	}
	return apply.Conclude(ctx, result, err)
}

func (r *rollout) run(ctx context.Context) error {
	if err := apply.Interruption(ctx); err != nil {
		return err
	}
	if err := r.open(ctx); err != nil {
		return err
	}
	if err := r.tracker.save(ctx); err != nil {
		return err
	}
	if r.job.Scope != apply.Everything && !r.anyDue() {
		return nil
	}
	tenants, err := r.findTenants(ctx)
	if err != nil {
		return err
	}
	r.reconcile(tenants)
	if err := r.forgetGone(ctx, tenants); err != nil {
		return err
	}
	err = r.visitAll(ctx, r.newQueue(tenants))
	if saveErr := r.tracker.save(ctx); err == nil {
		return saveErr
	}
	return err
}

// open reads what earlier runs left, and notes what this one sets out to do.
func (r *rollout) open(ctx context.Context) error {
	var from store
	var err error
	if r.job.Store != nil {
		from = r.job.Store
		r.unsettled, r.watched = r.tenantsWithKey(apply.UnsettledKey), r.tenantsWithKey(apply.WatchedKey)
	} else if r.options.BrakeConfigMap != "" {
		if from, err = openBrakeStore(ctx, r.job.Env, r.options.BrakeConfigMap, r.job.Migration.Name); err != nil {
			return err
		}
	}
	if r.tracker, err = loadTracker(from); err != nil {
		return err
	}
	if r.job.Env.DryRun {
		r.tracker.store = nil
	}

	stored, _ := r.tracker.snapshot()
	source := cmp.Or(r.options.Source, stored.Source, Cozystack)
	moved := stored.Source != "" && stored.Source != source
	if moved && r.anyToRecover() {
		return fmt.Errorf("something may be down in tenants that were found with --tenant-source=%s; "+
			"finish the migration with that source first", stored.Source)
	}
	var known bool
	if r.platform, known = platforms[source]; !known {
		return fmt.Errorf("its tenants were found with --tenant-source=%s; use a build that has that source", source)
	}
	everything, untracked := r.job.Scope == apply.Everything, r.options.Untracked || stored.Format == 0
	if untracked || moved || everything && (stored.Complete || !r.options.Retry) {
		// A retry follows a Recovery, which has been everywhere already.
		unsure := r.job.Scope == apply.Recovery && untracked || everything && r.options.Untracked && !r.options.Retry
		r.tracker.update(func(s *state) {
			s.Source, s.Complete, s.Unvisited, s.After = source, false, true, ""
			s.Unsure = s.Unsure || unsure && r.job.Migration.Recover != nil
		})
	}
	return nil
}

func (r *rollout) tenantsWithKey(prefix string) map[string]bool {
	names := map[string]bool{}
	for _, key := range r.job.Store.Keys(prefix) {
		names[strings.TrimPrefix(key, prefix)] = true
	}
	return names
}

// toRecover tells the tenants where something may be down that a Recovery can bring back.
func (r *rollout) toRecover(name string) bool {
	c := r.tracker.get(name)
	return r.unsettled[name] || c == down || c.mayBeDown() && r.job.Migration.Recover != nil
}

func (r *rollout) anyToRecover() bool {
	stored, _ := r.tracker.snapshot()
	for name := range stored.Tenants {
		if r.toRecover(name) {
			return true
		}
	}
	return stored.Unsure || len(r.unsettled) > 0
}

// anyDue spares a Recovery or a Rechecking that has nowhere to go the listing of the fleet.
func (r *rollout) anyDue() bool {
	if r.job.Scope == apply.Rechecking {
		return len(r.watched) > 0
	}
	return r.anyToRecover()
}

func (r *rollout) findTenants(ctx context.Context) ([]*tenant, error) {
	late, cancel := kube.Outlast(kube.ReadOnly(ctx), listGrace)
	defer cancel()
	tenants, err := r.platform.list(late, r.job.Env)
	switch {
	case errors.Is(err, kube.ErrNotInstalled):
		r.skip(runner.Change{
			Subject: runner.Subject{Kind: "CustomResourceDefinition", Name: r.platform.resource},
			Action:  "skipped: not installed, so there is no " + r.platform.kind,
		})
	case err != nil && late.Err() != nil:
		return nil, context.Cause(late)
	case err != nil:
		return nil, err
	}
	for _, word := range r.options.Only {
		if !slices.ContainsFunc(tenants, func(t *tenant) bool { return t.answersTo(word) }) {
			r.skip(runner.Change{
				Subject: runner.Subject{Kind: r.platform.kind, Name: word}, Action: "skipped: no such tenant",
				Warnings: []string{"--tenants takes namespace/name, or a namespace"},
			})
		}
	}
	return tenants, nil
}

func (r *rollout) skip(c runner.Change) {
	if r.job.Scope == apply.Everything {
		r.report.items = append(r.report.items, apply.NewItem(c, apply.Skipped))
	}
}

// reconcile brings what is known of each tenant into line with the tenants that there are now.
func (r *rollout) reconcile(tenants []*tenant) {
	stored, _ := r.tracker.snapshot()
	for _, t := range tenants {
		if stored.Unsure && !stored.Tenants[t.name].mayBeDown() {
			r.tracker.set(t.name, unsure)
		}
		delete(stored.Tenants, t.name)
	}
	for gone := range stored.Tenants {
		r.tracker.set(gone, finished)
	}
	if stored.Unsure {
		r.tracker.update(func(s *state) { s.Unsure = false })
	}
	r.splitBlockers(tenants)
}

// forgetGone removes the journals of tenants that no longer exist, which nothing else would ever settle.
func (r *rollout) forgetGone(ctx context.Context, tenants []*tenant) error {
	if r.job.Env.DryRun {
		return nil
	}
	journals := map[string]map[string]bool{apply.UnsettledKey: r.unsettled, apply.WatchedKey: r.watched}
	for prefix, names := range journals {
		for name := range names {
			byName := func(t *tenant, name string) int { return cmp.Compare(t.name, name) }
			if _, exists := slices.BinarySearchFunc(tenants, name, byName); exists {
				continue
			}
			if err := r.job.Store.Save(kube.Writable(ctx), prefix+name, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// splitBlockers gives each tenant its own blockers. One on the object that stands for a tenant blocks all of it.
func (r *rollout) splitBlockers(tenants []*tenant) {
	r.blockers = map[string][]apply.Item{}
	var everywhere *apply.Item
	for _, item := range r.job.Blockers {
		switch {
		case item.Code == runner.CodeLater:
			continue
		case item.Cluster == "" && item.Name == "":
			everywhere = &item
			continue
		case item.Cluster == "" && item.Kind == r.platform.kind:
			item.Subject = runner.Subject{Cluster: item.Namespace + "/" + item.Name}
		}
		r.blockers[item.Cluster] = append(r.blockers[item.Cluster], item)
	}
	if everywhere != nil {
		all := []apply.Item{*everywhere}
		for _, t := range tenants {
			r.blockers[t.name] = all
		}
	}
}
