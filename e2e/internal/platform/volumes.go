package platform

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

// Watch calls observe with every state that some objects pass through from now on, until t ends.
func Watch[Object runtime.Object, List metav1.ListInterface](t testbed.T, client interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}, observe func(object Object, deleted bool)) {
	t.Helper()
	now, err := client.List(t.Context(), metav1.ListOptions{Limit: 1})
	testbed.Must(t, err)
	watcher, err := watchtools.NewRetryWatcherWithContext(t.Context(), now.GetResourceVersion(),
		&cache.ListWatch{WatchFuncWithContext: client.Watch})
	testbed.Must(t, err)
	var watching sync.WaitGroup
	watching.Go(func() {
		for event := range watcher.ResultChan() {
			if object, ok := event.Object.(Object); ok {
				observe(object, event.Type == watch.Deleted)
			}
		}
	})
	t.Cleanup(watching.Wait)
}

// Breaches collects broken invariants from any goroutine.
type Breaches struct {
	mu   sync.Mutex
	seen map[string]bool
}

// Addf notes a breach.
func (b *Breaches) Addf(format string, args ...any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.seen == nil {
		b.seen = map[string]bool{}
	}
	b.seen[fmt.Sprintf(format, args...)] = true
}

// List returns the breaches so far.
func (b *Breaches) List() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.seen))
}

// GuardVolumes notes every moment at which a volume of a namespace could be destroyed, or taken by another claim.
func GuardVolumes(t testbed.T, c *testbed.Cluster, namespace string, breaches *Breaches) {
	t.Helper()
	Watch(t, c.Client.CoreV1().PersistentVolumes(), func(volume *corev1.PersistentVolume, _ bool) {
		switch ref := volume.Spec.ClaimRef; {
		case !strings.HasPrefix(volume.Name, VolumeName(namespace, "")):
		case ref == nil || ref.UID == "" || volume.Name != VolumeName(ref.Namespace, ref.Name):
			breaches.Addf("%s was open to another claim", volume.Name)
		case volume.Status.Phase == corev1.VolumeReleased &&
			volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain:
			breaches.Addf("%s was Released with policy Delete", volume.Name)
		}
	})
}

// CheckClaim returns an error unless a claim made by Claim has some class, is Bound to its own volume,
// and bears no trace of a rebinding.
func CheckClaim(t testbed.T, c *testbed.Cluster, namespace, name, class string) error {
	claim, err := c.Client.CoreV1().PersistentVolumeClaims(namespace).Get(t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	volume, err := c.Client.CoreV1().PersistentVolumes().Get(t.Context(), VolumeName(namespace, name),
		metav1.GetOptions{})
	if err != nil {
		return err
	}
	const shape = "claim %s of class %s on %s, terminating %t; volume %s of class %s for %s, policy %s; traces %t"
	got := fmt.Sprintf(shape, claim.Status.Phase, *claim.Spec.StorageClassName, claim.Spec.VolumeName,
		claim.DeletionTimestamp != nil,
		volume.Status.Phase, volume.Spec.StorageClassName, volume.Spec.ClaimRef.UID,
		volume.Spec.PersistentVolumeReclaimPolicy,
		strings.Contains(fmt.Sprint(claim.Annotations, volume.Annotations), "/rebind"))
	if want := fmt.Sprintf(shape, "Bound", class, volume.Name, false, "Bound", class, claim.UID, "Delete",
		false); got != want {
		return fmt.Errorf("%s:\n got %s\nwant %s", name, got, want)
	}
	return nil
}

// RemoveClaims deletes a namespace's workloads, claims, volumes and guards, so that a later run does not find them.
func RemoveClaims(t testbed.T, c *testbed.Cluster, namespace string) {
	t.Helper()
	ctx := context.WithoutCancel(t.Context())
	all, now := metav1.ListOptions{}, metav1.DeleteOptions{GracePeriodSeconds: new(int64)}
	testbed.Must(t, c.Client.AppsV1().Deployments(namespace).DeleteCollection(ctx, now, all))
	testbed.Must(t, c.Client.AppsV1().StatefulSets(namespace).DeleteCollection(ctx, now, all))
	testbed.Must(t, c.Client.AppsV1().ReplicaSets(namespace).DeleteCollection(ctx, now, all))
	testbed.Must(t, c.Client.CoreV1().Pods(namespace).DeleteCollection(ctx, now, all))
	admission, guards := c.Client.AdmissionregistrationV1(), metav1.ListOptions{LabelSelector: GuardLabel + "=" +
		namespace}
	testbed.Must(t, admission.ValidatingAdmissionPolicyBindings().DeleteCollection(ctx, now, guards))
	testbed.Must(t, admission.ValidatingAdmissionPolicies().DeleteCollection(ctx, now, guards))
	etcd := c.Etcd(t)
	defer etcd.Close()
	// Straight from the store, since no driver is there to delete a volume.
	for _, prefix := range []string{"persistentvolumes/" + VolumeName(namespace, ""),
		"persistentvolumeclaims/" + namespace + "/"} {
		_, err := etcd.Delete(ctx, "/registry/"+prefix, clientv3.WithPrefix())
		testbed.Must(t, err)
	}
}
