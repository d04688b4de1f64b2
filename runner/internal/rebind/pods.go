package rebind

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
)

// stopWait bounds the wait for pods to go.
const stopWait = 2 * time.Minute

func claimsOf(pod *corev1.Pod) (claims []types.NamespacedName) {
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil {
			claims = append(claims, types.NamespacedName{Namespace: pod.Namespace, Name: source.ClaimName})
		} else if volume.Ephemeral != nil {
			claims = append(claims, types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name + "-" + volume.Name})
		}
	}
	return claims
}

// uses tells a pod that refers to a wanted claim, in whatever phase: a finished pod holds a claim too.
// It trims the pod to what is needed later.
func uses(pod *corev1.Pod, wanted func(types.NamespacedName) bool) bool {
	pod.ManagedFields, pod.Annotations = nil, nil
	pod.Spec, pod.Status = corev1.PodSpec{Volumes: pod.Spec.Volumes}, corev1.PodStatus{Phase: pod.Status.Phase}
	return slices.ContainsFunc(claimsOf(pod), wanted)
}

func (c *Cluster) holders(ctx context.Context, claims ...*corev1.PersistentVolumeClaim) ([]*corev1.Pod, error) {
	wanted := func(name types.NamespacedName) bool {
		return slices.ContainsFunc(claims, func(claim *corev1.PersistentVolumeClaim) bool { return claim.Name == name.Name })
	}
	return collect(ctx, c.Client.CoreV1().Pods(claims[0].Namespace).List, "", func(pod *corev1.Pod) bool { return uses(pod, wanted) })
}

// stillIdle asks the server whether anything has come to use the claim, or is about to.
func (c *Cluster) stillIdle(ctx context.Context, m *candidate) error {
	if m.set != nil {
		set, err := find(ctx, c.Client.AppsV1().StatefulSets(m.set.Namespace).Get, m.set.Name)
		if err != nil {
			return err
		}
		if set != nil && hasReplica(set, m.ordinal) {
			return m.needsRestart()
		}
	}
	pods, err := c.lastLook(ctx, m.claim)
	if err == nil && len(pods) > 0 {
		return pending("run again when it is free", "%s began to use claim %s just then", podNames(pods), m.claim.Name)
	}
	return err
}

// vacate waits until no pod refers to the claims, and deletes those pods that removable picks.
func (c *Cluster) vacate(ctx context.Context, moves []*candidate, removable func(*corev1.Pod) bool) error {
	claims := make([]*corev1.PersistentVolumeClaim, len(moves))
	for i, m := range moves {
		claims[i] = m.claim
	}
	var pods []*corev1.Pod
	err := kube.Await(ctx, stopWait, func() (done bool, err error) {
		if pods, err = c.holders(ctx, claims...); err != nil {
			return false, err
		}
		for _, pod := range pods {
			if pod.DeletionTimestamp == nil && removable(pod) {
				if err := c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, onlyThis(pod)); !goneAlready(err) {
					return false, err
				}
			}
		}
		return len(pods) == 0, nil
	})
	if errors.Is(err, kube.ErrTimeout) {
		return pending("find what keeps them, then run again", "%s did not stop within %s", podNames(pods), stopWait)
	}
	return err
}

// dislodge returns the pods that hold a terminating claim. With --in-use=restart it evicts those that are safe to
// lose: their replacements wait for the new claim. A StatefulSet's would get an empty one.
func (c *Cluster) dislodge(ctx context.Context, claim *corev1.PersistentVolumeClaim) ([]*corev1.Pod, error) {
	pods, err := c.holders(ctx, claim)
	for _, pod := range pods {
		owner := metav1.GetControllerOf(pod)
		if c.Restart && pod.DeletionTimestamp == nil && (disposable(pod) || is(owner, "ReplicaSet") && pod.Status.Phase == corev1.PodRunning) {
			_ = c.evict(ctx, pod) // if it is refused, the pod is named as the holder
		}
	}
	return pods, err
}

// evict makes one attempt: a 429 here is a disruption budget's answer, and the caller decides how long to ask.
func (c *Cluster) evict(ctx context.Context, pod *corev1.Pod) error {
	err := c.Client.CoreV1().Pods(pod.Namespace).EvictV1(kube.WithPatience(ctx, 0), &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: new(onlyThis(pod)),
	})
	if goneAlready(err) {
		return nil
	}
	return err
}

func onlyThis(pod *corev1.Pod) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
}

// goneAlready tells success in deleting with a UID precondition.
func goneAlready(err error) bool {
	return err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err)
}

// disposable tells a finished pod that no controller would run again.
func disposable(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return (pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed) && (owner == nil || is(owner, "Job") || is(owner, "ReplicaSet"))
}

// is tells an owner of one of Kubernetes' own workload kinds, and not an operator's kind of the same name.
func is(owner *metav1.OwnerReference, kind string) bool {
	return owner != nil && owner.Kind == kind && (owner.APIVersion == "apps/v1" || owner.APIVersion == "batch/v1")
}

func podNames(pods []*corev1.Pod) string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = "Pod/" + pod.Name
	}
	return text.Some(names)
}
