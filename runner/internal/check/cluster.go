package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/catalog"
	"github.com/cozystack/cozymigrate/runner/internal/record"
)

// claim is a release's record naming an object.
type claim struct {
	// release has the namespace that it installs into, as the object's annotation would.
	release record.Release
	kept    bool
}

// claims has all that records name, by kind and name.
type claims map[schema.GroupKind]map[types.NamespacedName][]claim

// cluster checks every release as it stands, and every CRD.
func (c *checker) cluster(ctx context.Context) error {
	histories, err := c.store.List(ctx, record.Release{})
	if err != nil {
		return err
	}
	var wanted []record.Reading
	for _, history := range histories {
		c.lock(history)
		wanted = append(wanted, history.InUse()...)
	}

	named := claims{}
	use := func(at record.Reading, found *record.Record) error {
		objects, err := found.Objects()
		if err != nil {
			return err
		}
		c.served(at.History, objects)
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, object := range objects {
			c.addClaim(named, record.Release{Namespace: found.Namespace, Name: at.History.Name}, object)
		}
		return nil
	}
	failed := func(at record.Reading, why *runner.Pending) { c.report(at.History.Subject(), *why) }
	if err := c.store.ReadAll(ctx, wanted, record.OnlyDeployed, use, failed); err != nil {
		return err
	}

	for kind, byName := range named {
		c.owners(ctx, kind, byName)
	}
	c.otherDrivers(ctx)
	c.storedVersions(ctx)
	return nil
}

// lock reports a release that Helm would refuse to upgrade, because it has not finished something else.
func (c *checker) lock(history *record.History) {
	newest := history.Newest()
	current, _ := history.Current()
	const unlessAtWork = "wait if Helm or Flux is at work on it; otherwise run "
	why := runner.Pending{
		Code: pendingRelease,
		Reason: fmt.Sprintf("revision %d, made at %s, is %s, so Helm refuses to upgrade it",
			newest.Number, newest.Created.UTC().Format(time.RFC3339), newest.Status),
		Remedy: unlessAtWork + fmt.Sprintf("`helm rollback %s %d --namespace %s`",
			history.Name, current.Number, history.Namespace),
	}
	if newest.Status == record.Uninstalling {
		why.Remedy = unlessAtWork + fmt.Sprintf("`helm uninstall %s --namespace %s`",
			history.Name, history.Namespace)
	} else if !history.Locked() {
		return
	}
	c.report(history.Subject(), why)
}

// served reports the kinds in a record that Helm could not resolve.
func (c *checker) served(history *record.History, objects []record.Object) {
	seen := map[schema.GroupVersionKind]bool{}
	for _, object := range objects {
		kind := object.GroupVersionKind()
		if _, served := c.catalog.Find(kind); served || seen[kind] {
			continue
		}
		seen[kind] = true
		why := runner.Pending{
			Code: unservedKind,
			Reason: fmt.Sprintf("its record names %s %s, which the cluster does not serve, so Helm cannot upgrade, "+
				"roll back or uninstall it", object.APIVersion, object.Kind),
			Remedy: fmt.Sprintf("run `retire %s`", object.APIVersion),
		}
		if object.Hook {
			why.Reason = fmt.Sprintf("a hook in its record is a %s %s, which the cluster does not serve, "+
				"so Helm fails when that hook is due", object.APIVersion, object.Kind)
		}
		if len(c.catalog.Versions(kind.GroupKind())) == 0 {
			why.Remedy = "install a CRD that serves that kind, then upgrade the release to a chart without it"
		}
		if outage := c.catalog.Outage(kind.Group); outage != nil {
			why = *outage
		}
		c.report(history.Subject(), why)
	}
}

// nameOf says where Helm puts an object of a release that installs into a namespace.
func (c *checker) nameOf(object record.Object, namespace string) types.NamespacedName {
	versions := c.catalog.Versions(object.GroupVersionKind().GroupKind())
	if len(versions) > 0 && !versions[0].Namespaced {
		return types.NamespacedName{Name: object.Name}
	}
	return types.NamespacedName{Namespace: cmp.Or(object.Namespace, namespace), Name: object.Name}
}

