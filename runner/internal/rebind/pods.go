package rebind

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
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
	pod.ManagedFields, pod.Annotations, pod.Labels = nil, nil, nil
	pod.Spec, pod.Status = corev1.PodSpec{Volumes: pod.Spec.Volumes}, corev1.PodStatus{Phase: pod.Status.Phase}
	return slices.ContainsFunc(claimsOf(pod), wanted)
}

// podsUsing makes a consistent list of the claims' namespace. A watch would be cheaper, but one that says nothing may
// only be behind.
func (c *cluster) podsUsing(ctx context.Context, claims ...*corev1.PersistentVolumeClaim) ([]*corev1.Pod, error) {
	wanted := func(name types.NamespacedName) bool {
		return slices.ContainsFunc(claims, func(claim *corev1.PersistentVolumeClaim) bool {
			return claim.Name == name.Name
		})
	}
	list := c.client.CoreV1().Pods(claims[0].Namespace).List
	return collect(ctx, list, "", func(pod *corev1.Pod) bool { return uses(pod, wanted) })
}

// vacating says whose pods to wait for.
type vacating struct {
	moves []*candidate
	// replica names a pod to delete, beside the finished ones.
	replica string
	// checkStopped, if set, ends the wait when someone else has started the workload again.
	checkStopped func(context.Context) error
}

// vacate waits until no pod refers to the claims.
func (c *cluster) vacate(ctx context.Context, v vacating) error {
	claims := make([]*corev1.PersistentVolumeClaim, len(v.moves))
	for i, m := range v.moves {
		claims[i] = m.claim
	}
	var pods []*corev1.Pod
	err := kube.Await(ctx, stopWait, func() (done bool, err error) {
		if pods, err = c.podsUsing(ctx, claims...); err != nil || len(pods) == 0 {
			return err == nil, err
		}
		if v.checkStopped != nil {
			if err := v.checkStopped(ctx); err != nil {
				return false, err
			}
		}
		for _, pod := range pods {
			if pod.DeletionTimestamp != nil || !disposable(pod) && pod.Name != v.replica {
				continue
			}
			if err := c.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, onlyThis(pod)); !goneAlready(err) {
				return false, err
			}
		}
		return false, nil
	})
	if errors.Is(err, kube.ErrTimeout) {
		return pending(codeInUse, "find what keeps them, then run again",
			"%s did not stop within %s", podNames(pods), stopWait)
	}
	return err
}

// dislodge returns the pods that hold a terminating claim. With --in-use=restart it evicts those whose replacements
// wait for the new claim. A StatefulSet's do so only under a guard; otherwise they would get an empty one.
func (c *cluster) dislodge(ctx context.Context, claim *corev1.PersistentVolumeClaim) ([]*corev1.Pod, error) {
	pods, err := c.podsUsing(ctx, claim)
	for _, pod := range pods {
		owner := metav1.GetControllerOf(pod)
		replaced := is(owner, kindReplicaSet) || is(owner, kindStatefulSet) && c.guards.enforces(claim)
		expendable := disposable(pod) || replaced && pod.Status.Phase == corev1.PodRunning
		if c.Restart && pod.DeletionTimestamp == nil && expendable {
			_ = c.evict(ctx, pod) // If that is refused, the pod is named as the holder.
		}
	}
	return pods, err
}

// evict makes one attempt: a 429 here is a disruption budget's answer, and the caller decides how long to ask.
func (c *cluster) evict(ctx context.Context, pod *corev1.Pod) error {
	err := c.client.CoreV1().Pods(pod.Namespace).EvictV1(kube.WithPatience(ctx, 0), &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: new(onlyThis(pod)),
	})
	if goneAlready(err) {
		return nil
	}
	return err
}

// disposable tells a finished pod that no controller would run again.
func disposable(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return finished && (owner == nil || is(owner, "Job") || is(owner, kindReplicaSet))
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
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
