package runnertest

import (
	"encoding/base64"
	"strings"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

// StartTenant starts a further cluster, and makes it a tenant of c as Cozystack would: with a HelmRelease of that
// "namespace/name", and a Secret with its kubeconfig. Migrations with InTenants that run on c then reach it, and Sweep
// strikes their writes there too.
func (c *Cluster) StartTenant(name string, options Options) *Cluster {
	c.t.Helper()
	namespace, release, qualified := strings.Cut(name, "/")
	if !qualified {
		c.t.Fatalf("a tenant is named namespace/name, not %q", name)
	}
	tenant := start(c.t, c.owner, options)
	tenant.site.name = name
	c.site.tenants = append(c.site.tenants, tenant.site)

	c.site.bed.InstallFlux(c.t)
	c.site.bed.Namespace(c.t, namespace)
	kubeconfig := base64.StdEncoding.EncodeToString(testbed.Kubeconfig(c.t, tenant.site.proxy.Config))
	c.site.bed.Applyf(c.t, `
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {namespace: %[1]q, name: %[2]q, labels: {apps.cozystack.io/application.kind: Kubernetes}}
spec: {interval: 5m, chartRef: {kind: OCIRepository, name: kubernetes}}
---
apiVersion: v1
kind: Secret
metadata: {namespace: %[1]q, name: "%[2]s-admin-kubeconfig"}
data: {super-admin.conf: %[3]q, super-admin.svc: %[3]q}`, namespace, release, kubeconfig)
	return tenant
}

// Tenant returns a tenant that StartTenant has started, as in the Setup of a Shared.
func (c *Cluster) Tenant(name string) *Cluster {
	c.t.Helper()
	for _, s := range c.site.tenants {
		if s.name == name {
			return &Cluster{Config: s.bed.Config, t: c.t, owner: c.owner, site: s}
		}
	}
	c.t.Fatalf("there is no tenant %s; start it with StartTenant", name)
	return nil
}
