package cozystack

import (
	"context"
	"errors"
	"iter"

	"github.com/cozystack/cozymigrate/runner"
)

const helmReleases = "helmreleases.helm.toolkit.fluxcd.io"

// selection names objects of a kind that a cluster may lack. An empty namespace or label selector means all.
type selection struct {
	resource, namespace, labels string
}

// objects yields nothing if the kind is not installed. Any other error is the last thing that it yields.
func (s selection) objects(ctx context.Context, env *runner.Env) iter.Seq2[*runner.Object, error] {
	found, err := env.Find(ctx, s.resource)
	if err == nil {
		return env.Each(ctx, found.GroupVersionResource, s.namespace, s.labels)
	}
	return func(yield func(*runner.Object, error) bool) {
		if !errors.Is(err, runner.ErrNotInstalled) {
			yield(nil, err)
		}
	}
}

// first returns one of the objects, or nil if there is none.
func (s selection) first(ctx context.Context, env *runner.Env) (*runner.Object, error) {
	for object, err := range s.objects(ctx, env) {
		return object, err
	}
	return nil, nil
}

// forEach plans a change for each of the objects.
func (s selection) forEach(
	ctx context.Context, env *runner.Env, change func(context.Context, *runner.Object) runner.Change,
) ([]runner.Change, error) {
	found, err := env.Find(ctx, s.resource)
	if errors.Is(err, runner.ErrNotInstalled) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return []runner.Change{env.ForEach(found.GroupVersionResource, s.namespace, s.labels, change)}, nil
}
