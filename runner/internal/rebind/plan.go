package rebind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// classWait gives Flux time to deliver a target class, once for each cluster.
const classWait = 10 * time.Second

// candidate is a claim of the old class, and what the plan has found out about it.
type candidate struct {
	claim  *corev1.PersistentVolumeClaim
	volume *corev1.PersistentVolume
	to     string

	skip string // why there is nothing to do
	err  error  // why it cannot move

	pods   []*corev1.Pod
	scaled []scalable // the workloads to stop
	// set is the StatefulSet whose template the claim's name comes from.
	set      *appsv1.StatefulSet
	template string
	ordinal  int32
}

func (m *candidate) movable() bool { return m.skip == "" && m.err == nil }

// planMoves plans the new work. A claim stays a candidate only for as long as it passes every check.
func (c *Cluster) planMoves(ctx context.Context) ([]runner.Change, error) {
	s, err := c.survey(ctx)
	if err != nil {
		return nil, c.unreadable(ctx, err)
	}
	var all []*candidate
	for _, claim := range s.claims {
		if volume := s.volumes[claim.Spec.VolumeName]; volume == nil || !journalled(volume) || !c.resumed[volume.Name] { // else recovery speaks for it
			all = append(all, c.consider(ctx, s, claim, volume))
		}
	}
	if err := c.awaitClasses(ctx, s, all); err != nil {
		return nil, c.unreadable(ctx, err)
	}
	var rehearsals errgroup.Group
	rehearsals.SetLimit(min(c.Concurrency, 4*maxInFlight)) // no controller has a part in a dry run
	for _, m := range all {
		if m.movable() {
			m.err = cmp.Or(checkClass(m.volume, s.classes[c.From], s.classes[m.to], m.to), c.checkUsers(s, m))
		}
		if m.movable() {
			m.err = checkQuota(s.quotas, m.claim, m.to)
		}
		if m.movable() {
			rehearsals.Go(func() error {
				m.err = c.rehearse(ctx, m)
				return nil
			})
		}
	}
	_ = rehearsals.Wait() // errors travel in the candidates
	return append(c.tracked(), c.changes(ctx, s, all)...), nil
}

func (c *Cluster) consider(ctx context.Context, s *survey, claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) *candidate {
	m := &candidate{claim: claim, volume: volume, pods: s.pods[nameOf(claim)]}
	m.findSet(s.sets)
	namespace := cmp.Or(s.namespaces[claim.Namespace], &corev1.Namespace{})
	switch {
	case OptedOut(claim) || OptedOut(namespace):
		m.skip = "opted out by " + OptOutAnnotation
	case namespace.DeletionTimestamp != nil:
		m.err = pending(awaitIt, "its namespace is terminating")
	default:
		if m.err = checkPair(claim, volume); m.err == nil {
			m.to, m.err = c.Target(ctx, volume)
		}
		if m.to == c.From {
			m.skip = "its target class is the one that it has"
		}
	}
	return m
}

func (c *Cluster) awaitClasses(ctx context.Context, s *survey, all []*candidate) error {
	missing := func() (found bool) {
		for _, m := range all {
			if m.to == DefaultClass {
				m.to = s.defaultClass(c.From)
			}
			found = found || m.movable() && s.classes[m.to] == nil
		}
		return found
	}
	if !missing() || c.waitedForClass || kube.IsPreview(ctx) {
		return nil
	}
	c.waitedForClass = true
	err := kube.Await(ctx, classWait, func() (bool, error) {
		err := c.surveyClasses(ctx, s)
		return !missing(), err
	})
	if errors.Is(err, kube.ErrTimeout) {
		return nil // each claim is pending with the class that it lacks
	}
	return err
}

