// Package flux edits the values of HelmReleases wherever they live: inline, or in the Secrets and ConfigMaps that
// valuesFrom names.
//
// A Secret or ConfigMap that an unselected release reads too is left pending, and the platform's own Secret
// cozystack-values is never touched.
package flux

import (
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/runner"
)

var helmReleases = schema.GroupVersionResource{Group: "helm.toolkit.fluxcd.io", Version: "v2", Resource: "helmreleases"}

// CodeInUse says that something still needs the value: the deployed chart, or another release.
const CodeInUse runner.Code = "ValueInUse"

// Releases selects HelmReleases. The zero value selects all of them.
type Releases struct {
	Namespace string
	// Selector is a label selector.
	Selector string
	// Where, if set, narrows the selection. It returns a *runner.Pending to leave a release for later.
	Where func(context.Context, *runner.Object) (bool, error)
}

// editor is one kind of change to values.
type editor interface {
	// inline returns the change to a release itself.
	inline(ctx context.Context, object *runner.Object, r *release) runner.Change
	// documents returns the change to some keys of a Secret or ConfigMap.
	documents(ctx context.Context, object *runner.Object, s *source, keys []string) runner.Change
}

// readers bounds the Secrets and ConfigMaps that a plan has in memory at once.
const readers = 4

// plan returns one independent change for each release, Secret or ConfigMap that needs one.
func (selection Releases) plan(ctx context.Context, env *runner.Env, edit editor) ([]runner.Change, error) {
	var releases []*release
	var changes []runner.Change
	for object, err := range env.Each(ctx, helmReleases, selection.Namespace, selection.Selector) {
		if err != nil {
			return nil, explainVersion(err)
		}
		if selection.Where != nil {
			if selected, err := selection.Where(ctx, object); err != nil {
				changes = append(changes, runner.Block(object.Subject(), err))
				continue
			} else if !selected {
				continue
			}
		}
		r, err := newRelease(object)
		if err != nil {
			return nil, err
		}
		r.change = edit.inline(ctx, object, r)
		releases = append(releases, r)
	}

	sources := sourcesOf(releases)
	others := &otherReleases{env: env, namespace: selection.Namespace, selected: releases}
	var group errgroup.Group
	group.SetLimit(max(1, min(readers, env.Concurrency)))
	for _, s := range sources {
		group.Go(func() error {
			s.change = s.plan(ctx, env, edit, others)
			return nil
		})
	}
	_ = group.Wait() // Errors travel in the changes.

	for _, s := range sources {
		changes = append(changes, s.change)
		if selection.Where != nil && (s.change.Apply != nil || s.change.Err != nil) {
			// Editing the release could take it out of the selection, and its sources would then be forgotten.
			// So it waits for a later plan, in which they need nothing more.
			for _, r := range s.readers {
				r.change = runner.Change{}
			}
		}
	}
	var inline []runner.Change
	for _, r := range releases {
		if c := r.change; c.Apply != nil || c.Err != nil || c.Revise != nil {
			inline = append(inline, c)
		}
	}
	return runner.Parallel(append(inline, changes...)...).Steps, nil
}

func explainVersion(err error) error {
	if strings.Contains(err.Error(), "does not serve "+helmReleases.Version) {
		return fmt.Errorf("%w: upgrade Flux to 2.3 or later", err)
	}
	return err
}
