package retire

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/catalog"
)

// listers is how many resources are searched at once.
const listers = 4

// dependent is an object with ownerReferences that name the version.
type dependent struct {
	runner.Subject
	owners []metav1.OwnerReference
}

// search is what was found among the objects of one resource.
type search struct {
	resource   kube.Resource
	dependents []dependent
	err        error
}

func (s *search) unfinished() runner.Change {
	return runner.Block(runner.Subject{Kind: "Resource", Name: s.resource.GroupResource().String()}, &runner.Pending{
		Code:   catalog.CodeUnknown,
		Reason: "its objects cannot be listed, so their ownerReferences are unknown: " + s.err.Error(),
		Remedy: "grant the permission, or repair what serves or converts them, then run again",
	})
}

// ownerReferences plans the repair of the objects in the version's own group, and of all others.
func (p *planner) ownerReferences(ctx context.Context) (inGroup, outside []runner.Change, err error) {
	for _, version := range p.catalog.Silent() {
		subject := runner.Subject{Kind: "APIService", Name: version.Version + "." + version.Group}
		outside = append(outside, runner.Block(subject, p.catalog.Outage(version.Group)))
	}
	alive := map[string]sets.Set[types.UID]{}
	for _, found := range p.searchAll(ctx) {
		if ctx.Err() != nil {
			return nil, nil, context.Cause(ctx)
		}
		if found.err != nil {
			outside = append(outside, found.unfinished())
			continue
		}
		changes, err := p.repairAll(ctx, found, alive)
		if err != nil {
			return nil, nil, err
		}
		if found.resource.Group == p.Version.Group {
			inGroup = append(inGroup, changes...)
		} else {
			outside = append(outside, changes...)
		}
	}
	return inGroup, outside, nil
}

// searchAll goes through the metadata of everything that the garbage collector looks after.
func (p *planner) searchAll(ctx context.Context) []*search {
	var searches []*search
	var group errgroup.Group
	group.SetLimit(listers)
	for _, kind := range p.catalog.Kinds() {
		found := &search{resource: p.otherVersion(kind)}
		isEvent := kind.Kind == "Event" && (kind.Group == "" || kind.Group == "events.k8s.io")
		if isEvent || !sets.New(found.resource.Verbs...).HasAll("list", "delete") {
			continue
		}
		searches = append(searches, found)
		group.Go(func() error {
			found.err = p.eachObject(ctx, found.resource, func(object *metav1.PartialObjectMetadata) {
				owners := slices.DeleteFunc(object.OwnerReferences, func(owner metav1.OwnerReference) bool {
					return !p.retires(owner.APIVersion, owner.Kind)
				})
				if len(owners) > 0 {
					subject := runner.Subject{Kind: kind.Kind, Namespace: object.Namespace, Name: object.Name}
					found.dependents = append(found.dependents, dependent{subject, owners})
				}
			})
			return nil
		})
	}
	_ = group.Wait() // each search has its own error
	return searches
}

func (p *planner) eachObject(ctx context.Context, r kube.Resource, visit func(*metav1.PartialObjectMetadata)) error {
	list := p.store.Metadata.Resource(r.GroupVersionResource).List
	return kube.Each(ctx, list, metav1.ListOptions{}, func(object *metav1.PartialObjectMetadata) error {
		visit(object)
		return nil
	})
}

// repairAll plans the repairs for one resource. alive remembers the UIDs of each kind of owner.
func (p *planner) repairAll(
	ctx context.Context, found *search, alive map[string]sets.Set[types.UID],
) ([]runner.Change, error) {
	if len(found.dependents) == 0 {
		return nil, nil
	}
	aggregated, err := kube.Aggregated(ctx, p.env.Client.Discovery().RESTClient(), found.resource.GroupVersion())
	if err != nil {
		return nil, err
	}
	var changes []runner.Change
	for _, d := range found.dependents {
		change := p.repair(found.resource, d)
		if aggregated && change.Err == nil {
			change.Err = &runner.Pending{
				Reason: fmt.Sprintf("an ownerReference names %s, but an aggregated API is never written to", p.Version),
				Remedy: "change the apiVersion of that ownerReference yourself",
			}
		}
		for _, owner := range d.owners {
			if change.Err == nil && p.isGone(ctx, owner, alive) {
				change.Warnings = append(change.Warnings, fmt.Sprintf(
					"its owner %s/%s is gone, so the garbage collector may then delete it", owner.Kind, owner.Name))
			}
		}
		changes = append(changes, change)
	}
	return changes, nil
}

// isGone serves only a warning. If the owners cannot be listed, the search of their resource has said so.
func (p *planner) isGone(ctx context.Context, owner metav1.OwnerReference, alive map[string]sets.Set[types.UID]) bool {
	uids, listed := alive[owner.Kind]
	if !listed {
		uids = sets.New[types.UID]()
		resource := p.otherVersion(schema.GroupKind{Group: p.Version.Group, Kind: owner.Kind})
		if p.eachObject(ctx, resource, func(object *metav1.PartialObjectMetadata) { uids.Insert(object.UID) }) != nil {
			uids = nil
		}
		alive[owner.Kind] = uids
	}
	return uids != nil && !uids.Has(owner.UID)
}

// repair reads the object only when its turn comes, since there can be very many.
func (p *planner) repair(resource kube.Resource, d dependent) runner.Change {
	for _, owner := range d.owners {
		if p.successors[owner.Kind].apiVersion == "" {
			return runner.Block(d.Subject, &runner.Pending{
				Code: codeNoSuccessor,
				Reason: fmt.Sprintf("its ownerReference to %s/%s names %s, and %s",
					owner.Kind, owner.Name, p.Version, p.whyNoSuccessor(owner.Kind)),
				Remedy: "serve and store that kind at another version, or remove the ownerReference",
			})
		}
	}
	return runner.Change{
		Subject: d.Subject, Resource: resource.GroupVersionResource,
		Verb: runner.VerbEdit, Paths: []string{".metadata.ownerReferences"},
		Action: "point its ownerReference at " + p.successors[d.owners[0].Kind].apiVersion,
		// Nothing follows from the repair, so a dry run need not keep a copy of each object.
		Preview: func(context.Context) error { return nil },
		Apply: func(ctx context.Context) error {
			object, err := p.env.Get(ctx, resource.GroupVersionResource, d.Namespace, d.Name)
			if err != nil {
				return err
			}
			change := object.Edit(p.repoint)
			if change.Apply == nil {
				return change.Err
			}
			return change.Apply(ctx)
		},
	}
}

func (p *planner) repoint(object *unstructured.Unstructured) error {
	owners := object.GetOwnerReferences()
	for i, owner := range owners {
		if next := p.successors[owner.Kind].apiVersion; next != "" && p.retires(owner.APIVersion, owner.Kind) {
			owners[i].APIVersion = next
		}
	}
	object.SetOwnerReferences(owners)
	return nil
}
