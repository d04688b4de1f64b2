// Package authors_test does what another platform's author does, in a module of its own.
package authors_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

const ours = "github.com/cozystack/cozymigrate"

func TestAnotherPlatformBuildsItsOwnRunner(t *testing.T) {
	root, err := binary.Root()
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(root, "examples/platform"))))
	bring := func(from, name, old, replacement string) {
		data, err := os.ReadFile(filepath.Join(from, name))
		require.NoError(t, err)
		data = bytes.ReplaceAll(data, []byte(old), []byte(replacement))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	goTool := func(args ...string) (string, error) {
		out, err := exec.CommandContext(t.Context(), "go", append([]string{"-C", dir}, args...)...).CombinedOutput()
		return string(out), err
	}
	must := func(args ...string) string {
		out, err := goTool(args...)
		require.NoError(t, err, out)
		return out
	}
	// Our requirements stand in for `go mod tidy`, which would need the network.
	bring(root, "go.mod", "module "+ours, "module example.com/acme")
	bring(root, "go.sum", "", "")
	bring(dir, "main.go", ours+"/examples/platform", "example.com/acme")
	must("mod", "edit", "-require="+ours+"@v0.0.0", "-replace="+ours+"="+root)

	must("run", ours+"/hack/newmigration", "drop-old-label")
	assert.Contains(t, must("test", "-v", "-run=TestDropOldLabel", "./migrations"), "--- PASS: TestDropOldLabel")
	for name, complaint := range map[string]string{
		"drop-old-label": "has that name already", "Drop It": "lower-case words",
	} {
		out, err := goTool("run", ours+"/hack/newmigration", name)
		require.Error(t, err)
		assert.Contains(t, out, complaint)
	}

	c := testbed.Start(t, testbed.Options{})
	c.InstallFlux(t)
	c.Namespace(t, "acme-system")
	c.Apply(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: acme-version, namespace: acme-system},
  data: {version: "1"}}`)
	up := func() binary.Result {
		must("build", "-ldflags=-w", "-o", "acme", ".")
		return binary.Exec(t, nil, filepath.Join(dir, "acme"), "up", "--kubeconfig", c.Kubeconfig).Wait()
	}
	assert.Contains(t, up().Expect(t, 0).Stdout, "4 drop-old-label")
	assert.Equal(t, map[string]any{"version": "5"}, c.Get(t, "v1", "ConfigMap", "acme-system/acme-version").Object["data"])

	bring(dir, "migrations/all.go", "moveCRDs(),", "")
	assert.Contains(t, up().Expect(t, 2).Stderr, "gap at 2")
}
