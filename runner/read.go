package runner

import (
	"context"
	"errors"
	"fmt"
	"iter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// Get reads one object. It returns nil if the object does not exist or its kind is not installed, and an error if
// the kind is served only at another version. Editing or deleting nil does nothing.
func (e *Env) Get(ctx context.Context, resource schema.GroupVersionResource, namespace, name string) (*Object, error) {
	u, err := kube.GetUnstructured(ctx, e.Dynamic.Resource(resource).Namespace(namespace), name)
	if err = e.explainUnserved(ctx, resource, err); errors.Is(err, ErrNotInstalled) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf(
			"reading %s %s: %w",
			resource.GroupResource(),
			Subject{Namespace: namespace, Name: name},
			err,
		)
	}
	if u == nil {
		return nil, nil
	}
	return e.newObject(ctx, resource, u), nil
}

// List reads the objects that match a label selector, in one namespace or, with "", in all. If the kind is not
// installed, the error satisfies both errors.Is(err, ErrNotInstalled) and apierrors.IsNotFound.
//
// List holds all the objects in memory. Each and ForEach do not.
func (e *Env) List(
	ctx context.Context, resource schema.GroupVersionResource, namespace, selector string,
) ([]*Object, error) {
	var objects []*Object
	for object, err := range e.Each(ctx, resource, namespace, selector) {
		if err != nil {
			return nil, err
		}
		object.managed() // They take far less memory once they are converted.
		objects = append(objects, object)
	}
	return objects, nil
}

var errStopped = errors.New("the caller has stopped")

// Each is List as a stream, which holds two pages at most. An error is the last thing that it yields.
func (e *Env) Each(
	ctx context.Context, resource schema.GroupVersionResource, namespace, selector string,
) iter.Seq2[*Object, error] {
	return func(yield func(*Object, error) bool) {
		list := e.Dynamic.Resource(resource).Namespace(namespace).List
		each := kube.EachAhead[*unstructured.Unstructured, *unstructured.UnstructuredList]
		if e.Tenant != nil { // Many tenants are read at once already, and they share a budget of memory.
			each = kube.Each
		}
		err := each(ctx, list, metav1.ListOptions{LabelSelector: selector}, func(u *unstructured.Unstructured) error {
			if !yield(e.newObject(ctx, resource, u), nil) {
				return errStopped
			}
			return context.Cause(ctx)
		})
		if err != nil && !errors.Is(err, errStopped) {
			yield(nil, fmt.Errorf("listing %s: %w", resource.GroupResource(), e.explainUnserved(ctx, resource, err)))
		}
	}
}

// ForEach returns the change that lists objects when its turn comes, and applies what change makes of each, side by
// side. Only two batches of them are in memory at once, however many there are. change is called for one object at a
// time, but while earlier changes are being applied, so it must share nothing with those that is not safe to share.
func (e *Env) ForEach(
	resource schema.GroupVersionResource, namespace, selector string, change func(context.Context, *Object) Change,
) Change {
	stream := func(ctx context.Context) iter.Seq2[Change, error] {
		return func(yield func(Change, error) bool) {
			for object, err := range e.Each(ctx, resource, namespace, selector) {
				if err != nil {
					yield(Change{}, err)
					return
				}
				if !yield(change(ctx, object), nil) {
					return
				}
			}
		}
	}
	subject := Subject{Kind: resource.GroupResource().String(), Namespace: namespace}
	return Change{Subject: subject, Resource: resource, Stream: stream}
}

// explainUnserved asks discovery what a bare 404 means, since only one of its causes is "nothing to do".
func (e *Env) explainUnserved(ctx context.Context, resource schema.GroupVersionResource, err error) error {
	if !kube.IsUnserved(err) || e.Client == nil {
		return err
	}
	found, cause := kube.FindVersion(ctx, e.Client.Discovery().RESTClient(), resource)
	switch {
	case errors.Is(cause, ErrNotInstalled):
		return notInstalled{err}
	case cause != nil:
		return cause
	case found.Namespaced:
		return errors.New("the server answers 404, though it serves the resource; give the object's namespace")
	}
	return errors.New("the server answers 404, though it serves the resource; it is cluster-scoped, so give no namespace")
}

type notInstalled struct{ notFound error }

func (notInstalled) Error() string     { return "it is not installed" }
func (n notInstalled) Unwrap() []error { return []error{ErrNotInstalled, n.notFound} }
