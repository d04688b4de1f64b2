// Package platform fills test clusters with what a Cozystack installation holds.
package platform

import (
	"encoding/base64"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/migrations"
)

// Where the counter is, and the API version of HelmRelease.
const (
	Namespace = "cozy-system"
	Counter   = "cozystack-version"
	FluxAPI   = "helm.toolkit.fluxcd.io/v2"
)

// Target is the version after the last migration.
var Target = strconv.Itoa(migrations.All()[len(migrations.All())-1].From + 1)

// SetVersion creates or sets the counter in a namespace, creating that too.
func SetVersion(t testbed.T, c *testbed.Cluster, namespace, version string) {
	t.Helper()
	c.Namespace(t, namespace)
	c.Applyf(
		t,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s}, data: {version: %q}}`,
		Counter,
		namespace,
		version,
	)
}

// Version reads the counter in a namespace, or "" if there is none.
func Version(t testbed.T, c *testbed.Cluster, namespace string) string {
	t.Helper()
	counter := c.Get(t, "v1", "ConfigMap", namespace+"/"+Counter)
	if counter == nil {
		return ""
	}
	version, _, err := unstructured.NestedString(counter.Object, "data", "version")
	testbed.Must(t, err)
	return version
}

// Release creates a Cozystack app of some kind. spec holds further entries of a YAML flow mapping,
// such as `values: {a: 1}`.
func Release(t testbed.T, c *testbed.Cluster, kind, namespace, name, spec string) {
	t.Helper()
	c.Namespace(t, namespace)
	c.Applyf(t, `
apiVersion: %s
kind: HelmRelease
metadata: {name: %s, namespace: %s, labels: {apps.cozystack.io/application.kind: %s}}
spec: {interval: 5m, chartRef: {kind: OCIRepository, name: app}, %s}`, FluxAPI, name, namespace, kind, spec)
}

// Tenant creates a Kubernetes app and the Secret with its kubeconfig.
func Tenant(t testbed.T, c *testbed.Cluster, namespace, name, spec string, kubeconfig []byte) {
	t.Helper()
	Release(t, c, "Kubernetes", namespace, name, spec)
	c.Applyf(t, `
apiVersion: v1
kind: Secret
metadata: {name: %s-admin-kubeconfig, namespace: %s}
data: {super-admin.svc: %[3]q, super-admin.conf: %[3]q}`,
		name, namespace, base64.StdEncoding.EncodeToString(kubeconfig))
}
