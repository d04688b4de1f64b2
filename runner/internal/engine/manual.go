package engine

import (
	"context"
	"fmt"
)

// Rerun runs one migration whatever the counter says, and leaves the counter alone.
func (e *Engine) Rerun(ctx context.Context, from int) (*Report, error) {
	step, found := find(e.Steps, from)
	if !found {
		return nil, fmt.Errorf("there is no migration %d; `status` lists them, and --scripts adds scripts", from)
	}
	var report *Report
	err := e.locked(ctx, func(ctx context.Context, s *session) error {
		if step.Script && !s.counter.at(s.counter.version) {
			return fmt.Errorf("%s holds no version to restore if the script stamps it; set one with `stamp N`", s.counterName())
		}
		report = s.newReport()
		result, err := s.perform(ctx, "run", step, false)
		report.Migrations = append(report.Migrations, result)
		return err
	})
	return report, err
}

// Stamp sets the counter by hand. It gives up on the failed migrations that it passes, but keeps their pending work,
// and the work that a kill may have left half-done in one that can finish late.
func (e *Engine) Stamp(ctx context.Context, version int) (*Report, error) {
	var report *Report
	err := e.locked(ctx, func(ctx context.Context, s *session) error {
		was := "missing"
		if s.counter.object != nil {
			was = fmt.Sprintf("%.60q", s.counter.object.Data[versionKey])
		}
		change := fmt.Sprintf("version set to %d by hand; it was %s", version, was)
		stamped := s.newReport()
		stamped.Version, stamped.Message = version, s.counterName()+": "+change+"."
		if s.DryRun {
			report = stamped
			return nil
		}
		for _, r := range s.ledger.Migrations {
			step, _ := find(s.Steps, r.From)
			if resumable := r.State == Interrupted && step.Deferrable; r.broken() && r.From < version && !resumable {
				r.State, r.Failure = Skipped, nil
				s.Log.Warn(fmt.Sprintf("%s is given up on; `run %d` finishes what it began", Label(r.From, r.Name), r.From))
			}
		}
		// Pinned, the history entry and the counter cannot part ways in a crash.
		s.log(Run{Command: "stamp", From: unnumbered, Name: "stamp", Outcome: Done, Message: change})
		s.ledger.Pin = &version
		if err := s.save(ctx); err != nil {
			return err
		}
		if err := s.unpin(ctx); err != nil {
			return err
		}
		report = stamped
		return nil
	})
	return report, err
}
