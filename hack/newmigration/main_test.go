package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/runner/files"
)

func TestANewYAMLMigrationLoadsAndTakesTheNextNumber(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	require.NoError(t, scaffoldYAML(dir, "first-one"))
	for _, other := range []string{"2", "003_in_go.go"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, other), nil, 0o600))
	}
	require.NoError(t, scaffoldYAML(dir, "last-one"))
	assert.ErrorContains(t, scaffoldYAML(dir, "first-one"), "has that name already")
	assert.ErrorContains(t, scaffoldYAML(dir, "in-go"), "has that name already")

	migrations, err := files.Load(os.DirFS(dir))
	require.NoError(t, err)
	require.Len(t, migrations, 2)
	assert.Equal(t, []int{1, 4}, []int{migrations[0].From, migrations[1].From})
}
