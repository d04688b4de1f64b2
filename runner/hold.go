package runner

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// Held is a field of one object, and the value that it has for a while.
type Held struct {
	UID types.UID
	// Field is the path to it, such as spec, replicas.
	Field []string
	// Value is a bool or an int.
	Value any
}

// Suspend holds spec.suspend at true while the steps are applied, as for a HelmRelease or a CronJob.
func (o *Object) Suspend(steps ...Change) Change { return Hold(o, "spec.suspend", true, steps...) }

// ScaleToZero holds spec.replicas at zero while the steps are applied. It does not wait for the pods to stop.
func (o *Object) ScaleToZero(steps ...Change) Change { return Hold(o, "spec.replicas", 0, steps...) }

// Hold returns the change that sets a field such as "spec.paused", applies the steps in order, and puts the old value
// back whatever comes of them. The old value is stored first, so that after a kill the next run restores it before
// anything else. If no step has anything to do, or the object is nil, nothing is held.
//
// Only switches and numbers can be held, because the history must not store what could be a secret.
func Hold[Value bool | int](o *Object, field string, value Value, steps ...Change) Change {
	c := Sequence(steps...)
	if o == nil || len(steps) == 0 {
		return c
	}
	held := &Held{UID: o.GetUID(), Field: strings.Split(strings.TrimPrefix(field, "."), "."), Value: value}
	path := "." + strings.Join(held.Field, ".")
	old, _, err := unstructured.NestedFieldNoCopy(o.Object, held.Field...)
	switch old.(type) {
	case nil, bool, int64:
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return Block(o.Subject(), fmt.Errorf("%s is no switch or number, so it cannot be held", path))
	}
	c.Subject, c.Resource, c.Verb, c.Paths, c.Held = o.Subject(), o.resource, VerbHold, []string{path}, held
	c.Action = fmt.Sprintf("hold %s at %v, and restore it afterwards", path, value)
	return c
}
