package rebind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	healthWait = 30 * time.Second // for a set to be whole before a replica is stopped
	readyWait  = 5 * time.Minute  // for that replica to come back
	budgetWait = 15 * time.Second
)

// rollSet moves the claims one replica at a time, the highest first, as a rollout would.
func (c *Cluster) rollSet(ctx context.Context, set *appsv1.StatefulSet, classes map[string]string, moves []*candidate) error {
	if len(moves) == 0 {
		return c.whileOrphaned(ctx, set, classes, nil, func() error { return nil })
	}
	byOrdinal := map[int32][]*candidate{}
	for _, m := range moves {
		byOrdinal[m.ordinal] = append(byOrdinal[m.ordinal], m)
	}
	for _, ordinal := range slices.Backward(slices.Sorted(maps.Keys(byOrdinal))) {
		if err := c.rollReplica(ctx, set, classes, ordinal, byOrdinal[ordinal]); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) rollReplica(ctx context.Context, set *appsv1.StatefulSet, classes map[string]string, ordinal int32, moves []*candidate) error {
	name := podName(set, ordinal)
	work := func() error {
		// The controller may have replaced the evicted pod before it was told to let go.
		return c.vacateAndMove(ctx, moves, func(pod *corev1.Pod) bool { return pod.Name == name || disposable(pod) })
	}
	getPod := c.Client.CoreV1().Pods(set.Namespace).Get
	pod, err := find(ctx, getPod, name)
	if err != nil {
		return err
	}
	if pod == nil && set.Status.ReadyReplicas == 0 {
		return c.whileOrphaned(ctx, set, classes, nil, work) // nothing runs, so there is nothing to keep running
	}
	if err := c.awaitWhole(ctx, set, healthWait); err != nil {
		return err
	}
	if pod, err = find(ctx, getPod, name); err != nil {
		return err
	}
	if err := c.whileOrphaned(ctx, set, classes, pod, work); err != nil {
		return err
	}
	return c.awaitWhole(ctx, set, readyWait)
}

// whileOrphaned evicts pod, if any, and calls work while the StatefulSet is gone and its other pods run on.
// The eviction comes first, because a budget of maxUnavailable allows nothing once the pods have no controller.
func (c *Cluster) whileOrphaned(ctx context.Context, name metav1.Object, classes map[string]string, pod *corev1.Pod, work func() error) error {
	set, err := c.getSet(ctx, name)
	if err != nil {
		return err
	}
	if err := checkSet(set); err != nil {
		return err
	}
	if volumes, err := c.journalledVolumes(ctx, set); err != nil {
		return err
	} else if len(volumes) > 0 {
		return pending("resolve that first", "the rebinding of its claim %s is unfinished", volumes[0].Spec.ClaimRef.Name)
	}
	j := newWorkloadJournal("StatefulSet", set)
	j.StatefulSet, j.Classes = &appsv1.StatefulSet{ObjectMeta: set.ObjectMeta, Spec: set.Spec}, classes
	return c.disturb(ctx, j, func() error {
		generation, err := c.retainClaims(ctx, set)
		if err == nil && pod != nil {
			err = c.evictWithinBudget(ctx, pod)
		}
		if err == nil {
			err = c.orphan(ctx, set, generation)
		}
		if err != nil {
			return err
		}
		return work()
	})
}

// retainClaims cuts the claims loose from a set that would take them along. Orphaning does so too, but only
// for the claims that the garbage collector has heard of by then. It returns the set's new generation.
func (c *Cluster) retainClaims(ctx context.Context, set *appsv1.StatefulSet) (int64, error) {
	if !deletesClaims(set) {
		return set.Generation, nil
	}
	const retain = appsv1.RetainPersistentVolumeClaimRetentionPolicyType
	patched, err := c.patchRetention(ctx, set, &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: retain, WhenScaled: retain})
	if err != nil {
		return 0, err
	}
	if patched.Generation != set.Generation+1 {
		return 0, errSetChanged
	}
	ofSet := func(owner metav1.OwnerReference) bool { return owner.UID == set.UID }
	return patched.Generation, kube.Await(ctx, healthWait, func() (bool, error) {
		now, err := c.getSet(ctx, set)
		if err != nil || now.Status.ObservedGeneration < patched.Generation {
			return false, err
		}
		claims, err := collect(ctx, c.Client.CoreV1().PersistentVolumeClaims(set.Namespace).List, "", func(claim *corev1.PersistentVolumeClaim) bool {
			return slices.ContainsFunc(claim.OwnerReferences, ofSet)
		})
		for _, claim := range claims { // the controller lets go only of those that have a pod
			others := slices.DeleteFunc(claim.OwnerReferences, ofSet)
			if err := c.patchClaim(ctx, claim, metadataPatch{ResourceVersion: claim.ResourceVersion, OwnerReferences: &others}); !goneAlready(err) {
				return false, err
			}
		}
		return len(claims) == 0, err
	})
}

