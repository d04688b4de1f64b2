package files

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/e2e/internal/binary"
	"github.com/cozystack/cozymigrate/e2e/internal/platform"
	"github.com/cozystack/cozymigrate/internal/testbed"
	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/cli"
)

// offline runs a command with a kubeconfig that does not exist.
func offline(t *testing.T, args ...string) binary.Result {
	return binary.Run(t, filepath.Join(t.TempDir(), "none"), args...)
}

func TestValidateNeedsNoCluster(t *testing.T) {
	testbed.SkipIfShort(t)
	t.Parallel()
	offline(t, "validate").Expect(t, 0)
	dir := t.TempDir()
	validate := func(args ...string) binary.Result {
		return offline(t, append([]string{"validate", "--migrations", dir}, args...)...)
	}
	assert.Contains(t, validate().Expect(t, 2).Stderr, "holds no migration")

	write(t, dir, "38-late.yaml", "deferrable: true\nsteps: [{resource: cm, edit: .}]")
	write(t, dir, "40-next.yaml", "steps: [{resource: configmaps, edit: .}]")
	assert.Contains(t, validate().Expect(t, 2).Stderr, "\n"+dir+"/40-next.yaml:1: migration 39 is missing")

	write(t, dir, "39", "exit 0")
	write(t, dir, "039-twin.yaml", "steps: []")
	assert.Contains(t, validate().Expect(t, 2).Stderr, "039-twin.yaml:1: duplicate number: the script 39")
	require.NoError(t, os.Remove(filepath.Join(dir, "039-twin.yaml")))
	out := validate("--builtin=storage-classes").Expect(t, 0).Stdout
	assert.Regexp(t, `(?s)37 .*38 +late.*39 +script-39.*40 +next`, out)
	assert.Contains(t, out, "warning: "+dir+"/40-next.yaml:1: deferrable migration 38")

	write(t, dir, "41-broken.yaml", "steps:\n  - resource: cm\n    were: .a\n    edit: $a")
	var result struct{ Errors []struct{ Line int } }
	validate("-o", "json").Expect(t, 2).Decode(t, &result)
	assert.Equal(t, []struct{ Line int }{{3}, {4}}, result.Errors)
}

func TestEmbeddedFilesJoinThoseInGo(t *testing.T) {
	validate := func(file string) (string, error) {
		root := cli.Command(cli.Program{
			Migrations: []runner.Migration{resizeInGo("small", "medium")},
			Files:      fstest.MapFS{file: {Data: []byte("steps: []")}},
		})
		var out strings.Builder
		root.SetOut(&out)
		root.SetArgs([]string{"validate"})
		err := root.Execute()
		return out.String(), err
	}
	out, err := validate("2-embedded.yaml")
	require.NoError(t, err)
	assert.Regexp(t, `1 +resize\n2 +embedded\n`, out)
	_, err = validate("1-embedded.yaml")
	assert.ErrorContains(t, err, "migration 1 is both")
}

func TestFilesAndScriptsAreOneSequence(t *testing.T) {
	s := newSite(t, "sequence")
	s.addConfigMaps(map[string]string{"a": "size: small"})
	const edit = "steps: [{resource: cm, namespace: $NAMESPACE, name: a, edit: .data.size = \"medium\"}]\n"
	write(t, s.dir, "1-edit.yaml", edit)
	write(t, s.dir, "2", "echo the script ran")
	write(t, s.dir, "3-last.yaml", "steps: [{resource: cm, edti: .}]")

	assert.Contains(t, s.run("up").Expect(t, 2).Stderr, `3-last.yaml:1: unknown key "edti"`)
	assert.Equal(t, map[string]any{"size": "small"}, s.data("a"), "a mistake in a later file stops the first write")

	write(t, s.dir, "3-last.yaml", "steps: []")
	assert.Contains(t, s.run("up").Expect(t, 0).Output(), "the script ran")
	assert.Equal(t, map[string]any{"size": "medium"}, s.data("a"))
	assert.Equal(t, "4", platform.Version(t, s.Cluster, s.namespace))

	assert.NotContains(t, s.run("status").Expect(t, 0).Stdout, "changed")
	write(t, s.dir, "1-edit.yaml", edit+"description: An afterthought.\n")
	assert.Regexp(t, `edit .*changed`, s.run("status").Expect(t, 0).Stdout)
}
