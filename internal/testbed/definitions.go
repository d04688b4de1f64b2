package testbed

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
)

// awaitDefinitions waits until discovery shows each named CRD at the versions that it now serves, or not at all if it
// is gone. The API server learns of a change to a CRD only some time after it is stored.
func (c *Cluster) awaitDefinitions(t T, names []string) {
	t.Helper()
	t = untiring{t}
	for _, name := range names {
		Eventually(t, "discovery to agree with the CRD "+name, func() error {
			var crd apiextensionsv1.CustomResourceDefinition
			if err := c.read(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+name, &crd); err != nil {
				return err
			}
			want := sets.New[string]()
			for _, version := range crd.Spec.Versions {
				if version.Served {
					want.Insert(version.Name)
				}
			}
			got, err := c.servedVersions(t, name)
			if err == nil && !got.Equal(want) {
				err = fmt.Errorf("it shows %v, not %v", sets.List(got), sets.List(want))
			}
			return err
		})
	}
}

func (c *Cluster) servedVersions(t T, name string) (sets.Set[string], error) {
	plural, groupName, _ := strings.Cut(name, ".")
	var group metav1.APIGroup
	if err := c.read(t, "/apis/"+groupName, &group); err != nil {
		return nil, err
	}
	served := sets.New[string]()
	for _, version := range group.Versions {
		var list metav1.APIResourceList
		if err := c.read(t, "/apis/"+version.GroupVersion, &list); err != nil {
			return nil, err
		}
		if list.GroupVersion == "" {
			return nil, fmt.Errorf("it lists %s, which is not served", version.GroupVersion)
		}
		if slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == plural }) {
			served.Insert(version.Version)
		}
	}
	return served, nil
}

// read decodes the JSON at a path, and leaves into alone if there is none.
func (c *Cluster) read(t T, path string, into any) error {
	body, err := c.Client.Discovery().RESTClient().Get().AbsPath(path).DoRaw(t.Context())
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

// untiring is a T that still works in a cleanup, by when a test's own context has ended.
type untiring struct{ T }

func (u untiring) Context() context.Context { return context.WithoutCancel(u.T.Context()) }
