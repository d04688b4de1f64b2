package helm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/record"
)

const (
	fluxNameLabel      = "helm.toolkit.fluxcd.io/name"
	fluxNamespaceLabel = "helm.toolkit.fluxcd.io/namespace"

	maxReleaseName = 53
	// planners is how many releases have their records read at once.
	planners = 8
)

// Move gives an object to a release.
type Move struct {
	Object *runner.Object
	// To need not be installed yet. Its namespace is the one that it installs into. Left empty, that is the old
	// release's, or else the object's.
	To Release
}

// Keep returns the change that makes objects of one resource outlive their releases' upgrade, rollback and uninstall.
// It annotates each with helm.sh/resource-policy: keep, and takes it out of its release's records.
// While Helm is at work on a release, its records are left for a later run, which fails nothing.
//
// Call it once with all the objects, and also when there are none, since it finishes what earlier runs began.
func Keep(
	ctx context.Context, env *runner.Env, resource schema.GroupVersionResource, objects ...*runner.Object,
) runner.Change {
	var departures []*departure
	for _, object := range objects {
		if object != nil {
			departures = append(departures, &departure{object: object, keep: true, from: record.OwnerOf(object)})
		}
	}
	return plan(ctx, env, resource, departures)
}

// HandOver returns the change that gives objects of one resource to other releases. Each is kept as by Keep, and
// gets the metadata by which its new release adopts it at the next install or upgrade.
//
// Call it once with all the moves, and also when there are none, since it finishes what earlier runs began.
// So a migration may select objects by their old release, although this changes it.
func HandOver(ctx context.Context, env *runner.Env, resource schema.GroupVersionResource, moves ...Move) runner.Change {
	var departures []*departure
	for _, move := range moves {
		if move.Object != nil {
			departures = append(departures, newHandOver(move))
		}
	}
	return plan(ctx, env, resource, departures)
}

// departure is one object on its way out of a release.
type departure struct {
	object *runner.Object
	keep   bool
	// from is the release that it now leaves, and to is its next one. Either may be zero.
	from, to record.Release
	// former has the releases whose records name it, although it names its next release already.
	former []record.Release
	// helmRelease is Flux's object for the next release, if there is one yet.
	helmRelease *record.HelmRelease
	err         error
}

func newHandOver(move Move) *departure {
	owner := record.OwnerOf(move.Object)
	d := &departure{object: move.Object, to: record.Release(move.To)}
	d.to.Namespace = cmp.Or(d.to.Namespace, owner.Namespace, move.Object.GetNamespace())
	if owner != d.to && owner.Name != "" {
		d.from, d.keep = owner, true
	}
	if len(d.to.Name) > maxReleaseName || len(validation.IsDNS1123Subdomain(d.to.Name)) > 0 ||
		len(validation.IsDNS1123Label(d.to.Namespace)) > 0 {
		d.err = &runner.Pending{
			Code:   runner.CodeBadData,
			Reason: fmt.Sprintf("it is to go to %q, which is not the namespace and name of a Helm release", d.to),
			Remedy: "correct the migration, or the field that it takes the name from",
		}
	}
	return d
}

// releases lists those whose records may still name the object. The first is the one that it now leaves.
func (d *departure) releases() []record.Release {
	releases := slices.Concat(leaving(d.object), d.former)
	slices.SortFunc(releases, record.Release.Compare)
	releases = slices.Compact(releases)
	releases = slices.DeleteFunc(releases, func(r record.Release) bool { return r == d.from || r == d.to })
	if d.from.Name != "" {
		releases = slices.Insert(releases, 0, d.from)
	}
	return releases
}

// exit is the objects that leave one release.
type exit struct {
	release    record.Release
	departures []*departure
	// rewrite is nil if the release has no records, or if err says why they are unknown.
	rewrite *record.Rewrite
	err     error
}

func (e *exit) finished() bool { return e.err == nil && (e.rewrite == nil || e.rewrite.Finished()) }

// planner plans the departures of the objects of one resource.
type planner struct {
	env      *runner.Env
	store    *record.Store
	resource schema.GroupVersionResource
	exits    map[record.Release]*exit
}

