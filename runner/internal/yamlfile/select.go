package yamlfile

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/cozystack/cozymigrate/runner"
)

// target is a selection within one resource of one cluster.
type target struct {
	env *runner.Env
	runner.Resource
	// namespace is empty for all of them.
	namespace, name string
	labels          labels.Selector
}

// find asks discovery for the selection's resources. There are none if they are optional and not installed.
func (s selection) find(ctx context.Context, env *runner.Env) ([]target, error) {
	resources, err := s.discover(ctx, env)
	switch {
	case errors.Is(err, runner.ErrNotInstalled) && s.optional:
		return nil, nil
	case errors.Is(err, runner.ErrNotInstalled):
		return nil,
			fmt.Errorf("%s: %w; correct the name, or add `optional: true` if a cluster may lack it", s.source, err)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", s.source, err)
	}
	t := s.place(env)
	var targets []target
	for _, t.Resource = range resources {
		if t.Namespaced || t.namespace == "" {
			targets = append(targets, t)
		} else if !s.wholeGroup() {
			// To ignore the namespace would select more than the author meant.
			return nil, fmt.Errorf("%s: %s are not in namespaces; remove `namespace`", s.source, t.GroupResource())
		}
	}
	return targets, nil
}

// place gives the selection in a cluster, as yet without a resource.
func (s selection) place(env *runner.Env) target {
	t := target{env: env, namespace: s.namespace, name: s.name, labels: s.labels}
	switch s.namespace {
	case everyNamespace:
		t.namespace = ""
	case ownNamespace:
		t.namespace = env.Namespace
	}
	if t.labels == nil {
		t.labels = labels.Everything()
	}
	return t
}

func (s selection) wholeGroup() bool { return strings.HasPrefix(s.resource, "*.") }

func (s selection) discover(ctx context.Context, env *runner.Env) ([]runner.Resource, error) {
	if s.wholeGroup() {
		return env.FindGroup(ctx, strings.TrimPrefix(s.resource, "*."))
	}
	resource, err := env.Find(ctx, s.resource)
	return []runner.Resource{resource}, err
}

// single tells a target that is one object, which is then read without a list.
func (t target) single() bool { return t.name != "" && (t.namespace != "" || !t.Namespaced) }

func (t target) matches(o metav1.Object) bool {
	return (t.name == "" || o.GetName() == t.name) && (t.namespace == "" || o.GetNamespace() == t.namespace) &&
		(t.labels.Empty() || t.labels.Matches(labels.Set(o.GetLabels())))
}

// each yields the target's objects. An error is the last thing that it yields.
func (t target) each(ctx context.Context) iter.Seq2[*runner.Object, error] {
	return func(yield func(*runner.Object, error) bool) {
		if t.single() {
			o, err := t.env.Get(ctx, t.GroupVersionResource, t.namespace, t.name)
			if err != nil || o != nil && t.matches(o) {
				yield(o, err)
			}
			return
		}
		for o, err := range t.env.Each(ctx, t.GroupVersionResource, t.namespace, t.labels.String()) {
			if (err != nil || t.matches(o)) && !yield(o, err) {
				return
			}
		}
	}
}
