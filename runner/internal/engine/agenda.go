package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
	"github.com/cozystack/cozymigrate/runner/internal/history"
)

// agenda is what `up` has to do, besides recovery.
type agenda struct {
	// start, if set, is the version at which to create the missing counter.
	start *int
	// install says that this is a fresh install, so that nothing runs.
	install bool
	// due are the migrations between the counter and the target.
	due []step
	// earlier are the migrations below the counter that have work left or edits to look at again, in order.
	earlier []step
	check   *step
}

// agenda returns an error if `up` must refuse to start. Without the one script that a port needs, it returns the
// agenda too, so that a plan can show the rest.
func (s *session) agenda(ctx context.Context) (*agenda, error) {
	if s.counter.invalid != nil {
		return nil, s.counter.invalid
	}
	if s.flaw != nil {
		return nil, s.flaw
	}
	a, version := &agenda{}, s.counter.version
	if s.counter.missing() {
		if err := s.beginning(a); err != nil || a.start == nil {
			return a, err
		}
		if version = *a.start; a.install {
			return a, s.guard(ctx, 0, s.target)
		}
	}
	if err := s.guard(ctx, version, s.target); err != nil {
		return nil, err
	}
	for from := version; from < s.target; from++ {
		step, found := s.stepAt(from)
		if !found {
			return nil, fmt.Errorf("%s is at %d and the target is %d, but there is no migration %d; upgrade through "+
				"a release that has it, supply it with --migrations, or lower --target%s",
				s.counterName(), version, s.target, from, s.builtinHint())
		}
		a.due = append(a.due, step)
	}
	for _, step := range s.steps {
		if step.From < version && version <= s.target && (s.retriable(step) || s.watches(step)) {
			a.earlier = append(a.earlier, step)
		}
	}
	s.addCheck(a, version)

	for _, step := range a.due {
		if _, err := s.portOrScript(ctx, step); err != nil {
			return a, err
		}
	}
	return a, nil
}

// beginning decides what a missing counter means.
func (s *session) beginning(a *agenda) error {
	last, known := s.history.LastVersion()
	switch {
	case s.history.OnlyInstalledAt(s.target):
		a.start, a.install = &s.target, true
	case known:
		return fmt.Errorf("%s is missing, but this is no fresh install: the history last saw it at %d; "+
			"restore it with `stamp %[2]d`, or with the true version if another runner has migrated since",
			s.counterName(), last)
	case len(s.steps) == 0 && s.Choice.Target == nil:
		// A counter at zero would later ask for a migration with that number.
	case s.MigrateIfMissing && len(s.steps) > 0:
		a.start = new(min(s.steps[0].From, s.target))
	default:
		a.start, a.install = &s.target, true
	}
	return nil
}

// retriable tells whether `up` goes back to a migration that the counter has passed. One that is not deferrable,
// such as a script, is retried only if it left work pending and so has asked for that.
func (s *session) retriable(step step) bool {
	record := s.recordOf(step)
	return record.Unfinished() && (record.PendingCount > 0 || step.Deferrable && record.ID == step.id())
}

func (s *session) watches(step step) bool {
	return step.Recheck && len(s.history.ReadOnlyStore(step.id()).Keys(apply.WatchedKey)) > 0
}

func (s *session) addCheck(a *agenda, version int) {
	if s.Check == nil {
		return
	}
	isTwin := func(step step) bool { return step.builtin && s.Check.Twin != nil && s.Check.Twin(step.Migration) }
	for _, steps := range [][]step{a.due, a.earlier} {
		if i := slices.IndexFunc(steps, isTwin); i >= 0 {
			steps[i].Plan = s.Check.Plan
			return
		}
	}
	a.check = &step{Migration: s.Check.Migration}
	a.check.From, a.check.Deferrable = apply.Unnumbered, true
	if i := slices.IndexFunc(s.steps, isTwin); i >= 0 && s.steps[i].From < min(version, s.target) {
		a.check.From = s.steps[i].From
	}
	// Under another set or counter the check had another number. What it left there is still its own to finish.
	numbers := []int{apply.Unnumbered}
	for _, m := range s.migrations() {
		if isTwin(step{Migration: m, builtin: true}) && m.From < min(version, s.target) {
			numbers = append(numbers, m.From)
		}
	}
	for _, from := range numbers {
		if s.history.Lookup(history.ID{From: from, Name: a.check.Name}).Unfinished() {
			a.check.From = from
		}
	}
}

// idle tells, by reading alone, that a run would write nothing but its status. It reports the edits that are known
// to be undone.
func (s *session) idle(ctx context.Context, a *agenda, report *Report) bool {
	if a.start != nil || len(a.due) > 0 || s.history.Pin != nil || s.choiceIsNew() && s.counter.valid() {
		return false
	}
	for _, step := range a.earlier {
		if !s.onlyRechecks(step) {
			return false
		}
	}
	for _, step := range a.earlier {
		result, differs := s.recheck(ctx, step)
		if differs {
			return false
		}
		if result.Counts.Pending > 0 {
			report.add(performed{Result: result})
		}
	}
	return a.check == nil || s.findsNothing(ctx, *a.check)
}

func (s *session) findsNothing(ctx context.Context, check step) bool {
	if s.recordOf(check).Unfinished() {
		return false
	}
	changes, err := check.Plan(kube.ReadOnly(ctx), s.Env)
	// On an error the check runs under the lock, where its failure is recorded.
	return err == nil && !slices.ContainsFunc(changes, func(c runner.Change) bool {
		return c.Err != nil || c.Apply != nil || c.Plan != nil || c.Stream != nil || len(c.Steps) > 0
	})
}

// prerequisites removes from the earlier migrations those that a step comes after, directly or not, and returns them.
func (s *session) prerequisites(a *agenda, of step) (found []step) {
	wanted := slices.Clone(of.After)
	for _, step := range slices.Backward(s.steps) {
		if slices.Contains(wanted, step.From) {
			wanted = append(wanted, step.After...)
		}
	}
	a.earlier = slices.DeleteFunc(a.earlier, func(step step) bool {
		isWanted := slices.Contains(wanted, step.From)
		if isWanted {
			found = append(found, step)
		}
		return isWanted
	})
	return found
}

// blockers lists where the migrations that a step comes after are unfinished.
// Where that is not known in full, they block everything.
func (s *session) blockers(of step) (items []apply.Item) {
	for _, r := range s.history.Records {
		if !slices.Contains(of.After, r.From) || !r.Unfinished() {
			continue
		}
		earlier, inSequence := s.stepOf(r.ID)
		if r.PendingCount == 0 && (!inSequence || !s.retriable(earlier)) {
			continue // It failed, and the counter was taken past it by other means.
		}
		everything := apply.Item{Outcome: apply.Pending}.Because(runner.Pending{
			Reason: r.String() + " is unfinished", Remedy: "resolve that first; `status` says how",
		})
		if r.Broken() || r.PendingCount > len(r.Pending) || isScript(r.ID) {
			return []apply.Item{everything}
		}
		items = append(items, r.Pending...)
	}
	return items
}
