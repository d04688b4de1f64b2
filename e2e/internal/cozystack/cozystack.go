// Package cozystack fills a test cluster with a model of Cozystack 1.0, in which all but migration 50 have work.
package cozystack

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// ChangesPerTenant and SystemChanges are how many changes an upgrade from 34 to 56 makes.
const (
	ChangesPerTenant = 19
	SystemChanges    = 7
)

var (
	//go:embed system.yaml
	system string
	//go:embed tenant.yaml
	tenant string
)

// Install creates the CRDs, the platform's own objects and the counter, at 34.
func Install(t testbed.T, c *testbed.Cluster) {
	t.Helper()
	c.InstallFlux(t)
	c.Apply(t, Read(t, "migrations/cozystack/testdata/crds.yaml"))
	c.Apply(t, system)
	platform.SetVersion(t, c, platform.Namespace, "34")
}

// AddTenants creates the namespaces tenant-0 to tenant-(n-1), with 20 objects each.
//
// The objects are applied on the server side, as by Helm 4. That is the costlier case: an edit of such an object takes
// a second write, to hand the fields back.
func AddTenants(t testbed.T, c *testbed.Cluster, n int) {
	t.Helper()
	groups, err := restmapper.GetAPIGroupResources(c.Client.Discovery())
	testbed.Must(t, err)
	mapper := restmapper.NewDiscoveryRESTMapper(groups)
	platform.Times(n, func(i int) {
		for manifest := range strings.SplitSeq(strings.ReplaceAll(tenant, "$TENANT", fmt.Sprint("tenant-", i)), "\n---\n") {
			apply(t, c, mapper, manifest)
		}
	})
}

// apply spares the discovery that the testbed's own makes for each object.
func apply(t testbed.T, c *testbed.Cluster, mapper meta.RESTMapper, manifest string) {
	t.Helper()
	var object unstructured.Unstructured
	testbed.Must(t, yaml.Unmarshal([]byte(manifest), &object))
	mapping, err := mapper.RESTMapping(object.GroupVersionKind().GroupKind(), object.GroupVersionKind().Version)
	testbed.Must(t, err)
	_, err = c.Dynamic.Resource(mapping.Resource).Namespace(object.GetNamespace()).
		Apply(t.Context(), object.GetName(), &object, metav1.ApplyOptions{FieldManager: "helm-controller"})
	testbed.Must(t, err)
}

// Read returns a file of the repository.
func Read(t testbed.T, path string) string {
	t.Helper()
	root, err := binary.Root()
	testbed.Must(t, err)
	data, err := os.ReadFile(filepath.Join(root, path))
	testbed.Must(t, err)
	return string(data)
}
