package cozystack_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// crd has a finalizer that nobody removes, so a migration that waited for it would never end.
func crd(plural, group string) fixture {
	return object("apiextensions.k8s.io/v1", "CustomResourceDefinition", plural+"."+group, fmt.Sprintf(`{
		metadata: {finalizers: [example.com/stuck]},
		spec: {group: %s, scope: Cluster, names: {plural: %s, kind: Old%[2]s},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`, group, plural))
}

var dashboardCRDs = func() (s scenario) {
	s.typical = []fixture{crd("breadcrumbs", "dashboard.cozystack.io").isDeleted()}
	s.others = []fixture{crd("themes", "dashboard.cozystack.io"), crd("sidebars", "dashboard.example.com")}
	for plural := range strings.FieldsSeq(`breadcrumbsinside cfomappings customcolumnsoverrides customformsoverrides
		customformsprefills factories marketplacepanels navigations sidebars tableurimappings`) {
		s.others = append(s.others, crd(plural, "dashboard.cozystack.io").isDeleted())
	}
	return s
}()

// A sweep spares the counter, so e2e/cozystack strikes this migration's write.
func TestOnlyTheCounterIsProtected(t *testing.T) {
	c := shared.Turn(t)
	check := given(t, c, object("v1", "ConfigMap", "cozy-system/cozystack"))
	require.NoError(t, c.Run(migration(42)).Err)
	check()
	counter := c.Get("v1", "ConfigMap", "cozy-system/runnertest-version")
	assert.Equal(t, map[string]string{"platform.cozystack.io/no-delete": "true"}, counter.GetLabels())
	assert.Equal(t, map[string]any{"version": "43"}, counter.Object["data"])
}

var tenantsShard = scenario{
	typical: []fixture{deployment("cozy-fluxcd/flux-tenants").isDeleted()},
	others: []fixture{
		release("apps/on-another-shard", labels("sharding.fluxcd.io/key: shard0")),
		deployment("cozy-fluxcd/flux"),
		deployment("apps/flux-tenants"),
	},
}

func TestAShardInUseStaysAndHoldsNothingBack(t *testing.T) {
	c := shared.Turn(t)
	check := given(t, c,
		deployment("cozy-fluxcd/flux-tenants"), release("tenant-a/csi", labels("sharding.fluxcd.io/key: tenants")))
	result := c.Run(migration(44))
	require.NoError(t, result.Err)
	assert.Empty(t, result.Pending)
	check()
}

func kubeadm(kind, name, manager string) fixture {
	return object("bootstrap.cluster.x-k8s.io/v1beta1", kind, "capi/"+name,
		labels("app.kubernetes.io/managed-by: "+manager))
}

var kubeadmConfigs = scenario{
	typical: []fixture{
		kubeadm("KubeadmConfigTemplate", "md0", "Helm").gets(kept),
		kubeadm("KubeadmConfig", "md0-abcde", "Helm").gets(kept),
	},
	others: []fixture{
		kubeadm("KubeadmConfigTemplate", "by-hand", "kubectl"),
		kubeadm("KubeadmConfig", "by-hand", "kubectl"),
		object("v1", "Secret", "capi/md0", labels("app.kubernetes.io/managed-by: Helm")),
	},
}

func namespace(name string, fields ...string) fixture {
	return object("v1", "Namespace", name, fields...)
}

func below(tenants ...string) string {
	var entries string
	for _, tenant := range tenants {
		entries += "tenant.cozystack.io/tenant-" + tenant + `: "", `
	}
	return labels(entries)
}

var tenantNamespaces = scenario{
	typical: []fixture{namespace("tenant-a-b-c").gets(below("root", "a", "a-b", "a-b-c"))},
	others: []fixture{
		namespace("tenant-a", labels("own: label, tenant.cozystack.io/tenant-a: x")).gets(below("root", "a")),
		namespace("tenant-x--z").gets(below("root", "x", "x--z")),
		namespace("tenant-rooted").gets(below("root", "rooted")),
		namespace("tenant-done", below("root", "done")),
		namespace("tenant-root"),
		namespace("tenants"),
		namespace("cozy-tenant-a"),
	},
}

var linstorAdmission = scenario{
	typical: []fixture{deployment("cozy-linstor/linstor-scheduler-admission").isDeleted()},
	others:  []fixture{deployment("cozy-linstor/linstor-scheduler"), deployment("apps/linstor-scheduler-admission")},
}

const fluxFinalizer = `{metadata: {finalizers: [finalizers.fluxcd.io]}}`

func addOn(suffix string) string {
	return `{spec: {chartRef: {name: cozystack-kubernetes-application-kubevirt-kubernetes-` + suffix + `}}}`
}

var tenantFlux = scenario{
	typical: []fixture{release("k8s/fluxcd", addOn("fluxcd"), fluxFinalizer).isDeleted()},
	others: []fixture{
		release("k8s/operator", addOn("fluxcd-operator"), fluxFinalizer, `{spec: {suspend: true}}`).isDeleted(),
		release("k8s/never-reconciled", addOn("fluxcd")).isDeleted(),
		release("k8s/longer-name", addOn("fluxcd-extras"), fluxFinalizer),
		release("k8s/cilium", addOn("cilium"), fluxFinalizer),
		release("k8s/no-chart-ref", fluxFinalizer, `{spec: {chartRef: null,
			chart: {spec: {chart: fluxcd, sourceRef: {kind: HelmRepository, name: charts}}}}}`),
	},
}
