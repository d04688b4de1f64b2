package cli

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cozystack/cozymigrate/runner"
	"github.com/cozystack/cozymigrate/runner/internal/apply"
)

func TestTenantsWithTheSameReasonAreOneEntry(t *testing.T) {
	var items []apply.Item
	add := func(cluster, name, reason string) {
		items = append(items, apply.Item{Subject: runner.Subject{Cluster: cluster, Name: name}, Reason: reason})
	}
	for i := range 1000 {
		add(fmt.Sprint("team/t", i), "", fmt.Sprintf(`it is unreachable: 10.0.0.%d:6443: connection refused`, i))
	}
	for i := range 6 {
		add(fmt.Sprint("team/t", i/2), "data", fmt.Sprint("in use by Pod/web-", i))
		add("team/only", "data", "it has no volume")
		add("", "data", "in use by Pod/web")
	}
	add("team/odd", "", "it is unreachable: its certificate has expired")

	groups, rest := groupTenants(items)
	require.Len(t, groups, 2)
	assert.Len(t, groups[0].tenants, 1000)
	assert.Equal(t, []string{"team/t0", "team/t1", "team/t2"}, groups[1].tenants)
	assert.Len(t, groups[1].items, 6)
	assert.Len(t, rest, 13)
}
