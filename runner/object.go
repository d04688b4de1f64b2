package runner

import (
	"context"
	"errors"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// Object is an object as it was read, from which changes to it are made.
type Object struct {
	unstructured.Unstructured

	env      *Env
	resource schema.GroupVersionResource
	// managedFields are kept out of the object, of which they are often the larger part. They are converted on first
	// use, since most objects need no edit.
	managedFields func() []metav1.ManagedFieldsEntry
	// readWith stops the expressions that Edit and Delete evaluate, as those methods take no context.
	readWith context.Context
}

func (e *Env) newObject(
	ctx context.Context, resource schema.GroupVersionResource, u *unstructured.Unstructured,
) *Object {
	fields, _, _ := unstructured.NestedFieldNoCopy(u.Object, "metadata", "managedFields")
	apart := unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"managedFields": fields}}}
	u.SetManagedFields(nil)
	return &Object{
		Unstructured: *u, env: e, resource: resource, managedFields: sync.OnceValue(apart.GetManagedFields), readWith: ctx,
	}
}

func (o *Object) managed() []metav1.ManagedFieldsEntry {
	if o.managedFields == nil { // An author's test may make an Object itself.
		return nil
	}
	return o.managedFields()
}

// Subject names the object.
func (o *Object) Subject() Subject { return subjectOf(&o.Unstructured) }

func subjectOf(u *unstructured.Unstructured) Subject {
	return Subject{Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName()}
}

// Source names whatever declares the object and so can undo an edit, or is empty if nothing is known to.
// It knows Flux, Helm, Argo CD, controlling owners, and anything else that applies the object.
func (o *Object) Source() string {
	source := kube.SourceOf(&metav1.ObjectMeta{
		Labels: o.GetLabels(), Annotations: o.GetAnnotations(), OwnerReferences: o.GetOwnerReferences(),
		ManagedFields: o.managed(),
	})
	if source == "" {
		return kube.ApplierOf(o.managed())
	}
	return source
}

// planning is the context for evaluating expressions. An object may outlive the call that read it.
func (o *Object) planning() context.Context {
	if o.readWith == nil || context.Cause(o.readWith) == context.Canceled { //nolint:errorlint // A signal wraps it.
		return context.Background()
	}
	return o.readWith
}

// handle is what a change keeps of its object: enough to read it again, and none of its bulk.
type handle struct {
	env      *Env
	resource schema.GroupVersionResource
	subject  Subject
	uid      types.UID
}

func (o *Object) handle() handle { return handle{o.env, o.resource, o.Subject(), o.GetUID()} }

func (h handle) client() dynamic.ResourceInterface {
	return h.env.Dynamic.Resource(h.resource).Namespace(h.subject.Namespace)
}

// reread returns nil if the object is gone. Whether its successor needs a change is for the next plan to say.
func (h handle) reread(ctx context.Context) (*Object, error) {
	latest, err := h.env.Get(ctx, h.resource, h.subject.Namespace, h.subject.Name)
	if latest == nil || latest.GetUID() != h.uid {
		return nil, err
	}
	return latest, nil
}

func (h handle) change(verb Verb) Change {
	return Change{Subject: h.subject, Resource: h.resource, Verb: verb}
}

var errChanging = &Pending{Reason: "it keeps changing", Remedy: "run again when it has settled", Code: CodeChanging}

// write makes a write that was prepared from the given resourceVersion. For as long as the object turns out to have
// changed, it calls the write again with the latest one.
func (h handle) write(ctx context.Context, version string, send func(latest *Object) error) error {
	var latest *Object
	return retry.OnError(kube.Conflicts, func(err error) bool { return errors.Is(err, errChanging) }, func() error {
		err := send(latest)
		// A JSON patch that no longer fits the object is invalid, not a conflict.
		if !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) && !apierrors.IsNotFound(err) {
			return pendingIfRefused(h.subject, err)
		}
		var readErr error
		if latest, readErr = h.reread(ctx); latest == nil {
			return readErr
		}
		if latest.GetResourceVersion() == version {
			return pendingIfRefused(h.subject, err)
		}
		version = latest.GetResourceVersion()
		return errChanging
	})
}

// pendingIfRefused makes the server's refusal of one object pending, and keeps its contents out of any error.
func pendingIfRefused(subject Subject, err error) error {
	if !kube.IsRefusal(err) {
		return err
	}
	// Inline values hold passwords as often as Secrets do.
	confidential := subject.Kind == "Secret" || subject.Kind == "HelmRelease"
	return &Pending{
		Reason: "the API server refused it: " + kube.Unquoted(err, confidential),
		Remedy: "make the object acceptable, or exempt it from the policy, then run again",
		Code:   CodeRefused,
	}
}

// revised puts a verb's new plan into a change, but keeps whatever the author has put in place of its old one.
func revised(c Change, old verdict, fresh Change) Change {
	if c.Action == old.action {
		c.Action = fresh.Action
	}
	if c.Err == old.err { //nolint:errorlint // The very same value shows that the author left it alone.
		c.Err = fresh.Err
	}
	if !old.applies || fresh.Apply == nil {
		c.Apply, c.Preview = fresh.Apply, fresh.Preview
	}
	if len(c.Warnings) == 0 {
		c.Warnings = fresh.Warnings
	}
	c.Paths, c.Effect, c.Source = fresh.Paths, fresh.Effect, fresh.Source
	return c
}

// verdict is what a verb last said of its change.
type verdict struct {
	action  string
	err     error
	applies bool
}

func verdictOf(c Change) verdict { return verdict{c.Action, c.Err, c.Apply != nil} }

// revisable lets the runner plan a change again, by calling replan.
func revisable(c Change, replan func(context.Context) Change) Change {
	old := verdictOf(c)
	c.Revise = func(ctx context.Context, c Change) Change { return revised(c, old, replan(ctx)) }
	return c
}

func isSecret(u *unstructured.Unstructured) bool {
	return u != nil && u.GetKind() == "Secret" && u.GetAPIVersion() == "v1"
}
