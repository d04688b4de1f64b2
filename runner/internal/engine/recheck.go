package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

// onlyRechecks tells that a migration has nothing left to do but to see whether its edits still stand.
func (s *session) onlyRechecks(step step) bool {
	record := s.history.Lookup(step.id())
	if !s.watches(step) || record.Broken() || record.State == history.Running {
		return false
	}
	// An item that waits for an earlier migration's undone edit has the same code, but is work still to be done.
	if record.PendingCount > 0 && len(step.After) > 0 {
		return false
	}
	return !slices.ContainsFunc(record.Pending, func(item apply.Item) bool { return item.Code != runner.CodeUndone })
}

// recheck finds the edits that have been undone, and tells whether the history lists others. It only reads.
func (s *session) recheck(ctx context.Context, step step) (result apply.Result, differs bool) {
	env := *s.Env
	env.DryRun = true
	job := s.job(ctx, step, apply.Rechecking)
	job.Env, job.Store = &env, s.history.ReadOnlyStore(step.id())
	result, err := execute(ctx, job, s.Tenants)
	if err != nil {
		// The migration has finished, so an upgrade must not fail over this.
		s.Log.Warn("could not see whether a migration's edits still stand",
			"migration", step.From, "name", step.Name, "error", err)
	}

	undone := slices.DeleteFunc(result.Pending(), func(item apply.Item) bool { return item.Code != runner.CodeUndone })
	found, examined, listed := subjects(undone), wasExamined(result), s.history.Lookup(step.id()).Pending
	for _, item := range listed {
		if !found[item.Subject] && !examined(item.Subject) {
			undone = append(undone, item)
		}
	}
	return apply.NewResult(step.Migration, undone), !maps.Equal(subjects(undone), subjects(listed))
}

func subjects(items []apply.Item) map[runner.Subject]bool {
	set := map[runner.Subject]bool{}
	for _, item := range items {
		set[item.Subject] = true
	}
	return set
}

func (s *session) recordRecheck(ctx context.Context, step step, result apply.Result) performed {
	record := s.history.Record(step.id())
	record.SetPending(result.Pending())
	if record.State = apply.Done; record.PendingCount > 0 {
		record.State = apply.Pending
	}
	if s.DryRun {
		return performed{Result: result}
	}
	s.start(history.Run{Command: history.CommandUp, ID: step.id()})
	s.history.Finish(result)
	if err := s.history.Save(ctx); err != nil {
		return unrecorded(result, err)
	}
	s.announceResult(ctx, result)
	return performed{Result: result}
}
