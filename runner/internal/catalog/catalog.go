// Package catalog says which kinds a cluster serves, and at which versions.
package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/cozystack/cozymigrate/internal/kube"
	"github.com/cozystack/cozymigrate/runner"
)

// CRDs is where CustomResourceDefinitions are served.
var CRDs = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

// CodeUnknown is the pending code for a question that the cluster did not answer.
const CodeUnknown runner.Code = "CouldNotTell"

// Catalog is one reading of a cluster's discovery.
type Catalog struct {
	// kinds has the versions of each kind, the most preferred first.
	kinds  map[schema.GroupKind][]kube.Resource
	failed map[schema.GroupVersion]error
}

// Load reads discovery. A group that does not answer is no error: its kinds are unknown, not removed.
func Load(ctx context.Context, env *runner.Env) (*Catalog, error) {
	groups, lists, err := env.Client.Discovery().ServerGroupsAndResourcesWithContext(ctx)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return nil, fmt.Errorf("discovering the cluster's resources: %w", err)
	}
	byVersion := map[string][]metav1.APIResource{}
	for _, list := range lists {
		byVersion[list.GroupVersion] = list.APIResources
	}
	c := &Catalog{kinds: map[schema.GroupKind][]kube.Resource{}, failed: failed}
	for _, group := range groups {
		for _, version := range group.Versions {
			for _, served := range byVersion[version.GroupVersion] {
				if strings.Contains(served.Name, "/") {
					continue
				}
				kind := schema.GroupKind{Group: group.Name, Kind: served.Kind}
				c.kinds[kind] = append(c.kinds[kind], kube.Resource{
					GroupVersionResource: kind.WithVersion(version.Version).GroupVersion().WithResource(served.Name),
					Kind:                 served.Kind, Namespaced: served.Namespaced, Verbs: served.Verbs,
				})
			}
		}
	}
	return c, nil
}

// Kinds lists every kind that is served, in order.
func (c *Catalog) Kinds() []schema.GroupKind {
	return slices.SortedFunc(maps.Keys(c.kinds), func(a, b schema.GroupKind) int {
		return cmp.Compare(a.String(), b.String())
	})
}

// Versions lists where a kind is served, the most preferred version first.
func (c *Catalog) Versions(kind schema.GroupKind) []kube.Resource { return slices.Clone(c.kinds[kind]) }

// Find returns where a kind is served at one version.
func (c *Catalog) Find(kind schema.GroupVersionKind) (resource kube.Resource, served bool) {
	for _, resource := range c.kinds[kind.GroupKind()] {
		if resource.Version == kind.Version {
			return resource, true
		}
	}
	return resource, false
}

// Silent lists the API versions whose discovery failed, in order.
func (c *Catalog) Silent() []schema.GroupVersion {
	return slices.SortedFunc(maps.Keys(c.failed), func(a, b schema.GroupVersion) int {
		return cmp.Compare(a.String(), b.String())
	})
}

// Outage returns a reason if discovery failed for any version of a group, and otherwise nil.
func (c *Catalog) Outage(group string) *runner.Pending {
	for _, version := range c.Silent() {
		if version.Group == group {
			return &runner.Pending{
				Code:   CodeUnknown,
				Reason: fmt.Sprintf("the discovery of %s fails, so its kinds and objects are unknown", version),
				Remedy: fmt.Sprintf("repair or delete the APIService %s.%s, then run again", version.Version, group),
			}
		}
	}
	return nil
}

// Definition returns the CRD of a resource, or nil if it has none.
func Definition(
	ctx context.Context, env *runner.Env, resource schema.GroupResource,
) (*apiextensionsv1.CustomResourceDefinition, error) {
	if !strings.Contains(resource.Group, ".") {
		return nil, nil // the group of a CRD has a dot
	}
	object, err := env.Get(ctx, CRDs, "", resource.String())
	if err != nil || object == nil {
		return nil, err
	}
	return AsDefinition(object.Object)
}

// AsDefinition decodes what a CRD says about its names and versions, and drops its schemas.
func AsDefinition(content map[string]any) (*apiextensionsv1.CustomResourceDefinition, error) {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(content, crd) != nil {
		return nil, errors.New("it is not a valid CustomResourceDefinition")
	}
	for i := range crd.Spec.Versions {
		crd.Spec.Versions[i].Schema = nil
	}
	return crd, nil
}

// StorageVersion is the version in which a CRD stores its objects.
func StorageVersion(crd *apiextensionsv1.CustomResourceDefinition) string {
	for _, version := range crd.Spec.Versions {
		if version.Storage {
			return version.Name
		}
	}
	return ""
}
