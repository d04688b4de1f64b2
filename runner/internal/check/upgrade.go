package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/catalog"
	"github.com/cozystack/cozymigrate/runner/internal/record"
)

// examiners is how many objects of an upgrade are looked at side by side.
const examiners = 8

var (
	crdKind         = schema.GroupKind{Group: catalog.CRDs.Group, Kind: "CustomResourceDefinition"}
	statefulSetKind = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
	namespaceKind   = schema.GroupKind{Kind: "Namespace"}

	// losses says what goes with each built-in kind that holds data.
	losses = map[schema.GroupKind]string{
		{Kind: "PersistentVolumeClaim"}: "the data on its volume",
		{Kind: "PersistentVolume"}:      "the data on it",
		statefulSetKind:                 "its pods, and their data unless a successor mounts the same PVCs",
		namespaceKind:                   "everything in it",
		crdKind:                         "every object of its kind",
	}
)

// lossOf says what goes with an object of a kind, or is empty if that holds no data. Any custom resource may.
func lossOf(kind schema.GroupKind) string {
	if losses[kind] == "" && !scheme.Scheme.IsGroupRegistered(kind.Group) && kind.Group != "apiregistration.k8s.io" {
		return "whatever its controller keeps for it"
	}
	return losses[kind]
}

// identity is how Helm matches an object from one revision to the next.
type identity struct {
	schema.GroupKind
	types.NamespacedName
}

func (i identity) subject() runner.Subject {
	return runner.Subject{Kind: i.Kind, Namespace: i.Namespace, Name: i.Name}
}

// upgrade is the step from a release's current revision to the next.
type upgrade struct {
	*checker
	history *record.History
	// release has the namespace that it installs into.
	release               record.Release
	serverSide, underFlux bool
	current, next         map[identity]record.Rendered
}

func (c *checker) upgrade(ctx context.Context) error {
	u, err := c.readRelease(ctx)
	if why, ok := errors.AsType[*runner.Pending](err); ok {
		c.report(c.Release.Subject(), *why)
		return nil
	}
	if err != nil {
		return err
	}
	c.lock(u.history)

	var group errgroup.Group
	group.SetLimit(examiners)
	both := maps.Clone(u.current)
	maps.Copy(both, u.next)
	for id := range both {
		group.Go(func() error {
			u.examine(ctx, id)
			return nil
		})
	}
	_ = group.Wait() // what goes wrong is a finding
	u.unservedHooks()
	u.droppedVersions(ctx)
	return nil
}

func (c *checker) readRelease(ctx context.Context) (*upgrade, error) {
	history, err := c.store.History(ctx, c.Release)
	if err == nil && history == nil {
		history, err = c.store.Locate(ctx, c.Release)
	}
	if err != nil {
		return nil, err
	}
	if history == nil || history.Newest().Status == record.Uninstalled {
		return nil, &runner.Pending{
			Code: noSuchRelease, Reason: "no such release is installed, so there is no upgrade to check",
			Remedy: "give its namespace and name as `helm list --all-namespaces` shows them",
		}
	}

	u := &upgrade{checker: c, history: history}
	revision, _ := history.Current()
	err = c.store.Read(ctx, history, revision, func(current *record.Record) error {
		objects, err := current.Objects()
		if err != nil {
			return err
		}
		c.served(history, objects)
		u.release, u.serverSide = record.Release{Namespace: current.Namespace, Name: history.Name}, current.ServerSide
		manifest, err := current.Manifest()
		u.current = u.index(manifest)
		return err
	})
	if err != nil {
		return nil, err
	}
	u.next = u.index(slices.DeleteFunc(slices.Clone(c.Next), func(r record.Rendered) bool { return r.InstallOnly }))
	u.underFlux, _, err = c.store.UnderFlux(ctx, history)
	return u, err
}

func (u *upgrade) index(objects []record.Rendered) map[identity]record.Rendered {
	index := map[identity]record.Rendered{}
	for _, object := range objects {
		if !object.Hook {
			index[u.identify(object)] = object
		}
	}
	return index
}

func (u *upgrade) identify(object record.Rendered) identity {
	return identity{object.GroupVersionKind().GroupKind(), u.nameOf(object.Object, u.release.Namespace)}
}

