package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

// Up brings back what earlier runs took down, migrates to the target, and retries pending work.
// The report is nil if nothing could be begun.
func (e *Engine) Up(ctx context.Context) (*Report, error) {
	// A look without the lock comes first, so that a refusal or an idle run writes nothing but its status.
	s, _, err := e.observe(ctx)
	if errors.Is(err, history.ErrUnreadable) {
		e.refuseUnread(ctx, err)
	}
	if err != nil {
		return nil, err
	}
	if e.DryRun {
		return s.up(ctx)
	}
	if len(s.recoveries()) == 0 {
		a, err := s.agenda(ctx)
		if err != nil {
			s.refuse(ctx, err)
			s.publishUnlocked(ctx)
			return nil, err
		}
		if report := s.newReport(); s.idle(ctx, a, report) {
			s.publishUnlocked(ctx)
			return s.conclude(report, nil)
		}
	}

	var report *Report
	err = e.locked(ctx, func(ctx context.Context, s *session) (err error) {
		report, err = s.up(ctx)
		return err
	})
	return report, err
}

func (s *session) up(ctx context.Context) (*Report, error) {
	report := s.newReport()
	s.recoverAll(ctx, report)

	a, err := s.agenda(ctx)
	if _, lacksScript := errors.AsType[missingScript](err); lacksScript && s.DryRun {
		report.refusal = err
	} else if err != nil {
		s.refuse(ctx, err)
		if len(report.Migrations) == 0 {
			return nil, err
		}
		return report, s.verdict(err, report.Migrations...)
	}
	if err := s.begin(ctx, a, report); err != nil {
		return nil, err
	}
	if a.install {
		return report, nil
	}

	reached := s.migrate(ctx, a, report)
	s.retry(ctx, a.earlier, report)
	if a.check != nil && reached && s.mayContinue(ctx, report) && !s.onlyThingLeft(ctx, *a.check, report) {
		report.add(s.perform(ctx, task{step: *a.check, command: history.CommandUp}))
	}
	return s.conclude(report, apply.Interruption(ctx))
}

// begin creates a missing counter, and stores a new choice of migrations.
func (s *session) begin(ctx context.Context, a *agenda, report *Report) error {
	if a.start != nil {
		report.Version, report.creates = *a.start, true
		if a.install {
			report.Message = fmt.Sprintf("Fresh install: %s starts at version %d, and no migration runs.",
				s.counterName(), *a.start)
		} else {
			report.From = *a.start
		}
	}
	if s.DryRun {
		return nil
	}
	mustSave := s.choiceIsNew() && s.counter.valid()
	s.remember()
	if a.install {
		s.history.InstalledAt, mustSave = *a.start, true
		s.history.SawVersion(*a.start)
		s.start(history.InstallRun(*a.start))
		s.adoptSet(0, *a.start)
	}
	if mustSave {
		if err := s.history.Save(ctx); err != nil {
			return err
		}
	}
	if a.start == nil {
		return nil
	}
	s.history.SawVersion(*a.start)
	return s.setCounter(ctx, *a.start, counter.missing)
}

// migrate runs the due migrations, each after the retries of those that it comes after, until one does not pass.
func (s *session) migrate(ctx context.Context, a *agenda, report *Report) (reached bool) {
	for _, step := range a.due {
		for _, earlier := range s.prerequisites(a, step) {
			half, cancel := halfTheTime(ctx)
			s.revisit(half, earlier, report)
			cancel()
		}
		if report.unrecorded {
			return false
		}
		done := s.perform(ctx, task{step: step, command: history.CommandUp, advance: true})
		if report.add(done); !done.advanced {
			return false
		}
		report.Version++
	}
	return true
}

// retry goes back to the earlier migrations that no new one had to wait for.
func (s *session) retry(ctx context.Context, earlier []step, report *Report) {
	for i, step := range earlier {
		turn, cancel := ctx, func() {}
		if slices.ContainsFunc(earlier[i+1:], s.retriable) {
			turn, cancel = halfTheTime(ctx)
		}
		s.revisit(turn, step, report)
		cancel()
	}
}

// revisit retries a migration that the counter has passed, or looks again at its edits.
func (s *session) revisit(ctx context.Context, step step, report *Report) {
	switch {
	case ctx.Err() != nil || !s.mayContinue(ctx, report): // The history has its work already.
	case s.onlyRechecks(step):
		if result, differs := s.recheck(ctx, step); differs {
			report.add(s.recordRecheck(ctx, step, result))
		} else if result.Counts.Pending > 0 {
			report.add(performed{Result: result})
		}
	default:
		report.add(s.perform(ctx, task{step: step, command: history.CommandUp}))
	}
}

// mayContinue is false once the operator has stopped the run, or the history could not be written.
func (s *session) mayContinue(ctx context.Context, report *Report) bool {
	return apply.Interruption(ctx) == nil && !report.unrecorded
}

// onlyThingLeft tells that a run has done nothing and its check finds nothing, which is not worth a line.
func (s *session) onlyThingLeft(ctx context.Context, check step, report *Report) bool {
	return len(report.Migrations) == 0 && s.findsNothing(ctx, check)
}

// halfTheTime bounds old work that has other work behind it, so that one that hangs cannot starve that run after run.
func halfTheTime(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, bounded := ctx.Deadline()
	if !bounded {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, time.Until(deadline)/2, apply.ErrDeadline)
}

// conclude says why nothing ran, and speaks up for unfinished work that this run did not get to.
func (s *session) conclude(report *Report, stopped error) (*Report, error) {
	err := s.verdict(report.failure(stopped), report.Migrations...)
	for _, r := range s.history.Records {
		if !r.Unfinished() || report.has(r.ID) || s.abandoned(r) {
			continue
		}
		s.Log.Warn("a migration is unfinished; see `status`",
			"migration", r.From, "name", r.Name, "state", r.State, "pending", r.PendingCount)
		if err == nil && s.Strict && r.From < report.Version && report.Version <= s.target && outstanding(r.Pending) {
			err = ErrPending
		}
	}
	if last := defaultTarget(s.steps); s.target < last && report.Version < last {
		s.Log.Warn("the target is below this build's last migration, so some migrations are left out",
			"target", s.target, "latest", last)
	}
	switch {
	case report.Version > s.target:
		s.Log.Warn("the counter is above the target", "version", report.Version, "target", s.target)
		report.Message = fmt.Sprintf("Version %d is above the target %d, as after a rollback. "+
			"No migration runs, and the counter stays.", report.Version, s.target)
	case s.counter.missing() && !report.creates:
		report.Message = "There is no migration yet, so there is no counter. Nothing to run."
	case len(report.Migrations) == 0:
		report.Message = fmt.Sprintf("Version %d is the target. Nothing to run.", report.Version)
	}
	return report, err
}
