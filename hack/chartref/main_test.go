package main

import (
	"io/fs"
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestPageIsCurrent(t *testing.T) {
	root := os.DirFS("../..")
	want, err := reference(root)
	require.NoError(t, err)
	got, err := fs.ReadFile(root, page)
	require.NoError(t, err)
	require.Equal(t, want, string(got), "run make generate")
}

func TestEveryValueNeedsAComment(t *testing.T) {
	_, err := reference(fstest.MapFS{"charts/a/values.yaml": {Data: []byte("image:\n  tag: latest\n")}})
	require.EqualError(t, err, "charts/a/values.yaml: image.tag has no comment")
}
