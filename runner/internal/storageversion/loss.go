package storageversion

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/internal/text"
	"github.com/cozystack/cozymigrate/runner"
)

// acceptLossKey is the annotation on a CRD that lists the fields which a rewrite may erase.
const acceptLossKey = kube.Prefix + "accept-loss"

// lossGuard finds the fields that a rewrite would erase. The server prunes an object by the schema of the version that
// it is written at, and again by that of the storage version, so a field that only its old version has is lost.
// A nil lossGuard is for a resource that cannot lose anything, and costs no request.
type lossGuard struct {
	*session
	resource
	shapes map[string]*shape
	// sources are the served versions in which an object can hold such a field.
	sources []string
}

// lossError says which fields one object would lose.
type lossError struct{ fields []string }

func (e lossError) Error() string { return "it would lose " + text.Some(e.fields) }

// newLossGuard compares the CRD's schemas.
func (j *job) newLossGuard(ctx context.Context) (*lossGuard, error) {
	s, r := j.session, j.resource
	if r.crd == nil {
		return nil, nil
	}
	stored := r.crd.Status.StoredVersions
	if j.afresh || len(r.crd.oldVersions()) == 0 {
		// Something other than storedVersions asks for this pass, perhaps because another tool has trimmed it too soon.
		stored = union(stored, r.crd.served()...)
	}
	if r.version == r.crd.storage() && !slices.ContainsFunc(stored, func(v string) bool { return v != r.version }) {
		return nil, nil
	}
	shapes, err := r.crd.shapes(ctx, s.api)
	if err != nil {
		return nil, err
	}

	g := &lossGuard{session: s, resource: r, shapes: shapes}
	for _, version := range stored {
		fields := r.crd.unaccepted(slices.Concat(
			shapes[version].atRisk("", shapes[r.version]), shapes[version].atRisk("", shapes[r.crd.storage()])))
		switch {
		case len(fields) == 0:
		case slices.Contains(r.crd.served(), version):
			g.sources = append(g.sources, version)
		case !r.crd.hasWebhook(): // A webhook can carry a field over, and nothing shows whether this one does.
			if err := g.refuseBlindRewrite(ctx, version, fields); err != nil {
				return nil, err
			}
		}
	}
	if len(g.sources) == 0 {
		return nil, nil
	}
	return g, nil
}

// shapes reads the schema of each version. Only a CRD that is about to be rewritten is worth the memory.
func (d *definition) shapes(ctx context.Context, a api) (map[string]*shape, error) {
	type schemas struct {
		Metadata struct{ Generation int64 }
		Spec     struct {
			PreserveUnknownFields bool
			Versions              []struct {
				Name   string
				Schema struct{ OpenAPIV3Schema *shape }
			}
		}
	}
	crd, err := get[schemas](ctx, a, d.path())
	switch {
	case kube.IsGone(err, d.Metadata.Name):
		return nil, errDeleted
	case err != nil:
		return nil, fmt.Errorf("reading the CRD's schemas: %w", err)
	case crd.Metadata.Generation != d.Metadata.Generation:
		return nil, errChanged
	}
	shapes := map[string]*shape{}
	for _, version := range crd.Spec.Versions {
		shapes[version.Name] = anything
		if root := version.Schema.OpenAPIV3Schema; root != nil && !crd.Spec.PreserveUnknownFields {
			root.IsResource = true
			shapes[version.Name] = root
		}
	}
	return shapes, nil
}

// refuseBlindRewrite is for fields that can be read only at a version which is not served.
func (g *lossGuard) refuseBlindRewrite(ctx context.Context, version string, fields []string) error {
	objects := (&writer{session: g.session, resource: g.resource}).listFrom("")
	first, err := objects.nextMetadata(ctx)
	if err != nil || len(first.Items) == 0 && first.Continue == "" {
		return err
	}
	return &runner.Pending{
		Code: codeFieldLoss,
		Reason: fmt.Sprintf("a rewrite would erase %s from any object stored as %s, which cannot be checked while %[2]s "+
			"is not served", text.Some(fields), version),
		Remedy: fmt.Sprintf("set served: true on %s, or accept the loss with `%s`; then run again",
			version, g.crd.acceptCommand(fields)),
	}
}

// check returns a lossError if a rewrite would erase something from an object.
//
// Its answer cannot go stale: whoever writes the object next stores it in the new version, and so does the pruning.
func (g *lossGuard) check(ctx context.Context, key objectKey) error {
	if g == nil {
		return nil
	}
	var lost []string
	for _, version := range g.sources {
		client := g.dynamic.Resource(g.WithVersion(version)).Namespace(key.Namespace)
		object, err := client.Get(ctx, key.Name, metav1.GetOptions{})
		if kube.IsGone(err, key.Name) {
			return nil
		}
		if err != nil {
			return err
		}
		fields := g.pruned(object)
		if len(fields) > 0 && g.crd.hasWebhook() {
			if fields, err = g.lostInConversion(ctx, object); err != nil {
				return err
			}
		}
		lost = union(lost, fields...)
	}
	if len(lost) > 0 {
		return lossError{lost}
	}
	return nil
}

