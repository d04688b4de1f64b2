package charts

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

// mark is a migration that adds a key to the ConfigMap named marks. Helm must leave its braces alone.
func mark(namespace, key string) string {
	return fmt.Sprintf(`description: Leaves a mark.
steps:
  - {resource: configmaps, namespace: %s, name: marks, edit: '.data.%s = "{{ .Values }}"'}
`, namespace, key)
}

const markRules = `rbac: {namespaceRules: [{apiGroups: [""], resources: [configmaps], verbs: [get, list, patch]}]}`

func (s site) assertMarks(t *testing.T, release, version string, keys ...string) {
	t.Helper()
	want := map[string]any{"first": "there"}
	for _, key := range keys {
		want[key] = "{{ .Values }}"
	}
	assert.Equal(t, want, s.Cluster.Get(t, "v1", "ConfigMap", s.Namespace+"/marks").Object["data"])
	counter := s.Cluster.Get(t, "v1", "ConfigMap", fmt.Sprintf("%[1]s/%[2]s-%[1]s-version", s.Namespace, release))
	require.NotNil(t, counter)
	assert.Equal(t, map[string]any{"version": version}, counter.Object["data"])
	assert.Empty(t, counter.GetLabels()["platform.cozystack.io/no-delete"])
}

func (s site) createMarks(t *testing.T) {
	s.Cluster.Applyf(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: marks, namespace: %s}, data: {first: there}}",
		s.Namespace)
}

func inlineMigrations(t *testing.T, s site) {
	s.createMarks(t)
	values := func(files string) string {
		return "standalone: true\n" + markRules + "\nmigrations: {hooks: [pre-upgrade], retries: 0, files: {" + files + "}}"
	}
	first := fmt.Sprintf("1-a.yaml: %q", mark(s.Namespace, "a"))
	s.Deploy(t, values(first))
	s.assertMarks(t, s.Name, "2")

	const asValues = `2-b.yaml: {description: B., steps: [{resource: configmaps, namespace: %s, name: marks, edit: %q}]}`
	s.Deploy(t, values(first+", "+fmt.Sprintf(asValues, s.Namespace, `.data.b = "{{ .Values }}"`)))
	s.assertMarks(t, s.Name, "3", "b")
	assert.Equal(t, "35", s.version(t), "Cozystack's counter is not ours")
}

// Version 1 of a chart does not use cozymigrate, and version 2 brings migrations in a folder.
func parentsMigrations(t *testing.T, s site) {
	s.createMarks(t)
	ours := s.Path(t)
	s.Name, s.Chart = "shop", t.TempDir()
	write := func(files map[string]string) {
		require.NoError(t, os.RemoveAll(s.Chart))
		tree := fstest.MapFS{"Chart.yaml": {Data: []byte("{apiVersion: v2, name: shop, version: 1.0.0}")}}
		for name, content := range files {
			tree[name] = &fstest.MapFile{Data: []byte(content)}
		}
		require.NoError(t, os.CopyFS(s.Chart, tree))
		if files != nil {
			require.NoError(t, os.CopyFS(filepath.Join(s.Chart, "charts", "cozymigrate"), os.DirFS(ours)))
		}
	}
	write(nil)
	s.Deploy(t, "")

	files := map[string]string{
		"values.yaml": "cozymigrate: {standalone: true, migrations: {fromParent: true, hooks: [pre-upgrade], retries: 0}, " +
			markRules + "}",
		"templates/migrations.yaml": `{{ include "cozymigrate.migrations" . }}`,
		"migrations/1-a.yaml":       mark(s.Namespace, "a"),
		"migrations/2-b.yaml":       mark(s.Namespace, "b"),
	}
	write(files)
	s.Deploy(t, "")
	s.assertMarks(t, "shop", "3", "a", "b")

	files["migrations/3-broken.yaml"] = "steps: [{resource: configmaps, edti: .}]"
	write(files)
	require.Error(t, s.TryDeploy(t, ""))
	scheduled := s.Cluster.Get(t, "v1", "ConfigMap", s.Namespace+"/shop-cozymigrate-migrations")
	assert.NotContains(t, scheduled.Object["data"], "3-broken.yaml", "the CronJob keeps the deployed release's files")
}

func TestStandaloneHasNothingOfCozystack(t *testing.T) {
	all := render(t, "cozymigrate", "{standalone: true, migrations: {configMap: mine}}")
	pod := one[batchv1.Job](t, all, "Job").Spec.Template
	assert.NotContains(t, pod.Labels, "policy.cozystack.io/allow-to-apiserver")
	assert.Subset(t, pod.Spec.Containers[0].Args,
		[]string{"--no-builtin", "--storage-versions=off", "--missing-counter=stamp"})
	assert.Equal(t, corev1.LocalObjectReference{Name: "mine"}, pod.Spec.Volumes[1].ConfigMap.LocalObjectReference)
	assert.Equal(t, []string{statusCRD}, all.of("CustomResourceDefinition").names())

	underArgo := hookArgs(t, "{standalone: true, migrations: {missingCounter: migrate}}")
	assert.Contains(t, underArgo, "--missing-counter=migrate")
}

func TestAChartWithNoMigrationYetStarts(t *testing.T) {
	for _, values := range []string{"standalone: true", "migrations: {builtin: false}"} {
		args := hookArgs(t, values)
		assert.Contains(t, args, "--builtin=none")
		assert.NotContains(t, args, "--no-builtin", "with no target and no folder, that is wrong usage")
	}
}
