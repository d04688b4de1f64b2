// Package manual_test checks the manual against the product.
package manual_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/internal/testbed"
)

// example matches a block of commands, and the output that is shown right after it, if any.
var example = regexp.MustCompile("(?s)```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?")

func page(t *testing.T, name string) string {
	root, err := binary.Root()
	require.NoError(t, err)
	data, err := os.ReadFile(filepath.Join(root, name))
	require.NoError(t, err)
	return string(data)
}

func TestTheTutorialWorksAsTyped(t *testing.T) {
	c := testbed.Start(t, testbed.Options{})
	program, err := binary.Path()
	require.NoError(t, err)
	tools := t.TempDir()
	out, err := exec.CommandContext(t.Context(), "go", "build", "-o", tools, "./testdata/kubectl").CombinedOutput()
	require.NoError(t, err, string(out))

	const divider = "--- next block ---"
	examples := example.FindAllStringSubmatch(page(t, "docs/tutorial.md"), -1)
	script := "set -e\n"
	for _, block := range examples {
		script += block[1] + "echo '" + divider + "'\n"
	}
	path := strings.Join([]string{tools, filepath.Dir(program), os.Getenv("PATH")}, string(os.PathListSeparator))
	result := binary.Exec(t, []string{"KUBECONFIG=" + c.Kubeconfig, "PATH=" + path},
		"sh", "-c", script).Wait().Expect(t, 0)

	outputs, shown := strings.Split(result.Stdout, divider), 0
	for i, block := range examples {
		if strings.Contains(block[0], "```text") {
			shown++
			assert.Equal(t, strings.TrimSpace(block[2]), strings.TrimSpace(outputs[i]), block[1])
		}
	}
	assert.Equal(t, 4, shown)
}

func TestTheReadmeShowsTheTutorialsMigration(t *testing.T) {
	readme, tutorial := page(t, "README.md"), page(t, "docs/tutorial.md")
	blocks := regexp.MustCompile("(?s)```(?:yaml|text)\n(?:#[^\n]*\n)?(.*?)```").FindAllStringSubmatch(readme, -1)
	require.Len(t, blocks, 2)
	for _, block := range blocks {
		assert.Contains(t, tutorial, block[1])
	}
}
