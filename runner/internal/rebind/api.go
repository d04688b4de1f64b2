package rebind

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// Small helpers over client-go.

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
	data, _ := json.Marshal(patch) // plain structs always encode
	return data
}

// find reads an object, or returns nil if there is none.
func find[T any](ctx context.Context, get func(context.Context, string, metav1.GetOptions) (*T, error), name string) (*T, error) {
	object, err := get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return object, nil
}

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// exactly is the options to delete an object only as it was read.
func exactly(object metav1.Object) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}}
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

const (
	pageSize = 100
	// maxListBytes bounds what one list keeps, since a tenant's API server can send without end.
	maxListBytes = 32 << 20
)

var errTooMany = errors.New("there are too many; use `rebind` with -n and -l, on one part at a time")

type sized interface {
	runtime.Object
	Size() int
}

// collect lists page by page, and keeps the objects that keep accepts, perhaps after trimming them.
func collect[Item sized, List runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), selector string, keep func(Item) bool) ([]Item, error) {
	var kept []Item
	size := 0
	err := kube.Each(ctx, list, metav1.ListOptions{LabelSelector: selector, Limit: pageSize}, func(item Item) error {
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
