package testbed

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func writePrograms(t *testing.T, dir, script string, names ...string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(dir, 0o700))
	for _, name := range names {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	}
}

// Each step adds a source that comes before those of the earlier steps.
func TestWhereBinariesComeFrom(t *testing.T) {
	path, shellPath := t.TempDir(), os.Getenv("PATH")
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("PATH", path)
	t.Setenv(binariesEnv, "")
	cache, err := cacheDir()
	require.NoError(t, err)
	assertSource := func(want string) {
		t.Helper()
		dir, err := findBinaries()
		require.NoError(t, err)
		versions, err := Versions(dir)
		require.NoError(t, err)
		assert.Equal(t, want+" and "+want, versions)
	}

	writePrograms(t, path, "exit 1", "micromamba")
	_, err = findBinaries()
	require.ErrorContains(t, err, `"go": executable file not found`, "it builds them if conda-forge fails")

	packaged := t.TempDir()
	writePrograms(t, packaged, "echo conda-forge", servers...)
	writePrograms(t, path, `PATH="`+shellPath+`"
[ "$6 $7 $8" = "--override-channels --channel conda-forge" ] &&
mkdir "$5" && cp -R "`+packaged+`" "$5/bin"`, "micromamba")
	assertSource("conda-forge")
	require.NoError(t, os.Remove(filepath.Join(path, "micromamba")))
	assertSource("conda-forge")

	writePrograms(t, filepath.Join(cache, "kubernetes-"+kubernetesVersion), "echo built", servers...)
	assertSource("built")

	writePrograms(t, path, "echo Kubernetes v1.20.5", servers...)
	assertSource("built")
	writePrograms(t, path, "echo Kubernetes v1.35.1", servers...)
	assertSource("Kubernetes v1.35.1")

	t.Setenv(binariesEnv, "build")
	assertSource("built")
	t.Setenv(binariesEnv, packaged)
	assertSource("conda-forge")
	t.Setenv(binariesEnv, t.TempDir())
	_, err = findBinaries()
	require.ErrorContains(t, err, "add the binary, or unset the variable")
}

func TestBuildShowsProgressAndErrors(t *testing.T) {
	var shown strings.Builder
	showProgress(&shown, strings.NewReader("k8s.io/a\n# k8s.io/b\nk8s.io/c\n"), 9, 0)
	assert.Equal(t, "Compiled 1 of at most 9 packages.\n# k8s.io/b\nCompiled 2 of at most 9 packages.\n", shown.String())
}
