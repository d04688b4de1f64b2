package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/catalog"
	"github.com/cozystack/cozymigrate/runner/internal/record"
	"github.com/cozystack/cozymigrate/runner/internal/retire"
)

// drop is the kinds that lose one version.
type drop struct {
	kinds []string
	// stored says that one of them still has it as its storage version.
	stored bool
}

// droppedVersions reports the versions that the next revision's CRDs stop serving while something names them.
// Those in a chart's crds folder count too, since Flux and people do upgrade them.
func (u *upgrade) droppedVersions(ctx context.Context) {
	drops := map[schema.GroupVersion]*drop{}
	for _, object := range u.Next {
		if object.GroupVersionKind().GroupKind() != crdKind {
			continue
		}
		if err := u.addDrops(ctx, object, drops); err != nil {
			u.unknown(u.identify(object).subject(), "which versions it drops", err)
		}
	}
	for version, d := range drops {
		u.uses(ctx, version, d)
	}
}

func (u *upgrade) addDrops(ctx context.Context, object record.Rendered, drops map[schema.GroupVersion]*drop) error {
	next, err := catalog.AsDefinition(object.Content.Object)
	if err != nil {
		return err
	}
	live, err := catalog.Definition(ctx, u.env, schema.ParseGroupResource(object.Name))
	if err != nil || live == nil {
		return err
	}
	for _, now := range live.Spec.Versions {
		continues := func(then apiextensionsv1.CustomResourceDefinitionVersion) bool {
			return then.Name == now.Name && (then.Served || !now.Served)
		}
		if slices.ContainsFunc(next.Spec.Versions, continues) {
			continue
		}
		version := schema.GroupVersion{Group: live.Spec.Group, Version: now.Name}
		if drops[version] == nil {
			drops[version] = &drop{}
		}
		drops[version].kinds = append(drops[version].kinds, live.Spec.Names.Kind)
		drops[version].stored = drops[version].stored || now.Storage
	}
	return nil
}

// uses asks what `retire` would have to do.
func (u *upgrade) uses(ctx context.Context, version schema.GroupVersion, d *drop) {
	subject := runner.Subject{Kind: "APIVersion", Name: version.String()}
	changes, err := retire.Options{Version: version, Kinds: d.kinds}.Changes(ctx, u.env)
	if err != nil {
		u.unknown(subject, "whether it is still in use", err)
		return
	}
	var users []string
	for _, change := range leaves(changes) {
		why, isPending := errors.AsType[*runner.Pending](change.Err)
		switch {
		case change.Err != nil && (!isPending || why.Code == couldNotTell || why.Code == unreadableRecord):
			u.unknown(change.Subject, "whether it names "+version.String(), change.Err)
		case change.Err != nil || change.Apply != nil:
			users = append(users, change.Subject.String())
		}
	}
	// The upgrade itself would write a record that Helm can never read again.
	for _, object := range u.Next {
		if object.APIVersion == version.String() && slices.Contains(d.kinds, object.Kind) {
			u.report(u.identify(object).subject(), runner.Pending{
				Code: dropsUsedVersion, Remedy: "render it at a version that the CRD goes on serving",
				Reason: fmt.Sprintf("it is rendered as %s, which the same upgrade stops serving", version),
			})
		}
	}
	if len(users) == 0 {
		return
	}
	slices.Sort(users)
	why := runner.Pending{
		Code: dropsUsedVersion, Remedy: fmt.Sprintf("run `retire %s` before the upgrade", version),
		Reason: fmt.Sprintf("the upgrade drops it for %s, but it is still named by %s",
			text.Some(d.kinds), text.Some(slices.Compact(users))),
	}
	if d.stored {
		why.Remedy = "first release a CRD that still serves it and stores another version, then " + why.Remedy
	}
	u.report(subject, why)
}

func leaves(changes []runner.Change) (all []runner.Change) {
	for _, change := range changes {
		if len(change.Steps) == 0 {
			all = append(all, change)
		}
		all = append(all, leaves(change.Steps)...)
	}
	return all
}
