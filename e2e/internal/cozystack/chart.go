package cozystack

import (
	"os"
	"path/filepath"
	"testing/fstest"

	"github.com/cozystack/cozymigrate/e2e/internal/helm"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// Like Cozystack's, this platform chart renders the counter only where there is none.
const counterTemplate = `{{- if not (lookup "v1" "ConfigMap" "cozy-system" "cozystack-version") }}
apiVersion: v1
kind: ConfigMap
metadata: {name: cozystack-version, namespace: cozy-system, annotations: {helm.sh/resource-policy: keep}}
data: {version: {{ quote .Values.cozymigrate.migrations.targetVersion }} }
{{- end }}`

// OldChart returns the release of a platform chart from before the swap.
func OldChart(t testbed.T, c *testbed.Cluster) helm.Release {
	t.Helper()
	return writeChart(t, c, fstest.MapFS{})
}

// SwappedChart returns the same release with cozymigrate as a subchart, and the values of examples/cozystack.
func SwappedChart(t testbed.T, c *testbed.Cluster) helm.Release {
	t.Helper()
	release := writeChart(t, c, fstest.MapFS{
		"values.yaml":            {Data: []byte(Read(t, "examples/cozystack/values.yaml"))},
		"templates/counter.yaml": {Data: []byte(counterTemplate)},
	})
	subchart := os.DirFS(helm.Release{Chart: "cozymigrate"}.Path(t))
	testbed.Must(t, os.CopyFS(filepath.Join(release.Chart, "charts", "cozymigrate"), subchart))
	return release
}

func writeChart(t testbed.T, c *testbed.Cluster, files fstest.MapFS) helm.Release {
	t.Helper()
	files["Chart.yaml"] = &fstest.MapFile{Data: []byte("{apiVersion: v2, name: platform, version: 1.0.0}")}
	release := helm.Release{Cluster: c, Namespace: platform.Namespace, Name: "platform", Chart: t.TempDir()}
	testbed.Must(t, os.CopyFS(release.Chart, files))
	return release
}

// MountScripts stands in for the folder /migrations of Cozystack's image, which the test node's image lacks.
// Its one script fails if it is run. It returns the values that mount the folder, as entries of a flow mapping.
func MountScripts(t testbed.T, c *testbed.Cluster) string {
	t.Helper()
	c.Applyf(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: scripts, namespace: %s}, data: {"50": exit 1}}`,
		platform.Namespace)
	return `extraVolumes: [{name: scripts, configMap: {name: scripts}}],
		extraVolumeMounts: [{name: scripts, mountPath: /migrations}]`
}
