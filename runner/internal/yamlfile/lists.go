package yamlfile

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/cozystack/cozymigrate/runner"
)

// A list is read namespace by namespace. Once that has taken manyNamespaces requests, one list of the whole cluster
// takes their place, provided that it fits in maxIndexBytes.
const (
	manyNamespaces = 10
	maxIndexBytes  = 16 << 20
)

// queries are a step's jq expressions. Each is nil if the step has no such key.
type queries struct{ where, require, verb *runner.Query }

func (s *step) queries() queries {
	of := func(e *expression) *runner.Query {
		if e == nil {
			return nil
		}
		return e.query
	}
	return queries{of(s.where), of(s.require), of(s.expression)}
}

// binder binds a step's lists to its expressions, for one pass over its objects.
type binder struct {
	step *step
	env  *runner.Env
	// shared has the lists bound that are the same for every object. It is nil until the first object needs any.
	shared *queries
	local  []*localList

	// Objects come namespace by namespace, so only the latest one's lists are kept.
	namespace string
	latest    *queries
	// err ends the pass, so the objects that follow do not ask again.
	err error
}

// localList is a list that comes from each object's own namespace.
type localList struct {
	variable string
	targets  []target
	reads    int
	index    map[string][]json.RawMessage
}

// bind returns the step's expressions for the objects of one namespace.
func (b *binder) bind(ctx context.Context, namespace string) (queries, error) {
	if b.err == nil && (b.latest == nil || b.namespace != namespace) {
		bound, err := b.read(ctx, namespace)
		b.namespace, b.latest, b.err = namespace, &bound, err
	}
	return *b.latest, b.err
}

func (b *binder) read(ctx context.Context, namespace string) (queries, error) {
	if b.shared == nil {
		if err := b.start(ctx); err != nil {
			return queries{}, err
		}
	}
	bound := *b.shared
	for _, l := range b.local {
		objects, err := l.in(ctx, namespace)
		if err != nil {
			return queries{}, fmt.Errorf("%s: $%s: %w", b.step.Position, l.variable, err)
		}
		bound = b.with(bound, l.variable, objects)
	}
	return bound, nil
}

// start finds the lists' resources, and reads the lists that do not depend on the object.
func (b *binder) start(ctx context.Context) error {
	shared := b.step.queries()
	var local []*localList
	for _, l := range b.step.lists {
		targets, err := l.find(ctx, b.env)
		if err != nil {
			return err
		}
		if l.namespace == "" && slices.ContainsFunc(targets, func(t target) bool { return t.Namespaced }) {
			local = append(local, &localList{variable: l.variable, targets: targets})
			continue
		}
		objects, err := readIn(ctx, targets, "")
		if err != nil {
			return fmt.Errorf("%s: $%s: %w", l.source, l.variable, err)
		}
		shared = b.with(shared, l.variable, objects)
	}
	b.shared, b.local = &shared, local
	return nil
}

// with binds a list to the expressions that use any, since each of them keeps a copy.
func (b *binder) with(q queries, variable string, objects []json.RawMessage) queries {
	if objects == nil {
		objects = []json.RawMessage{} // Nil would be null.
	}
	bind := func(e *expression, query *runner.Query) *runner.Query {
		if query == nil || !e.usesLists {
			return query
		}
		return query.With(variable, objects)
	}
	return queries{bind(b.step.where, q.where), bind(b.step.require, q.require), bind(b.step.expression, q.verb)}
}

func (l *localList) in(ctx context.Context, namespace string) (_ []json.RawMessage, err error) {
	if l.reads++; l.reads == manyNamespaces {
		if l.index, err = indexByNamespace(ctx, l.targets); err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
	}
	if l.index != nil && namespace != "" {
		return l.index[namespace], nil
	}
	return readIn(ctx, l.targets, namespace)
}

// readIn reads the objects of targets, and narrows them to a namespace unless that is empty.
func readIn(ctx context.Context, targets []target, namespace string) (objects []json.RawMessage, _ error) {
	for _, t := range targets {
		if namespace != "" {
			if t.namespace = namespace; !t.Namespaced {
				continue
			}
		}
		for o, err := range t.each(ctx) {
			if err != nil {
				return nil, err
			}
			data, _ := json.Marshal(o.Object) // It came from JSON.
			objects = append(objects, data)
		}
	}
	return objects, nil
}

// indexByNamespace returns nil if the objects are too large to keep.
func indexByNamespace(ctx context.Context, targets []target) (map[string][]json.RawMessage, error) {
	index, size := map[string][]json.RawMessage{}, 0
	for _, t := range targets {
		for o, err := range t.each(ctx) {
			if err != nil {
				return nil, err
			}
			data, _ := json.Marshal(o.Object) // It came from JSON.
			if size += len(data); size > maxIndexBytes {
				return nil, nil
			}
			index[o.GetNamespace()] = append(index[o.GetNamespace()], data)
		}
	}
	return index, nil
}
