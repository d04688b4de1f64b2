package rebind

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// classWait gives Flux time to deliver a target class, once for each cluster.
const classWait = 10 * time.Second

// candidate is a claim of the old class, and what the plan has found out about it.
type candidate struct {
	claim        *corev1.PersistentVolumeClaim
	volume       *corev1.PersistentVolume
	namespaceUID types.UID
	to           string

	skip string // why there is nothing to do
	err  error  // why it cannot move

	// declared says what declares its class or its StatefulSet's, and creator what would create either again.
	declared, creator string
	dependents        []address
	triedAt           time.Time // of the latest dry run

	pods   []*corev1.Pod
	scaled []scalable // the workloads to stop
	// set is the StatefulSet whose template the claim's name comes from.
	set      *appsv1.StatefulSet
	template string
	ordinal  int32
}

func (m *candidate) movable() bool { return m.skip == "" && m.err == nil }

// ofReplica tells a claim that its StatefulSet has, or wants, a pod for.
func (m *candidate) ofReplica() bool { return m.set != nil && hasReplica(m.set, m.ordinal) }

// planner decides what moves. It only reads, and makes dry runs.
type planner struct {
	*cluster
	waitedForClass bool
}

// plan goes in three phases. A claim stays a candidate only for as long as it passes every check.
func (p *planner) plan(ctx context.Context) ([]runner.Change, error) {
	s, all, err := p.inspect(ctx)
	if err != nil {
		return nil, err
	}
	trial := p.trialWithin(0) // What an earlier plan moved has new UIDs.
	trial.tryAll(ctx, all)
	return s.changes(ctx, trial, all), nil
}

// planIfIdle returns the plan of a cluster in which it is clear, even without dry runs, that nothing can be done.
func (p *planner) planIfIdle(ctx context.Context) (changes []runner.Change, idle bool, err error) {
	s, all, err := p.inspect(ctx)
	if err != nil || slices.ContainsFunc(all, (*candidate).movable) {
		return nil, false, err
	}
	changes = s.changes(ctx, p.trial(), all)
	return changes, !slices.ContainsFunc(changes, func(c runner.Change) bool { return c.Apply != nil }), nil
}

// inspect makes the checks that need no more than lists.
func (p *planner) inspect(ctx context.Context) (*survey, []*candidate, error) {
	s, err := takeSurvey(ctx, p.cluster)
	if err != nil {
		return nil, nil, err
	}
	var all []*candidate
	for _, claim := range s.claims {
		m := s.consider(ctx, claim)
		if _, isPending := errors.AsType[*runner.Pending](m.err); m.err != nil && !isPending {
			return nil, nil, m.err
		}
		if !p.guards.isNeeded(claimSubject(claim)) { // Otherwise it is reported as down.
			all = append(all, m)
		}
	}
	if err := p.awaitClasses(ctx, s, all); err != nil {
		return nil, nil, err
	}
	checks := []func(*candidate) error{s.checkClass, s.checkUndeclared, s.checkUsers, s.chargeQuota}
	for _, m := range all {
		for i := 0; i < len(checks) && m.movable(); i++ {
			m.err = checks[i](m)
		}
	}
	return s, all, nil
}

// consider finds out what a claim belongs to, and where it is to go.
func (s *survey) consider(ctx context.Context, claim *corev1.PersistentVolumeClaim) *candidate {
	namespace := s.namespaceOf(claim)
	m := &candidate{
		claim: claim, volume: s.volumes[claim.Spec.VolumeName], namespaceUID: namespace.UID,
		pods: s.pods[nameOf(claim)],
	}
	m.findSet(s.sets)
	s.findSources(m)
	switch {
	case OptedOut(claim) || OptedOut(namespace):
		m.skip = "opted out by " + OptOutAnnotation
	case namespace.DeletionTimestamp != nil:
		m.err = pending(codeBusy, awaitIt, "its namespace is terminating")
	default:
		if m.err = checkPair(claim, m.volume); m.err == nil {
			m.to, m.err = s.Target(ctx, m.volume)
		}
		if m.to == s.From {
			m.skip = "its target class is the one that it has"
		}
	}
	return m
}

