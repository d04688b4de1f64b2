package charts

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/internal/testbed"
)

// helm4 runs the Helm 4 CLI.
func helm4(t *testing.T, args ...string) string {
	t.Helper()
	testbed.SkipIfShort(t)
	path, err := testbed.Helm4()
	require.NoError(t, err, "finding Helm 4")
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir()}, &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "helm %v:\n%s%s", args, out, &stderr)
	return string(out)
}

func TestHelm4LintsAndRendersTheSame(t *testing.T) {
	t.Parallel()
	for _, chart := range []string{"cozymigrate", "tenant-storage", "tenant-storage-classes"} {
		r := offline(chart)
		helm4(t, "lint", "--strict", r.Path(t))
		assert.ElementsMatch(t, render(t, chart, ""),
			parse(t, helm4(t, "template", r.Name, r.Path(t), "--namespace", r.Namespace)))
	}
}

func subchartUnderHelm4(t *testing.T, s site) {
	parent := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(parent, "charts", "cozymigrate"), os.DirFS(s.Path(t))))
	require.NoError(t, os.WriteFile(filepath.Join(parent, "Chart.yaml"), []byte(`
apiVersion: v2
name: platform
version: 1.0.0
dependencies: [{name: cozymigrate, version: "*", condition: cozymigrate.enabled}]`), 0o600))
	deploy := func(values string) string {
		return helm4(t, "upgrade", "--install", "platform", parent, "--kubeconfig", s.Cluster.Kubeconfig,
			"--namespace", s.Namespace,
			"--render-subchart-notes", "--set", "global.domain=example.com,cozymigrate.enabled=true",
			"--set", "cozymigrate.counter.namespace="+s.Namespace, "--set", values)
	}

	assert.Contains(t, deploy("cozymigrate.migrations.targetVersion=36"), "--from=cronjob/platform")
	assert.Equal(t, "36", s.version(t))
	deploy("cozymigrate.migrations.targetVersion=38")
	assert.Equal(t, "38", s.version(t))
}
