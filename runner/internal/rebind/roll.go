package rebind

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

const (
	healthWait = 30 * time.Second // for a set to be whole before a replica is stopped
	budgetWait = 15 * time.Second
)

// roll moves the claims of a StatefulSet one replica at a time, the highest first, as a rollout would. For each, the
// set is deleted with its other pods left running, and created again with the new classes in its templates.
type roll struct {
	restarter
	set          *appsv1.StatefulSet // as it was last read
	namespaceUID types.UID
	classes      map[string]string
	dependents   []address
	// declared says that a source has the templates which the roll replaces.
	declared bool
}

// run only corrects the templates if there are no moves.
func (r *roll) run(ctx context.Context, moves []*candidate) error {
	planned := r.set.UID
	if err := r.read(ctx); err != nil {
		return err
	}
	if r.set.UID != planned {
		return errSetChanged
	}
	done, err := r.takeBudgets(ctx)
	if err != nil {
		return err
	}
	defer done()
	if len(moves) == 0 {
		return r.step(ctx, nil)
	}

	byOrdinal := map[int32][]*candidate{}
	for _, m := range moves {
		byOrdinal[m.ordinal] = append(byOrdinal[m.ordinal], m)
	}
	for _, ordinal := range slices.Backward(slices.Sorted(maps.Keys(byOrdinal))) {
		if err := r.step(ctx, byOrdinal[ordinal]); err != nil {
			return err
		}
	}
	return nil
}

func (r *roll) read(ctx context.Context) error {
	set, err := r.getSet(ctx, r.set)
	if err != nil {
		return err
	}
	if set == nil {
		return errSetChanged
	}
	r.set = set
	return nil
}

// takeBudgets waits until no other set under the same disruption budget is being rolled. A budget counts the replicas
// of its pods' controllers, so it cannot be trusted while one of those is deleted.
func (r *roll) takeBudgets(ctx context.Context) (done func(), err error) {
	list := r.client.PolicyV1().PodDisruptionBudgets(r.set.Namespace).List
	budgets, err := collect(ctx, list, "", func(budget *policyv1.PodDisruptionBudget) bool {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil {
			return true
		}
		// The controller adds labels of its own to each pod, so only those of the template can rule a set out.
		requirements, selects := selector.Requirements()
		template := labels.Set(r.set.Spec.Template.Labels)
		return selects && !slices.ContainsFunc(requirements, func(r labels.Requirement) bool {
			return template.Has(r.Key()) && !r.Matches(template)
		})
	})
	if err != nil {
		return nil, err
	}
	var subjects []runner.Subject
	for _, budget := range budgets {
		subjects = append(subjects, subjectOf("PodDisruptionBudget", budget))
	}
	return r.turns.take(ctx, subjects)
}

// step makes the set anew once, and meanwhile moves the claims of one replica, if there are any.
func (r *roll) step(ctx context.Context, moves []*candidate) error {
	if err := r.brake.await(ctx); err != nil {
		return err
	}
	if err := r.prepareAll(ctx, moves); err != nil {
		return err
	}
	pod, err := r.awaitTurn(ctx, moves)
	if err != nil {
		return err
	}
	if err := r.retainVolumes(ctx); err != nil {
		return err
	}
	j, err := r.describe(ctx, moves)
	if err != nil {
		return err
	}
	late, cancel := r.outlast(ctx, moveGrace)
	defer cancel()
	if err := r.openJournal(late, j); err != nil {
		return err
	}

	err = r.stop(ctx, j, pod)
	if err == nil && len(moves) > 0 {
		// The controller may have replaced the evicted pod before it was told to let go.
		replica := podName(r.set, moves[0].ordinal)
		err = r.moveAll(ctx, vacating{moves: moves, replica: replica, checkStopped: r.checkAway})
	}
	return gravest(err, r.bringBack(ctx, j, 0))
}

