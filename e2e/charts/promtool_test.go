//go:build promtool

package charts

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

// `make test-alerts` runs this. It has a build tag so that `make test` needs nothing but Go.
func TestAlertsUnderPromtool(t *testing.T) {
	const values = "alerts: {enabled: true, runbookURL: 'https://example.com/recovery', ruleLabels: {team: platform}}"
	rules, err := yaml.Marshal(render(t, "cozymigrate", values).of("PrometheusRule")[0].Object["spec"])
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), rules, 0o600))

	for _, args := range [][]string{{"check", "rules", "rules.yaml"}, {"test", "rules", "alerts.yaml"}} {
		cmd := exec.CommandContext(t.Context(), "promtool", args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
}
