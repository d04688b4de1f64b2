package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// Edit returns the change that makes the edits in one write, or an empty change if they alter nothing.
// If the object has changed by then, they are made again on the new one. The action shows paths, never values.
func (o *Object) Edit(edits ...Edit) Change {
	if o == nil {
		return Change{}
	}
	operations, err := o.diff(edits)
	if err != nil || len(operations) == 0 {
		return Change{Subject: o.Subject(), Err: err}
	}
	return Change{Subject: o.Subject(), Action: o.describe(operations), Apply: func(ctx context.Context) error {
		return o.write(ctx, func(o *Object) error {
			operations, err := o.diff(edits)
			if err != nil || len(operations) == 0 {
				return err
			}
			patch, err := json.Marshal(append(operations, operation{Op: "replace", Path: path{"metadata", "resourceVersion"}, Value: o.GetResourceVersion()}))
			if err == nil {
				_, err = o.client.Patch(ctx, o.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{})
			}
			return err
		})
	}}
}

// Delete returns the change that deletes this very object, provided that the preconditions hold at that moment.
// It does not wait for finalizers; Env.Wait can.
func (o *Object) Delete(preconditions ...Edit) Change {
	if o == nil || o.GetDeletionTimestamp() != nil {
		return Change{}
	}
	_, err := o.diff(preconditions)
	return Change{Subject: o.Subject(), Action: "delete", Err: err, Apply: func(ctx context.Context) error {
		return o.write(ctx, func(o *Object) error {
			if _, err := o.diff(preconditions); err != nil {
				return err
			}
			return o.client.Delete(ctx, o.GetName(), metav1.DeleteOptions{
				Preconditions:     &metav1.Preconditions{UID: new(o.GetUID()), ResourceVersion: new(o.GetResourceVersion())},
				PropagationPolicy: new(metav1.DeletePropagationBackground),
			})
		})
	}}
}

// Create returns the change that creates an object from YAML or JSON, or an empty change if one of that name exists.
// Put users' text in with edits, not into the manifest.
func (e *Env) Create(ctx context.Context, resource schema.GroupVersionResource, manifest string, edits ...Edit) Change {
	o, err := fromManifest(manifest, edits)
	if err != nil {
		return Change{Subject: Subject{Kind: resource.Resource}, Err: err}
	}
	if existing, err := e.Get(ctx, resource, o.GetNamespace(), o.GetName()); existing != nil || err != nil {
		return Change{Subject: o.Subject(), Err: err}
	}
	return Change{Subject: o.Subject(), Action: "create", Apply: func(ctx context.Context) error {
		_, err := e.Dynamic.Resource(resource).Namespace(o.GetNamespace()).Create(ctx, &o.Unstructured, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil // ours, if the reply was lost
		}
		return o.judge(err)
	}}
}

// Wait returns the change that waits until a jq condition holds for an object, which is null while it does not exist.
// After timeout it is pending.
func (e *Env) Wait(resource schema.GroupVersionResource, namespace, name, condition string, vars Vars, timeout time.Duration) Change {
	query, err := compile(condition, vars)
	return Change{
		Subject: Subject{Kind: resource.GroupResource().String(), Namespace: namespace, Name: name},
		Action:  "wait until " + condition, Err: err, Once: true,
		Apply: func(ctx context.Context) error {
			err := kube.Await(ctx, timeout, func() (bool, error) {
				o, err := e.Get(ctx, resource, namespace, name)
				if err != nil {
					return false, err
				}
				var current *unstructured.Unstructured
				if o != nil {
					current = &o.Unstructured
				}
				return query.holds(current)
			})
			if errors.Is(err, kube.ErrTimeout) {
				return &Pending{Reason: fmt.Sprintf("%s did not hold within %s", condition, timeout), Remedy: "look at the object and its controller, then run again"}
			}
			return err
		},
	}
}

// write tries a write on the object as it was read, and again on the latest one for as long as it keeps changing.
func (o *Object) write(ctx context.Context, attempt func(*Object) error) error {
	errChanged := &Pending{Reason: "it keeps changing", Remedy: "run again when it has settled"}
	current := o
	return retry.OnError(kube.Conflicts, func(err error) bool { return errors.Is(err, errChanged) }, func() error {
		err := attempt(current)
		// A JSON patch that no longer fits the object is invalid, not a conflict.
		if !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) && !apierrors.IsNotFound(err) {
			return o.judge(err)
		}
		latest, readErr := get(ctx, o.client, o.GetName())
		switch {
		case readErr != nil:
			return readErr
		case latest == nil || latest.GetUID() != o.GetUID():
			return nil // the next plan decides about its successor
		case latest.GetResourceVersion() == current.GetResourceVersion():
			return o.judge(err)
		}
		current = latest
		return errChanged
	})
}

// judge makes a refusal of this one object pending.
func (o *Object) judge(err error) error {
	if !kube.IsRefusal(err) {
		return err
	}
	// Inline values hold passwords as often as Secrets do.
	confidential := isSecret(&o.Unstructured) || o.GetKind() == "HelmRelease"
	return &Pending{
		Reason: "the API server refused it: " + kube.Unquoted(err, confidential),
		Remedy: "make the object acceptable, or exempt it from the policy, then run again",
	}
}

func isSecret(u *unstructured.Unstructured) bool {
	return u != nil && u.GetKind() == "Secret" && u.GetAPIVersion() == "v1"
}
