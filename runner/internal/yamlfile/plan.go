package yamlfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/runner"
)

// Migration gives the file as a migration. Each step is a group, so it is planned only once those before it are done.
func (f *File) Migration() runner.Migration {
	editsValues := slices.ContainsFunc(f.steps, func(s *step) bool { return s.verb == verbValues })
	return runner.Migration{
		From: f.From, Name: f.name, Description: f.description, Checksum: f.checksum,
		Deferrable: f.deferrable, After: f.after, InTenants: f.inTenants, Recheck: f.deferrable && editsValues,
		Plan: func(_ context.Context, env *runner.Env) ([]runner.Change, error) {
			var groups []runner.Change
			for _, s := range f.steps {
				groups = append(groups, s.group(env))
			}
			return groups, nil
		},
	}
}

func (s *step) key() string { return fmt.Sprintf("step %d", s.number) }

func (s *step) group(env *runner.Env) runner.Change {
	p := &planner{step: s, env: env}
	group := runner.Group(runner.Subject{Kind: cmp.Or(s.resource, s.manifest.Kind)}, p.plan)
	group.Key, group.Action = s.key(), fmt.Sprintf("%s: %s", s.key(), s.verb)
	if s.verb == verbWait {
		p.waiter = newWaiter(s, env)
	} else {
		group.Timeout = s.timeout
	}
	return group
}

// planner plans one step in one cluster.
type planner struct {
	*step
	env    *runner.Env
	waiter *waiter
}

func (p *planner) plan(ctx context.Context) ([]runner.Change, error) {
	if p.verb == verbCreate {
		return p.create(ctx)
	}
	targets, err := p.find(ctx, p.env)
	if err != nil {
		return nil, err
	}
	var changes []runner.Change
	for _, t := range targets {
		change, err := p.planTarget(ctx, &pass{planner: p, target: t, lists: binder{step: p.step, env: p.env}})
		if err != nil {
			return nil, p.locate(err)
		}
		change.Independent = true
		changes = append(changes, change)
	}
	return changes, nil
}

// pass goes once through the objects of one resource.
type pass struct {
	*planner
	target target
	lists  binder
}

func (p *planner) planTarget(ctx context.Context, through *pass) (runner.Change, error) {
	t := through.target
	switch {
	case p.verb == verbValues:
		return through.editValues(ctx)
	case p.verb == verbKeep || p.verb == verbHandOver:
		return through.leaveRelease(ctx)
	case !t.single():
		return p.env.ForEach(t.GroupVersionResource, t.namespace, t.labels.String(), through.change), nil
	}
	o, err := p.env.Get(ctx, t.GroupVersionResource, t.namespace, t.name)
	switch {
	case o != nil:
		return through.change(ctx, o), nil
	case err == nil && p.verb == verbWait && p.where == nil && t.labels.Empty():
		return through.awaitMissing(ctx), nil
	}
	return runner.Change{}, err
}

// change returns what the step does to one object.
func (p *pass) change(ctx context.Context, o *runner.Object) runner.Change {
	c, err := p.choose(ctx, o)
	if c == nil {
		return p.block(o, err)
	}
	switch p.verb {
	case verbEdit:
		return p.keyed(o.Edit(c.edit))
	case verbDelete:
		return p.keyed(c.delete(o))
	case verbCopy:
		return p.keyed(o.Copy(ctx, c.copy))
	default:
		return p.keyed(p.waiter.change(ctx, p.target, o.Subject(), o, c.verb))
	}
}

// choose returns nil for an object that the step does not select, and with an error for one that is not ready.
func (p *pass) choose(ctx context.Context, o *runner.Object) (*choice, error) {
	if !p.target.matches(o) {
		return nil, nil
	}
	// A condition that needs no lists comes first, so that none are read for objects that it leaves out.
	if p.where != nil && !p.where.usesLists {
		if holds, err := p.where.query.Holds(ctx, o); !holds {
			return nil, err
		}
	}
	bound, err := p.lists.bind(ctx, o.GetNamespace())
	if err != nil {
		return nil, err
	}
	if p.where != nil && p.where.usesLists {
		if holds, err := bound.where.Holds(ctx, o); !holds {
			return nil, err
		}
	}
	if bound.require != nil {
		if holds, err := bound.require.Holds(ctx, o); err != nil {
			return nil, err
		} else if !holds {
			return nil, &runner.Pending{Reason: p.unmet.Reason, Remedy: p.unmet.Remedy, Code: runner.CodeRequirement}
		}
	}
	return &choice{step: p.step, target: p.target, queries: bound, justChosen: true}, nil
}

// block is nothing if there is no error.
func (p *pass) block(o *runner.Object, err error) runner.Change {
	if err == nil {
		return runner.Change{}
	}
	c := runner.Block(o.Subject(), p.locate(err))
	c.Resource, c.Key = p.target.GroupVersionResource, p.key()
	return c
}

// keyed tells the changes of this step from those that other steps make to the same fields.
func (s *step) keyed(c runner.Change) runner.Change {
	if c.Key != "" || c.Verb != "" { // Any other change is known by its action.
		c.Key = strings.TrimSpace(s.key() + " " + c.Key)
	}
	c.Err = s.locate(c.Err)
	for i, part := range c.Steps {
		c.Steps[i] = s.keyed(part)
	}
	return c
}

// locate names the step in an error that fails the run. Pending work is about its object, and stays as it is.
func (s *step) locate(err error) error {
	if _, isPending := errors.AsType[*runner.Pending](err); isPending || err == nil {
		return err
	}
	if errors.Is(err, runner.ErrNotNeeded) || strings.HasPrefix(err.Error(), s.File+":") {
		return err
	}
	return fmt.Errorf("%s: %w", s.Position, err)
}

func (p *planner) create(ctx context.Context) ([]runner.Change, error) {
	resource, err := p.env.FindKind(ctx, p.manifest.APIVersion, p.manifest.Kind)
	if errors.Is(err, runner.ErrNotInstalled) && p.optional {
		return nil, nil
	}
	if err != nil {
		return nil, p.locate(err)
	}
	namespace := p.manifest.Metadata.Namespace
	switch {
	case !resource.Namespaced:
		namespace = ""
	case namespace == "" || namespace == ownNamespace:
		namespace = p.env.Namespace
	}
	place := func(u *unstructured.Unstructured) error {
		u.SetNamespace(namespace)
		return nil
	}
	return []runner.Change{p.keyed(p.env.Create(ctx, resource.GroupVersionResource, p.manifest.json, place))}, nil
}
