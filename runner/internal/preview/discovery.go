package preview

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// definition is the part of a CustomResourceDefinition that discovery shows.
type definition struct {
	Spec struct {
		Scope string
		Names struct {
			Plural, Singular, Kind string
			ShortNames             []string
		}
		Versions []struct {
			Name   string
			Served bool
		}
	}
}

func (t *transport) definitions() collection {
	return collection{t.cluster, "apiextensions.k8s.io", "customresourcedefinitions"}
}

// plannedResources returns the resources of a group that only the plan's own CustomResourceDefinitions define.
func (t *transport) plannedResources(group string) (resources []metav1.APIResource) {
	inGroup := func(key string) bool {
		_, rest, _ := strings.Cut(key, ".")
		return rest == group
	}
	for _, object := range t.picture.where(t.definitions(), inGroup) {
		var crd definition
		if !object.created || json.Unmarshal(object.data, &crd) != nil {
			continue
		}
		for _, version := range crd.Spec.Versions {
			if names := crd.Spec.Names; version.Served {
				resources = append(resources, metav1.APIResource{
					Name: names.Plural, SingularName: names.Singular, Kind: names.Kind, ShortNames: names.ShortNames,
					Version: version.Name, Namespaced: crd.Spec.Scope == "Namespaced",
					Verbs: []string{"create", "delete", "get", "list", "patch", "update"},
				})
			}
		}
	}
	return resources
}

// plannedKind is the kind of a resource that the server does not have yet, or else empty.
func (t *transport) plannedKind(r request) string {
	for _, resource := range t.plannedResources(r.Group) {
		if resource.Name == r.Resource && resource.Version == r.Version {
			return resource.Kind
		}
	}
	return ""
}

// discover adds the planned resources to the discovery documents of their group.
func (t *transport) discover(r request) (*http.Response, error) {
	resources := t.plannedResources(r.Group)
	if len(resources) == 0 {
		return t.next.RoundTrip(r.Request)
	}
	reply, err := t.send(r.derive(http.MethodGet, "", nil))
	if err != nil {
		return nil, err
	}
	if !reply.ok() && reply.code != http.StatusNotFound {
		return reply.to(r), nil
	}
	if r.Version == "" {
		var group metav1.APIGroup
		_ = json.Unmarshal(reply.body, &group) // A group that is missing has no versions.
		group.Kind, group.Name = "APIGroup", r.Group
		for _, resource := range resources {
			version := metav1.GroupVersionForDiscovery{
				GroupVersion: r.Group + "/" + resource.Version,
				Version:      resource.Version,
			}
			if !slices.Contains(group.Versions, version) {
				group.Versions = append(group.Versions, version)
			}
		}
		return jsonAnswer(http.StatusOK, group).to(r), nil
	}
	var list metav1.APIResourceList
	_ = json.Unmarshal(reply.body, &list) // A version that is missing has no resources.
	list.Kind, list.GroupVersion = "APIResourceList", r.GroupVersion().String()
	for _, resource := range resources {
		if resource.Version == r.Version {
			list.APIResources = append(list.APIResources, resource)
		}
	}
	return jsonAnswer(http.StatusOK, list).to(r), nil
}
