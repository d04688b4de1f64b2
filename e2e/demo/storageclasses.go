package main

import (
	"fmt"
	"io"

	"github.com/cozystack/cozymigrate/e2e/internal/helm"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// rights opens only the widgets' group to rewriting, so that no wildcard covers for a missing rule.
const rights = "storageVersions: {groups: [example.com]}\n"

// moveStorageClasses shows the set storage-classes, and returns the clusters as it left them.
func moveStorageClasses(t testbed.T, out io.Writer) *world {
	heading(out, "Storage classes: starting a management cluster and two tenants, at version 35")
	w := newWorld(t)
	chart := helm.Release{
		Cluster: w.management, Chart: "cozymigrate", Namespace: platform.Namespace, Name: "cozymigrate",
	}
	chart.Deploy(t, rights+"migrations: {enabled: false}")
	before := w.observe(t)

	heading(out, "helm install tenant-storage, for each tenant")
	for _, tenant := range w.tenants() {
		w.offerClasses(t, tenant)
		fmt.Fprintf(out, "%s has the classes %s\n", tenant.name, tenant.classes(t))
	}

	heading(out, "cozymigrate plan")
	cozymigrate(t, out, w.node, w.management, "plan")

	heading(out, "helm upgrade cozymigrate, whose hook Job prints:")
	err := chart.TryDeploy(t, rights)
	w.node.Dump(out)
	testbed.Must(t, err)

	heading(out, "cozymigrate status")
	cozymigrate(t, out, w.node, w.management, "status")

	heading(out, "Read back from the clusters")
	testbed.Must(t, compare(out, before, w.observe(t)))
	return w
}