// awaitTurn waits until the set can spare a replica, and checks that it would come back. It returns that replica's
// pod, or nil if none has to stop.
func (r *roll) awaitTurn(ctx context.Context, moves []*candidate) (pod *corev1.Pod, err error) {
	err = kube.Await(ctx, healthWait, func() (bool, error) {
		if err := r.read(ctx); err != nil || r.set.Status.ObservedGeneration < r.set.Generation {
			return false, err
		}
		if err := checkSet(r.set); err != nil || len(moves) == 0 {
			return true, err
		}
		pods := r.client.CoreV1().Pods(r.set.Namespace)
		if pod, err = kube.Get(ctx, pods.Get, podName(r.set, moves[0].ordinal)); err != nil {
			return false, err
		}
		if pod == nil && r.set.Status.ReadyReplicas == 0 {
			return true, nil // Nothing runs, so there is nothing to keep running.
		}
		ready, err := r.readyReplicas(ctx, r.set)
		return pod != nil && isReady(pod) && ready == replicas(r.set), err
	})
	switch {
	case errors.Is(err, kube.ErrTimeout):
		return nil, pending(codeCannotRestart, "get every replica Ready, then run again",
			"not all replicas of StatefulSet %s were Ready within %s, so none was stopped", r.set.Name, healthWait)
	case err != nil:
		return nil, err
	case pod != nil && pod.Labels[appsv1.StatefulSetRevisionLabel] != r.set.Status.UpdateRevision:
		return nil, rolloutError(r.set)
	case len(r.classes) > 0 && !r.declared && provenanceOf(r.set, setClassPaths).declared != "":
		return nil, errSetChanged
	case pod != nil:
		if err := r.checkReplica(ctx, r.set, moves[0].ordinal); err != nil {
			return nil, err
		}
	}
	if err := r.objects.checkOwners(ctx, r.set); err != nil {
		return nil, err
	}
	return pod, r.dryRunSet(ctx, r.set, r.classes)
}

// describe gathers all that recovery would have to know.
func (r *roll) describe(ctx context.Context, moves []*candidate) (*workloadJournal, error) {
	set := r.set
	j := newWorkloadJournal(subjectOf(kindStatefulSet, set), set.UID, moves)
	j.StatefulSet, j.Classes = &appsv1.StatefulSet{ObjectMeta: set.ObjectMeta, Spec: set.Spec}, r.classes
	j.NamespaceUID, j.Ready, j.Revision = r.namespaceUID, new(set.Status.AvailableReplicas), set.Status.UpdateRevision

	var err error
	if r.dependents, err = r.trial().withLateDependents(ctx, set, r.dependents); err != nil {
		return nil, err
	}
	if j.Dependents, err = r.objects.readDependents(ctx, set.UID, r.dependents); err != nil {
		return nil, err
	}
	claims, err := r.claimsOfSet(ctx, set)
	if err != nil {
		return nil, err
	}
	for _, claim := range claims {
		if owner := ownerOf(claim, set.UID); owner != nil {
			at := coreAddress("persistentvolumeclaims", claim.Namespace, claim.Name)
			j.Dependents = append(j.Dependents, dependent{address: at, Owner: *owner})
		}
		template, ordinal := templateOf(set, claim)
		if _, moving := j.Volumes[claim.Name]; !moving && template != nil && hasReplica(set, ordinal) {
			j.Volumes[claim.Name] = ""
		}
	}
	if j.Release, err = r.findRelease(ctx, set); err != nil {
		return nil, err
	}
	if j.Companions, err = r.findCompanions(ctx, set); err != nil {
		return nil, err
	}
	return j, context.Cause(ctx)
}

// findCompanions returns those of a set's Service, Kustomization, ConfigMaps and Secrets that are there to stay.
func (r *roll) findCompanions(ctx context.Context, set *appsv1.StatefulSet) ([]address, error) {
	possible, err := r.kustomizationOf(ctx, set)
	if err != nil {
		return nil, err
	}
	if set.Spec.ServiceName != "" {
		possible = append(possible, coreAddress("services", set.Namespace, set.Spec.ServiceName))
	}
	var companions []address
	for _, at := range append(possible, requirements(set.Namespace, &set.Spec.Template.Spec)...) {
		object, err := r.objects.get(ctx, at)
		if err != nil {
			return nil, err
		}
		if object != nil && object.DeletionTimestamp == nil {
			companions = append(companions, at)
		}
	}
	return companions, nil
}

