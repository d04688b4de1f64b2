package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
	"github.com/cozystack/cozymigrate/runner/internal/status"
)

// Rerun runs one migration whatever the counter says, and leaves the counter alone.
func (e *Engine) Rerun(ctx context.Context, from int) (*Report, error) {
	s, _, err := e.observe(ctx)
	if err != nil {
		return nil, err
	}
	step, err := s.stepToRerun(ctx, from)
	if err != nil {
		return nil, err
	}
	if err := s.confirmRepeat(ctx, step); err != nil {
		return nil, err
	}

	var report *Report
	err = e.locked(ctx, func(ctx context.Context, s *session) error {
		if s.history.Pin != nil && !s.counter.valid() {
			return s.counter.invalid
		}
		if (step.script != nil || step.NeedsScript != nil) && !s.counter.valid() {
			return fmt.Errorf("%s holds no version to restore if a script stamps it; set one with `stamp N`",
				s.counterName())
		}
		// One migration run by hand does not overrule the cluster's choice.
		if s.history.Choice == (history.Choice{}) {
			s.remember()
		}
		report = s.newReport()
		report.add(s.perform(ctx, task{step: step, command: history.CommandRun}))
		return s.verdict(report.failure(nil), report.Migrations...)
	})
	return report, err
}

func (s *session) stepToRerun(ctx context.Context, from int) (step, error) {
	step, found := s.stepAt(from)
	if found {
		err := s.guard(ctx, from, from+1)
		if err != nil {
			s.refuse(ctx, err)
			s.publishUnlocked(ctx)
		}
		return step, err
	}
	if s.flaw != nil {
		return step, s.flaw
	}
	return step, fmt.Errorf("there is no migration %d; `status` lists them, and --migrations adds a folder%s",
		from, s.builtinHint())
}

// confirmRepeat asks before a migration is repeated that ran under another runner, on what is now a much older cluster.
func (s *session) confirmRepeat(ctx context.Context, step step) error {
	m := s.stepStatus(step)
	if s.DryRun || m.State != status.RanEarlier && m.State != status.RanElsewhere {
		return nil
	}
	if s.Confirm == nil {
		s.Log.Warn("repeating a migration that has run before", "migration", step.From, "name", step.Name)
		return nil
	}
	question := fmt.Sprintf("The cluster is at version %d, so %s has run before, though not in this history. "+
		"It may not be safe to repeat. Run it again?", s.counter.version, step.id())
	if !s.Confirm(ctx, question) {
		return errors.New("not confirmed, so nothing was run")
	}
	return nil
}

// Stamp sets the counter by hand.
func (e *Engine) Stamp(ctx context.Context, version int) (*Report, error) {
	var report *Report
	err := e.locked(ctx, func(ctx context.Context, s *session) error {
		was := "missing"
		if !s.counter.missing() {
			was = fmt.Sprintf("%.60q", s.counter.object.Data[versionKey])
		}
		run := history.StampRun(version, was)
		stamped := s.newReport()
		stamped.Version, stamped.creates = version, !s.counter.valid()
		stamped.Message = s.counterName() + ": " + run.Message + "."
		if !s.DryRun {
			if err := s.stamp(ctx, version, run); err != nil {
				return err
			}
		}
		report = stamped
		return nil
	})
	return report, err
}

// stamp gives up on the failed migrations that it passes. It keeps their pending work, and the work that a kill may
// have left half-done in one that can finish late.
func (s *session) stamp(ctx context.Context, version int, run history.Run) error {
	for _, r := range s.history.Records {
		if r.Broken() && r.From < version && !s.resumable(r) {
			r.State, r.Failure = apply.Skipped, nil
			s.Log.Warn("giving up on a migration; `run N` finishes what it began", "migration", r.From, "name", r.Name)
		}
	}
	s.remember()
	s.history.SawVersion(version)
	s.start(run)
	// With the pin, the history's line and the counter cannot part ways in a crash.
	s.history.Pin = &version
	if err := s.history.Save(ctx); err != nil {
		return err
	}
	if err := s.unpin(ctx); err != nil {
		return err
	}
	s.choose() // The target may follow the counter.
	return nil
}

// resumable tells a broken migration that has to stay unfinished, so that `up` goes back to it or recovers it.
func (s *session) resumable(r *history.Record) bool {
	m, _ := s.known(r.ID)
	return m.Deferrable && r.State == apply.Interrupted
}
