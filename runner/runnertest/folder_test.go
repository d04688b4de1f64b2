package runnertest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFolderOfYAMLAndScriptsIsPlannedAndSwept(t *testing.T) {
	c := shared.Turn(t)
	c.Apply(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, namespace: default}, spec: {size: small}}`)
	planned := c.PlanFolder("testdata/migrations")
	require.NoError(t, planned.Err)
	require.Len(t, planned.Changes, 2)
	assert.Equal(t, planned, c.SweepFolder("testdata/migrations"))
	assert.Equal(t, map[string]any{"size": "medium"}, c.Get("example.com/v1", "Widget", "default/w").Object["spec"])
	assert.Equal(t, planned.Changes[1:], c.RunFolder("testdata/migrations").Changes)
}
