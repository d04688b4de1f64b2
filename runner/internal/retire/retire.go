// Package retire removes every reference to an API version, so that it can be dropped, or after it has been.
package retire

import (
	"context"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/catalog"
	"github.com/cozystack/cozymigrate/runner/internal/record"
	"github.com/cozystack/cozymigrate/runner/internal/storageversion"
)

// The reasons for pending work that are this package's own.
const (
	codeNoSuccessor runner.Code = "NoSuccessor"
	// CodePendingRelease says that Helm is at work on a release, or was killed at it.
	CodePendingRelease runner.Code = "PendingRelease"
)

// Options say what to retire.
type Options struct {
	Version schema.GroupVersion
	// Kinds, if not empty, are the only kinds whose version is retired.
	Kinds []string
}

// planner is what the parts of one plan share.
type planner struct {
	Options
	env     *runner.Env
	catalog *catalog.Catalog
	store   *record.Store
	// successors has an entry for each kind of the group that is served at some version.
	successors map[string]successor
}

// successor is the version that takes the retired one's place for a kind.
type successor struct {
	// apiVersion is empty if there is none, and obstacle then says why.
	apiVersion, obstacle string
	// reshaped says that the two versions may have different fields.
	reshaped bool
}

// Plan fits Migration.Plan.
func (o Options) Plan(_ context.Context, env *runner.Env) ([]runner.Change, error) {
	plan := func(ctx context.Context) ([]runner.Change, error) { return o.Changes(ctx, env) }
	return []runner.Change{{Plan: plan, Once: env.DryRun}}, nil // A second search would find the same.
}

// Changes returns no work only if nothing names the version any more.
func (o Options) Changes(ctx context.Context, env *runner.Env) (changes []runner.Change, err error) {
	p := &planner{Options: o, env: env}
	if p.catalog, err = catalog.Load(ctx, env); err != nil {
		return nil, err
	}
	if outage := p.catalog.Outage(o.Version.Group); outage != nil {
		return []runner.Change{runner.Block(p.subject(), outage)}, nil
	}
	if p.store, err = record.NewStore(env); err != nil {
		return nil, err
	}
	if err := p.findSuccessors(ctx); err != nil {
		return nil, err
	}

	stored, err := p.storedObjects(ctx)
	if err != nil {
		return nil, err
	}
	inGroup, outside, err := p.ownerReferences(ctx)
	if err != nil {
		return nil, err
	}
	records, err := p.records(ctx)
	if err != nil {
		return nil, err
	}

	// A write to an object whose managedFields name a dropped version would erase them, so those are repaired first.
	ownGroup := runner.Sequence(runner.Parallel(stored...), runner.Parallel(inGroup...))
	changes = slices.Concat(outside, records, []runner.Change{ownGroup})
	if len(stored)+len(inGroup)+len(outside)+len(records) == 0 && !p.served() {
		changes = append(changes, runner.Skip(p.subject(), "the cluster does not serve it, and nothing names it"))
	}
	return []runner.Change{runner.Parallel(changes...)}, nil
}

func (p *planner) subject() runner.Subject {
	return runner.Subject{Kind: "APIVersion", Name: p.Version.String()}
}

// retires tells whether an apiVersion and kind are among those to retire.
func (p *planner) retires(apiVersion, kind string) bool {
	return apiVersion == p.Version.String() && (len(p.Kinds) == 0 || slices.Contains(p.Kinds, kind))
}

func (p *planner) served() bool {
	return slices.ContainsFunc(p.catalog.Kinds(), func(kind schema.GroupKind) bool {
		_, served := p.catalog.Find(p.Version.WithKind(kind.Kind))
		return served
	})
}

// findSuccessors picks for each kind its CRD's storage version, or else the most preferred of its other versions.
func (p *planner) findSuccessors(ctx context.Context) error {
	p.successors = map[string]successor{}
	for _, kind := range p.catalog.Kinds() {
		if kind.Group != p.Version.Group {
			continue
		}
		versions := p.catalog.Versions(kind)
		crd, err := catalog.Definition(ctx, p.env, versions[0].GroupResource())
		if err != nil {
			return err
		}
		best, reshaped := versions[0].Version, true
		if crd != nil {
			best = catalog.StorageVersion(crd)
			reshaped = crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
		}
		// Moving references off the main version is far more likely to be a slip than a wish.
		if best == p.Version.Version {
			p.successors[kind.Kind] = successor{obstacle: "that is still the main version of " + kind.Kind}
			continue
		}
		if _, served := p.catalog.Find(kind.WithVersion(best)); !served {
			best = p.otherVersion(kind).Version
		}
		if best != p.Version.Version {
			apiVersion := schema.GroupVersion{Group: kind.Group, Version: best}.String()
			p.successors[kind.Kind] = successor{apiVersion: apiVersion, reshaped: reshaped}
		}
	}
	return nil
}

// otherVersion is where to read and write a kind without leaving a new trace of the retired version, if possible.
func (p *planner) otherVersion(kind schema.GroupKind) kube.Resource {
	versions := p.catalog.Versions(kind)
	for _, resource := range versions {
		if resource.GroupVersion() != p.Version {
			return resource
		}
	}
	return versions[0]
}

// whyNoSuccessor completes "it names VERSION, and".
func (p *planner) whyNoSuccessor(kind string) string {
	if obstacle := p.successors[kind].obstacle; obstacle != "" {
		return obstacle
	}
	return fmt.Sprintf("the cluster serves %s at no other version of that group", kind)
}

// storedObjects plans the rewrite of the CRDs whose storedVersions, or whose objects' managedFields, name the version.
func (p *planner) storedObjects(ctx context.Context) ([]runner.Change, error) {
	changes, err := storageversion.Options{Retire: p.Version}.Plan(ctx, p.env)
	if err != nil || len(p.Kinds) == 0 {
		return changes, err
	}
	return slices.DeleteFunc(changes, func(change runner.Change) bool {
		return !slices.ContainsFunc(p.Kinds, func(kind string) bool {
			versions := p.catalog.Versions(schema.GroupKind{Group: p.Version.Group, Kind: kind})
			return len(versions) > 0 && versions[0].GroupResource().String() == change.Subject.Name
		})
	}), nil
}