func plan(ctx context.Context, env *runner.Env, resource schema.GroupVersionResource, all []*departure) runner.Change {
	whole := runner.Subject{Kind: resource.GroupResource().String()}
	store, err := record.NewStore(env)
	if err != nil {
		return runner.Block(whole, err)
	}
	p := &planner{env: env, store: store, resource: resource, exits: map[record.Release]*exit{}}
	if all, err = p.withUnfinished(ctx, all); err != nil {
		return runner.Block(whole, err)
	}
	if err := p.findFormer(ctx, all); err != nil {
		return runner.Block(whole, err)
	}
	if err := p.locate(ctx, all); err != nil {
		return runner.Block(whole, err)
	}

	// An object is edited before the records of its release, and the releases do not wait for each other.
	edits := map[record.Release][]runner.Change{}
	for _, d := range all {
		var first record.Release
		if releases := d.releases(); len(releases) > 0 && d.err == nil {
			first = releases[0]
		}
		edits[first] = append(edits[first], p.editObject(d))
	}
	changes := edits[record.Release{}]
	for _, release := range slices.SortedFunc(maps.Keys(p.exits), record.Release.Compare) {
		records := p.editRecords(ctx, p.exits[release])
		changes = append(changes, runner.Sequence(runner.Parallel(edits[release]...), records))
	}
	return runner.Parallel(changes...)
}

// withUnfinished adds the objects that earlier runs left half-way, which the migration may no longer select.
func (p *planner) withUnfinished(ctx context.Context, departures []*departure) ([]*departure, error) {
	unfinished, err := p.env.List(ctx, p.resource, "", leavingLabel)
	if err != nil {
		return nil, err
	}
	selected := map[runner.Subject]bool{}
	for _, d := range departures {
		selected[d.object.Subject()] = true
	}
	for _, object := range unfinished {
		if !selected[object.Subject()] {
			departures = append(departures, &departure{object: object, keep: true})
		}
	}
	return departures, nil
}

// locate finds out which records name the objects, and which HelmReleases they go to.
func (p *planner) locate(ctx context.Context, departures []*departure) (err error) {
	for _, d := range departures {
		if d.err != nil {
			continue
		}
		for _, release := range d.releases() {
			if p.exits[release] == nil {
				p.exits[release] = &exit{release: release}
			}
			p.exits[release].departures = append(p.exits[release].departures, d)
		}
		if d.to.Name != "" && d.to != record.OwnerOf(d.object) {
			if d.helmRelease, err = p.store.HelmReleaseFor(ctx, d.to); err != nil {
				return err
			}
		}
	}
	var readers errgroup.Group
	readers.SetLimit(planners)
	for _, e := range p.exits {
		readers.Go(func() error {
			e.err = p.readRecords(ctx, e)
			return nil // the error is that one release's
		})
	}
	return readers.Wait()
}

func (p *planner) readRecords(ctx context.Context, e *exit) error {
	history, err := p.store.Locate(ctx, e.release)
	if err != nil {
		return err
	}
	if history != nil {
		e.rewrite = p.newRewrite(e, history)
		return p.store.Try(ctx, e.rewrite)
	}
	if found, err := p.store.InConfigMaps(ctx, e.release); err != nil || !found {
		return err
	}
	return &runner.Pending{
		Code:   record.CodeUnreadable,
		Reason: "Helm keeps its records in ConfigMaps, which are not edited, so an uninstall still deletes the objects",
		Remedy: "move its records to Secrets, Helm's default storage, then run again",
	}
}

// newRewrite takes objects out of a release's records. Annotating them there would stop an uninstall too. But the
// next upgrade to a chart without the annotation would then remove it from the live object, and the one after that
// could delete it. Under Flux the edit itself starts the first of those.
func (p *planner) newRewrite(e *exit, history *record.History) *record.Rewrite {
	var names []string
	staying := map[runner.Subject]bool{} // for each object, whether this release remains its owner
	for _, d := range e.departures {
		names = append(names, d.object.GetKind()+"/"+d.object.GetName())
		staying[d.object.Subject()] = cmp.Or(d.to, record.OwnerOf(d.object)) == e.release
	}
	slices.Sort(names)
	namespaced := e.departures[0].object.GetNamespace() != ""
	return &record.Rewrite{
		History: history, WhenLocked: runner.CodeLater, StopUninstall: true,
		Action: "forget " + text.Some(names), Key: "forget " + p.resource.GroupResource().String(),
		Caveat: "an upgrade to a chart that still renders these objects puts them back in the record",
		Editor: func(object record.Object) runner.Edit {
			subject := runner.Subject{Kind: object.Kind, Name: object.Name}
			if namespaced {
				subject.Namespace = cmp.Or(object.Namespace, e.release.Namespace)
			}
			stays, found := staying[subject]
			if !found || object.Hook || object.GroupVersionKind().Group != p.resource.Group || stays && object.Kept {
				return nil
			}
			return record.Remove
		},
		Then: func(ctx context.Context) error { return p.finish(ctx, e) },
	}
}