// stop evicts pod, if any, and deletes the set. The eviction comes first, because a budget of maxUnavailable allows
// nothing once the pods have no controller.
func (r *roll) stop(ctx context.Context, j *workloadJournal, pod *corev1.Pod) error {
	generation, err := r.retainClaims(ctx)
	if err != nil {
		return err
	}
	if err := r.objects.release(ctx, j.Dependents, metav1.PatchOptions{}); err != nil {
		return confine(ctx, err, codeRelations, "allow that request, then run again")
	}
	if pod != nil {
		if err := r.evictWithinBudget(ctx, pod); err != nil {
			return err
		}
	}
	return r.orphan(ctx, j, generation)
}

// retainClaims has the controller let go of the claims, which it would otherwise tie to the set again.
// It returns the set's new generation.
func (r *roll) retainClaims(ctx context.Context) (int64, error) {
	if !deletesClaims(r.set) {
		return r.set.Generation, nil
	}
	const keep = appsv1.RetainPersistentVolumeClaimRetentionPolicyType
	policy := &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: keep, WhenScaled: keep}
	patched, err := r.patchRetention(ctx, r.set, policy)
	switch {
	case err != nil:
		return 0, withoutSecrets(err)
	case deletesClaims(patched):
		return 0, pending(runner.CodeRefused, exemptIt, "admission keeps its retention policy at Delete")
	case patched.Generation != r.set.Generation+1:
		return 0, errSetChanged
	}
	return patched.Generation, kube.Await(ctx, healthWait, func() (bool, error) {
		now, err := r.getSet(ctx, r.set)
		return now == nil || now.Status.ObservedGeneration >= patched.Generation, err
	})
}

func (r *roll) evictWithinBudget(ctx context.Context, pod *corev1.Pod) error {
	var refusal error
	err := kube.Await(ctx, budgetWait, func() (bool, error) {
		refusal = r.evict(ctx, pod)
		return refusal == nil || kube.IsRefusal(refusal), nil
	})
	if refusal != nil && ctx.Err() == nil {
		return pending(codeBudget, "let its disruption budget allow one pod to go, then run again",
			"Pod/%s cannot be evicted: %v", pod.Name, refusal)
	}
	return firstError(err, refusal)
}

// orphan deletes the set, and not its pods, provided that its spec is still the one in the journal.
func (r *roll) orphan(ctx context.Context, j *workloadJournal, generation int64) error {
	// A delete that is cut off could land after the restore.
	ctx, cancel := r.outlast(ctx, moveGrace)
	defer cancel()
	sent := false
	err := retry.RetryOnConflict(kube.Conflicts, func() error {
		now, err := r.getSet(ctx, r.set)
		going := now == nil || now.DeletionTimestamp != nil
		switch {
		case err != nil:
			return err
		case going && sent: // Only the reply may have been lost.
			return nil
		case going:
			j.Restored = true // Its owner has deleted it, so there is nothing to restore.
			return errSetChanged
		case now.UID != r.set.UID || now.Generation != generation:
			return errSetChanged
		}
		sent = true
		err = r.client.AppsV1().StatefulSets(now.Namespace).Delete(ctx, now.Name, exactly(now))
		j.deletedByUs = err == nil
		return ignoreGone(err)
	})
	if err != nil {
		return err
	}
	_, err = r.awaitSettled(ctx, r.set)
	return err
}

func (r *roll) checkAway(ctx context.Context) error {
	set, err := r.getSet(ctx, r.set)
	if set != nil {
		return restartedError(subjectOf(kindStatefulSet, set))
	}
	return err
}
