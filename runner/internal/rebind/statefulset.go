package rebind

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// This file has what the planner and the restarter both know about StatefulSets.

var errSetChanged = pending(runner.CodeChanging, "run again", "the StatefulSet was changed just then")

// getSet returns nil if there is no set of that name.
func (c *cluster) getSet(ctx context.Context, name metav1.Object) (*appsv1.StatefulSet, error) {
	return kube.Get(ctx, c.client.AppsV1().StatefulSets(name.GetNamespace()).Get, name.GetName())
}

// ordinalOf reads the name that a StatefulSet gives a claim: <template>-<set>-<ordinal>.
func ordinalOf(claim, template, set string) (int32, bool) {
	digits, found := strings.CutPrefix(claim, template+"-"+set+"-")
	ordinal, err := strconv.ParseUint(digits, 10, 31)
	return int32(ordinal), found && err == nil
}

// templateOf returns the template that a claim's name comes from, or nil.
func templateOf(set *appsv1.StatefulSet, claim metav1.Object) (*corev1.PersistentVolumeClaim, int32) {
	for i := 0; set.Namespace == claim.GetNamespace() && i < len(set.Spec.VolumeClaimTemplates); i++ {
		template := &set.Spec.VolumeClaimTemplates[i]
		if ordinal, found := ordinalOf(claim.GetName(), template.Name, set.Name); found {
			return template, ordinal
		}
	}
	return nil, 0
}

func (m *candidate) findSet(sets []*appsv1.StatefulSet) {
	for _, set := range sets {
		if template, ordinal := templateOf(set, m.claim); template != nil {
			m.set, m.template, m.ordinal = set, template.Name, ordinal
			return
		}
	}
}

func (m *candidate) needsRestart() error {
	return pending(codeInUse, "use --in-use=restart",
		"StatefulSet %s would replace PVC %s with an empty one the moment it is gone", m.set.Name, m.claim.Name)
}

func replicas(set *appsv1.StatefulSet) int32 { return ptr.Deref(set.Spec.Replicas, 1) }

func firstOrdinal(set *appsv1.StatefulSet) int32 {
	return ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start
}

// hasReplica tells whether the controller wants a pod, and so claims, for an ordinal.
func hasReplica(set *appsv1.StatefulSet, ordinal int32) bool {
	return ordinal >= firstOrdinal(set) && ordinal-firstOrdinal(set) < replicas(set)
}

func podName(set *appsv1.StatefulSet, ordinal int32) string {
	return fmt.Sprintf("%s-%d", set.Name, ordinal)
}

func templatesOfClass(set *appsv1.StatefulSet, class string) (names []string) {
	for _, template := range set.Spec.VolumeClaimTemplates {
		if ClassOf(&template) == class {
			names = append(names, template.Name)
		}
	}
	return names
}

// checkSet decides whether a StatefulSet can be deleted and made again with nothing lost.
func checkSet(set *appsv1.StatefulSet) error {
	switch status := set.Status; {
	case set.DeletionTimestamp != nil:
		return pending(codeBusy, awaitIt, "StatefulSet %s is being deleted", set.Name)
	case len(set.Finalizers) > 0:
		return pending(codeBusy, "let their owners release it, then run again",
			"StatefulSet %s has the finalizers %s", set.Name, text.Some(set.Finalizers))
	case status.CurrentRevision != status.UpdateRevision && status.UpdatedReplicas < status.Replicas:
		return rolloutError(set)
	}
	return nil
}

func rolloutError(set *appsv1.StatefulSet) error {
	return pending(codeCannotRestart, "finish or undo that rollout, then run again",
		"StatefulSet %s is in a rollout, whose older revision would be lost", set.Name)
}

func deletesClaims(set *appsv1.StatefulSet) bool {
	const deletes = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	return policy != nil && (policy.WhenDeleted == deletes || policy.WhenScaled == deletes)
}

func successorSet(old *appsv1.StatefulSet, classes map[string]string) *appsv1.StatefulSet {
	old = old.DeepCopy()
	set := &appsv1.StatefulSet{ObjectMeta: withoutServerFields(old.ObjectMeta), Spec: old.Spec}
	for i := range set.Spec.VolumeClaimTemplates {
		if template := &set.Spec.VolumeClaimTemplates[i]; classes[template.Name] != "" {
			setClass(template, classes[template.Name])
		}
	}
	return set
}

// claimsOfSet lists the claims that are named after a set's templates, or that it owns.
func (c *cluster) claimsOfSet(ctx context.Context, set *appsv1.StatefulSet) ([]*corev1.PersistentVolumeClaim, error) {
	list := c.client.CoreV1().PersistentVolumeClaims(set.Namespace).List
	return collect(ctx, list, "", func(claim *corev1.PersistentVolumeClaim) bool {
		claim.ManagedFields = nil
		template, _ := templateOf(set, claim)
		return template != nil || ownerOf(claim, set.UID) != nil
	})
}

// ownerOf returns an object's reference to an owner, or nil.
func ownerOf(object metav1.Object, uid types.UID) *metav1.OwnerReference {
	for _, owner := range object.GetOwnerReferences() {
		if owner.UID == uid {
			return &owner
		}
	}
	return nil
}

// readyReplicas counts a set's pods itself, because the status still counts one that is terminating.
func (c *cluster) readyReplicas(ctx context.Context, set *appsv1.StatefulSet) (int32, error) {
	if set.Status.ObservedGeneration < set.Generation {
		return 0, nil
	}
	var ready int32
	opts := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)}
	err := kube.Each(ctx, c.client.CoreV1().Pods(set.Namespace).List, opts, func(pod *corev1.Pod) error {
		if metav1.IsControlledBy(pod, set) && isReady(pod) {
			ready++
		}
		return nil
	})
	return min(ready, set.Status.AvailableReplicas), err
}

func (c *cluster) patchRetention(
	ctx context.Context, set metav1.Object, policy *appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy,
) (*appsv1.StatefulSet, error) {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%s},"spec":{"persistentVolumeClaimRetentionPolicy":%s}}`,
		encode(set.GetUID()), encode(policy))
	sets := c.client.AppsV1().StatefulSets(set.GetNamespace())
	return sets.Patch(ctx, set.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
}

// awaitSettled returns the set of that name, or nil, once none is in the middle of being deleted.
func (c *cluster) awaitSettled(ctx context.Context, name metav1.Object) (set *appsv1.StatefulSet, err error) {
	err = kube.Await(ctx, stopWait, func() (done bool, err error) {
		set, err = c.getSet(ctx, name)
		return set == nil || set.DeletionTimestamp == nil, err
	})
	if outOfTime(ctx, err) && set != nil {
		return nil, fmt.Errorf("the old StatefulSet is terminating, held by finalizers %v: %w", set.Finalizers, err)
	}
	return set, err
}