// examine finds out what the upgrade would do to one object.
func (u *upgrade) examine(ctx context.Context, id identity) {
	old, recorded := u.current[id]
	next, stays := u.next[id]
	resource, served := u.resourceOf(id)
	if !served {
		if stays {
			u.unserved(id, next)
		}
		return // the record's own kinds are reported already
	}
	client := u.env.Dynamic.Resource(resource.GroupVersionResource).Namespace(id.Namespace)
	live, err := kube.GetUnstructured(ctx, client, id.Name)
	if err != nil {
		u.unknown(id.subject(), "what the upgrade does to it", err)
		return
	}

	switch {
	case live != nil && !stays && isKept(live):
		return // this upgrade is what takes it out of the record, whoever owns it
	case live != nil && recorded:
		u.owner(id.Kind, live, claim{u.release, old.Kept})
	case live != nil && !u.adoptable(id, live):
		return
	}
	if stays {
		u.tryWrite(ctx, write{id: id, resource: resource, old: old.Content, next: next.Content, live: live})
	} else if live != nil {
		u.prune(id, live)
	}
}

// resourceOf gives the version that the next revision uses, or any for an object that it drops.
func (u *upgrade) resourceOf(id identity) (kube.Resource, bool) {
	if next, stays := u.next[id]; stays {
		return u.catalog.Find(next.GroupVersionKind())
	}
	if versions := u.catalog.Versions(id.GroupKind); len(versions) > 0 {
		return versions[0], true
	}
	return kube.Resource{}, false
}

// unservedHooks reports the next revision's hooks that Helm could not resolve. It resolves each only when it is due,
// so a CRD of the same upgrade may serve it by then.
func (u *upgrade) unservedHooks() {
	for _, object := range u.Next {
		kind := object.GroupVersionKind()
		if _, served := u.catalog.Find(kind); object.Hook && !served && !u.defines(kind) {
			u.unserved(u.identify(object), object)
		}
	}
}

// defines tells whether a CRD of the next revision serves a kind.
func (u *upgrade) defines(kind schema.GroupVersionKind) bool {
	for _, object := range u.Next {
		if object.GroupVersionKind().GroupKind() != crdKind {
			continue
		}
		crd, err := catalog.AsDefinition(object.Content.Object)
		if err != nil || crd.Spec.Group != kind.Group || crd.Spec.Names.Kind != kind.Kind {
			continue // droppedVersions reports the error
		}
		for _, version := range crd.Spec.Versions {
			if version.Name == kind.Version && version.Served {
				return true
			}
		}
	}
	return false
}

func (u *upgrade) unserved(id identity, next record.Rendered) {
	why := runner.Pending{
		Code: unservedKind,
		Reason: fmt.Sprintf("the cluster does not serve %s %s, so Helm stops before it changes anything",
			next.APIVersion, id.Kind),
		Remedy: "install or upgrade its CRD first, in another release, or render a version that is served",
	}
	if next.Hook {
		why.Reason = fmt.Sprintf("the cluster does not serve %s %s, so Helm fails when this hook is due",
			next.APIVersion, id.Kind)
	}
	if outage := u.catalog.Outage(id.Group); outage != nil {
		why = *outage
	}
	u.report(id.subject(), why)
}

// adoptable reports an object that is new to the release, and exists as someone else's.
func (u *upgrade) adoptable(id identity, live *unstructured.Unstructured) bool {
	owner := record.OwnerOf(live)
	labelled := live.GetLabels()[record.ManagedByLabel] == record.ManagedByHelm
	if owner == u.release && labelled || owner.Name == "" && u.underFlux { // Flux takes what has no owner
		return true
	}
	why := runner.Pending{
		Code: notAdoptable, Reason: "it exists without this release's ownership metadata, so Helm refuses the upgrade",
		Remedy: fmt.Sprintf("give it to %s with handOver, before the upgrade begins", u.release),
	}
	if owner.Name != "" && owner != u.release {
		why.Reason = fmt.Sprintf("it belongs to release %s, so Helm refuses the upgrade, and Flux takes it "+
			"while that release can still delete it", owner)
	}
	u.report(id.subject(), why)
	return false
}

// prune reports an object that the upgrade deletes, if data would go with it.
func (u *upgrade) prune(id identity, live *unstructured.Unstructured) {
	loss := lossOf(id.GroupKind)
	if loss == "" || isKept(live) {
		return
	}
	u.report(id.subject(), runner.Pending{
		Code:   deletesData,
		Reason: "the next version no longer renders it, so the upgrade deletes it, and with it " + loss,
		Remedy: "render it under the same name, or protect it in a migration with keep or handOver",
	})
}