// editObject protects the live object, gives it its new owner and notes what is left to do, all in one write.
func (p *planner) editObject(d *departure) runner.Change {
	if d.err != nil {
		return runner.Block(d.object.Subject(), d.err)
	}
	left := slices.DeleteFunc(d.releases(), func(r record.Release) bool { return p.exits[r].finished() })
	owner := record.OwnerOf(d.object)
	change := d.object.Edit(func(object *unstructured.Unstructured) error {
		if now := record.OwnerOf(object); now != owner && now != d.to {
			return &runner.Pending{
				Code:   runner.CodeChanging,
				Reason: "release " + now.String() + " has just taken it", Remedy: "run again",
			}
		}
		if d.keep {
			setEntry(object, "annotations", record.PolicyAnnotation, record.KeepPolicy)
		}
		if d.to.Name != "" {
			d.setOwner(object)
		}
		// Another step of the migration may have noted a release since the plan.
		others := slices.DeleteFunc(leaving(object), func(r record.Release) bool {
			return r == d.to || slices.Contains(d.releases(), r)
		})
		setLeaving(object, append(others, left...))
		return nil
	})
	if change.Apply == nil {
		return change
	}
	// The release undoes none of this by itself, so the usual warning about a source would mislead.
	change.Source, change.Warnings = "", nil
	switch {
	case d.to.Name != "" && d.to != owner:
		change.Action = "hand over to release " + d.to.String()
	case d.keep && d.to.Name == "" && owner.Name == "":
		change.Action, change.Warnings = "keep", []string{"it names no Helm release, so no record is edited"}
	case d.keep && d.object.GetAnnotations()[record.PolicyAnnotation] != record.KeepPolicy:
		change.Action = "keep"
	}
	if e := p.exits[d.from]; e != nil && e.rewrite == nil && e.err == nil {
		change.Warnings = append(change.Warnings, "release "+d.from.String()+" has no record in a Secret")
	}
	return change
}

func (d *departure) setOwner(object *unstructured.Unstructured) {
	setEntry(object, "labels", record.ManagedByLabel, record.ManagedByHelm)
	if record.OwnerOf(object) == d.to {
		return
	}
	setEntry(object, "annotations", record.NameAnnotation, d.to.Name)
	setEntry(object, "annotations", record.NamespaceAnnotation, d.to.Namespace)
	helmRelease := d.helmRelease
	if helmRelease == nil && object.GetLabels()[fluxNameLabel] != "" {
		helmRelease = &record.HelmRelease{Namespace: d.to.Namespace, Name: d.to.Name} // the usual one, yet to be made
	}
	if helmRelease != nil {
		setEntry(object, "labels", fluxNameLabel, helmRelease.Name)
		setEntry(object, "labels", fluxNamespaceLabel, helmRelease.Namespace)
	}
}

func (p *planner) editRecords(ctx context.Context, e *exit) runner.Change {
	if e.err != nil || e.rewrite == nil {
		return runner.Block(e.release.Subject(), e.err)
	}
	return runner.Parallel(p.store.Changes(ctx, e.rewrite)...)
}

// finish notes on each object that a release's records no longer name it.
func (p *planner) finish(ctx context.Context, e *exit) error {
	for _, d := range e.departures {
		current, err := p.env.Get(ctx, p.resource, d.object.GetNamespace(), d.object.GetName())
		if err != nil {
			return err
		}
		change := current.Edit(func(object *unstructured.Unstructured) error {
			others := slices.DeleteFunc(leaving(object), func(r record.Release) bool { return r == e.release })
			setLeaving(object, others)
			return nil
		})
		if err = change.Err; change.Apply != nil {
			err = change.Apply(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
