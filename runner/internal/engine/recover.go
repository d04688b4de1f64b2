package engine

import (
	"context"
	"slices"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

// recoveries lists the migrations that may have left something down, whether or not they are in the sequence.
func (s *session) recoveries() (steps []step) {
	for _, r := range s.history.Records {
		unsettled := s.history.ReadOnlyStore(r.ID).Keys(apply.UnsettledKey)
		// Held fields can be restored from the history alone, even if this build does not have the migration.
		m := runner.Migration{From: r.From, Name: r.Name}
		m.InTenants = slices.ContainsFunc(unsettled, func(key string) bool { return key != apply.UnsettledKey })
		if known, found := s.known(r.ID); found {
			m = known
		}
		// The first release may have finished a migration without knowing of all that a later one had left.
		if len(unsettled) > 0 || m.Recover != nil && (r.Unfinished() || s.history.WasTakenOver(r.ID)) {
			m.Deferrable = true // What stays down is urgent, but it must not hold up the rest of the run.
			steps = append(steps, step{Migration: m})
		}
	}
	return steps
}

// recoverAll brings back what earlier runs took down. One that fails does not keep the others from being tried.
func (s *session) recoverAll(ctx context.Context, report *Report) {
	if s.counter.valid() && s.counter.version < s.target {
		var cancel context.CancelFunc
		ctx, cancel = halfTheTime(ctx)
		defer cancel()
	}
	for _, step := range s.recoveries() {
		if !s.mayContinue(ctx, report) {
			return
		}
		if done, noteworthy := s.recover(ctx, step); noteworthy {
			report.addRecovery(done)
		}
	}
}

func (s *session) recover(ctx context.Context, step step) (done performed, noteworthy bool) {
	tenants := s.Tenants
	tenants.Retry, tenants.Untracked = true, s.history.IsUntracked(step.id())
	stopRenewing := s.keepPublishing(ctx, "the recovery of "+step.id().String())
	done.Result, done.err = execute(ctx, s.job(ctx, step, apply.Recovery), tenants)
	stopRenewing()

	record := s.history.Record(step.id())
	changed := slices.Concat(urgentItems(done.Result), broughtBack(record, done.Result))
	noted := done.err == nil && !s.DryRun && s.noteTidying(record, done.Result)
	if !noted && done.err == nil && len(changed) == 0 && done.Counts.Done+done.Counts.Planned == 0 {
		return done, false
	}
	if s.DryRun {
		return done, true
	}
	if record.ReplacePending(changed); record.PendingCount > 0 && !record.Broken() {
		record.State = apply.Pending
	}
	// A line after a pinned script's would hide which script the pin is for.
	if s.history.Pin == nil {
		s.start(history.Run{Command: history.CommandRecover, ID: step.id()})
		s.history.Finish(done.Result)
	}
	if err := s.history.Save(ctx); err != nil {
		done = unrecorded(done.Result, err)
	}
	s.announceRecovery(ctx, done.Result)
	return done, true
}

// noteTidying narrows the next recovery of a migration that the first release finished: to the tenants that this one
// could not reach, or to nothing. It tells whether the history has changed.
func (s *session) noteTidying(record *history.Record, result apply.Result) bool {
	if record.Unfinished() || !s.history.WasTakenOver(record.ID) {
		return false
	}
	wasUntracked, complete := s.history.IsUntracked(record.ID), result.Counts.Pending == 0
	s.history.Tracked(record.ID)
	if complete {
		s.history.Tidied(record.ID)
	}
	return wasUntracked || complete
}

func urgentItems(result apply.Result) []apply.Item {
	return slices.DeleteFunc(result.Pending(), func(item apply.Item) bool { return !item.Urgent })
}

// wasExamined returns a test of whether a result would have mentioned a subject if that were down.
func wasExamined(result apply.Result) func(runner.Subject) bool {
	unseen := map[string]bool{}
	for _, item := range result.Pending() {
		if item.Name == "" {
			unseen[item.Cluster] = true
		}
	}
	complete := result.Failure == nil && !result.Unplanned && !unseen[""]
	return func(subject runner.Subject) bool { return complete && !unseen[subject.Cluster] }
}

// unmentioned returns the urgent items of a record that a result does not call urgent again.
func unmentioned(record *history.Record, result apply.Result) []apply.Item {
	again := map[runner.Subject]bool{}
	for _, item := range urgentItems(result) {
		again[item.Subject] = true
	}
	return slices.DeleteFunc(slices.Clone(record.Urgent()), func(item apply.Item) bool { return again[item.Subject] })
}

// stillDown keeps what was down in a cluster that a result could not look into.
func stillDown(record *history.Record, result apply.Result) (items []apply.Item) {
	examined := wasExamined(result)
	for _, item := range unmentioned(record, result) {
		if !examined(item.Subject) {
			item.Code = runner.CodeStillDown
			items = append(items, item)
		}
	}
	return items
}

// broughtBack turns what was down and is no longer into ordinary pending work, so that the migration is retried.
func broughtBack(record *history.Record, result apply.Result) (items []apply.Item) {
	examined := wasExamined(result)
	for _, item := range unmentioned(record, result) {
		if examined(item.Subject) {
			items = append(items, item.Because(runner.Pending{
				Reason: "it is no longer down, but the migration has not run to its end since",
				Remedy: "run `up` with a target above this migration",
			}))
		}
	}
	return items
}
