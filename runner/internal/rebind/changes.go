package rebind

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// work makes a change whose errors concern its subject alone.
func work(subject runner.Subject, key, action string, apply func(context.Context) error) runner.Change {
	return runner.Change{
		Subject: subject, Verb: runner.VerbRun, Key: key, Action: action, Independent: true,
		Apply: func(ctx context.Context) error {
			return confine(ctx, apply(ctx), runner.CodeBlocked, "run again: it goes on from where it stopped")
		},
	}
}

func blocked(subject runner.Subject, err error) runner.Change {
	return runner.Change{Subject: subject, Verb: runner.VerbRun, Key: "rebind", Independent: true, Err: err}
}

// changes groups the claims by the restart that they need.
func (s *survey) changes(ctx context.Context, t *trial, all []*candidate) (changes []runner.Change) {
	var stopped []*candidate
	bySet := map[*appsv1.StatefulSet][]*candidate{}
	for _, m := range all {
		if m.set != nil {
			bySet[m.set] = append(bySet[m.set], m)
		}
		switch {
		case m.skip != "":
			skip := runner.Skip(claimSubject(m.claim), m.skip)
			skip.Independent = true
			changes = append(changes, skip)
		case m.err != nil:
			changes = append(changes, blocked(claimSubject(m.claim), m.err))
		case len(m.scaled) > 0:
			stopped = append(stopped, m)
		case !m.ofReplica():
			changes = append(changes, s.idleChange(m))
		}
	}
	for _, moves := range sharingWorkloads(stopped) {
		changes = append(changes, s.scaleChange(moves))
	}
	for _, set := range s.sets {
		if change, needed := s.setChange(ctx, t, set, bySet[set]); needed {
			changes = append(changes, change)
		}
	}
	return changes
}

// moveChange makes new work, which waits for the brake and for work on related objects.
func (c *cluster) moveChange(
	subject runner.Subject, action string, moves []*candidate, apply func(context.Context) error,
) runner.Change {
	var related []runner.Subject
	var warnings []string
	for _, m := range moves {
		related = append(related, relatives(kindClaim, m.claim)...)
		if m.set != nil {
			related = append(related, relatives(kindStatefulSet, m.set)...)
		}
		if m.declared != "" {
			warnings = append(warnings, declaredWarning(m))
		}
		warnings = append(warnings, ownerWarnings("PVC", m.claim, c.From)...)
	}
	change := work(subject, "rebind", action, func(ctx context.Context) error {
		done, err := c.turns.take(ctx, append(related, subject))
		if err != nil {
			return err
		}
		defer done()
		if err := c.brake.await(ctx); err != nil {
			return err
		}
		return apply(ctx)
	})
	change.Warnings = warnings
	return change
}

func (s *survey) idleChange(m *candidate) runner.Change {
	action := fmt.Sprintf("rebind %s → %s", s.From, m.to)
	if len(m.pods) > 0 {
		action = "delete the finished " + podNames(m.pods) + ", then " + action
	}
	mv := mover{s.cluster}
	return s.moveChange(claimSubject(m.claim), action, []*candidate{m}, func(ctx context.Context) error {
		if err := mv.prepare(ctx, m); err != nil {
			return err
		}
		if len(m.pods) > 0 {
			if err := mv.vacate(ctx, vacating{moves: []*candidate{m}}); err != nil {
				return err
			}
		}
		return mv.move(ctx, m)
	})
}

func (s *survey) scaleChange(moves []*candidate) runner.Change {
	workloads := workloadsOf(moves)
	var names []string
	for _, w := range workloads {
		names = append(names, w.name)
	}
	action := "stop " + text.Some(names) + ", " + describeMoves(moves) + ", start again"
	r := restarter{s.cluster}
	return s.moveChange(workloads[0].subject(), action, moves, func(ctx context.Context) error {
		return r.restartScaled(ctx, workloads, moves)
	})
}

