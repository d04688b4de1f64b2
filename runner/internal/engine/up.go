package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// Up migrates to the target and retries pending work. check, if set, runs last whatever the counter says; if it has
// the name of a numbered migration, it takes that one's place. The report is nil if nothing could be begun.
func (e *Engine) Up(ctx context.Context, check *runner.Migration) (*Report, error) {
	// A look without the lock, so that a refusal writes nothing and an idle run costs next to nothing.
	s, err := e.open(ctx)
	if err != nil {
		return nil, err
	}
	agenda, err := s.agenda(check)
	if err != nil {
		return nil, err
	}
	if s.counter.object != nil && s.ledger.Pin == nil && s.idle(ctx, agenda, check) {
		if s.counter.version == s.Target && !s.DryRun && !slices.ContainsFunc(s.ledger.Migrations, (*Record).unfinished) {
			s.publish(ctx, false)
		}
		return s.conclude(s.newReport())
	}

	var report *Report
	err = e.locked(ctx, func(ctx context.Context, s *session) (err error) {
		report, err = s.up(ctx, check)
		return err
	})
	return report, err
}

// agenda lists what a run has to do: unfinished work, then new migrations, then the check.
func (s *session) agenda(check *runner.Migration) ([]Step, error) {
	version := s.counter.version
	if s.counter.object == nil || s.counter.invalid != nil || version > s.Target {
		return nil, s.counter.invalid
	}
	var agenda []Step
	for _, step := range s.Steps {
		if step.From < version && step.Deferrable && s.ledger.lookup(step.From, step.Name).unfinished() {
			agenda = append(agenda, step)
		}
	}
	for from := version; from < s.Target; from++ {
		step, found := find(s.Steps, from)
		if !found {
			return nil, fmt.Errorf("%s is at %d and the target is %d, but there is no migration %d; "+
				"upgrade through a release that has it, supply it with --scripts, or lower --target", s.counterName(), version, s.Target, from)
		}
		agenda = append(agenda, step)
	}
	if check == nil {
		return agenda, nil
	}
	sameName := func(step Step) bool { return step.Name == check.Name }
	if i := slices.IndexFunc(agenda, sameName); i >= 0 {
		agenda[i].Plan = check.Plan
		return agenda, nil
	}
	last := Step{Migration: *check}
	last.From = unnumbered
	if i := slices.IndexFunc(s.Steps, sameName); i >= 0 && s.Steps[i].From < version {
		last.From = s.Steps[i].From
	}
	return append(agenda, last), nil
}

// idle tells that the agenda is empty, or holds only a check that finds nothing.
func (s *session) idle(ctx context.Context, agenda []Step, check *runner.Migration) bool {
	if len(agenda) != 1 || check == nil || s.counter.version != s.Target || s.ledger.lookup(agenda[0].From, agenda[0].Name).unfinished() {
		return len(agenda) == 0
	}
	changes, err := check.Plan(kube.ReadOnly(ctx), s.Env)
	// On an error the check runs under the lock, where its failure is recorded.
	return err == nil && !slices.ContainsFunc(changes, func(c runner.Change) bool { return c.Err != nil || c.Apply != nil || c.Plan != nil })
}

func (s *session) newReport() *Report {
	return &Report{DryRun: s.DryRun, From: s.counter.version, Version: s.counter.version, Target: s.Target, Migrations: []Result{}}
}

func (s *session) up(ctx context.Context, check *runner.Migration) (*Report, error) {
	report := s.newReport()
	if s.counter.object == nil {
		return s.install(ctx, report)
	}
	agenda, err := s.agenda(check)
	if err != nil {
		return nil, err
	}
	var unapplied []int
	for _, step := range agenda {
		advance := step.From == report.Version
		result, err := s.perform(ctx, "up", step, advance)
		result.DependsOn = slices.Clone(unapplied)
		report.Migrations = append(report.Migrations, result)
		if err != nil {
			return report, err
		}
		if advance {
			report.Version++
		}
		if result.Counts.Planned > 0 {
			unapplied = append(unapplied, step.From)
		}
	}
	return s.conclude(report)
}

func (s *session) install(ctx context.Context, report *Report) (*Report, error) {
	if !s.DryRun {
		s.ledger.InstalledAt = s.Target
		s.log(Run{Command: "up", From: unnumbered, Name: "install", Outcome: Done, Message: fmt.Sprintf("fresh install at version %d", s.Target)})
		if err := s.save(ctx); err != nil {
			return nil, err
		}
		if err := s.setCounter(ctx, s.Target, func(c counter) bool { return c.object == nil }); err != nil {
			return nil, err
		}
	}
	report.Version = s.Target
	report.Message = fmt.Sprintf("Fresh install: %s starts at version %d, and no migration runs.", s.counterName(), s.Target)
	return report, nil
}

// conclude says why nothing ran, and speaks up for unfinished work that this run had no migration for.
func (s *session) conclude(report *Report) (*Report, error) {
	var err error
	for _, r := range s.ledger.Migrations {
		if r.unfinished() && !slices.ContainsFunc(report.Migrations, func(m Result) bool { return m.From == r.From && m.Name == r.Name }) {
			s.Log.Warn(Label(r.From, r.Name)+" is unfinished, but is not part of this run; see `status`", "state", r.State, "pending", r.PendingCount)
			if r.From < report.Version {
				err = cmp.Or(err, s.strictly(Result{Counts: Counts{Pending: r.PendingCount}}))
			}
		}
	}
	if report.Version > s.Target {
		report.Message = fmt.Sprintf("Version %d is above the target %d, as after a rollback. Nothing runs, and the counter stays.", report.Version, s.Target)
		s.Log.Warn("the counter is above the target", "version", report.Version, "target", s.Target)
		return report, nil
	}
	if len(report.Migrations) == 0 {
		report.Message = fmt.Sprintf("Version %d is the target. Nothing to run.", report.Version)
	}
	return report, err
}
