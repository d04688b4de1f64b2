package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/internal/jsonpatch"
	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/ownership"
	"github.com/cozystack/cozymigrate/internal/text"
)

// An Edit changes an object in place. It can be called many times, and must change nothing once its work is done.
// It returns a *Pending to leave the object alone.
type Edit func(*unstructured.Unstructured) error

// maxPatches bounds the writes of one change whose edits are never satisfied.
const maxPatches = 3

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

// editing is one change made by Object.Edit.
type editing struct {
	handle
	edits []Edit
	// prepared is nil if the patch is too large to keep until it is applied.
	prepared *patch
}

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
	if c.Source = o.Source(); c.Source != kube.ApplierOf(o.managed) {
		c.Warnings = []string{"applied by " + c.Source + ", which can undo this; make the change there too"}
	}
	if p := newPatch(o, operations); p.small() {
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

// apply patches the object until the server's reply satisfies the edits.
func (e *editing) apply(ctx context.Context) error {
	p, before := e.prepared, (*Object)(nil)
	if p == nil {
		var err error
		if before, err = e.reread(ctx); before == nil {
			return err
		}
		if p, err = e.prepare(ctx, before); p == nil {
			return err
		}
	}
	for range maxPatches {
		after, err := e.send(ctx, p)
		if after == nil {
			return err
		}
		if p, err = e.prepare(ctx, after); p == nil {
			if _, isPending := errors.AsType[*Pending](err); isPending || errors.Is(err, ErrNotNeeded) {
				return nil // A precondition need not hold once the edit is made.
			}
			return err
		}
		if before != nil && sameContents(before, after) {
			return &Pending{
				Reason: "the API server does not keep the edit of " + p.paths() + ": it prunes, defaults or rewrites that",
				Remedy: "check the field against the kind's schema and its mutating webhooks, and edit it to what they accept",
				Code:   CodeIneffective,
			}
		}
		before = after
	}
	return &Pending{
		Reason: "the edit of " + p.paths() + " is needed again each time, because it never gives the same result twice",
		Remedy: "make the migration's edit leave a finished object alone: for example, set a timestamp only if there is none",
		Code:   CodeIneffective,
	}
}

// prepare returns nil if the edits alter nothing.
func (e *editing) prepare(ctx context.Context, o *Object) (*patch, error) {
	operations, err := o.diff(ctx, e.edits)
	if err != nil || len(operations) == 0 {
		return nil, err
	}
	return newPatch(o, operations), nil
}

// send returns the patched object, or nil if there turned out to be nothing to patch.
func (e *editing) send(ctx context.Context, p *patch) (after *Object, err error) {
	err = e.write(ctx, p.resourceVersion, func(latest *Object) (err error) {
		if latest != nil {
			if ownership.Borrowed(latest.managed) && !e.env.DryRun {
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
		if err == nil {
			after = e.env.newObject(ctx, e.resource, reply)
		}
		return err
	})
	return after, err
}

func sameContents(a, b *Object) bool {
	return !slices.ContainsFunc(jsonpatch.Diff(a.Object, b.Object), func(op jsonpatch.Operation) bool {
		path := op.Path.String()
		return path != ".metadata.resourceVersion" && path != ".metadata.generation"
	})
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
	editContexts.Store(edited, ctx)
	defer editContexts.Delete(edited)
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
