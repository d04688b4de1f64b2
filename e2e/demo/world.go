package main

import (
	"fmt"
	"io"

	"github.com/cozystack/cozymigrate/e2e/internal/helm"
	"github.com/cozystack/cozymigrate/e2e/internal/node"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// world is a management cluster and its tenants.
type world struct {
	management  *testbed.Cluster
	node        *node.Node
	widgets     platform.Widgets
	alpha, beta tenant
}

type tenant struct {
	*testbed.Cluster
	namespace, name string // of its HelmRelease in the management cluster
}

func (w *world) tenants() []tenant { return []tenant{w.alpha, w.beta} }

// newWorld builds a platform at version 35.
func newWorld(t testbed.T) *world {
	w := &world{management: testbed.Start(t, testbed.Options{Controllers: true})}
	w.node = node.Run(t, w.management)
	w.management.InstallFlux(t)
	platform.SetVersion(t, w.management, platform.Namespace, "35")
	w.widgets = platform.OldWidgets(t, w.management, "example.com", 50)
	w.management.Apply(t, `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: replicated, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: linstor.csi.linbit.com
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fast}
provisioner: linstor.csi.linbit.com`)

	w.alpha = w.newTenant(t, "alpha", `values: {storageClass: replicated, host: alpha.example.com}`)
	w.claim(t, w.alpha, "uploads", "replicated")
	w.claim(t, w.alpha, "cache", "fast")

	w.beta = w.newTenant(t, "beta", `valuesFrom: [{kind: Secret, name: beta-values}]`)
	w.management.Applyf(t, `
apiVersion: v1
kind: Secret
metadata: {name: beta-values, namespace: tenant-beta}
stringData: {values.yaml: %q}`, "storageClass: replicated\nhost: beta.example.com # by hand\n")
	w.claim(t, w.beta, "backups", "replicated")
	w.claim(t, w.beta, "database", "replicated")
	platform.Deployment(t, w.beta.Cluster, "default", "database", 1, "database")
	return w
}

func (w *world) newTenant(t testbed.T, name, spec string) tenant {
	created := tenant{testbed.Start(t, testbed.Options{Controllers: true}), "tenant-" + name, name}
	node.Pretend(t, created.Cluster)
	platform.Tenant(t, w.management, created.namespace, name, spec, testbed.Kubeconfig(t, created.Config))
	platform.TenantClasses(t, created.Cluster, "kubevirt")
	created.Patch(t, "storage.k8s.io/v1", "StorageClass", "kubevirt",
		`{"metadata":{"annotations":{"`+defaultClass+`":"true"}}}`)
	return created
}

func (w *world) claim(t testbed.T, in tenant, name, infraClass string) {
	platform.Claim(t, in.Cluster, "default", name)
	platform.InfraClaim(t, w.management, in.namespace, platform.VolumeName("default", name), infraClass)
}

// offerClasses installs tenant-storage for a tenant, and does what Flux would do with its HelmRelease.
func (w *world) offerClasses(t testbed.T, to tenant) {
	storage := helm.Release{
		Cluster: w.management, Chart: "tenant-storage", Namespace: to.namespace, Name: to.name + "-storage",
	}
	storage.Deploy(t, "cluster: "+to.name)
	helm.Reconcile(t, w.management, to.namespace+"/"+to.name+"-storage-classes", to.Cluster)
}

func (w *world) invite(out io.Writer) {
	fmt.Fprintf(out, "\nThe clusters stay up until Ctrl-C. In another terminal:\n\n")
	fmt.Fprintf(out, "  export KUBECONFIG=%s\n", w.management.Kubeconfig)
	fmt.Fprintf(out, "  %s status\n  kubectl get migrationstatus,helmreleases -A\n", w.node.Program())
	for _, tenant := range w.tenants() {
		fmt.Fprintf(out, "  kubectl --kubeconfig %s get storageclasses,pvc  # tenant %s\n", tenant.Kubeconfig, tenant.name)
	}
	fmt.Fprintf(out, "\nTo finish the pending PVC:\n\n")
	fmt.Fprintf(out, "  kubectl --kubeconfig %s delete deployment database\n", w.beta.Kubeconfig)
	fmt.Fprintln(out, "  kubectl -n cozy-system create job again --from=cronjob/cozymigrate")
}
