package rebind

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/cozystack/cozymigrate/internal/kube"
)

const (
	kindClaim       = "PersistentVolumeClaim"
	kindDeployment  = "Deployment"
	kindReplicaSet  = "ReplicaSet"
	kindStatefulSet = "StatefulSet"

	// fieldManager is what the server makes of our user agent.
	fieldManager = "cozymigrate"
)

var dryRun = []string{metav1.DryRunAll}

// metadataPatch is the metadata of a JSON merge patch. UID and ResourceVersion are preconditions.
type metadataPatch struct {
	UID             types.UID                   `json:"uid,omitempty"`
	ResourceVersion string                      `json:"resourceVersion,omitempty"`
	Annotations     map[string]*string          `json:"annotations,omitempty"`
	OwnerReferences *[]metav1.OwnerReference    `json:"ownerReferences,omitempty"`
	ManagedFields   []metav1.ManagedFieldsEntry `json:"managedFields,omitempty"`
}

func (m metadataPatch) bytes() []byte { return encode(map[string]metadataPatch{"metadata": m}) }

func encode[T any](patch T) []byte {
	data, _ := json.Marshal(patch) // Plain structs always encode.
	return data
}

func (c *cluster) getClaim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error) {
	return kube.Get(ctx, c.client.CoreV1().PersistentVolumeClaims(namespace).Get, name)
}

func (c *cluster) getVolume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	return kube.Get(ctx, c.client.CoreV1().PersistentVolumes().Get, name)
}

// mayWatch is false in a tenant, whose events would draw on the memory that all tenants share.
func (c *cluster) mayWatch() bool { return c.env.Tenant == nil }

// deleteClaim deletes a claim exactly as it was read. It returns the terminating claim for a watch to start from, if
// there may be one and the reply shows that claim.
func (c *cluster) deleteClaim(
	ctx context.Context, claim *corev1.PersistentVolumeClaim,
) (*corev1.PersistentVolumeClaim, error) {
	result := c.client.CoreV1().RESTClient().Delete().Namespace(claim.Namespace).
		Resource("persistentvolumeclaims").Name(claim.Name).Body(new(exactly(claim))).Do(ctx)
	if err := result.Error(); err != nil || !c.mayWatch() {
		return nil, ignoreGone(err)
	}
	reply, _ := result.Get() // Without it, the claim is polled.
	terminating, _ := reply.(*corev1.PersistentVolumeClaim)
	return terminating, nil
}

// seeGo watches a terminating claim, since the time until a poll would add to its outage. A watch can be refused or
// fall behind, so this one is short, and false proves nothing.
func (c *cluster) seeGo(ctx context.Context, claim *corev1.PersistentVolumeClaim) bool {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	claims := c.client.CoreV1().PersistentVolumeClaims(claim.Namespace)
	events, err := claims.Watch(ctx, metav1.SingleObject(claim.ObjectMeta))
	if err != nil {
		return false
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		if event.Type == watch.Deleted {
			return true
		}
	}
	return false
}

func (c *cluster) patchClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim, patch metadataPatch) error {
	patch.UID = claim.UID
	claims := c.client.CoreV1().PersistentVolumeClaims(claim.Namespace)
	_, err := claims.Patch(ctx, claim.Name, types.MergePatchType, patch.bytes(), metav1.PatchOptions{})
	return err
}

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// goneAlready tells success in a write whose precondition is a UID.
func goneAlready(err error) bool {
	return err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err)
}

// onlyThis is the options to delete an object and no successor of it.
func onlyThis(object metav1.Object) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(object.GetUID()))}
}

// exactly is the options to delete an object only as it was read, and nothing that it owns.
func exactly(object metav1.Object) metav1.DeleteOptions {
	opts := onlyThis(object)
	opts.Preconditions.ResourceVersion = new(object.GetResourceVersion())
	opts.PropagationPolicy = new(metav1.DeletePropagationOrphan)
	return opts
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// withoutServerFields is the metadata with which to create an object again.
func withoutServerFields(old metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: old.Name, GenerateName: old.GenerateName, Namespace: old.Namespace,
		Labels: old.Labels, Annotations: old.Annotations, OwnerReferences: old.OwnerReferences,
	}
}

// maxListBytes bounds what one list keeps, since a tenant's API server can send without end.
const maxListBytes = 32 << 20

var errTooMany = errors.New("there are too many; use `rebind` with -n and -l, on one part at a time")

type sized interface {
	runtime.Object
	Size() int
}

// collect lists page by page, and keeps the objects that keep accepts, perhaps after trimming them.
func collect[Item sized, List kube.List](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), selector string,
	keep func(Item) bool,
) ([]Item, error) {
	var kept []Item
	size := 0
	err := kube.Each(ctx, list, metav1.ListOptions{LabelSelector: selector}, func(item Item) error {
		if keep != nil && !keep(item) {
			return nil
		}
		const overhead = 512 // of a struct, however empty
		if size += overhead + item.Size(); size > maxListBytes {
			return fmt.Errorf("a list of %T is over %d MiB: %w", item, maxListBytes>>20, errTooMany)
		}
		kept = append(kept, item)
		return nil
	})
	return kept, err
}

// memo computes each key's value once, however many ask for it at a time.
type memo[K comparable, V any] struct{ known sync.Map }

func (m *memo[K, V]) get(key K, compute func() (V, error)) (V, error) {
	once, _ := m.known.LoadOrStore(key, sync.OnceValues(compute))
	return once.(func() (V, error))()
}

// verdicts is a memo of checks.
type verdicts[K comparable] struct{ memo[K, struct{}] }

func (v *verdicts[K]) check(key K, check func() error) error {
	_, err := v.get(key, func() (struct{}, error) { return struct{}{}, check() })
	return err
}
