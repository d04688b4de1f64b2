package cozystack_test

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/cozystack/cozymigrate/runner/runnertest"
)

const kept = `{metadata: {annotations: {helm.sh/resource-policy: keep}}}`

// A fixture is an object, and what a migration must make of it. Unless it says otherwise, that is to leave it alone.
type fixture struct {
	apiVersion, kind string
	// name is namespace/name for a namespaced kind.
	name string
	// fields are YAML merge patches, which together give the object.
	fields []string

	// change is the YAML merge patch that the migration amounts to.
	change           string
	deleted, created bool
}

func object(apiVersion, kind, name string, fields ...string) fixture {
	return fixture{apiVersion: apiVersion, kind: kind, name: name, fields: fields}
}

func (f fixture) gets(change string) fixture {
	f.change = change
	return f
}

func (f fixture) isDeleted() fixture {
	f.deleted = true
	return f
}

func (f fixture) isCreated() fixture {
	f.created = true
	return f
}

// given creates the fixtures, and returns a function that checks what has become of them.
func given(t *testing.T, c *runnertest.Cluster, fixtures ...fixture) (check func()) {
	t.Helper()
	before := make([]*unstructured.Unstructured, len(fixtures))
	namespaces := map[string]bool{"": true}
	for i, f := range fixtures {
		namespace, name := path.Split(f.name)
		if namespace = strings.TrimSuffix(namespace, "/"); !namespaces[namespace] {
			namespaces[namespace] = true
			c.Apply(`{apiVersion: v1, kind: Namespace, metadata: {name: ` + namespace + `}}`)
		}
		manifest := fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "metadata": {"namespace": %q, "name": %q}}`,
			f.apiVersion, f.kind, namespace, name)
		if manifest = merge(t, manifest, f.fields...); f.created {
			before[i] = &unstructured.Unstructured{}
			require.NoError(t, before[i].UnmarshalJSON([]byte(manifest)))
			continue
		}
		c.Apply(manifest)
		before[i] = c.Get(f.apiVersion, f.kind, f.name)
	}
	return func() {
		t.Helper()
		for i, f := range fixtures {
			f.check(t, before[i], c.Get(f.apiVersion, f.kind, f.name))
		}
	}
}

func (f fixture) check(t *testing.T, before, after *unstructured.Unstructured) {
	t.Helper()
	what := f.kind + " " + f.name
	if f.kind == "CustomResourceDefinition" { // The API server writes to these too.
		assert.Equal(t, f.deleted, after == nil || after.GetDeletionTimestamp() != nil, "%s is deleted", what)
		return
	}
	switch {
	case f.deleted:
		assert.Nil(t, after, what)
	case after == nil:
		t.Errorf("%s does not exist", what)
	case f.created:
		assert.JSONEq(t, contents(t, before), contents(t, after), what)
	case f.change == "":
		assert.Equal(t, before.Object, after.Object, "%s must be left alone", what)
	default:
		assert.JSONEq(t, merge(t, contents(t, before), f.change), contents(t, after), what)
		assert.Equal(t, before.GetUID(), after.GetUID(), what)
	}
}

// contents is an object as JSON, without the fields that the API server keeps for itself.
func contents(t *testing.T, object *unstructured.Unstructured) string {
	t.Helper()
	object = object.DeepCopy()
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	data, err := json.Marshal(object.Object)
	require.NoError(t, err)
	return string(data)
}

func merge(t *testing.T, document string, patches ...string) string {
	t.Helper()
	merged := []byte(document)
	for _, patch := range patches {
		asJSON, err := yaml.YAMLToJSON([]byte(patch))
		require.NoError(t, err, patch)
		merged, err = jsonpatch.MergePatch(merged, asJSON)
		require.NoError(t, err, patch)
	}
	return string(merged)
}

func labels(entries string) string { return `{metadata: {labels: {` + entries + `}}}` }

func values(mapping string) string { return `{spec: {values: ` + mapping + `}}` }

func ownedBy(release string) string {
	return fmt.Sprintf(`{metadata: {annotations: {meta.helm.sh/release-name: %q}}}`, release)
}

func release(name string, fields ...string) fixture {
	const required = `{spec: {interval: 5m, chartRef: {kind: ExternalArtifact, name: app}}}`
	return object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, append([]string{required}, fields...)...)
}

// app is an app of some kind. With empty settings, its release has no values at all.
func app(kind, name, settings string) fixture {
	return release("apps/"+name, labels("apps.cozystack.io/application.kind: "+kind), values(settings))
}

func claim(name string, fields ...string) fixture {
	const required = `{spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`
	return object("v1", "PersistentVolumeClaim", name, append([]string{required}, fields...)...)
}

func deployment(name string) fixture {
	return object("apps/v1", "Deployment", name, `{spec: {selector: {matchLabels: {a: b}},
		template: {metadata: {labels: {a: b}}, spec: {containers: [{name: main, image: none}]}}}}`)
}
