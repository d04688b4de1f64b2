package runner

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/internal/jsonpatch"
	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/ownership"
	"github.com/cozystack/cozymigrate/internal/text"
)

// An Edit changes an object in place. It can be called many times, and must change nothing once its work is done.
// It returns a *Pending to leave the object alone.
type Edit func(*unstructured.Unstructured) error

// Edit returns the change that makes the edits in one patch; it has no Apply if they alter nothing. If the object has
// changed by then, they are made again on the new one. The action shows paths, never values.
//
// Edits of .status go to the status subresource. Every field keeps the managers that it has.
func (o *Object) Edit(edits ...Edit) Change {
	if o == nil {
		return Change{}
	}
	e := &editing{handle: o.handle(), edits: edits}
	return revisable(e.plan(o.planning(), o), e.replan)
}

var effectSeed = maphash.MakeSeed()

// editing is one change made by Object.Edit.
type editing struct {
	handle
	edits []Edit
	// prepared is nil if the patch is too large to keep until it is applied.
	prepared *patch
	bytes    int64 // of the patch
}

// maxBulk bounds the large patches that are under way at once, since each takes many times its size on the way.
const maxBulk = 4 << 20

var bulk = semaphore.NewWeighted(maxBulk)

func (e *editing) plan(ctx context.Context, o *Object) Change {
	c := e.change(VerbEdit)
	e.prepared = nil
	operations, err := o.diff(ctx, e.edits)
	if err != nil || len(operations) == 0 {
		c.Err = err
		return c
	}
	c.Paths, c.Action = o.describe(operations)
	c.Apply, c.Preview = e.apply, e.apply
	// One-off applies by people are too common to warn of, though Recheck does watch them.
	if c.Source = o.Source(); c.Source != kube.ApplierOf(o.managed()) {
		c.Warnings = []string{"applied by " + c.Source + ", which can undo this; make the change there too"}
	}
	p := newPatch(o, operations)
	encoded := p.encoded()
	c.Effect, e.bytes = maphash.Bytes(effectSeed, encoded), int64(len(encoded))
	if e.bytes <= maxKeptPatch {
		e.prepared = p
	}
	return c
}

func (e *editing) replan(ctx context.Context) Change {
	latest, err := e.reread(ctx)
	if latest == nil {
		return Change{Err: err}
	}
	return e.plan(ctx, latest)
}

func (e *editing) apply(ctx context.Context) error {
	p := e.prepared
	// A tenant's replies have a budget of their own, and one that hangs must not hold up the others.
	if weight := min(e.bytes, maxBulk); p == nil && e.env.Tenant == nil {
		if bulk.Acquire(ctx, weight) != nil {
			return context.Cause(ctx)
		}
		defer bulk.Release(weight)
	}
	if p == nil {
		latest, err := e.reread(ctx)
		if latest == nil {
			return err
		}
		if p, err = e.prepare(ctx, latest); p == nil {
			return err
		}
	}
	return e.write(ctx, p.resourceVersion, func(latest *Object) (err error) {
		if latest != nil {
			if ownership.Borrowed(latest.managed()) && !e.env.DryRun {
				// The patch was made and its reply was lost. Handing the fields back changes the object once more.
				if err := p.handBack(ctx, e.handle, latest); err != nil {
					return err
				}
			}
			if p, err = e.prepare(ctx, latest); p == nil {
				return err
			}
		}
		reply, err := p.send(ctx, e.handle)
		if err != nil {
			return err
		}
		return e.checkKept(ctx, p, reply)
	})
}

// prepare returns nil if the edits alter nothing.
func (e *editing) prepare(ctx context.Context, o *Object) (*patch, error) {
	operations, err := o.diff(ctx, e.edits)
	if err != nil || len(operations) == 0 {
		return nil, err
	}
	return newPatch(o, operations), nil
}

// checkKept is pending if the server has made something else of a patch, and the edits are not content with that.
func (e *editing) checkKept(ctx context.Context, sent *patch, reply *unstructured.Unstructured) error {
	altered := slices.DeleteFunc(sent.operations(), func(op jsonpatch.Operation) bool { return op.HoldsIn(reply.Object) })
	if len(altered) == 0 {
		return nil
	}
	// An error here is that of a precondition, which need not hold once the edit is made.
	wanted, _ := e.env.newObject(ctx, e.resource, reply).diff(ctx, e.edits)
	var paths []string
	for _, op := range wanted {
		if slices.ContainsFunc(altered, op.Overlaps) {
			paths = append(paths, op.Path.String())
		}
	}
	if len(paths) == 0 {
		return nil
	}
	return &Pending{
		Reason: "the API server does not keep the edit of " + text.Some(paths) + ": it prunes, defaults or rewrites that",
		Remedy: "check the field against the kind's schema and its mutating webhooks, and edit it to what they accept",
		Code:   CodeIneffective,
	}
}

// diff makes the edits on a copy, and returns what they changed.
func (o *Object) diff(ctx context.Context, edits []Edit) ([]jsonpatch.Operation, error) {
	edited, err := o.edited(ctx, edits)
	if err != nil {
		return nil, err
	}
	if edited.GetUID() != o.GetUID() || edited.GetName() != o.GetName() {
		return nil, errors.New("an edit must keep the object's name and UID")
	}
	return jsonpatch.Diff(o.Object, edited.Object), nil
}

func (o *Object) edited(ctx context.Context, edits []Edit) (*unstructured.Unstructured, error) {
	edited := o.DeepCopy()
	defer kube.BeginEdit(ctx, edited)()
	for _, edit := range edits {
		if err := edit(edited); err != nil {
			return nil, err
		}
	}
	// A Go edit may leave an int where the server's JSON gives an int64.
	normal, err := fromGo(edited.Object)
	if err != nil {
		return nil, err
	}
	edited.Object, _ = normal.(map[string]any)
	return edited, checkObject(edited)
}

func checkObject(u *unstructured.Unstructured) error {
	if u.GetKind() == "" || u.GetAPIVersion() == "" {
		return errNoObject
	}
	return nil
}

var errNoObject = errors.New("the result is not an object with an apiVersion and a kind")

// describe names the paths that change. The action also looks inside values documents.
func (o *Object) describe(operations []jsonpatch.Operation) (paths []string, action string) {
	var parts []string
	for _, op := range operations {
		paths = append(paths, op.Path.String())
		inner := insideDocument(&o.Unstructured, op)
		for _, change := range inner {
			parts = append(parts, fmt.Sprintf("%s in %s", change, op.Path[1]))
		}
		if len(inner) == 0 {
			parts = append(parts, op.String())
		}
	}
	return paths, text.Some(parts)
}
