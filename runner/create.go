package runner

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

// Create returns the change that creates an object from YAML or JSON; it has no Apply if one of that name exists.
// Put users' text in with edits, not into the manifest.
func (e *Env) Create(ctx context.Context, resource schema.GroupVersionResource, manifest string, edits ...Edit) Change {
	unnamed := Subject{Kind: resource.Resource}
	data, err := yaml.YAMLToJSON([]byte(manifest))
	if err != nil {
		return Block(unnamed, fmt.Errorf("manifest: %w", err))
	}
	var template Object
	if template.UnmarshalJSON(data) != nil { // Its error would quote the whole object.
		return Block(unnamed, errNoObject)
	}
	object, err := template.edited(ctx, edits)
	if err != nil {
		return Block(unnamed, err)
	}
	fixed := func(context.Context) (*unstructured.Unstructured, error) { return object, nil }
	return e.create(ctx, resource, object, fixed, "create")
}

// serverFields are the metadata that belong to one object, and never to its copy.
var serverFields = []string{
	"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds",
	"managedFields", "selfLink",
}

// Copy returns the change that creates what the edits make of the object, less its status and the server's own
// fields; it has no Apply if one of that name exists. The edits may change the name, the namespace and the kind.
func (o *Object) Copy(ctx context.Context, edits ...Edit) Change {
	if o == nil {
		return Change{}
	}
	copied, err := o.copied(ctx, edits)
	if err != nil {
		return Block(o.Subject(), err)
	}
	resource := o.resource
	if copied.GroupVersionKind() != o.GroupVersionKind() {
		found, err := o.env.FindKind(ctx, copied.GetAPIVersion(), copied.GetKind())
		if err != nil {
			return Block(o.Subject(), err)
		}
		resource = found.GroupVersionResource
	}
	if resource == o.resource && copied.GetNamespace() == o.GetNamespace() && copied.GetName() == o.GetName() {
		// Counting it as copied would let a later step delete the only one.
		return Block(o.Subject(), errSameName)
	}

	// The original is read again, since an earlier change or someone else may have written to it after the plan.
	original := o.handle()
	c := o.env.create(ctx, resource, copied, func(ctx context.Context) (*unstructured.Unstructured, error) {
		latest, err := original.reread(ctx)
		if latest == nil {
			return copied, err
		}
		fresh, err := latest.copied(ctx, edits)
		if err == nil && subjectOf(fresh) != subjectOf(copied) {
			return nil, errChanging
		}
		return fresh, err
	}, "create as a copy of "+o.Subject().String())
	c.Original = &original.subject
	return c
}

func (o *Object) copied(ctx context.Context, edits []Edit) (*unstructured.Unstructured, error) {
	copied, err := o.edited(ctx, edits)
	if err != nil {
		return nil, err
	}
	delete(copied.Object, "status")
	for _, field := range serverFields {
		unstructured.RemoveNestedField(copied.Object, "metadata", field)
	}
	if copied.GetNamespace() != o.GetNamespace() {
		copied.SetOwnerReferences(nil) // An owner in another namespace counts as dead, and the copy would be collected.
	}
	return copied, nil
}

var errSameName = &Pending{
	Reason: "its copy would have the same name", Remedy: "make the migration rename it, or not select it",
	Code: CodeBadData,
}

// create plans for the name of one object, and at the write creates what latest gives.
func (e *Env) create(
	ctx context.Context, resource schema.GroupVersionResource, planned *unstructured.Unstructured,
	latest func(context.Context) (*unstructured.Unstructured, error), action string,
) Change {
	h := handle{env: e, resource: resource, subject: subjectOf(planned)}
	apply := func(ctx context.Context) error {
		object, err := latest(ctx)
		if err != nil {
			return err
		}
		_, err = h.client().Create(ctx, object, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil // It is ours, if the reply was lost.
		}
		return pendingIfRefused(h.subject, err)
	}
	plan := func(ctx context.Context) Change {
		c := h.change(VerbCreate)
		existing, err := e.Get(ctx, resource, h.subject.Namespace, h.subject.Name)
		switch {
		case err != nil:
			c.Err = err
		case existing == nil:
			c.Action, c.Apply, c.Preview = action, apply, apply
		case existing.GetDeletionTimestamp() != nil:
			c.Err = &Pending{
				Reason: "an object of that name is still being deleted", Remedy: "run again once it is gone",
				Code: CodeChanging,
			}
		}
		return c
	}
	return revisable(plan(ctx), plan)
}
