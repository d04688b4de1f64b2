// Package runnertest tests migrations on a real kube-apiserver and etcd, on loopback.
//
// The servers come from the folder in COZYMIGRATE_CONTROL_PLANE, from PATH, or from conda-forge if micromamba is
// installed. Otherwise they are built from Go modules once, which takes minutes. Under -short, the tests are skipped.
package runnertest

import (
	"io/fs"
	"path/filepath"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

const (
	namespace = "cozy-system"
	counter   = "runnertest-version"
)

// Options say what a cluster needs beyond an API server.
type Options struct {
	// Controllers starts a controller manager, for garbage collection, workloads and volumes. No pod ever runs.
	Controllers bool
	// Flux installs the HelmRelease CRD.
	Flux bool
}

// Cluster lasts as long as its test. Migrations get cozy-system, which exists, as Env.Namespace.
type Cluster struct {
	// Config is an administrator's.
	Config *rest.Config

	t testing.TB
	// owner's cleanups stop the servers. It outlives t if the cluster is shared.
	owner testbed.T
	site  *site
}

// site is a running cluster, and what its test has said about it.
type site struct {
	// name is a tenant's namespace/name. It is empty for the cluster that migrations run from.
	name    string
	options Options
	bed     *testbed.Cluster
	// proxy is how migrations reach the cluster.
	proxy   *testbed.Proxy
	tenants []*site
	ignored []rule
}

// Start starts a cluster, in a few seconds. Many tests can do with one: see Shared.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	return start(t, t, options)
}

func start(t testing.TB, owner testbed.T, options Options) *Cluster {
	t.Helper()
	bed := testbed.Start(owner, testbed.Options{Controllers: options.Controllers})
	bed.Namespace(t, namespace)
	if options.Flux {
		bed.InstallFlux(t)
	}
	s := &site{options: options, bed: bed, proxy: bed.Proxy(owner, nil)}
	return &Cluster{Config: bed.Config, t: t, owner: owner, site: s}
}

// Apply applies YAML documents on the server side, in order. It returns once the CRDs among them are served.
func (c *Cluster) Apply(manifests string) {
	c.t.Helper()
	c.site.bed.Apply(c.t, manifests)
}

// ApplyFiles is Apply for files, such as CRDs. A folder stands for the YAML and JSON files below it, in name order.
func (c *Cluster) ApplyFiles(paths ...string) {
	c.t.Helper()
	for _, root := range paths {
		applied := 0
		testbed.Must(c.t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			if path == root || slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)) {
				c.site.bed.ApplyFile(c.t, path)
				applied++
			}
			return nil
		}))
		if applied == 0 {
			c.t.Fatalf("%s has no YAML or JSON file", root)
		}
	}
}

// Get reads an object, or returns nil if there is none. The name is "namespace/name" for a namespaced kind.
func (c *Cluster) Get(apiVersion, kind, name string) *unstructured.Unstructured {
	c.t.Helper()
	return c.site.bed.Get(c.t, apiVersion, kind, name)
}

// sites are the cluster and its tenants.
func (c *Cluster) sites() []*site { return append([]*site{c.site}, c.site.tenants...) }

// snapshot returns a function that puts the cluster and its tenants back as they are now.
func (c *Cluster) snapshot() (restore func()) {
	c.t.Helper()
	var restores []func(testbed.T)
	for _, s := range c.sites() {
		restores = append(restores, s.bed.Snapshot(c.t))
	}
	return func() {
		c.t.Helper()
		for _, restore := range restores {
			restore(c.t)
		}
	}
}
