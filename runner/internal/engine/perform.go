package engine

import (
	"context"
	"slices"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

// task is one run of one migration.
type task struct {
	step
	command string
	// advance takes the counter past the migration if it succeeds.
	advance bool
}

// performed is what a task came to.
type performed struct {
	apply.Result
	err      error
	advanced bool
	// unrecorded says that the history or the counter could not be written, so that nothing more may be begun.
	unrecorded bool
}

// perform runs a migration between two writes of the history, and then stamps it.
func (s *session) perform(ctx context.Context, t task) performed {
	var err error
	if t.step, err = s.portOrScript(ctx, t.step); err != nil {
		return s.notRun(ctx, t, err)
	}
	tenants := s.Tenants
	tenants.Retry = t.command == history.CommandUp && s.history.Lookup(t.id()).Unfinished()
	tenants.Untracked = s.history.IsUntracked(t.id())
	job := s.job(ctx, t.step, apply.Everything)
	job.Blockers, job.Afresh = s.blockers(t.step), !tenants.Retry

	if !s.DryRun {
		if err := s.recordStart(ctx, t); err != nil {
			return unrecorded(apply.NewResult(t.Migration, nil), err)
		}
	}
	stopRenewing := s.keepPublishing(ctx, t.id().String())
	var done performed
	done.Result, done.err = execute(ctx, job, tenants)
	stopRenewing()
	if t.script != nil {
		done.Result, done.err = concludeScript(ctx, done.Result, done.err)
	}
	done.advanced = t.advance && done.err == nil && !s.stopsAt(done.Result)
	s.updateRecord(t.step, done.Result)

	if s.DryRun {
		s.trackUnseen(&done.Result)
		return done
	}
	if err := s.recordEnd(ctx, t, done); err != nil {
		done = s.failAfterAll(ctx, done, err)
	}
	s.announceResult(ctx, done.Result)
	return done
}

func (s *session) job(ctx context.Context, step step, scope apply.Scope) apply.Job {
	job := apply.Job{Migration: step.Migration, Env: s.Env, Scope: scope, Blind: len(s.unseen) > 0, Picture: s.picture}
	if job.Store = s.history.Store(ctx, step.id()); s.DryRun {
		job.Store = s.history.ReadOnlyStore(step.id())
	}
	if step.script != nil {
		job.Migration.Plan, job.Migration.Deferrable = s.scriptPlan(step.script), true
	}
	return job
}

// trackUnseen says in a plan what it could not see, and remembers whether later plans can see this one.
func (s *session) trackUnseen(result *apply.Result) {
	result.DependsOn = slices.Clone(s.unseen)
	if result.Opaque && result.From >= 0 && !slices.Contains(s.unseen, result.From) {
		s.unseen = append(s.unseen, result.From)
	}
}

func (s *session) recordStart(ctx context.Context, t task) error {
	s.history.Record(t.id()).State = history.Running
	s.start(history.Run{Command: t.command, ID: t.id(), Outcome: history.Running})
	if t.advance {
		s.adoptSet(t.From, t.From+1)
	}
	if t.script != nil {
		s.history.Pin = new(s.counter.version)
	}
	if err := s.history.Save(ctx); err != nil {
		return err
	}
	s.announceStart(ctx, t.id())
	return nil
}

// updateRecord brings a migration's record up to date with a result, in memory.
func (s *session) updateRecord(step step, result apply.Result) {
	record := s.history.Record(step.id())
	record.State, record.Failure = result.Outcome, result.Failure
	// A run that broke off has not seen everything, so it cannot clear older pending work.
	if result.Failure != nil || result.Unplanned && record.PendingCount > 0 {
		record.ReplacePending(urgentItems(result))
		return
	}
	record.SetPending(append(stillDown(record, result), result.Pending()...))
	if result.Unplanned {
		return
	}
	record.Checksum = step.Checksum
	s.history.Tracked(step.id())
	s.history.Tidied(step.id())
	// What a script left unfinished is now its port's, or the other way round.
	for _, id := range s.names(step) {
		if other := s.history.Lookup(id); id != step.id() && other.Unfinished() {
			other.State, other.Failure = apply.Skipped, nil
			other.SetPending(nil)
		}
	}
}

// recordEnd stores the outcome before it stamps, so that a kill between the two loses no pending work.
func (s *session) recordEnd(ctx context.Context, t task, done performed) error {
	s.history.Finish(done.Result)
	if done.advanced {
		s.history.SawVersion(t.From + 1)
		if t.script != nil {
			s.history.Pin = new(t.From + 1)
		}
	}
	if err := s.history.Save(ctx); err != nil {
		return err
	}
	if err := s.unpin(ctx); err != nil || !done.advanced {
		return err
	}
	return s.setCounter(ctx, t.From+1, func(c counter) bool { return c.at(t.From) })
}

// failAfterAll turns a run that could not be recorded or stamped into a failure, and tries to store at least that.
func (s *session) failAfterAll(ctx context.Context, done performed, err error) performed {
	if done.Failure != nil {
		done.unrecorded = true
		return done
	}
	done = unrecorded(done.Result, err)
	record := s.history.Record(history.ID{From: done.From, Name: done.Name})
	record.State, record.Failure = apply.Failed, done.Failure
	run := &s.history.Runs[len(s.history.Runs)-1]
	run.Outcome, run.Message = apply.Failed, text.Clean(err.Error(), 800)
	if c, err := s.readCounter(ctx); err == nil && s.history.Pin == nil {
		if s.counter = c; c.valid() {
			s.history.SawVersion(c.version)
		}
		_ = s.history.Save(ctx) // The run fails with the first error, whatever becomes of this.
	}
	return done
}

func unrecorded(result apply.Result, err error) performed {
	result.Outcome, result.Failure = apply.Failed, new(apply.AsFailure(runner.Change{}, err).Item)
	return performed{Result: result, err: err, unrecorded: true}
}
