package storageversion

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const (
	sizeOnly = "size: {type: string}"
	withMore = sizeOnly + ", legacy: {type: string}, " +
		"parts: {type: array, items: {type: object, properties: {tag: {type: string}}}}"
	newParts = sizeOnly + ", parts: {type: array, items: {type: object}}"
)

// define gives the widgets' spec the fields old in v1alpha1, and the fields current in v1.
func define(t *testing.T, w platform.Widgets, storage, old, current, unserved string) {
	t.Helper()
	version := func(name, fields string) string {
		return fmt.Sprintf("{name: %s, served: %t, storage: %t, schema: {openAPIV3Schema: "+
			"{type: object, properties: {spec: {type: object, properties: {%s}}}}}}",
			name, name != unserved, name == storage, fields)
	}
	w.Cluster.Applyf(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s}
spec: {group: %s, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [%s, %s]}`,
		w.Name(), w.Group, version("v1alpha1", old), version("v1", current))
	testbed.Eventually(t, "the versions to be served as defined", func() error {
		for _, name := range []string{"v1alpha1", "v1"} {
			if _, err := w.Client(name).List(t.Context(), metav1.ListOptions{}); (err != nil) != (name == unserved) {
				return fmt.Errorf("listing %s gives %w", name, err)
			}
		}
		return nil
	})
}

// widgetsWithMore are three widgets stored as v1alpha1, of which two hold a field that only that version has.
func widgetsWithMore(t *testing.T, c *testbed.Cluster, group, current string) platform.Widgets {
	t.Helper()
	w := platform.Widgets{Cluster: c, Group: group}
	define(t, w, "v1alpha1", withMore, current, "")
	for name, spec := range map[string]string{"a": "legacy: precious", "b": "parts: [{tag: precious}]",
		"c": "size: small"} {
		c.Applyf(t, "{apiVersion: %s/v1alpha1, kind: Widget, metadata: {name: %s, namespace: default}, spec: {%s}}",
			group, name, spec)
	}
	define(t, w, "v1", withMore, current, "")
	w.Age(t)
	return w
}

func countPrecious(t *testing.T, w platform.Widgets) (n int) {
	for _, raw := range w.Cluster.Raw(t, w.Group+"/widgets/") {
		n += strings.Count(raw, "precious")
	}
	return n
}

func annotate(t *testing.T, w platform.Widgets, key, value string) {
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Annotations: map[string]string{key: value}}})
	require.NoError(t, err)
	w.PatchCRD(t, string(patch))
}

// acceptAsAdvised does what the printed command does.
func acceptAsAdvised(t *testing.T, w platform.Widgets, output string) {
	t.Helper()
	command := regexp.MustCompile(`kubectl annotate --overwrite crd ` + w.Name() + ` (\S+)='(\S+)'`)
	match := command.FindStringSubmatch(output)
	require.NotNil(t, match, output)
	annotate(t, w, match[1], match[2])
}

func oldFieldIsKept(t *testing.T, c *testbed.Cluster, group string) {
	w := widgetsWithMore(t, c, group, newParts)
	const loss = "would erase .spec.legacy, .spec.parts[].tag"
	assert.Contains(t, binary.Run(t, c.Kubeconfig, only(group, "--dry-run")...).Stdout, loss)

	run := binary.Run(t, c.Kubeconfig, only(group)...).Expect(t, 3)
	assert.Contains(t, run.Stdout, loss)
	assert.NotContains(t, run.Output(), "precious")
	assert.Equal(t, map[string]int{"v1alpha1": 2, "v1": 1}, w.InEtcd(t))
	assert.Equal(t, untrimmed, w.StoredVersions(t))

	// Another tool trims storedVersions, and a person names the resource.
	w.PatchCRD(t, `{"status":{"storedVersions":["v1"]}}`, "status")
	binary.Run(t, c.Kubeconfig, only(group, w.Name())...).Expect(t, 3)
	binary.Run(t, c.Kubeconfig, only(group)...).Expect(t, 3)
	assert.Equal(t, 2, countPrecious(t, w))

	annotate(t, w, "cozymigrate.cozystack.io/accept-loss", ".spec.parts")
	run = binary.Run(t, c.Kubeconfig, only(group)...).Expect(t, 3)
	assert.Equal(t, 1, countPrecious(t, w), "only the accepted field goes")
	acceptAsAdvised(t, w, run.Stdout)
	binary.OK(t, c.Kubeconfig, only(group)...)
	assertMigrated(t, w, 3)
}

func oldFieldCannotBeRead(t *testing.T, c *testbed.Cluster, group string) {
	w := widgetsWithMore(t, c, group, newParts)
	define(t, w, "v1", withMore, newParts, "v1alpha1")
	run := binary.Run(t, c.Kubeconfig, only(group)...).Expect(t, 3)
	assert.Contains(t, run.Stdout, "set served: true on v1alpha1")
	assert.Equal(t, 2, countPrecious(t, w))

	acceptAsAdvised(t, w, run.Stdout)
	binary.OK(t, c.Kubeconfig, only(group)...)
	assertMigrated(t, w, 3)
}

// The storage version is not served, so a rewrite would go through the schema of an older one.
func newFieldIsKept(t *testing.T, c *testbed.Cluster, group string) {
	w := platform.Widgets{Cluster: c, Group: group}
	define(t, w, "v1", sizeOnly, withMore, "")
	c.Applyf(t, "{apiVersion: %s/v1, kind: Widget, metadata: {name: a, namespace: default}, spec: {legacy: precious}}",
		group)
	define(t, w, "v1", sizeOnly, withMore, "v1")
	assert.Contains(t, binary.Run(t, c.Kubeconfig, only(group, w.Name())...).Expect(t, 3).Stdout, ".spec.legacy")
	assert.Equal(t, 1, countPrecious(t, w))
}

func webhookDropsAField(t *testing.T, c *testbed.Cluster, group string) {
	w := widgetsWithMore(t, c, group, newParts+", renamed: {type: string}")
	var called atomic.Bool
	useConversionWebhook(t, w, func(object map[string]any) {
		called.Store(true)
		spec, _ := object["spec"].(map[string]any)
		from, to := "legacy", "renamed"
		if object["apiVersion"] == group+"/v1alpha1" {
			from, to = to, from
		}
		if value, found := spec[from]; found {
			spec[to] = value
			delete(spec, from)
		}
	})
	testbed.Eventually(t, "the webhook to be used", func() error {
		if _, err := w.Client("v1").Get(t.Context(), "a", metav1.GetOptions{}); err != nil || !called.Load() {
			return fmt.Errorf("it is not, and a read gives %w", err)
		}
		return nil
	})

	run := binary.Run(t, c.Kubeconfig, only(group)...).Expect(t, 3)
	assert.Contains(t, run.Stdout, "storing default/b as v1 would erase .spec.parts[].tag")
	assert.Equal(t, map[string]int{"v1alpha1": 1, "v1": 2}, w.InEtcd(t), "a field that the webhook moves is no loss")
	assert.Equal(t, 2, countPrecious(t, w))
}

// Reading an object at the old version does not give it that version's defaults.
func oldDefaultIsNoLoss(t *testing.T, c *testbed.Cluster, group string) {
	const old = sizeOnly + ", mode: {type: string, default: auto}"
	w := platform.Widgets{Cluster: c, Group: group}
	define(t, w, "v1alpha1", old, sizeOnly, "")
	define(t, w, "v1", old, sizeOnly, "")
	w.Age(t)
	c.Applyf(t, "{apiVersion: %s/v1, kind: Widget, metadata: {name: a, namespace: default}, spec: {size: s}}", group)
	binary.OK(t, c.Kubeconfig, only(group)...)
	assertMigrated(t, w, 1)
}

func safeSchemasCostNothing(t *testing.T, c *testbed.Cluster, group string) {
	w := widgetsWithMore(t, c, group, withMore+", added: {type: string}")
	proxy := c.Proxy(t, func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		assert.NotContains(t, r.URL.Path, group+"/v1alpha1")
		next.ServeHTTP(reply, r)
	})
	binary.OK(t, proxy.Kubeconfig, only(group)...)
	assertMigrated(t, w, 3)
	assert.Equal(t, 2, countPrecious(t, w))
}