func (c *checker) addClaim(named claims, release record.Release, object record.Object) {
	if object.Hook || object.List {
		return
	}
	kind, name := object.GroupVersionKind().GroupKind(), c.nameOf(object, release.Namespace)
	if named[kind] == nil {
		named[kind] = map[types.NamespacedName][]claim{}
	}
	named[kind][name] = append(named[kind][name], claim{release, object.Kept})
}

// owners compares the objects of one kind with the records that name them.
func (c *checker) owners(ctx context.Context, kind schema.GroupKind, byName map[types.NamespacedName][]claim) {
	versions := c.catalog.Versions(kind)
	if len(versions) == 0 {
		return // the kind is reported as unserved
	}
	list := c.store.Metadata.Resource(versions[0].GroupVersionResource).List
	options := metav1.ListOptions{LabelSelector: record.ManagedByLabel + "=" + record.ManagedByHelm}
	err := kube.Each(ctx, list, options, func(live *metav1.PartialObjectMetadata) error {
		for _, claim := range byName[types.NamespacedName{Namespace: live.Namespace, Name: live.Name}] {
			c.owner(kind.Kind, live, claim)
		}
		return nil
	})
	if err != nil {
		subject := runner.Subject{Kind: "Resource", Name: versions[0].GroupResource().String()}
		c.unknown(subject, "which releases own its objects", err)
	}
}

// owner reports an object that a release could delete, although another now owns it.
func (c *checker) owner(kind string, live metav1.Object, named claim) {
	owner := record.OwnerOf(live)
	if owner.Name == "" || owner == named.release || named.kept && isKept(live) {
		return
	}
	why := runner.Pending{
		Code: ownedElsewhere,
		Reason: fmt.Sprintf("release %s owns it, but the record of %s still names it, and so can delete it",
			owner, named.release),
		Remedy: fmt.Sprintf("upgrade %s to a chart that no longer renders it", named.release),
	}
	if !isKept(live) {
		why.Remedy = "annotate it with helm.sh/resource-policy=keep, then " + why.Remedy
	}
	c.report(runner.Subject{Kind: kind, Namespace: live.GetNamespace(), Name: live.GetName()}, why)
}

// isKept tells whether an upgrade spares a live object. Unlike an uninstall, it takes only this exact word.
func isKept(live metav1.Object) bool {
	return live.GetAnnotations()[record.PolicyAnnotation] == record.KeepPolicy
}

func (c *checker) otherDrivers(ctx context.Context) {
	unsupported, err := c.store.Unsupported(ctx)
	if err != nil {
		c.unknown(runner.Subject{Kind: "Resource", Name: "configmaps"}, "whether they hold releases", err)
	}
	for _, change := range unsupported {
		c.unknown(change.Subject, "what it holds", change.Err)
	}
}

// storedVersions reports the CRDs that could not drop a version yet.
func (c *checker) storedVersions(ctx context.Context) {
	list := c.env.Dynamic.Resource(catalog.CRDs).List
	err := kube.Each(ctx, list, metav1.ListOptions{Limit: 20}, func(object *unstructured.Unstructured) error {
		crd, err := catalog.AsDefinition(object.Object)
		if err != nil {
			return fmt.Errorf("%s: %w", object.GetName(), err)
		}
		storage := catalog.StorageVersion(crd)
		old := slices.DeleteFunc(crd.Status.StoredVersions, func(v string) bool { return v == storage })
		if len(old) > 0 {
			c.report(runner.Subject{Kind: object.GetKind(), Name: crd.Name}, runner.Pending{
				Code:   oldStoredVersion,
				Reason: fmt.Sprintf("objects may still be stored as %v, so that version cannot be dropped", old),
				Remedy: fmt.Sprintf("run `retire %s/%s`", crd.Spec.Group, old[0]),
			})
		}
		return nil
	})
	if err != nil {
		subject := runner.Subject{Kind: "Resource", Name: catalog.CRDs.GroupResource().String()}
		c.unknown(subject, "the stored versions", err)
	}
}