// pruned lists the fields of an object, read at one of the sources, that the schemas do not let through.
func (g *lossGuard) pruned(object *unstructured.Unstructured) []string {
	after := g.shapes[g.crd.storage()].prune(g.shapes[g.version].prune(object.Object))
	own := g.shapes[object.GroupVersionKind().Version]
	return g.crd.unaccepted(own.missing("", object.Object, after, func(any) bool { return true }))
}

// lostInConversion asks the server, whose dry run converts an object to the storage version and back.
func (g *lossGuard) lostInConversion(ctx context.Context, object *unstructured.Unstructured) ([]string, error) {
	version := object.GroupVersionKind().Version
	unchanged := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q}}`, object.GetResourceVersion())
	after, err := g.dynamic.Resource(g.WithVersion(version)).Namespace(object.GetNamespace()).
		Patch(ctx, object.GetName(), types.MergePatchType, unchanged, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	if apierrors.IsConflict(err) || kube.IsGone(err, object.GetName()) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	before := maps.Clone(object.Object)
	delete(before, "metadata") // Webhooks keep notes of their own there.
	return g.crd.unaccepted(g.shapes[version].missing("", before, after.Object, hasContent)), nil
}

// hasContent is false for what a webhook's typed code leaves out as empty.
func hasContent(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), hasContent)
	case []any:
		return len(value) > 0
	}
	return value != nil && !reflect.ValueOf(value).IsZero()
}

// preview tells a dry run what the rewrite would leave pending. It cannot ask a webhook, since that takes a write.
func (j *job) preview(ctx context.Context) error {
	g, err := j.newLossGuard(ctx)
	if errors.Is(err, errDeleted) {
		return nil
	}
	if err != nil || g == nil || g.crd.hasWebhook() {
		return err
	}
	var found losses
	seen := map[objectKey]bool{}
	for _, version := range g.sources {
		resource := schema.GroupVersionResource{Group: j.Group, Version: version, Resource: j.Resource}
		err := kube.Each(ctx, j.dynamic.Resource(resource).List, metav1.ListOptions{},
			func(object *unstructured.Unstructured) error {
				key := objectKey{object.GetNamespace(), object.GetName()}
				if fields := g.pruned(object); len(fields) > 0 && !seen[key] {
					seen[key] = true
					found.add(key, fields)
				} else {
					found.fields = union(found.fields, fields...)
				}
				return nil
			})
		if err != nil {
			return fmt.Errorf("listing objects at %s: %w", version, err)
		}
	}
	if found.count > 0 {
		return found.pending(j.crd)
	}
	return nil
}

// losses are the objects that were left alone because they would lose fields.
type losses struct {
	count  int
	first  objectKey
	fields []string
}

// maxLostFields bounds the list where a schema keeps unknown fields, whose names can differ in every object.
const maxLostFields = 100

func (l *losses) add(key objectKey, fields []string) {
	if l.count++; l.count == 1 {
		l.first = key
	}
	if len(l.fields) < maxLostFields {
		l.fields = union(l.fields, fields...)
	}
}

func (l *losses) pending(crd *definition) *runner.Pending {
	slices.Sort(l.fields)
	objects := l.first.String()
	if l.count > 1 {
		objects += " and " + text.Count(l.count-1, "other object")
	}
	return &runner.Pending{
		Code:   codeFieldLoss,
		Reason: fmt.Sprintf("storing %s as %s would erase %s", objects, crd.storage(), text.Some(l.fields)),
		Remedy: fmt.Sprintf("move that data elsewhere, add the fields to the CRD's newer schema, or accept the loss with "+
			"`%s`; then run again", crd.acceptCommand(l.fields)),
	}
}

func (d *definition) acceptedLoss() []string {
	return strings.FieldsFunc(d.Metadata.Annotations.acceptLoss, func(r rune) bool { return r == ',' || r == ' ' })
}

// unaccepted sorts paths, and leaves out those that the CRD's annotation names, or names a parent of.
func (d *definition) unaccepted(paths []string) []string {
	for _, accepted := range d.acceptedLoss() {
		paths = slices.DeleteFunc(paths, func(path string) bool {
			if parent, isWildcard := strings.CutSuffix(accepted, otherKey); isWildcard {
				return strings.HasPrefix(path, parent)
			}
			return path == accepted || strings.HasPrefix(path, accepted+".") || strings.HasPrefix(path, accepted+"[")
		})
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// acceptCommand accepts the loss of some more fields. A list that a remedy has no room for gives way to the wildcard.
func (d *definition) acceptCommand(fields []string) string {
	list := strings.Join(union(d.acceptedLoss(), fields...), ",")
	if len(list) > 300 || strings.Contains(list, "'") {
		list = otherKey
	}
	return fmt.Sprintf("kubectl annotate --overwrite crd %s %s='%s'", d.Metadata.Name, acceptLossKey, list)
}
