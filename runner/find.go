package runner

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/cozystack/cozymigrate/internal/kube"
)

// ErrNotInstalled says that the cluster serves a resource at no version. A resource that is served only at another
// version, or whose discovery fails, gives a different error.
var ErrNotInstalled = kube.ErrNotInstalled

// Resource is a resource as discovery describes it.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
}

// Find resolves a name as kubectl does, such as "deploy", "HelmRelease" or "helmreleases.v2.helm.toolkit.fluxcd.io".
// Without a version it takes the one that the server prefers.
func (e *Env) Find(ctx context.Context, name string) (Resource, error) {
	found, err := kube.Find(ctx, e.Client.Discovery().RESTClient(), name)
	return newResource(found), err
}

// FindKind resolves the apiVersion and kind of a manifest.
func (e *Env) FindKind(ctx context.Context, apiVersion, kind string) (Resource, error) {
	found, err := kube.FindKind(ctx, e.Client.Discovery().RESTClient(), schema.FromAPIVersionAndKind(apiVersion, kind))
	return newResource(found), err
}

// FindGroup returns the resources of an API group that can be listed.
func (e *Env) FindGroup(ctx context.Context, group string) ([]Resource, error) {
	found, err := kube.FindGroup(ctx, e.Client.Discovery().RESTClient(), strings.ToLower(group))
	var resources []Resource
	for _, r := range found {
		if slices.Contains(r.Verbs, "list") {
			resources = append(resources, newResource(r))
		}
	}
	return resources, err
}

func newResource(r kube.Resource) Resource {
	return Resource{GroupVersionResource: r.GroupVersionResource, Kind: r.Kind, Namespaced: r.Namespaced}
}
