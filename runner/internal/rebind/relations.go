package rebind

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// An object that is made anew has a new UID. The garbage collector would delete what the old one owned, and would
// delete the new one if it named an owner that has gone meanwhile.

const scanWidth = 8

// dependent is an object that a claim or StatefulSet owns. Journals store it.
type dependent struct {
	address
	// UID is empty for a StatefulSet's claim, which is itself made anew.
	UID   types.UID             `json:"uid,omitempty"`
	Owner metav1.OwnerReference `json:"owner"`
}

// findDependents goes through every kind in a namespace, and returns what claims and StatefulSets own, by owner.
// It leaves out a StatefulSet's claims, pods and revisions, which the restarter and the controller see to.
func (o *objects) findDependents(
	ctx context.Context, resources []address, namespace string,
) (map[types.UID][]address, error) {
	var mu sync.Mutex
	owned := map[types.UID][]address{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(scanWidth)
	for _, at := range resources {
		at.Namespace = namespace
		ofSet := slices.Contains([]string{"persistentvolumeclaims", "pods", "controllerrevisions.apps"}, at.String())
		group.Go(func() error {
			found, err := collect(ctx, o.lister(at), "", func(object *metav1.PartialObjectMetadata) bool {
				owners := slices.DeleteFunc(object.OwnerReferences, func(owner metav1.OwnerReference) bool {
					return owner.Kind != kindClaim && (owner.Kind != kindStatefulSet || ofSet)
				})
				object.ObjectMeta = metav1.ObjectMeta{Name: object.Name, OwnerReferences: owners}
				return len(owners) > 0
			})
			if ignoreGone(err) != nil {
				return fmt.Errorf("listing %s: %w", at, err)
			}
			mu.Lock()
			defer mu.Unlock()
			for _, object := range found {
				at.Name = object.Name
				for _, owner := range object.OwnerReferences {
					owned[owner.UID] = append(owned[owner.UID], at)
				}
			}
			return nil
		})
	}
	return owned, group.Wait()
}

// readDependents returns those of the objects that belong to an owner now.
func (o *objects) readDependents(ctx context.Context, owner types.UID, known []address) ([]dependent, error) {
	var dependents []dependent
	for _, at := range known {
		object, err := o.get(ctx, at)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", at, err)
		}
		if object == nil {
			continue
		}
		if i := slices.IndexFunc(object.OwnerReferences, refersTo(owner)); i >= 0 {
			dependents = append(dependents, dependent{at, object.UID, object.OwnerReferences[i]})
		}
	}
	return dependents, nil
}

func refersTo(uid types.UID) func(metav1.OwnerReference) bool {
	return func(owner metav1.OwnerReference) bool { return owner.UID == uid }
}

// release takes the dependents from their owner, so that they outlive it.
func (o *objects) release(ctx context.Context, dependents []dependent, opts metav1.PatchOptions) error {
	take := func(d dependent, owners []metav1.OwnerReference) []metav1.OwnerReference {
		return slices.DeleteFunc(owners, refersTo(d.Owner.UID))
	}
	return o.editOwners(ctx, dependents, opts, take)
}

// adopt gives the dependents to their owner's successor, or back to the owner.
func (o *objects) adopt(ctx context.Context, dependents []dependent, successor types.UID) error {
	give := func(d dependent, owners []metav1.OwnerReference) []metav1.OwnerReference {
		if slices.ContainsFunc(owners, refersTo(successor)) {
			return owners
		}
		owners = slices.DeleteFunc(owners, refersTo(d.Owner.UID))
		if isController(d.Owner) && slices.ContainsFunc(owners, isController) {
			return owners // Another controller has adopted it meanwhile.
		}
		d.Owner.UID = successor
		return append(owners, d.Owner)
	}
	return o.editOwners(ctx, dependents, metav1.PatchOptions{}, give)
}

func isController(owner metav1.OwnerReference) bool {
	return owner.Controller != nil && *owner.Controller
}

func (o *objects) editOwners(
	ctx context.Context, dependents []dependent, opts metav1.PatchOptions,
	edit func(dependent, []metav1.OwnerReference) []metav1.OwnerReference,
) error {
	for _, d := range dependents {
		err := retry.RetryOnConflict(kube.Conflicts, func() error {
			object, err := o.get(ctx, d.address)
			if err != nil || object == nil || d.UID != "" && object.UID != d.UID {
				return err
			}
			owners := edit(d, slices.Clone(object.OwnerReferences))
			if slices.Equal(owners, object.OwnerReferences) {
				return nil
			}
			return o.setOwners(ctx, d.address, object, owners, opts)
		})
		if ignoreGone(err) != nil {
			return fmt.Errorf("changing the owners of %s: %s", d.address, kube.Unquoted(err, d.Resource == "secrets"))
		}
	}
	return nil
}

// liveOwners returns those of an object's owners that exist, and are not being deleted.
func (o *objects) liveOwners(ctx context.Context, object metav1.Object) ([]metav1.OwnerReference, error) {
	var live []metav1.OwnerReference
	for _, ref := range object.GetOwnerReferences() {
		uid, err := o.currentUID(ctx, object.GetNamespace(), ref)
		if err != nil {
			return nil, err
		}
		if uid != "" && uid == ref.UID {
			live = append(live, ref)
		}
	}
	return live, nil
}

// ownersRemoved tells whether an object had owners and all are gone. One that was replaced by another of its name does
// not count as gone, since that is how an immutable field is changed.
func (o *objects) ownersRemoved(ctx context.Context, object metav1.Object) (bool, error) {
	for _, ref := range object.GetOwnerReferences() {
		if uid, err := o.currentUID(ctx, object.GetNamespace(), ref); uid != "" || err != nil {
			return false, err
		}
	}
	return len(object.GetOwnerReferences()) > 0, nil
}

// currentUID is that of the object which has an owner's name now. It is empty if that is missing or being deleted.
func (o *objects) currentUID(ctx context.Context, namespace string, ref metav1.OwnerReference) (types.UID, error) {
	at, err := o.locate(ctx, schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind(), namespace, ref.Name)
	if errors.Is(err, kube.ErrNotInstalled) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	owner, err := o.get(ctx, at)
	if err != nil {
		return "", fmt.Errorf("reading its owner %s: %w", at, err)
	}
	if owner == nil || owner.DeletionTimestamp != nil {
		return "", nil
	}
	return owner.UID, nil
}

// checkOwners refuses an object that the garbage collector may be about to delete.
func (o *objects) checkOwners(ctx context.Context, object metav1.Object) error {
	live, err := o.liveOwners(ctx, object)
	if err != nil {
		return err
	}
	if len(live) == 0 && len(object.GetOwnerReferences()) > 0 {
		owner := object.GetOwnerReferences()[0]
		return pending(codeRelations,
			"let the garbage collector delete it, or remove its ownerReferences and run again",
			"%s %s, the owner of %s, is gone or being deleted", owner.Kind, owner.Name, object.GetName())
	}
	return nil
}

// relatives are an object and those of its owners that a move can make anew. Their moves must not overlap.
func relatives(kind string, object metav1.Object) []runner.Subject {
	subjects := []runner.Subject{subjectOf(kind, object)}
	for _, owner := range object.GetOwnerReferences() {
		if owner.Kind == kindClaim || owner.Kind == kindStatefulSet {
			subjects = append(subjects, runner.Subject{Kind: owner.Kind, Namespace: object.GetNamespace(),
				Name: owner.Name})
		}
	}
	return subjects
}