// checkUsers decides whether the pods and the controllers that use a claim can be got out of the way.
func (c *Cluster) checkUsers(s *survey, m *candidate) error {
	replica := m.set != nil && hasReplica(m.set, m.ordinal)
	if !c.Restart {
		switch {
		case len(m.pods) > 0:
			return pending("stop or delete the pods and run again, or use --in-use=restart", "in use by %s", podNames(m.pods))
		case replica:
			return m.needsRestart()
		}
		return nil
	}
	const byHand = "stop it yourself, then run again"
	for _, pod := range m.pods {
		switch owner := metav1.GetControllerOf(pod); {
		case pod.DeletionTimestamp != nil && time.Since(pod.DeletionTimestamp.Time) > time.Minute: // a restart would be in vain
			return pending("find what keeps it, such as a lost node, then run again", "in use by Pod/%s, which should have stopped long ago", pod.Name)
		case is(owner, "Job") && owned(s.jobs, owner) != nil:
			return pending(awaitIt, "in use by Pod/%s of the running Job %s", pod.Name, owner.Name)
		case disposable(pod), replica && pod.Name == podName(m.set, m.ordinal) && (owner == nil || owner.UID == m.set.UID):
		case owner == nil:
			return pending(byHand, "in use by Pod/%s, which nothing would bring back", pod.Name)
		case is(owner, "ReplicaSet") && !replica:
			workload, err := s.scalableOf(owner)
			if err != nil {
				return err
			}
			if !slices.ContainsFunc(m.scaled, workload.same) {
				m.scaled = append(m.scaled, workload)
			}
		default:
			return pending(byHand, "in use by Pod/%s of %s %s, which cannot be restarted safely for this claim", pod.Name, owner.Kind, owner.Name)
		}
	}
	if replica {
		return checkSet(m.set)
	}
	return nil
}

// changes groups the claims by the restart that they need.
func (c *Cluster) changes(ctx context.Context, s *survey, all []*candidate) (changes []runner.Change) {
	var stopped []*candidate
	bySet := map[*appsv1.StatefulSet][]*candidate{}
	for _, m := range all {
		change := runner.Change{Subject: c.claimSubject(m.claim), Independent: true, Err: m.err}
		switch {
		case m.skip != "":
			change.Action = "skipped: " + m.skip
		case m.err != nil:
		case len(m.scaled) > 0:
			stopped = append(stopped, m)
			continue
		case m.set != nil && hasReplica(m.set, m.ordinal):
			bySet[m.set] = append(bySet[m.set], m)
			continue
		default:
			change = c.idleChange(ctx, m)
		}
		if m.skip == "" {
			change.Warnings = sourceWarnings("", m.claim, c.From)
		}
		changes = append(changes, change)
	}
	for _, moves := range sharingWorkloads(stopped) {
		changes = append(changes, c.scaleChange(ctx, moves))
	}
	// The sets wait for the rest. A spare claim that was away while its set was made anew would come back
	// with a dead owner, and be collected as garbage.
	changes = append(changes, runner.Change{Independent: false})
	for _, set := range s.sets {
		changes = append(changes, c.setChange(ctx, s, set, bySet[set]))
	}
	return changes
}

func (c *Cluster) idleChange(ctx context.Context, m *candidate) runner.Change {
	action := fmt.Sprintf("rebind %s → %s", c.From, m.to)
	if len(m.pods) == 0 {
		return c.change(c.claimSubject(m.claim), action, func(ctx context.Context) error { return c.move(ctx, m) })
	}
	change := c.change(c.claimSubject(m.claim), "delete the finished "+podNames(m.pods)+", then "+action, func(ctx context.Context) error {
		return c.vacateAndMove(ctx, []*candidate{m}, disposable)
	})
	change.Err = c.mayDo(ctx, permission{m.claim.Namespace, "", "pods", "delete"})
	return change
}

// vacateAndMove goes on after a claim that fails, since its workload is down for the others anyway.
func (c *Cluster) vacateAndMove(ctx context.Context, moves []*candidate, removable func(*corev1.Pod) bool) (err error) {
	if err := c.vacate(ctx, moves, removable); err != nil {
		return err
	}
	for _, m := range moves {
		err = cmp.Or(err, c.move(ctx, m))
	}
	return err
}

func describeMoves(moves []*candidate) string {
	var parts []string
	for _, m := range moves {
		parts = append(parts, m.claim.Name+" → "+m.to)
	}
	return "rebind " + text.Some(parts)
}

func claimWarnings(moves []*candidate, from string) (warnings []string) {
	for _, m := range moves {
		warnings = append(warnings, sourceWarnings("claim "+m.claim.Name+" is ", m.claim, from)...)
	}
	return warnings
}

// sourceWarnings names whoever declares an object, and so would try to put the old class back.
func sourceWarnings(prefix string, object metav1.Object, from string) (warnings []string) {
	if source := kube.SourceOf(object); source != "" {
		warnings = append(warnings, fmt.Sprintf("%sapplied by %s; if that says %s, change it there, or its next apply fails", prefix, source, from))
	}
	for _, owner := range object.GetOwnerReferences() {
		if strings.Contains(owner.APIVersion, ".") {
			warnings = append(warnings, fmt.Sprintf("%sowned by %s %s; if that says %s, change it there", prefix, owner.Kind, owner.Name, from))
		}
	}
	return warnings
}
