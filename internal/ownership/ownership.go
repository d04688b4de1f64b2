// Package ownership keeps an edit from taking fields from their managers.
//
// The API server makes whoever changes a field its only manager, and the next server-side apply of the old manager
// then fails with a conflict. No single write can avoid that, so an edit borrows the fields, and a second write that
// touches only managedFields hands them back.
package ownership

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// borrower is the manager of borrowed fields, between the two writes.
const borrower = "cozymigrate-borrowed"

// Loan says under which name to write an edit, and what to hand back afterwards.
type Loan struct {
	// Manager is the field manager for the edit. It is empty for the client's own.
	Manager string
	// lenders are the entries of managedFields that the edit touches, cut down to those fields.
	lenders []metav1.ManagedFieldsEntry
}

// Borrow works out the loan for an edit that sets the given fields of an object, or of one of its subresources.
func Borrow(managed []metav1.ManagedFieldsEntry, apiVersion, subresource string, fields [][]string) Loan {
	var loan Loan
	applied := false
	for _, entry := range managed {
		applied = applied || entry.Operation == metav1.ManagedFieldsOperationApply
		if lent := within(decode(entry), fields); !lent.Empty() {
			loan.lenders = append(loan.lenders, encode(entry, lent))
		}
	}
	switch {
	case len(fields) == 0, !applied && len(loan.lenders) == 0:
		return Loan{}
	case !applied && len(loan.lenders) == 1:
		// Writing under the name of the only manager takes nothing from it.
		if only := loan.lenders[0]; only.APIVersion == apiVersion && only.Subresource == subresource {
			return Loan{Manager: only.Manager}
		}
	}
	// New fields are given up too, or an applier that later sets one of them would meet a conflict.
	loan.Manager = borrower
	return loan
}

// Join makes one loan of several, to return whatever is borrowed.
func Join(loans ...Loan) Loan {
	joined := Loan{Manager: borrower}
	for _, loan := range loans {
		joined.lenders = append(joined.lenders, loan.lenders...)
	}
	return joined
}

// Borrowed tells whether an object has fields that are yet to be handed back.
func Borrowed(managed []metav1.ManagedFieldsEntry) bool {
	return slices.ContainsFunc(managed, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == borrower })
}

// Return hands the borrowed fields back. edited is the server's reply to the edit, and the result is its successor.
func (l Loan) Return(
	ctx context.Context, client dynamic.ResourceInterface, edited *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	if l.Manager != borrower {
		return edited, nil
	}
	current := edited
	err := retry.OnError(kube.Conflicts, apierrors.IsConflict, func() (err error) {
		if current == nil {
			current, err = kube.GetUnstructured(ctx, client, edited.GetName())
			if err != nil || current == nil || current.GetUID() != edited.GetUID() {
				current = edited
				return err
			}
		}
		managed, borrowed := l.handBack(current.GetManagedFields())
		if !borrowed {
			return nil
		}
		current, err = write(ctx, client, current, managed)
		return err
	})
	if apierrors.IsNotFound(err) { // Removing its last finalizer ends an object.
		return edited, nil
	}
	return current, err
}

// Disown ends a loan whose lenders are no longer known. The fields then have no manager, so nobody meets a conflict,
// and whoever applies them next owns them again.
func Disown(ctx context.Context, client dynamic.ResourceInterface, name string) error {
	object, err := kube.GetUnstructured(ctx, client, name)
	if err != nil || object == nil {
		return err
	}
	_, err = Join().Return(ctx, client, object)
	return err
}

func (l Loan) handBack(managed []metav1.ManagedFieldsEntry) (_ []metav1.ManagedFieldsEntry, borrowed bool) {
	ours := &fieldpath.Set{}
	managed = slices.DeleteFunc(managed, func(entry metav1.ManagedFieldsEntry) bool {
		if entry.Manager == borrower {
			ours, borrowed = ours.Union(decode(entry)), true
		}
		return entry.Manager == borrower
	})
	for _, lender := range l.lenders {
		due := decode(lender).Intersection(ours)
		i := slices.IndexFunc(managed, func(entry metav1.ManagedFieldsEntry) bool { return sameManager(entry, lender) })
		switch {
		case due.Empty():
		case i >= 0:
			managed[i] = encode(managed[i], decode(managed[i]).Union(due))
		default:
			managed = append(managed, encode(lender, due))
		}
	}
	return managed, borrowed
}

func sameManager(a, b metav1.ManagedFieldsEntry) bool {
	return a.Manager == b.Manager && a.Operation == b.Operation && a.Subresource == b.Subresource &&
		(a.Operation == metav1.ManagedFieldsOperationApply || a.APIVersion == b.APIVersion)
}

func write(
	ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured,
	managed []metav1.ManagedFieldsEntry,
) (*unstructured.Unstructured, error) {
	if len(managed) == 0 {
		// With no manager at all, the next apply would meet one that the server makes up, and that owns every field.
		// The name can never be in conflict.
		managed = append(managed, encode(metav1.ManagedFieldsEntry{
			Manager: "cozymigrate", Operation: metav1.ManagedFieldsOperationUpdate,
			APIVersion: object.GetAPIVersion(), FieldsType: "FieldsV1",
		}, fieldpath.NewSet(fieldpath.MakePathOrDie("metadata", "name"))))
	}
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{
		"metadata": {ResourceVersion: object.GetResourceVersion(), ManagedFields: managed},
	})
	if err != nil {
		return nil, err
	}
	return client.Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
}

// within returns the members of a set that lie on the way to any of the fields, or inside one.
func within(set *fieldpath.Set, fields [][]string) *fieldpath.Set {
	found := &fieldpath.Set{}
	set.Iterate(func(member fieldpath.Path) {
		if slices.ContainsFunc(fields, func(field []string) bool { return along(member, field) }) {
			found.Insert(member.Copy())
		}
	})
	return found
}

func along(member fieldpath.Path, field []string) bool {
	for i := range min(len(member), len(field)) {
		if member[i].FieldName == nil || *member[i].FieldName != field[i] {
			return false
		}
	}
	return true
}

func decode(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	set := &fieldpath.Set{}
	if entry.FieldsV1 != nil {
		data, _ := entry.FieldsV1.MarshalJSON() // It only returns its bytes.
		if set.FromJSON(bytes.NewReader(data)) != nil {
			return &fieldpath.Set{}
		}
	}
	return set
}

func encode(entry metav1.ManagedFieldsEntry, set *fieldpath.Set) metav1.ManagedFieldsEntry {
	data, _ := set.ToJSON() // Every member came from JSON.
	entry.FieldsV1 = &metav1.FieldsV1{}
	_ = entry.FieldsV1.UnmarshalJSON(data) // It only keeps the bytes.
	return entry
}