func (s *survey) findSources(m *candidate) {
	if m.set != nil {
		m.creator = s.provenance[m.set.UID].creator
		if !m.ofReplica() { // The set stays while a spare claim moves.
			m.creator = "a scale-up of StatefulSet " + m.set.Name
		}
		if s.mayDeclareOldClass(m) {
			m.declared = s.declaredOf(m.set)
		}
	}
	own := s.provenance[m.claim.UID]
	if own.creator != "" {
		m.creator = own.creator
	}
	if own.declared != "" {
		m.declared = "PVC " + m.claim.Name + " " + own.declared
	}
}

// mayDeclareOldClass is false where the source of a claim's StatefulSet gives the template another class, or none.
// The template itself is no proof of that under an operator, or once an interrupted roll has changed it.
func (s *survey) mayDeclareOldClass(m *candidate) bool {
	rolled := slices.ContainsFunc(s.awaitingSource, func(claim metav1.ObjectMeta) bool {
		template, _ := templateOf(m.set, &claim)
		return template != nil
	})
	return rolled || metav1.GetControllerOf(m.set) != nil ||
		slices.Contains(templatesOfClass(m.set, s.From), m.template)
}

// declaredOf says what declares a StatefulSet's templates, if anything does.
func (s *survey) declaredOf(set *appsv1.StatefulSet) string {
	if declared := s.provenance[set.UID].declared; declared != "" {
		return "StatefulSet " + set.Name + " " + declared
	}
	return ""
}

func (p *planner) awaitClasses(ctx context.Context, s *survey, all []*candidate) error {
	missing := func() (found bool) {
		for _, m := range all {
			if m.to == DefaultClass {
				m.to = s.defaultClass()
			}
			found = found || m.movable() && s.classes[m.to] == nil
		}
		return found
	}
	if !missing() || p.waitedForClass || p.env.DryRun {
		return nil
	}
	p.waitedForClass = true
	err := kube.Await(ctx, classWait, func() (bool, error) {
		err := s.readClasses(ctx)
		return !missing(), err
	})
	if errors.Is(err, kube.ErrTimeout) {
		return nil // Each claim is pending with the class that it lacks.
	}
	return err
}

// trial makes the checks that need requests of their own, and remembers their answers.
type trial struct {
	*cluster
	began      time.Time
	resources  memo[struct{}, []address]
	dependents memo[string, map[types.UID][]address] // by namespace
	admitted   verdicts[string]
	workloads  verdicts[types.UID]
}

// trial returns one whose answers are recent enough to be believed.
func (c *cluster) trial() *trial { return c.trialWithin(dryRunLife) }

func (c *cluster) trialWithin(age time.Duration) *trial {
	c.trialMu.Lock()
	defer c.trialMu.Unlock()
	if c.latestTrial == nil || time.Since(c.latestTrial.began) >= age {
		c.latestTrial = &trial{cluster: c, began: time.Now()}
	}
	return c.latestTrial
}

func (t *trial) tryAll(ctx context.Context, all []*candidate) {
	var group errgroup.Group
	group.SetLimit(max(1, min(t.env.Concurrency, 4*maxInFlight))) // No controller has a part in a dry run.
	movable := slices.DeleteFunc(slices.Clone(all), func(m *candidate) bool { return !m.movable() })
	for _, m := range movable {
		t.guards.expect(m.claim)
	}
	for _, m := range movable {
		group.Go(func() error {
			m.err = confine(ctx, t.try(ctx, m), runner.CodeBlocked, "remove the cause and run again")
			if m.err == nil && m.set == nil && len(m.pods) == 0 {
				t.firstIdle.offer(m)
			}
			return nil
		})
	}
	_ = group.Wait() // The errors travel in the candidates.
}

func (t *trial) try(ctx context.Context, m *candidate) (err error) {
	if err := t.dryRunMove(ctx, m); err != nil {
		return err
	}
	if err := t.checkAdmitted(ctx, m); err != nil {
		return err
	}
	if m.dependents, err = t.checkRelations(ctx, m.claim); err != nil {
		return err
	}
	return t.checkComeback(ctx, m)
}