func deletesClaims(set *appsv1.StatefulSet) bool {
	const deletes = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	return policy != nil && (policy.WhenDeleted == deletes || policy.WhenScaled == deletes)
}

func (c *Cluster) patchRetention(ctx context.Context, set metav1.Object, policy *appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy) (*appsv1.StatefulSet, error) {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%s},"spec":{"persistentVolumeClaimRetentionPolicy":%s}}`, encode(set.GetUID()), encode(policy))
	return c.Client.AppsV1().StatefulSets(set.GetNamespace()).Patch(ctx, set.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
}

func (c *Cluster) evictWithinBudget(ctx context.Context, pod *corev1.Pod) (refusal error) {
	err := kube.Await(ctx, budgetWait, func() (bool, error) {
		refusal = c.evict(ctx, pod)
		return refusal == nil || kube.IsRefusal(refusal), nil
	})
	if refusal != nil && ctx.Err() == nil {
		return pending("let its disruption budget allow one pod to go, then run again", "Pod/%s cannot be evicted: %v", pod.Name, refusal)
	}
	return cmp.Or(err, refusal)
}

var errSetChanged = pending("run again", "the StatefulSet was changed just then")

// orphan deletes the set, and not its pods, provided that its spec is still the one in the journal.
func (c *Cluster) orphan(ctx context.Context, set *appsv1.StatefulSet, generation int64) error {
	// A delete that is cut off could land after the restore.
	ctx, cancel := kube.Outlast(ctx, kube.Grace)
	defer cancel()
	sets := c.Client.AppsV1().StatefulSets(set.Namespace)
	if err := retry.RetryOnConflict(kube.Conflicts, func() error {
		now, err := find(ctx, sets.Get, set.Name)
		if now == nil || now.DeletionTimestamp != nil {
			return err
		}
		if now.UID != set.UID || now.Generation != generation {
			return errSetChanged
		}
		opts := exactly(now)
		opts.PropagationPolicy = new(metav1.DeletePropagationOrphan)
		return ignoreGone(sets.Delete(ctx, set.Name, opts))
	}); err != nil {
		return err
	}
	_, err := c.awaitSettled(ctx, set)
	return err
}

// awaitSettled returns the set of that name, or nil, once none is in the middle of being deleted.
func (c *Cluster) awaitSettled(ctx context.Context, name metav1.Object) (set *appsv1.StatefulSet, err error) {
	err = kube.Await(ctx, stopWait, func() (done bool, err error) {
		set, err = find(ctx, c.Client.AppsV1().StatefulSets(name.GetNamespace()).Get, name.GetName())
		return set == nil || set.DeletionTimestamp == nil, err
	})
	return set, err
}

// restoreSet brings the StatefulSet back, with the new class in each template whose claims have begun to move.
func (c *Cluster) restoreSet(ctx context.Context, j *workloadJournal) error {
	old := j.StatefulSet
	sets := c.Client.AppsV1().StatefulSets(old.Namespace)
	set, err := c.awaitSettled(ctx, old)
	switch {
	case err != nil:
		return err
	case set == nil:
		classes, err := c.movedClasses(ctx, j)
		if err != nil {
			return err
		}
		if _, err := sets.Create(ctx, successorSet(old, classes), metav1.CreateOptions{}); apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) || apierrors.IsNotFound(err) {
			return nil // the namespace has gone, and the workload with it
		} else if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	case set.UID == j.UID && deletesClaims(old):
		if _, err := c.patchRetention(ctx, old, old.Spec.PersistentVolumeClaimRetentionPolicy); err != nil {
			return err
		}
	case set.UID == j.UID:
		return nil
	}
	// The fields go back to their managers, so that their next server-side apply meets no conflict.
	_, err = sets.Patch(ctx, old.Name, types.MergePatchType, metadataPatch{ManagedFields: old.ManagedFields}.bytes(), metav1.PatchOptions{})
	return err
}

// templateOf names the template that a claim of the set comes from, or is empty for any other claim.
func templateOf(set *appsv1.StatefulSet, namespace, claim string) string {
	for _, template := range set.Spec.VolumeClaimTemplates {
		if _, found := ordinalOf(claim, template.Name, set.Name); found && namespace == set.Namespace {
			return template.Name
		}
	}
	return ""
}

// journalledVolumes lists the set's volumes whose rebinding is unfinished.
func (c *Cluster) journalledVolumes(ctx context.Context, set *appsv1.StatefulSet) ([]*corev1.PersistentVolume, error) {
	return collect(ctx, c.Client.CoreV1().PersistentVolumes().List, "", func(v *corev1.PersistentVolume) bool {
		return journalled(v) && v.Spec.ClaimRef != nil && templateOf(set, v.Spec.ClaimRef.Namespace, v.Spec.ClaimRef.Name) != ""
	})
}

// movedClasses fails while a claim of the set is away, since the controller would put an empty one in its place.
func (c *Cluster) movedClasses(ctx context.Context, j *workloadJournal) (map[string]string, error) {
	volumes, err := c.journalledVolumes(ctx, j.StatefulSet)
	if err != nil {
		return nil, err
	}
	for _, volume := range volumes {
		claim, err := c.getClaim(ctx, &metav1.ObjectMeta{Namespace: j.Namespace, Name: volume.Spec.ClaimRef.Name})
		if err != nil {
			return nil, err
		}
		if claim == nil || claim.DeletionTimestamp != nil || !reservedFor(volume, claim) {
			return nil, fmt.Errorf("it stays deleted, with its other pods running, until claim %s is back on PersistentVolume/%s", volume.Spec.ClaimRef.Name, volume.Name)
		}
	}
	classes := map[string]string{}
	_, err = collect(ctx, c.Client.CoreV1().PersistentVolumeClaims(j.Namespace).List, "", func(claim *corev1.PersistentVolumeClaim) bool {
		if template := templateOf(j.StatefulSet, claim.Namespace, claim.Name); j.Classes[template] != "" && !slices.ContainsFunc(j.StatefulSet.Spec.VolumeClaimTemplates,
			func(t corev1.PersistentVolumeClaim) bool { return t.Name == template && ClassOf(&t) == ClassOf(claim) }) {
			classes[template] = j.Classes[template]
		}
		return false
	})
	return classes, err
}

// awaitWhole waits until every replica is Ready and under the set's control.
func (c *Cluster) awaitWhole(ctx context.Context, name metav1.Object, timeout time.Duration) error {
	err := kube.Await(ctx, timeout, func() (bool, error) {
		set, err := c.getSet(ctx, name)
		if err != nil || set.Status.ObservedGeneration < set.Generation || set.Status.AvailableReplicas < replicas(set) {
			return false, err
		}
		// The status still counts a pod that is terminating.
		ready, err := collect(ctx, c.Client.CoreV1().Pods(set.Namespace).List, metav1.FormatLabelSelector(set.Spec.Selector), func(pod *corev1.Pod) bool {
			return metav1.IsControlledBy(pod, set) && pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			})
		})
		return len(ready) == int(replicas(set)), err
	})
	if errors.Is(err, kube.ErrTimeout) {
		return pending("get every replica Ready, then run again", "not all replicas of StatefulSet %s were Ready within %s, so no further one was stopped", name.GetName(), timeout)
	}
	return err
}

func (c *Cluster) getSet(ctx context.Context, name metav1.Object) (*appsv1.StatefulSet, error) {
	return c.Client.AppsV1().StatefulSets(name.GetNamespace()).Get(ctx, name.GetName(), metav1.GetOptions{})
}
