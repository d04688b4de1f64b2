package runner

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Delete returns the change that deletes this very object and what it owns, provided that the preconditions hold at
// that moment. It does not wait for finalizers; Env.Wait can.
func (o *Object) Delete(preconditions ...Edit) Change {
	return o.remove(metav1.DeletePropagationBackground, "delete", preconditions)
}

// Orphan is Delete, but what the object owns stays.
func (o *Object) Orphan(preconditions ...Edit) Change {
	return o.remove(metav1.DeletePropagationOrphan, "delete, and keep what it owns", preconditions)
}

func (o *Object) remove(policy metav1.DeletionPropagation, action string, preconditions []Edit) Change {
	if o == nil || o.GetDeletionTimestamp() != nil {
		return Change{}
	}
	d := &deletion{handle: o.handle(), policy: policy, action: action, preconditions: preconditions}
	return revisable(d.plan(o.planning(), o), d.replan)
}

// deletion is one change made by Object.Delete or Object.Orphan.
type deletion struct {
	handle
	policy        metav1.DeletionPropagation
	action        string
	preconditions []Edit
	// checked is the resourceVersion on which the preconditions were seen to hold.
	checked string
}

func (d *deletion) plan(ctx context.Context, o *Object) Change {
	c := d.change(VerbDelete)
	c.Action, c.Err, c.Apply, c.Preview = d.action, d.check(ctx, o), d.apply, d.apply
	return c
}

func (d *deletion) replan(ctx context.Context) Change {
	latest, err := d.reread(ctx)
	if latest == nil || latest.GetDeletionTimestamp() != nil {
		return Change{Err: err}
	}
	return d.plan(ctx, latest)
}

func (d *deletion) check(ctx context.Context, o *Object) error {
	d.checked = o.GetResourceVersion()
	if len(d.preconditions) == 0 {
		return nil
	}
	_, err := o.diff(ctx, d.preconditions)
	return err
}

func (d *deletion) apply(ctx context.Context) error {
	return d.write(ctx, d.checked, func(latest *Object) error {
		if latest != nil {
			if err := d.check(ctx, latest); err != nil {
				return err
			}
		}
		return d.client().Delete(ctx, d.subject.Name, metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{UID: &d.uid, ResourceVersion: &d.checked},
			PropagationPolicy: &d.policy,
		})
	})
}