// setChange restarts the replicas whose claims move, or else only corrects the templates, or else reports them.
// claims are all the candidates whose names come from the set.
func (s *survey) setChange(
	ctx context.Context, t *trial, set *appsv1.StatefulSet, claims []*candidate,
) (_ runner.Change, needed bool) {
	moves := slices.DeleteFunc(slices.Clone(claims), func(m *candidate) bool { return !m.movable() || !m.ofReplica() })
	stale, classes := templatesOfClass(set, s.From), s.newClasses(set, moves)
	if len(moves)+len(stale) == 0 || OptedOut(s.namespaceOf(set)) {
		return runner.Change{}, false
	}
	subject, declared := subjectOf(kindStatefulSet, set), s.declaredOf(set)
	if len(moves) == 0 && (!s.Restart || len(classes) == 0 || checkSet(set) != nil) {
		return s.leaveSet(set, stale), true
	}
	if len(classes) > 0 && declared != "" && !s.MoveDeclared {
		to := slices.Min(slices.Collect(maps.Values(classes)))
		return blocked(subject, declaredError(declared, to, true)), true
	}

	roll := &roll{
		restarter: restarter{s.cluster}, set: set, namespaceUID: s.namespaceOf(set).UID, classes: classes,
		declared: declared != "" && len(classes) > 0,
	}
	var err error
	if roll.dependents, err = t.trySet(ctx, set, classes); err != nil {
		return blocked(subject, confine(ctx, err, runner.CodeBlocked, "remove the cause and run again")), true
	}
	var steps []string
	if len(moves) > 0 {
		steps = append(steps, "restart one replica at a time, "+describeMoves(moves))
	}
	for _, template := range slices.Sorted(maps.Keys(classes)) {
		steps = append(steps, fmt.Sprintf("set template %s to %s", template, classes[template]))
	}
	change := s.moveChange(subject, strings.Join(steps, ", "), moves, func(ctx context.Context) error {
		return roll.run(ctx, moves)
	})
	if len(moves) == 0 && declared != "" {
		change.Warnings = append(change.Warnings, declared+"; once its templates have the new class, change it there")
	}
	if roll.declared && deletesClaims(set) {
		change.Warnings = append(change.Warnings, setVolumesWarning)
	}
	change.Warnings = append(change.Warnings, ownerWarnings(kindStatefulSet, set, s.From)...)
	return change, true
}

func (s *survey) leaveSet(set *appsv1.StatefulSet, stale []string) runner.Change {
	warning := fmt.Sprintf("its volumeClaimTemplates (%s) still name %s, so new replicas get that class; ",
		text.Some(stale), s.From)
	if declared := s.declaredOf(set); declared != "" {
		warning += declared
	} else {
		warning += "--in-use=restart corrects them once its PVCs have moved"
	}
	return runner.Change{
		Subject: subjectOf(kindStatefulSet, set), Independent: true,
		Action: "left as it is", Warnings: []string{warning},
	}
}

// newClasses gives each stale template the class that its lowest replica has moved to, or is about to.
func (s *survey) newClasses(set *appsv1.StatefulSet, moves []*candidate) map[string]string {
	classes := map[string]string{}
	for _, template := range templatesOfClass(set, s.From) {
		lowest := int32(math.MaxInt32)
		consider := func(claim, class string) {
			ordinal, found := ordinalOf(claim, template, set.Name)
			if found && ordinal < lowest && class != s.From && s.classes[class] != nil {
				lowest, classes[template] = ordinal, class
			}
		}
		for claim, class := range s.classOf {
			if claim.Namespace == set.Namespace {
				consider(claim.Name, class)
			}
		}
		for _, m := range moves {
			consider(m.claim.Name, m.to)
		}
	}
	return classes
}

// sharingWorkloads groups claims so that each workload stops once, along with all that share a claim with it.
func sharingWorkloads(moves []*candidate) (groups [][]*candidate) {
	for _, m := range moves {
		var merged []*candidate
		groups = slices.DeleteFunc(groups, func(group []*candidate) bool {
			shares := slices.ContainsFunc(workloadsOf(group), func(w scalable) bool {
				return slices.Contains(m.scaled, w)
			})
			if shares {
				merged = append(merged, group...)
			}
			return shares
		})
		groups = append(groups, append(merged, m))
	}
	return groups
}

func workloadsOf(moves []*candidate) (workloads []scalable) {
	for _, m := range moves {
		for _, w := range m.scaled {
			if !slices.Contains(workloads, w) {
				workloads = append(workloads, w)
			}
		}
	}
	return workloads
}

func describeMoves(moves []*candidate) string {
	var parts []string
	for _, m := range moves {
		parts = append(parts, m.claim.Name+" → "+m.to)
	}
	return "rebind " + text.Some(parts)
}
