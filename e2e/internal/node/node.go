// Package node stands in for the scheduler and the kubelet, which the test clusters lack.
package node

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

const (
	// Name is the node that pods are bound to.
	Name = "stand-in"
	// ManualLabel marks a pod whose life a test leads by hand.
	ManualLabel = "stand-in/manual"
)

// Pretend makes every pod Ready once its claims are Bound, and removes it once it is deleted. It runs nothing.
func Pretend(t testbed.T, c *testbed.Cluster) {
	eachPod(t, c, func(ctx context.Context, pod *corev1.Pod) error {
		switch {
		case pod.DeletionTimestamp != nil:
			return remove(ctx, c.Client, pod)
		case pod.Spec.NodeName == "":
			return schedule(ctx, c.Client, pod)
		case pod.Status.Phase == corev1.PodPending:
			pod.Status.Phase = corev1.PodRunning
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue,
				LastTransitionTime: metav1.Now()}}
			_, err := c.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
			return err
		}
		return nil
	})
}

// eachPod calls step with a copy of every pod, over and over, until t ends.
func eachPod(t testbed.T, c *testbed.Cluster, step func(context.Context, *corev1.Pod) error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	factory := informers.NewSharedInformerFactoryWithOptions(c.Client, 0,
		informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.LabelSelector = "!" + ManualLabel }))
	pods := factory.Core().V1().Pods().Lister()
	factory.Start(ctx.Done())

	var running sync.WaitGroup
	running.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			all, _ := pods.List(labels.Everything()) // a cache read cannot fail
			for _, pod := range all {
				_ = step(ctx, pod.DeepCopy()) // the next round tries again
			}
		}, 20*time.Millisecond)
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
		factory.Shutdown()
	})
}

// schedule binds a pod unless a claim of its is missing, unbound or being deleted, as the real scheduler does.
func schedule(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) error {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		claim, err := client.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(ctx,
			volume.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if err != nil || claim.Status.Phase != corev1.ClaimBound || claim.DeletionTimestamp != nil {
			return err
		}
	}
	return client.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: Name},
	}, metav1.CreateOptions{})
}

func remove(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) error {
	return client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
	})
}
