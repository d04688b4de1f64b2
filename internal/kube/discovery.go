package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// Discovery is read here, and not with client-go's client, because that one takes no context and reads a group
// that fails as a group that is empty.

// ErrNotInstalled says that the cluster serves a resource at no version.
var ErrNotInstalled = errors.New("not installed")

// errNoDocument stands in for a 404, which callers would take for a resource that is not installed.
var errNoDocument = errors.New("is not served")

// Resource is one resource at one version.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
	Verbs      []string

	aliases []string
}

func (r Resource) answersTo(name string) bool {
	return strings.EqualFold(name, r.Resource) || strings.EqualFold(name, r.Kind) ||
		slices.Contains(r.aliases, strings.ToLower(name))
}

var versionName = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?$`)

// Find resolves a name as kubectl does: a plural, singular, short name or kind, then optionally a version and a group.
// The error is ErrNotInstalled only if every group that could hold the resource has answered.
// client may be any REST client of the cluster, such as Discovery().RESTClient().
func Find(ctx context.Context, client rest.Interface, name string) (Resource, error) {
	short, group, qualified := strings.Cut(name, ".")
	version, remainder, _ := strings.Cut(group, ".")
	if versionName.MatchString(version) {
		group = remainder
	} else {
		version = ""
	}
	if !qualified || group == "" {
		found, err := findIn(ctx, client, coreGroup, version, func(r Resource) bool { return r.answersTo(short) })
		if qualified || !errors.Is(err, ErrNotInstalled) {
			return found, explain(name, err)
		}
		found, err = findAnywhere(ctx, client, short)
		return found, explain(name, err)
	}
	served, err := readGroup(ctx, client, strings.ToLower(group))
	if err != nil {
		return Resource{}, explain(name, err)
	}
	found, err := findIn(ctx, client, served, version, func(r Resource) bool { return r.answersTo(short) })
	return found, explain(name, err)
}

// FindKind resolves the apiVersion and kind of a manifest.
func FindKind(ctx context.Context, client rest.Interface, kind schema.GroupVersionKind) (Resource, error) {
	name := kind.GroupKind().String()
	served, err := readGroup(ctx, client, kind.Group)
	if err != nil {
		return Resource{}, explain(name, err)
	}
	found, err := findIn(ctx, client, served, kind.Version, func(r Resource) bool { return r.Kind == kind.Kind })
	return found, explain(name, err)
}

// FindVersion checks that a resource is served at its version. Where it is served only at others, the error says so.
func FindVersion(ctx context.Context, client rest.Interface, resource schema.GroupVersionResource) (Resource, error) {
	name := resource.GroupResource().String()
	served, err := readGroup(ctx, client, resource.Group)
	if err != nil {
		return Resource{}, explain(name, err)
	}
	matches := func(r Resource) bool { return r.Resource == resource.Resource }
	found, err := findIn(ctx, client, served, resource.Version, matches)
	return found, explain(name, err)
}

// FindGroup returns each resource of a group, at the most preferred version that serves it.
func FindGroup(ctx context.Context, client rest.Interface, group string) ([]Resource, error) {
	served, err := readGroup(ctx, client, group)
	if err != nil {
		return nil, explain("API group "+group, err)
	}
	var all []Resource
	for _, version := range served.Versions {
		resources, err := readVersion(ctx, client, schema.GroupVersion{Group: group, Version: version.Version})
		if err != nil {
			return nil, explain("API group "+group, err)
		}
		for _, r := range resources {
			if !slices.ContainsFunc(all, func(known Resource) bool { return known.Resource == r.Resource }) {
				all = append(all, r)
			}
		}
	}
	slices.SortFunc(all, func(a, b Resource) int { return strings.Compare(a.Resource, b.Resource) })
	return all, nil
}

func explain(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrNotInstalled):
		return fmt.Errorf("%s is %w", name, err)
	}
	return fmt.Errorf("looking for %s: %w", name, err)
}

var coreGroup = metav1.APIGroup{Versions: []metav1.GroupVersionForDiscovery{{Version: "v1"}}}

// findIn takes the wanted version, or with "" the most preferred one that has a match.
func findIn(
	ctx context.Context, client rest.Interface, group metav1.APIGroup, wanted string, matches func(Resource) bool,
) (Resource, error) {
	var others []string
	for _, version := range group.Versions {
		resources, err := readVersion(ctx, client, schema.GroupVersion{Group: group.Name, Version: version.Version})
		if err != nil {
			return Resource{}, err
		}
		i := slices.IndexFunc(resources, matches)
		if i < 0 {
			continue
		}
		if wanted == "" || wanted == version.Version {
			return resources[i], nil
		}
		others = append(others, version.Version)
	}
	if len(others) > 0 {
		return Resource{}, fmt.Errorf("the cluster does not serve %s, only %s; use a version that it serves",
			wanted, strings.Join(others, " and "))
	}
	return Resource{}, ErrNotInstalled
}

// findAnywhere takes the first group that has the name, in the server's order of preference.
func findAnywhere(ctx context.Context, client rest.Interface, name string) (Resource, error) {
	var list metav1.APIGroupList
	if err := readDocument(ctx, client, "/apis", "APIGroupList", &list); err != nil {
		return Resource{}, err
	}
	failure := ErrNotInstalled
	for _, group := range list.Groups {
		found, err := findIn(ctx, client, group, "", func(r Resource) bool { return r.answersTo(name) })
		if err == nil {
			return found, nil
		}
		if !errors.Is(err, ErrNotInstalled) {
			failure = fmt.Errorf("API group %s: %w", group.Name, err)
		}
	}
	return Resource{}, failure
}

func readGroup(ctx context.Context, client rest.Interface, name string) (metav1.APIGroup, error) {
	if name == "" {
		return coreGroup, nil
	}
	var group metav1.APIGroup
	err := readDocument(ctx, client, "/apis/"+name, "APIGroup", &group)
	if !errors.Is(err, errNoDocument) {
		return group, err
	}
	// A proxy can answer 404 too, so only the list of groups proves that this one is absent.
	var list metav1.APIGroupList
	if err := readDocument(ctx, client, "/apis", "APIGroupList", &list); err != nil {
		return group, err
	}
	if i := slices.IndexFunc(list.Groups, func(g metav1.APIGroup) bool { return g.Name == name }); i >= 0 {
		return list.Groups[i], nil
	}
	return group, ErrNotInstalled
}

func readVersion(ctx context.Context, client rest.Interface, version schema.GroupVersion) ([]Resource, error) {
	var list metav1.APIResourceList
	if err := readDocument(ctx, client, Path(version), "APIResourceList", &list); err != nil {
		return nil, err
	}
	var resources []Resource
	for _, r := range list.APIResources {
		if !strings.Contains(r.Name, "/") {
			resources = append(resources, Resource{
				GroupVersionResource: version.WithResource(r.Name), Kind: r.Kind, Namespaced: r.Namespaced,
				Verbs: r.Verbs, aliases: append(r.ShortNames, r.SingularName),
			})
		}
	}
	return resources, nil
}

// Path is where an API version is served.
func Path(version schema.GroupVersion) string {
	if version.Group == "" {
		return "/api/" + version.Version
	}
	return "/apis/" + version.String()
}

func readDocument(ctx context.Context, client rest.Interface, path, kind string, into any) error {
	body, err := client.Get().AbsPath(path).SetHeader("Accept", "application/json").Do(ctx).Raw()
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%s %w", path, errNoDocument)
	}
	if err != nil {
		return err
	}
	var header metav1.TypeMeta
	if json.Unmarshal(body, &header) != nil || header.Kind != kind || json.Unmarshal(body, into) != nil {
		return fmt.Errorf("the answer to %s is no %s", path, kind)
	}
	return nil
}

// Aggregated tells whether another server stands behind an API version. Such a server may ignore dryRun and really
// write, as Cozystack's does, so it must never be sent a dry run. On an error, assume that it is aggregated.
func Aggregated(ctx context.Context, client rest.Interface, version schema.GroupVersion) (bool, error) {
	switch version.Group {
	case "apiextensions.k8s.io", "apiregistration.k8s.io":
		return false, nil
	}
	if scheme.Scheme.IsGroupRegistered(version.Group) {
		return false, nil
	}
	var service struct {
		Spec struct{ Service *struct{} }
	}
	path := "/apis/apiregistration.k8s.io/v1/apiservices/" + version.Version + "." + version.Group
	if err := readDocument(ctx, client, path, "APIService", &service); err != nil {
		return true, err
	}
	return service.Spec.Service != nil, nil
}
